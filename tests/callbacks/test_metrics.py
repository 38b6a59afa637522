"""The metrics of a stream, whose head and tail classes come from `compute_head_class_mask`."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score
from torchmetrics.functional.classification import binary_calibration_error

from ltta.callbacks.metrics import Scores
from ltta.data.sampling import compute_head_class_mask
from ltta.errors import UserError


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, max_size=60))
def test_scores_match_scikit_learn(label_prediction_pairs):
    num_classes = 9  # The last two classes never occur.
    labels, predictions = np.array(label_prediction_pairs).T
    is_head = compute_head_class_mask(np.bincount(labels, minlength=num_classes))[labels]
    scores = Scores(torch.tensor(labels), num_classes)

    scores.update(5.0 * torch.eye(num_classes)[predictions])
    actual = scores.compute()

    assert actual.accuracy == pytest.approx(100 * accuracy_score(labels, predictions))
    assert actual.macro_f1 == pytest.approx(100 * f1_score(labels, predictions, average="macro"), abs=1e-4)
    assert actual.head_accuracy == pytest.approx(100 * accuracy_score(labels[is_head], predictions[is_head]))
    if is_head.all():
        assert actual.tail_accuracy is None
    else:
        assert actual.tail_accuracy == pytest.approx(100 * accuracy_score(labels[~is_head], predictions[~is_head]))


def test_scores_compute_expected_calibration_error():
    # Two equal bins: confidence 0.9 with accuracy 1.0, and confidence 0.7 with accuracy 0.5.
    scores = Scores(torch.tensor([0, 0, 0, 1]), num_classes=2)

    scores.update(torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.7, 0.3], [0.7, 0.3]]).log())

    assert scores.compute().ece == pytest.approx(100 * (0.1 + 0.2) / 2, abs=1e-3)


def test_metrics_updated_in_chunks_match_each_prefix():
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(5, (90,), generator=generator)
    logits = 2 * (torch.randn(90, 5, generator=generator) + torch.eye(5)[labels])
    scores = Scores(labels, num_classes=5, window_size=20)
    scores.update(logits)
    confidences, predictions = logits.softmax(1).max(1)
    is_correct = (predictions == labels).long()

    for image_count in (1, 7, 40, 90, 13):
        actual = scores.compute(image_count)

        prefix = slice(image_count)
        expected_f1 = f1_score(labels[prefix], predictions[prefix], average="macro")
        expected_error = binary_calibration_error(confidences[prefix], is_correct[prefix])
        assert actual.accuracy == pytest.approx(100 * is_correct[prefix].double().mean().item())
        assert actual.macro_f1 == pytest.approx(100 * expected_f1)
        assert actual.ece == pytest.approx(100 * expected_error.item(), abs=1e-3)
        assert actual.recent_accuracy == pytest.approx(100 * is_correct[prefix][-20:].double().mean().item())


@pytest.mark.parametrize("labels", [[0, 3], [-1, 0], [0.0, 1.0], [[0, 1]]], ids=str)
def test_scores_reject_labels_that_are_not_class_indices(labels):
    with pytest.raises(UserError, match="labels must be"):
        Scores(labels, num_classes=3)
