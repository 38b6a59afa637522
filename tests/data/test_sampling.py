from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltta.data.sampling import compute_head_class_mask, compute_long_tailed_counts, sample_stream_indices

BALANCED_LABELS = np.repeat(np.arange(10), 100)


def sample_balanced_dataset(imbalance=10, seed=0, **options):
    return sample_stream_indices(BALANCED_LABELS, num_classes=10, imbalance=imbalance, seed=seed, **options)


@pytest.mark.parametrize(("available_counts", "expected"), [([300, 300, 300], [300, 30, 3]), ([5, 20, 20], [5, 2, 1])])
def test_long_tailed_counts_decay_exponentially_within_bounds(available_counts, expected):
    actual = compute_long_tailed_counts(np.array(available_counts), class_ranks=np.arange(3), imbalance=100)

    assert actual.tolist() == expected


def test_long_tailed_counts_match_eurosat_stream_length():
    eurosat_counts = np.array([900, 900, 900, 750, 750, 600, 750, 900, 750, 900])

    assert compute_long_tailed_counts(eurosat_counts, class_ranks=np.arange(10), imbalance=10).sum() == 3674


@given(
    class_sizes=st.lists(st.integers(0, 40), min_size=2, max_size=12).filter(any),
    imbalance=st.floats(1, 200),
    seed=st.integers(0, 99),
    heads=st.sampled_from(["label", "reversed", "random", "size"]),
    order=st.sampled_from(["shuffled", "by_class", "dirichlet:0.1", "shift:0.5", "shift:1"]),
)
def test_stream_is_deterministic_nested_sample_of_every_class(class_sizes, imbalance, seed, heads, order):
    num_classes = len(class_sizes)
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(num_classes), class_sizes))

    def sample_indices(imbalance=imbalance, order=order):
        return sample_stream_indices(labels, num_classes, imbalance=imbalance, seed=seed, heads=heads, order=order)

    indices = sample_indices()

    assert len(set(indices)) == len(indices)
    assert set(labels[indices]) == set(labels)
    assert np.array_equal(sample_indices(), indices)
    assert set(sample_indices(order="shuffled")) == set(indices)
    assert set(sample_indices(imbalance=2 * imbalance, order="shuffled")) <= set(indices)
    assert len(sample_indices(imbalance=1)) == len(labels)


def test_heads_option_selects_largest_class():
    def find_largest_class(heads, seed=0):
        return np.bincount(BALANCED_LABELS[sample_balanced_dataset(heads=heads, seed=seed)]).argmax()

    assert find_largest_class("label") == 0
    assert find_largest_class("reversed") == 9
    assert len({find_largest_class("random", seed) for seed in range(8)}) > 2


@given(labels=st.lists(st.integers(0, 5), min_size=30, max_size=80).filter(lambda labels: len(set(labels)) == 6))
def test_size_ranking_equals_counter_most_common(labels):
    # Repeating the list keeps the ties and first appearances, and gives each rank a distinct target count.
    labels = np.tile(labels, 100)
    classes_by_rank = [label for label, _ in Counter(labels.tolist()).most_common()]
    expected_counts = compute_long_tailed_counts(np.bincount(labels), np.argsort(classes_by_rank), imbalance=100)

    indices = sample_stream_indices(labels, num_classes=6, imbalance=100, seed=0, heads="size")

    assert np.bincount(labels[indices]).tolist() == expected_counts.tolist()


def test_size_ranking_breaks_ties_by_first_appearance():
    labels = np.repeat([2, 0, 1], 100)

    indices = sample_stream_indices(labels, num_classes=3, imbalance=100, seed=0, heads="size")

    assert np.bincount(labels[indices]).tolist() == [10, 1, 100]


def test_larger_shift_moves_tail_classes_earlier():
    mean_tail_positions = []
    for shift in (0, 1 / 3, 2 / 3, 1):
        labels = BALANCED_LABELS[sample_balanced_dataset(order=f"shift:{shift}")]
        mean_tail_positions.append(np.flatnonzero(labels >= 5).mean())

    assert mean_tail_positions == sorted(mean_tail_positions, reverse=True)


def test_zero_shift_equals_shuffled_order():
    assert np.array_equal(sample_balanced_dataset(order="shift:0"), sample_balanced_dataset(order="shuffled"))


def test_full_shift_sorts_from_tail_to_head():
    labels = BALANCED_LABELS[sample_balanced_dataset(order="shift:1")].tolist()

    assert labels == sorted(labels, reverse=True)


def test_correlated_orders_have_fewer_class_transitions():
    def count_transitions(order):
        return np.count_nonzero(np.diff(BALANCED_LABELS[sample_balanced_dataset(imbalance=1, order=order)]))

    assert count_transitions("by_class") == 9
    assert 9 < count_transitions("dirichlet:0.01") < count_transitions("dirichlet:1") < count_transitions("shuffled")


def test_head_class_mask_selects_largest_fifth_with_ties_by_index():
    mask = compute_head_class_mask(np.array([1, 5, 9, 5, 5, 1, 1, 1, 1, 1]))

    assert np.flatnonzero(mask).tolist() == [1, 2]


def test_head_class_mask_selects_at_least_one_class():
    assert compute_head_class_mask(np.array([1, 3])).tolist() == [False, True]
