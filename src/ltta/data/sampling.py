"""Long-tailed subsampling of a dataset, and the order of the resulting stream."""

from collections.abc import Sequence

import numpy as np

from ltta.settings.validators import parse_kind_and_level

UNKNOWN_LABEL = -1
"""The label of an image that belongs to no listed class."""
HEAD_CLASS_FRACTION = 0.2
_DIRICHLET_SLOT_COUNT = 10
# Added before truncation, so that 300 · 10⁻¹ does not become 29.
_ROUNDING_EPSILON = 1e-9


def sample_stream_indices(
    labels: Sequence[int] | np.ndarray,
    num_classes: int,
    imbalance: float,
    seed: int,
    heads: str = "label",
    order: str = "shuffled",
) -> np.ndarray:
    """Sample a long-tailed stream from a dataset.

    For a fixed seed, a stream with a higher imbalance is a subset of one with a lower imbalance, and `order` does
    not change which images are selected.

    Args:
        labels: The class index of each image of the dataset.
        num_classes: The number of classes, including those without images.
        imbalance: The target ratio of the largest class size to the smallest.
        seed: Seeds the class ranking, the selection and the order.
        heads: Which classes are the largest: the first (`label`), the last (`reversed`), `random` ones, or those with
            the most images in the dataset (`size`).
        order: `shuffled`, `by_class`, `dirichlet:ALPHA` or `shift:EPSILON`.

    Returns:
        Indices into `labels`, in stream order.
    """
    label_array = np.asarray(labels)
    ranking_rng, selection_rng, ordering_rng = np.random.default_rng(seed).spawn(3)

    available_counts = np.bincount(label_array, minlength=num_classes)
    class_ranks = rank_classes(label_array, num_classes, heads, ranking_rng)
    class_counts = compute_long_tailed_counts(available_counts, class_ranks, imbalance)

    selected_indices = _select_per_class(label_array, class_counts, selection_rng)
    return order_indices(selected_indices, label_array, num_classes, order, ordering_rng)


def order_indices(
    indices: np.ndarray, labels: np.ndarray, num_classes: int, order: str, rng: np.random.Generator
) -> np.ndarray:
    """Return `indices`, which are indices into `labels`, in one of the orders of `sample_stream_indices`."""
    shuffled_indices = rng.permutation(indices)
    class_counts = np.bincount(labels[indices], minlength=num_classes)
    sort_keys = _compute_sort_keys(labels[shuffled_indices], class_counts, order, rng)
    return shuffled_indices[np.argsort(sort_keys, kind="stable")]


def draw_within_class_ranks(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle each class, and return each image's zero-based rank within its class, shape (N,)."""
    class_counts = np.bincount(labels)
    class_offsets = class_counts.cumsum() - class_counts
    indices_by_class = np.lexsort((rng.random(len(labels)), labels))
    return indices_by_class.argsort() - class_offsets[labels]


def compute_long_tailed_counts(available_counts: np.ndarray, class_ranks: np.ndarray, imbalance: float) -> np.ndarray:
    """Compute exponentially decaying class sizes.

    The class of rank r gets `max(available_counts) · imbalance^(−r / (C − 1))` images, rounded down, but at least
    one and at most its available count.

    Args:
        available_counts: The number of images of each class, shape (C,).
        class_ranks: A permutation of the class indices, shape (C,). Rank 0 is the largest class.
        imbalance: The target ratio of the largest class size to the smallest.

    Returns:
        The number of images to select from each class, shape (C,).
    """
    return scale_class_weights(compute_class_weights(class_ranks, imbalance), available_counts)


def compute_class_weights(class_ranks: np.ndarray, imbalance: float) -> np.ndarray:
    """Return `imbalance^(−r / (C − 1))` for each rank r in `class_ranks`, shape (..., C)."""
    max_rank = class_ranks.shape[-1] - 1
    return float(imbalance) ** (-class_ranks / max_rank)


def scale_class_weights(class_weights: np.ndarray, available_counts: np.ndarray) -> np.ndarray:
    """Convert weights whose maximum is 1 to class sizes, as `compute_long_tailed_counts` describes. Shapes are (C,)."""
    target_counts = available_counts.max() * class_weights
    rounded_counts = (target_counts + _ROUNDING_EPSILON).astype(int)
    return np.minimum(available_counts, np.maximum(1, rounded_counts))


def compute_head_class_mask(class_counts: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the largest 20% of the classes, and at least one. Ties go to the lower index."""
    head_class_count = max(1, int(HEAD_CLASS_FRACTION * len(class_counts)))
    return rank_by_frequency(class_counts) < head_class_count


def rank_by_frequency(class_counts: np.ndarray) -> np.ndarray:
    """Return the rank of each class, where 0 is the largest. Ties go to the lower index."""
    return np.argsort(np.argsort(-class_counts, kind="stable"))


def rank_classes(labels: np.ndarray, num_classes: int, heads: str, rng: np.random.Generator) -> np.ndarray:
    """Return the rank of each class under one of the `heads` of `sample_stream_indices`. Rank 0 is the largest."""
    if heads == "size":
        return _rank_by_size(labels, num_classes)
    if heads == "random":
        return rng.permutation(num_classes)
    return {"label": np.arange(num_classes), "reversed": np.arange(num_classes)[::-1]}[heads]


def _rank_by_size(labels: np.ndarray, num_classes: int) -> np.ndarray:
    """Return the rank of each class, where 0 is the largest. Ties go to the class that occurs first in `labels`."""
    first_indices = np.full(num_classes, len(labels))
    np.minimum.at(first_indices, labels, np.arange(len(labels)))
    return np.lexsort((first_indices, -np.bincount(labels, minlength=num_classes))).argsort()


def _select_per_class(labels: np.ndarray, class_counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the indices of `class_counts[c]` random images of each class c, grouped by class."""
    within_class_ranks = draw_within_class_ranks(labels, rng)
    is_selected = within_class_ranks < class_counts[labels]
    indices_by_class = np.lexsort((within_class_ranks, labels))
    return indices_by_class[is_selected[indices_by_class]]


def _compute_sort_keys(
    labels: np.ndarray, class_counts: np.ndarray, order: str, rng: np.random.Generator
) -> np.ndarray:
    """Return one key per image of a shuffled stream. A stable sort by these keys produces `order`."""
    kind, level = parse_kind_and_level(order)
    num_classes = len(class_counts)
    shuffled_keys = np.arange(len(labels)) / len(labels)
    if kind == "by_class":
        return rng.permutation(num_classes)[labels]
    if kind == "shift":
        shift = float(level)
        tail_first_keys = 1 - rank_by_frequency(class_counts) / (num_classes - 1)
        return (1 - shift) * shuffled_keys + shift * tail_first_keys[labels]
    if kind == "dirichlet":
        return _sample_dirichlet_slots(labels, num_classes, concentration=float(level), rng=rng)
    return shuffled_keys


def _sample_dirichlet_slots(
    labels: np.ndarray, num_classes: int, *, concentration: float, rng: np.random.Generator
) -> np.ndarray:
    """Assign each image to a time slot. Each class has its own Dirichlet-distributed slot probabilities."""
    slot_probabilities = rng.dirichlet(np.full(_DIRICHLET_SLOT_COUNT, concentration), num_classes)
    slot_boundaries = slot_probabilities.cumsum(axis=1)[:, :-1]
    uniform_samples = rng.random(len(labels))
    return (uniform_samples[:, None] > slot_boundaries[labels]).sum(axis=1)
