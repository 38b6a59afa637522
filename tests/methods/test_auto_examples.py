"""Adding, removing and relabelling the labelled examples of `auto`."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.methods.auto import Auto
from ltta.methods.auto.geometry import Geometry
from ltta.methods.base import Batch
from ltta.testing.synthetic import make_labelled_stream

NUM_CLASSES = 5


@pytest.fixture(scope="module")
def stream():
    return make_labelled_stream(1000, NUM_CLASSES)


def fit_auto(task, embeddings, memory=6000):
    method = Auto(task, memory=memory, whole_set=False, follow_runs=False)
    method.partial_fit(Batch(embeddings))
    method.finalize_fit()
    return method


def get_example_labels(method):
    true_labels = method.get_extra_state()["memory"]["true_labels"]
    return true_labels[true_labels >= 0].tolist()


@pytest.mark.parametrize("examples", [slice(0, 20), slice(200, 220)], ids=["in the stream", "outside the stream"])
def test_remove_labelled_examples_restores_predictions(examples, stream):
    task, embeddings, labels = stream
    method = fit_auto(task, embeddings[:200])
    expected = method.predict_fitted(Batch(embeddings))
    method.add_labelled_examples(Batch(embeddings[examples]), (labels[examples] + 1) % NUM_CLASSES)

    method.remove_labelled_examples(Batch(embeddings[examples]))

    assert_close(method.predict_fitted(Batch(embeddings)), expected, atol=1e-3, rtol=0)


def test_correction_reuses_the_neighbor_search_and_equals_a_new_fit(stream, monkeypatch):
    task, embeddings, labels = stream
    method = fit_auto(task, embeddings[:200])
    with monkeypatch.context() as patch:
        patch.delattr(Geometry, "__init__")
        method.add_labelled_examples(Batch(embeddings[50:60]), (labels[50:60] + 1) % NUM_CLASSES)

    restored = fit_auto(task, embeddings[:0])
    restored.load_state_dict(method.state_dict())

    assert torch.equal(method.predict_fitted(Batch(embeddings)), restored.predict_fitted(Batch(embeddings)))


def test_removing_only_example_restores_zero_shot(stream):
    task, embeddings, labels = stream
    method = fit_auto(task, embeddings[:0])
    method.add_labelled_examples(Batch(embeddings[:1]), labels[:1])
    assert method.class_frequencies() is None

    method.remove_labelled_examples(Batch(embeddings[:1]))

    assert_close(method.predict_fitted(Batch(embeddings)), method.zero_shot(embeddings[:, 0]))


def test_examples_from_one_burst_are_independent(stream):
    task, embeddings, _ = stream
    method = fit_auto(task, embeddings[:50])
    first_frame = Batch(embeddings[:1])
    second_frame = Batch(F.normalize(embeddings[:1] + 0.2 * embeddings[1:2], dim=-1))
    method.add_labelled_examples(first_frame, torch.tensor([1]))
    method.add_labelled_examples(second_frame, torch.tensor([2]))
    assert get_example_labels(method) == [1, 2]

    method.remove_labelled_examples(first_frame)

    assert get_example_labels(method) == [2]


@pytest.mark.parametrize("examples", [slice(0, 500), slice(500, 1000)], ids=["in the stream", "outside the stream"])
def test_class_frequencies_survive_more_examples_than_capacity(examples, stream):
    task, embeddings, labels = stream
    method = fit_auto(task, embeddings[:500], memory=400)

    method.add_labelled_examples(Batch(embeddings[examples]), labels[examples])

    assert_close(method.class_frequencies(), labels[:500].bincount() / 500, atol=0.06, rtol=0)


def test_inherit_memory_equals_fit_with_new_classes(stream):
    task, embeddings, _ = stream
    previous = fit_auto(task, embeddings[:200])
    previous.add_labelled_examples(Batch(embeddings[:2]), torch.tensor([0, 4]))
    new_task = replace(task, text_embeddings=task.text_embeddings[[4, 1, 2, 3]])
    expected_method = fit_auto(new_task, embeddings[:200])
    expected_method.add_labelled_examples(Batch(embeddings[1:2]), torch.tensor([0]))
    method = fit_auto(new_task, embeddings[:0])

    method.inherit_memory(previous, [None, 1, 2, 3, 0])

    batch = Batch(embeddings)
    assert_close(method.predict_fitted(batch), expected_method.predict_fitted(batch), atol=1e-3, rtol=0)
    assert get_example_labels(previous) == [0, 4]
