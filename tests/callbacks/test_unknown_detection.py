import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score, roc_curve

from ltta.callbacks.metrics import Scores
from ltta.callbacks.unknown_detection import DetectionMetrics, compute_detection_metrics
from ltta.errors import UserError


@given(
    known_count=st.sampled_from([1, 19, 20, 21, 100, 333]),
    unknown_count=st.integers(1, 100),
    decimals=st.sampled_from([0, 1, 6]),
    seed=st.integers(0, 99),
)
def test_detection_metrics_match_scikit_learn(known_count, unknown_count, decimals, seed):
    rng = np.random.default_rng(seed)
    is_known = rng.permutation(np.arange(known_count + unknown_count) < known_count)
    # Rounding produces ties.
    confidences = rng.beta(1 + 2 * is_known, 1).round(decimals).astype(np.float32)
    false_positive_rates, true_positive_rates, _ = roc_curve(is_known, confidences, drop_intermediate=False)

    actual = compute_detection_metrics(torch.from_numpy(confidences), torch.from_numpy(is_known))

    assert actual.auroc == pytest.approx(100 * roc_auc_score(is_known, confidences), abs=1e-4)
    assert actual.fpr95 == pytest.approx(100 * false_positive_rates[true_positive_rates >= 0.95][0])


def test_detection_metrics_are_none_without_unknown_images():
    assert compute_detection_metrics(torch.rand(3), torch.ones(3, dtype=torch.bool)) == DetectionMetrics()


def test_classification_metrics_cover_only_known_images():
    labels = torch.tensor([0, -1, -1, 1, 1, -1, 0])
    # Class 2 is predicted only for unknown images, so it must not enter macro-F1.
    predictions = torch.tensor([0, 2, 0, 1, 0, 2, 0])
    is_known = labels >= 0
    scores = Scores(labels, num_classes=3, allow_unknown=True)

    scores.update(torch.eye(3)[predictions])

    assert [scores.compute(count).accuracy for count in (1, 3)] == [100, 100]
    assert scores.compute().accuracy == pytest.approx(100 * accuracy_score(labels[is_known], predictions[is_known]))
    expected_f1 = f1_score(labels[is_known], predictions[is_known], average="macro")
    assert scores.compute().macro_f1 == pytest.approx(100 * expected_f1)
    assert scores.count_labels().tolist() == [2, 2, 0]
    assert scores.compute_subset_accuracy(torch.tensor([True, False, True])) == 100


@pytest.mark.parametrize(("labels", "allow_unknown"), [([0, -1], False), ([-1, 0], True), ([0, -2], True)])
def test_scores_reject_invalid_negative_label(labels, allow_unknown):
    with pytest.raises(UserError, match="labels must be from 0 to 1"):
        Scores(labels, num_classes=2, allow_unknown=allow_unknown)
