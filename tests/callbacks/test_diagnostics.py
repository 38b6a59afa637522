"""Measurements along a stream."""

import pytest
import torch

from ltta.callbacks.metrics import Scores
from ltta.experiment.trainer import run_test_loop
from ltta.methods.base import Batch
from ltta.methods.zero_shot import ZeroShot
from ltta.testing.synthetic import make_labelled_stream


@pytest.mark.parametrize(
    ("batch_size", "expected_counts"), [(1, list(range(2, 51, 2))), (20, [20, 40, 50])], ids=["single", "batched"]
)
def test_monitor_measures_prior_error_at_even_intervals(batch_size, expected_counts):
    task, embeddings, labels = make_labelled_stream(num_images=50, num_classes=3, text_noise=2.0)
    method = ZeroShot(task)
    method.batch_size = batch_size
    scores = Scores(labels, num_classes=3)

    monitor = run_test_loop(method, load_batch=Batch(embeddings).select, scores=scores, device=torch.device("cpu"))

    assert [measurement["images"] for measurement in monitor.measurements] == expected_counts
    count_errors = scores.predictions.bincount(minlength=3) - labels.bincount(minlength=3)
    expected_error = count_errors.abs().sum().item() / 2 / len(labels)
    assert expected_error > 0
    assert monitor.measurements[-1]["prior_error"] == pytest.approx(expected_error)
