"""Streams whose class frequencies, domain or corruption change, and streams with unknown images."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltta.data.sampling import UNKNOWN_LABEL, sample_stream_indices
from ltta.data.stream_sampling import StreamInputs, sample_stream
from ltta.errors import UserError
from ltta.settings.streams import StreamConfig

CLASS_SIZES = st.lists(st.integers(8, 40), min_size=3, max_size=12)
STATIC_HEADS = ["label", "reversed", "random", "size"]
ORDERS = st.sampled_from(["shuffled", "by_class", "dirichlet:0.1", "shift:0.5"])


def make_labels(class_sizes):
    return np.random.default_rng(0).permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))


def sample(class_sizes, *, other_sizes=None, unknown_count=None, max_images=None, imbalance=10, seed=0, **settings):
    inputs = StreamInputs(
        labels=make_labels(class_sizes),
        num_classes=len(class_sizes),
        domain_labels={} if other_sizes is None else {"other": make_labels(other_sizes)},
        unknown_indices=None if unknown_count is None else np.arange(unknown_count),
    )
    return sample_stream(StreamConfig(imbalance=imbalance, seed=seed, **settings), inputs, max_images)


def count_labels_per_segment(stream):
    return [np.bincount(labels).tolist() for labels in np.split(stream.labels, stream.change_points)]


@given(
    class_sizes=CLASS_SIZES,
    imbalance=st.floats(1, 100),
    seed=st.integers(0, 99),
    heads=st.sampled_from(STATIC_HEADS),
    order=ORDERS,
    max_images=st.none() | st.integers(1, 50),
)
def test_static_stream_is_prefix_of_long_tailed_sample(class_sizes, imbalance, seed, heads, order, max_images):
    expected = sample_stream_indices(make_labels(class_sizes), len(class_sizes), imbalance, seed, heads, order)

    stream = sample(class_sizes, imbalance=imbalance, seed=seed, heads=heads, order=order, max_images=max_images)

    assert stream.indices == expected[:max_images].tolist()
    assert stream.change_points == []


@given(
    class_sizes=CLASS_SIZES,
    other_size=st.integers(4, 50),
    imbalance=st.floats(1, 20),
    seed=st.integers(0, 99),
    heads=st.sampled_from([*STATIC_HEADS, "switch:size+flip", "switch:random+random+label", "drift:label+flip+random"]),
    order=ORDERS,
    domain=st.sampled_from(["none", "switch:other+self+other", "drift:self+other", "mix:self+other"]),
    corruption=st.sampled_from(["none", "switch:none+gaussian:1", "drift:none+gaussian:1", "mix:none+gaussian:1"]),
    unknown=st.sampled_from(["none", "held_out:0.3", "outliers:0.5"]),
    max_images=st.none() | st.integers(6, 50),
)
def test_combined_stream_is_deterministic_and_consistent(class_sizes, other_size, unknown, max_images, **settings):
    other_sizes = [other_size] * len(class_sizes)
    unknown_count = 30 if unknown.startswith("outliers") else None
    settings |= {"unknown": unknown, "max_images": max_images}
    if settings["domain"] != "none":
        settings["other_sizes"] = other_sizes
    labels_by_source = {"self": make_labels(class_sizes), "other": make_labels(other_sizes), "outliers": [99] * 30}

    stream = sample(class_sizes, unknown_count=unknown_count, **settings)

    images = list(zip(stream.sources, stream.indices, strict=True))
    listed_labels = {class_index: label for label, class_index in enumerate(stream.listed_classes)}
    expected_labels = [listed_labels.get(labels_by_source[source][index], UNKNOWN_LABEL) for source, index in images]
    expected_share = {"none": 0, "held_out:0.3": 0.3, "outliers:0.5": 0.5}[unknown]
    assert stream == sample(class_sizes, unknown_count=unknown_count, **settings)
    assert len(set(images)) == len(images) == len(stream.corruptions) <= (max_images or np.inf)
    assert stream.labels == expected_labels
    assert stream.labels[0] != UNKNOWN_LABEL
    assert stream.labels.count(UNKNOWN_LABEL) == pytest.approx(expected_share * len(images), abs=1)
    assert all(0 < change_point < len(images) for change_point in stream.change_points)


@given(seed=st.integers(0, 99))
def test_flip_reverses_class_counts_at_change_point(seed):
    # The weights are (1, 1/4, 1/16) and their reverse. The first class's 170 images fix the scale at 160.
    stream = sample([170, 170, 170], imbalance=16, seed=seed, heads="switch:label+flip")

    assert stream.change_points == [210]
    assert count_labels_per_segment(stream) == [[160, 40, 10], [10, 40, 160]]


def test_drift_interpolates_class_frequencies_linearly():
    stream = sample([4000, 4000], imbalance=9, heads="drift:label+flip")

    first_class_shares = (np.reshape(stream.labels, (4, -1)) == 0).mean(axis=1)

    assert first_class_shares == pytest.approx([0.8, 0.6, 0.4, 0.2], abs=0.005)
    assert stream.change_points == []


def test_order_applies_within_each_segment():
    stream = sample([170, 170, 170], imbalance=16, heads="switch:label+flip", order="shift:1")

    assert stream.labels == np.repeat([2, 1, 0, 0, 1, 2], [10, 40, 160, 10, 40, 160]).tolist()


def test_max_images_keeps_every_change():
    settings = {"heads": "switch:label+flip", "corruption": "switch:none+gaussian:1+none"}

    stream = sample([170, 170, 170], imbalance=16, max_images=60, **settings)

    assert stream.change_points == [20, 30, 40]
    assert np.bincount(stream.labels[:30]).argmax() == 0
    assert np.bincount(stream.labels[30:]).argmax() == 2


def test_corruption_switch_keeps_images_and_has_equal_segments():
    stream = sample([3, 3], imbalance=1, corruption="switch:none+gaussian:1+none")

    assert stream.indices == sample([3, 3], imbalance=1).indices
    assert stream.corruptions == ["none", "none", "gaussian:1", "gaussian:1", "none", "none"]
    assert stream.change_points == [2, 4]


@pytest.mark.parametrize(("kind", "expected_shares"), [("mix", [0.5] * 4), ("drift", [0.125, 0.375, 0.625, 0.875])])
def test_gradual_schedule_sets_share_of_second_value(kind, expected_shares):
    stream = sample([4000, 4000], imbalance=1, corruption=f"{kind}:none+gaussian:1")

    corrupted_shares = (np.reshape(stream.corruptions, (4, -1)) != "none").mean(axis=1)

    assert corrupted_shares == pytest.approx(expected_shares, abs=0.03)
    assert stream.change_points == []


def test_domain_switch_keeps_label_sequence():
    stream = sample([40, 40, 40], other_sizes=[40, 40, 40], imbalance=4, domain="switch:self+other")

    assert stream.labels == sample([40, 40, 40], imbalance=4).labels
    assert stream.sources == ["self"] * 35 + ["other"] * 35
    assert stream.change_points == [35]


def test_small_domain_shortens_all_segments_and_keeps_imbalance():
    stream = sample([4000, 4000], other_sizes=[500, 500], imbalance=4, domain="switch:self+other")

    counts = np.array(count_labels_per_segment(stream))

    assert counts == pytest.approx(np.array([[500, 125], [500, 125]]), abs=25)


def test_unknown_images_are_inserted_into_unchanged_stream():
    stream = sample(
        [170, 170, 170], imbalance=16, heads="switch:label+flip", unknown="outliers:0.25", unknown_count=999
    )

    is_known = np.array(stream.labels) != UNKNOWN_LABEL
    expected_indices = sample([170, 170, 170], imbalance=16, heads="switch:label+flip").indices
    assert np.array(stream.indices)[is_known].tolist() == expected_indices
    assert np.count_nonzero(~is_known) == 140
    assert is_known[: stream.change_points[0]].sum() == 210


def test_too_few_unknown_images_shorten_stream_to_keep_share():
    stream = sample([100, 100], imbalance=1, unknown="outliers:0.25", unknown_count=10)

    assert (len(stream.labels), stream.labels.count(UNKNOWN_LABEL)) == (40, 10)


@pytest.mark.parametrize(("num_classes", "expected"), [(3, [0, 1]), (10, [0, 1, 2, 3, 5, 6, 7, 8])])
def test_held_out_classes_are_every_fifth_from_last(num_classes, expected):
    assert sample([10] * num_classes, unknown="held_out:0.2").listed_classes == expected


@given(seed=st.integers(0, 99))
def test_order_file_with_imbalance_gives_long_tailed_subsequence(seed):
    labels = np.repeat([0, 1], 20)
    ordered_indices = np.random.default_rng(seed).permutation(np.arange(4, 36))
    inputs = StreamInputs(labels=labels, num_classes=2, ordered_indices=ordered_indices)

    stream = sample_stream(StreamConfig(imbalance=4, seed=seed, order="file:order.txt"), inputs)

    assert np.bincount(stream.labels).tolist() == [16, 4]
    assert stream.indices == [index for index in ordered_indices if index in stream.indices]


@pytest.mark.parametrize(
    ("class_sizes", "settings", "expected_message"),
    [
        ([9, 9], {"unknown": "held_out:0.2"}, "needs at least 3 classes"),
        ([0, 0, 9], {"unknown": "held_out:0.2"}, "holds out the class of every image"),
        ([9, 9, 9], {"unknown": "held_out:0.2", "max_images": 2}, "2 images of listed classes and 0 unknown"),
        ([9, 9], {"domain": "mix:self+other", "other_sizes": [0, 0]}, "has 0 images of listed classes"),
    ],
)
def test_sample_stream_rejects_insufficient_data(class_sizes, settings, expected_message):
    with pytest.raises(UserError, match=expected_message):
        sample(class_sizes, **settings)
