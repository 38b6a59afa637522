"""Tests of the `auto` method, its memory bank and its Markov filter."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.methods.auto.classifier import Logits
from ltta.methods.auto.markov_filter import MarkovLabelFilter
from ltta.methods.auto.memory import (
    NO_DUPLICATE,
    UNLABELLED,
    MemoryBank,
    evict_to_capacity,
    find_stored_rows,
    merge_near_duplicates,
)
from ltta.methods.base import Batch
from ltta.settings.method import load_method_settings
from ltta.testing.synthetic import make_labelled_stream, run_method


def build_auto(task, **options):
    return load_method_settings("auto", **options).build(task)


def compute_accuracy(logits, labels):
    return (logits.argmax(1) == labels).float().mean().item()


def make_memory_bank(embeddings, pseudo_labels):
    return MemoryBank(
        embeddings=embeddings,
        true_labels=torch.full_like(pseudo_labels, UNLABELLED),
        pseudo_labels=pseudo_labels,
        weights=torch.ones(len(pseudo_labels)),
    )


def make_noisy_logits(num_images=1000, num_classes=5):
    """Return logits and labels in random class order."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(num_classes, (num_images,), generator=generator)
    noise = torch.randn(num_images, num_classes, generator=generator)
    return 1.5 * (1.5 * F.one_hot(labels) + noise), labels


def apply_markov_filter(class_logits):
    logits = Logits(classes=class_logits, outlier=torch.full((len(class_logits),), -torch.inf))
    return MarkovLabelFilter(num_classes=5)(logits, memoryless_logits=logits).classes


@pytest.fixture(scope="module")
def stream():
    return make_labelled_stream(num_images=1500, num_classes=8, text_noise=0.7)


def test_auto_improves_accuracy_and_frequency_estimate_over_zero_shot(stream):
    task, embeddings, labels = stream
    method = build_auto(task)
    zero_shot_logits = method.zero_shot(embeddings[:, 0])
    true_frequencies = labels.bincount() / len(labels)

    logits = run_method(method, embeddings)

    assert compute_accuracy(logits, labels) > compute_accuracy(zero_shot_logits, labels) + 0.03
    frequency_error = (method.class_frequencies() - true_frequencies).abs().sum()
    zero_shot_frequency_error = (zero_shot_logits.softmax(1).mean(0) - true_frequencies).abs().sum()
    assert frequency_error < zero_shot_frequency_error


def test_auto_logits_do_not_depend_on_batch_size(stream):
    task, embeddings, labels = stream
    # Sorting by class activates the Markov filter.
    sorted_embeddings = embeddings[labels[:300].argsort(stable=True)]
    expected = run_method(build_auto(task), sorted_embeddings)
    method = build_auto(task)
    method.batch_size = 1

    actual = run_method(method, sorted_embeddings)

    assert_close(actual, expected, atol=1e-2, rtol=0)


def test_whole_set_mode_declares_look_ahead(stream):
    task, _, _ = stream

    assert build_auto(task, whole_set=True).looks_ahead
    assert not build_auto(task).looks_ahead


def test_whole_set_mode_does_not_depend_on_image_order(stream):
    task, embeddings, _ = stream
    expected = run_method(build_auto(task, whole_set=True, memory=500), embeddings)

    actual = run_method(build_auto(task, whole_set=True, memory=500), embeddings.flip(0)).flip(0)

    # The rounding of a matrix product can depend on the row index.
    assert_close(actual, expected, atol=1e-4, rtol=0)


def test_duplicates_do_not_change_other_predictions(stream):
    task, embeddings, _ = stream
    distinct_embeddings = embeddings[:400]
    duplicates = embeddings[:1].repeat(1000, 1, 1)
    expected = run_method(build_auto(task, whole_set=True), distinct_embeddings).softmax(1)

    logits = run_method(build_auto(task, whole_set=True), torch.cat([distinct_embeddings, duplicates]))

    assert_close(logits[:400].softmax(1), expected, atol=0.12, rtol=0)


def test_labelled_examples_are_not_evicted(stream):
    task, embeddings, labels = stream
    method = build_auto(task, memory=200)
    examples = embeddings[labels == 7][:5]
    method.add_labelled_examples(Batch(examples), torch.full((5,), 7))

    run_method(method, embeddings[labels < 2])

    assert method.diagnostics()["remembered_images"] <= 200
    memory = method.get_extra_state()["memory"]
    assert torch.equal(memory["embeddings"][memory["true_labels"] == 7], examples[:, 0])


def test_find_stored_rows_finds_exact_copies_near_duplicates_and_rows_with_equal_keys():
    references = F.normalize(torch.tensor([[0.0, 1, 0], [1, 0, 0], [0, 0, 1]]))
    embeddings = F.normalize(torch.tensor([[0.0, 0, 1], [0, 1, 0], [1, 0.1, 0], [1, 1, 1], [1, 0, 0]]))

    assert find_stored_rows(embeddings, references, num_encoders=1).tolist() == [2, 0, 1, NO_DUPLICATE, 1]


def test_merge_near_duplicates_sums_weights():
    # Row 2 duplicates row 0 and row 3 duplicates row 2, so both merge into row 0.
    embeddings = F.normalize(torch.tensor([[1, 0], [0, 1], [1, 0.15], [1, 0.3]]))
    memory = make_memory_bank(embeddings, pseudo_labels=torch.arange(4))

    merged = merge_near_duplicates(memory, new_count=3, num_encoders=1)

    assert merged.weights.tolist() == [3, 1]
    assert torch.equal(merged.embeddings, embeddings[:2])


@given(labels=st.lists(st.integers(0, 4), min_size=1, max_size=60), capacity=st.integers(5, 30))
def test_evict_to_capacity_shrinks_largest_classes_and_preserves_class_weights(labels, capacity):
    labels = torch.tensor(labels)
    # Each embedding is its row index, which identifies the retained rows.
    memory = make_memory_bank(torch.arange(len(labels))[:, None], pseudo_labels=labels)
    original_counts = labels.bincount(minlength=5)

    retained = evict_to_capacity(memory, capacity)

    assert len(retained) == min(capacity, len(labels))
    assert len(labels) - 1 in retained.embeddings
    retained_counts = retained.pseudo_labels.bincount(minlength=5)
    assert (retained_counts >= torch.minimum(original_counts, retained_counts.max() - 1)).all()
    class_weights = retained.pseudo_labels.bincount(weights=retained.weights, minlength=5)
    assert_close(class_weights.float(), original_counts.float())


def test_markov_filter_does_not_change_shuffled_stream():
    logits, _ = make_noisy_logits()

    actual = apply_markov_filter(logits)

    assert torch.equal(actual, logits)


def test_markov_filter_improves_accuracy_on_sorted_stream():
    logits, labels = make_noisy_logits()
    order = labels.argsort()

    filtered_logits = apply_markov_filter(logits[order])

    assert compute_accuracy(filtered_logits, labels[order]) > compute_accuracy(logits, labels) + 0.03
