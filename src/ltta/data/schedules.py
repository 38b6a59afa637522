"""Applying a `Schedule` to a stream: the value at each position, and class frequencies that change."""

import numpy as np

from ltta.data.sampling import (
    compute_class_weights,
    draw_within_class_ranks,
    order_indices,
    rank_classes,
    scale_class_weights,
)
from ltta.settings.streams import FLIPPED_RANKING, Schedule

_SEGMENTS_PER_DRIFT = 20


def assign_schedule_values(schedule: Schedule, length: int, rng: np.random.Generator) -> np.ndarray:
    """Return an index into `schedule.values` for each position of a stream, shape (length,).

    `switch` gives each value an equal segment, and `mix` shuffles those. `drift` places the values at equal distances
    from the start to the end, and draws one of a position's two neighbors with linearly interpolated probabilities.
    """
    value_count = len(schedule.values)
    positions = np.arange(length)
    if schedule.kind == "drift":
        progress = (positions + 0.5) / length * (value_count - 1)
        return (progress + rng.random(length)).astype(int)
    value_indices = positions * value_count // length
    return rng.permutation(value_indices) if schedule.kind == "mix" else value_indices


def sample_scheduled_indices(
    labels: np.ndarray, num_classes: int, *, imbalance: float, seed: int, heads: Schedule, order: str
) -> tuple[np.ndarray, np.ndarray]:
    """Sample a stream, without replacement, in which each segment has its own long-tailed class frequencies.

    Args:
        labels: The class index of each image of the dataset, shape (N,).
        num_classes: The number of classes, including those without images.
        imbalance: The target ratio of the largest class size to the smallest, under each ranking.
        seed: Seeds the class rankings, the selection and the order.
        heads: The rankings. `switch` has one segment for each, and `drift` 20 from each to the next.
        order: The order within each segment, as in `sample_stream_indices`.

    Returns:
        Indices into `labels` in stream order, and the segment of each.
    """
    ranking_rng, selection_rng, ordering_rng = np.random.default_rng(seed).spawn(3)
    class_ranks = _rank_scheduled_classes(labels, num_classes, heads, ranking_rng)
    segment_weights = _compute_mixture_weights(heads) @ compute_class_weights(class_ranks, imbalance)
    total_weights = segment_weights.sum(axis=0)
    class_counts = scale_class_weights(total_weights / total_weights.max(), np.bincount(labels, minlength=num_classes))

    within_class_ranks = draw_within_class_ranks(labels, selection_rng)
    selected_indices = np.flatnonzero(within_class_ranks < class_counts[labels])
    selected_labels = labels[selected_indices]
    # Systematic sampling: a class's count in each segment is within one image of its expected value.
    class_offsets = selection_rng.random(num_classes)
    quantiles = (within_class_ranks[selected_indices] + class_offsets[selected_labels]) / class_counts[selected_labels]
    segments = np.zeros(len(selected_indices), dtype=int)
    for upper_quantiles in (segment_weights.cumsum(axis=0) / total_weights)[:-1]:
        segments += quantiles >= upper_quantiles[selected_labels]

    ordered_segments = [
        order_indices(selected_indices[segments == segment], labels, num_classes, order, ordering_rng)
        for segment in np.unique(segments)
    ]
    return np.concatenate(ordered_segments), np.sort(segments)


def _rank_scheduled_classes(
    labels: np.ndarray, num_classes: int, heads: Schedule, rng: np.random.Generator
) -> np.ndarray:
    """Return the rank of each class under each ranking, shape (num_rankings, C)."""
    class_ranks: list[np.ndarray] = []
    for ranking in heads.values:
        if ranking == FLIPPED_RANKING:
            class_ranks.append(num_classes - 1 - class_ranks[-1])
        else:
            class_ranks.append(rank_classes(labels, num_classes, ranking, rng))
    return np.stack(class_ranks)


def _compute_mixture_weights(heads: Schedule) -> np.ndarray:
    """Return the weight of each ranking in each segment, shape (num_segments, num_rankings). Rows sum to 1."""
    ranking_count = len(heads.values)
    if heads.kind == "switch":
        return np.eye(ranking_count)
    segment_centers = (np.arange(_SEGMENTS_PER_DRIFT * (ranking_count - 1)) + 0.5) / _SEGMENTS_PER_DRIFT
    return (1 - np.abs(segment_centers[:, None] - np.arange(ranking_count))).clip(min=0)
