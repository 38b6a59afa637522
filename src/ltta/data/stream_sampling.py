"""Sampling a complete stream: its long tail and order, then its domains, unknown images and corruptions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from ltta.data.class_names import MIN_CLASSES
from ltta.data.sampling import UNKNOWN_LABEL, draw_within_class_ranks, sample_stream_indices
from ltta.data.schedules import assign_schedule_values, sample_scheduled_indices
from ltta.errors import UserError
from ltta.settings.streams import HELD_OUT, OWN_DATASET, Schedule, StreamConfig, parse_unknown

_HELD_OUT_CLASS_STRIDE = 5
# Each step has its own generator, so that changing one setting does not change the draws of the others.
_DOMAIN_RNG_KEY = 1
_UNKNOWN_RNG_KEY = 2
_CORRUPTION_RNG_KEY = 3


@dataclass(frozen=True, kw_only=True)
class StreamInputs:
    """The labels of the images that a stream is sampled from.

    Attributes:
        labels: The class index of each image of the stream's own dataset, shape (N,).
        num_classes: The number of classes of that dataset.
        ordered_indices: The indices into `labels` that the order file lists, if there is one.
        domain_labels: For each other domain, the class in the stream's dataset of each of its images, or
            `UNKNOWN_LABEL`. The stream's own dataset is not among them.
        unknown_indices: The images of the dataset in `StreamConfig.unknown` that belong to no listed class.
    """

    labels: np.ndarray
    num_classes: int
    ordered_indices: np.ndarray | None = None
    domain_labels: Mapping[str, np.ndarray] = field(default_factory=dict)
    unknown_indices: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class SampledStream:
    """The images of a stream, in order.

    Attributes:
        sources: The dataset of each image: `OWN_DATASET` or a dataset id.
        indices: The index of each image in that dataset.
        labels: The index of each image's class in `listed_classes`, or `UNKNOWN_LABEL`.
        corruptions: The corruption of each image.
        listed_classes: The classes of the stream's own dataset that a method chooses from.
        change_points: The number of images before each change of a `switch` schedule, in increasing order.
    """

    sources: list[str]
    indices: list[int]
    labels: list[int]
    corruptions: list[str]
    listed_classes: list[int]
    change_points: list[int]


@dataclass(frozen=True, kw_only=True)
class _KnownImages:
    """The images of listed classes, with the fields of `SampledStream` as arrays of shape (N,).

    `segments` does not decrease, and increases at each change of a `switch` schedule.
    """

    sources: np.ndarray
    indices: np.ndarray
    labels: np.ndarray
    segments: np.ndarray

    def __len__(self) -> int:
        return len(self.indices)

    def select(self, positions: np.ndarray) -> Self:
        return replace(self, **{name: values[positions] for name, values in vars(self).items()})


def sample_stream(config: StreamConfig, inputs: StreamInputs, max_images: int | None = None) -> SampledStream:
    """Sample the stream that `config` describes. docs/streams.md has the definitions.

    Args:
        config: The settings of the stream.
        inputs: The labels of the datasets that `config` refers to.
        max_images: Truncates the stream. If the head classes or the domain change, it is subsampled instead.

    Raises:
        UserError: If there are too few classes or images for `config`.
    """
    listed_classes = _select_listed_classes(config, inputs.num_classes)
    # The additional last entry maps UNKNOWN_LABEL, which is -1, to itself.
    listed_labels = np.full(inputs.num_classes + 1, UNKNOWN_LABEL)
    listed_labels[listed_classes] = np.arange(len(listed_classes))
    labels = listed_labels[inputs.labels]

    known = _sample_known_images(config, labels, len(listed_classes), inputs.ordered_indices)
    if (domains := Schedule.parse(config.domain)) is not None:
        domain_labels = {name: listed_labels[values] for name, values in inputs.domain_labels.items()}
        known = _apply_domains(known, domains, domain_labels, _create_rng(config, _DOMAIN_RNG_KEY))

    unknown_source, unknown_share = parse_unknown(config.unknown)
    unknown_indices = inputs.unknown_indices
    if unknown_indices is None:
        unknown_source = OWN_DATASET
        unknown_indices = np.flatnonzero(labels == UNKNOWN_LABEL)
    if unknown_share > 0:
        known = _subsample(known, round(len(unknown_indices) * (1 - unknown_share) / unknown_share))
    known_count, unknown_count = _count_images(len(known), len(unknown_indices), unknown_share, max_images)
    if known_count == 0 or (unknown_share > 0 and unknown_count == 0):
        raise UserError(
            f"The stream with domains='{config.domain}' and unknowns='{config.unknown}' has {known_count} images of "
            f"listed classes and {unknown_count} unknown ones. Add images, raise max_images, or change the share."
        )
    if domains is not None or Schedule.parse(config.heads) is not None:
        known = _subsample(known, known_count)
    else:
        known = known.select(np.arange(known_count))

    unknown_rng = _create_rng(config, _UNKNOWN_RNG_KEY)
    selected_unknown_indices = unknown_rng.permutation(unknown_indices)[:unknown_count]
    is_known = _draw_known_mask(known_count, unknown_count, unknown_rng)
    corruptions, corruption_changes = _assign_corruptions(config, len(is_known))
    known_changes = np.flatnonzero(is_known)[_find_changes(known.segments)]
    return SampledStream(
        sources=_interleave(is_known, known.sources, unknown_source),
        indices=_interleave(is_known, known.indices, selected_unknown_indices),
        labels=_interleave(is_known, known.labels, UNKNOWN_LABEL),
        corruptions=corruptions,
        listed_classes=listed_classes.tolist(),
        change_points=sorted({*known_changes.tolist(), *corruption_changes}),
    )


def _create_rng(config: StreamConfig, key: int) -> np.random.Generator:
    return np.random.default_rng([config.seed, key])


def _select_listed_classes(config: StreamConfig, num_classes: int) -> np.ndarray:
    """Return all class indices or, with `held_out`, all but every fifth, counted backward from the last."""
    classes = np.arange(num_classes)
    if parse_unknown(config.unknown)[0] != HELD_OUT:
        return classes
    if num_classes <= MIN_CLASSES:
        raise UserError(
            f"unknowns='{config.unknown}' needs at least {MIN_CLASSES + 1} classes, but the dataset has {num_classes}. "
            "Take the unknown images from another dataset."
        )
    return np.delete(classes, classes[::-_HELD_OUT_CLASS_STRIDE])


def _sample_known_images(
    config: StreamConfig, labels: np.ndarray, num_classes: int, ordered_indices: np.ndarray | None
) -> _KnownImages:
    """Apply the long tail and the order to the stream's own dataset."""
    candidates = np.arange(len(labels)) if ordered_indices is None else ordered_indices
    candidates = candidates[labels[candidates] != UNKNOWN_LABEL]
    if len(candidates) == 0:
        raise UserError(f"unknowns='{config.unknown}' holds out the class of every image. Add images of other classes.")

    heads = Schedule.parse(config.heads)
    if heads is None:
        order = config.order if ordered_indices is None else "shuffled"
        rows = sample_stream_indices(
            labels[candidates], num_classes, config.imbalance, config.seed, config.heads, order
        )
        segments = np.zeros_like(rows)
    else:
        rows, segments = sample_scheduled_indices(
            labels[candidates],
            num_classes,
            imbalance=config.imbalance,
            seed=config.seed,
            heads=heads,
            order=config.order,
        )
        if heads.kind != "switch":
            segments = np.zeros_like(rows)
    indices = candidates[rows if ordered_indices is None else np.sort(rows)]
    sources = np.full(len(indices), OWN_DATASET, dtype=object)
    return _KnownImages(sources=sources, indices=indices, labels=labels[indices], segments=segments)


def _apply_domains(
    known: _KnownImages, domains: Schedule, domain_labels: Mapping[str, np.ndarray], rng: np.random.Generator
) -> _KnownImages:
    """Replace each image with an unused one of the same class from the domain of its position."""
    value_indices = assign_schedule_values(domains, len(known), rng)
    names = [name if name in domain_labels else OWN_DATASET for name in domains.values]
    known = replace(known, sources=np.array(names, dtype=object)[value_indices])
    if domains.kind == "switch":
        known = replace(known, segments=known.segments + value_indices)

    # Dropping only the images that a smaller domain lacks would flatten its long tail and shorten its segment.
    coverage = 1.0
    for name, labels in domain_labels.items():
        required_count = int(np.bincount(known.labels[known.sources == name], minlength=1).max())
        available_count = int(np.bincount(labels[labels != UNKNOWN_LABEL], minlength=1).max())
        coverage = min(coverage, available_count / max(required_count, 1))
    known = _subsample(known, round(coverage * len(known)))

    indices = known.indices.copy()
    for name, labels in domain_labels.items():
        is_replaced = known.sources == name
        indices[is_replaced] = _draw_images_by_class(known.labels[is_replaced], labels, rng)
    return replace(known, indices=indices).select(np.flatnonzero(indices >= 0))


def _draw_images_by_class(required_labels: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a distinct random index into `labels` for each required label, or -1 once its class is exhausted."""
    indices_by_class = np.lexsort((rng.random(len(labels)), labels))
    sorted_labels = labels[indices_by_class]
    offsets = sorted_labels.searchsorted(required_labels) + draw_within_class_ranks(required_labels, rng)
    is_available = offsets < sorted_labels.searchsorted(required_labels, side="right")
    indices = np.full(len(required_labels), -1)
    indices[is_available] = indices_by_class[offsets[is_available]]
    return indices


def _subsample(known: _KnownImages, max_count: int) -> _KnownImages:
    """Keep at most `max_count` evenly spaced images, which preserves the relative positions of all changes."""
    if max_count >= len(known):
        return known
    return known.select(np.arange(max_count) * len(known) // max(max_count, 1))


def _count_images(
    known_count: int, max_unknown_count: int, unknown_share: float, max_images: int | None
) -> tuple[int, int]:
    """Return the numbers of known and of unknown images in a stream with the given share and limits."""
    unknown_count = min(max_unknown_count, round(known_count * unknown_share / (1 - unknown_share)))
    if max_images is None or known_count + unknown_count <= max_images:
        return known_count, unknown_count
    unknown_count = min(unknown_count, round(max_images * unknown_share))
    return min(known_count, max_images - unknown_count), unknown_count


def _draw_known_mask(known_count: int, unknown_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return whether each position has a known image. The first does, so that every prefix has an accuracy."""
    is_known = np.arange(known_count + unknown_count) < known_count
    rng.shuffle(is_known[1:])
    return is_known


def _assign_corruptions(config: StreamConfig, length: int) -> tuple[list[str], list[int]]:
    """Return the corruption of each position, and the change points."""
    schedule = Schedule.parse(config.corruption)
    if schedule is None:
        return [config.corruption] * length, []
    value_indices = assign_schedule_values(schedule, length, _create_rng(config, _CORRUPTION_RNG_KEY))
    change_points = _find_changes(value_indices).tolist() if schedule.kind == "switch" else []
    return [schedule.values[index] for index in value_indices], change_points


def _find_changes(values: np.ndarray) -> np.ndarray:
    """Return the indices of the values that differ from their predecessor."""
    return np.flatnonzero(np.diff(values)) + 1


def _interleave(is_known: np.ndarray, known_values: np.ndarray, unknown_values: np.ndarray | str | int) -> list:
    values = np.empty(len(is_known), dtype=known_values.dtype)
    values[is_known] = known_values
    values[~is_known] = unknown_values
    return values.tolist()
