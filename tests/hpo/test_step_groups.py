"""A trial runs several steps of its method per batch of the `Trainer`, with the same predictions."""

import pytest
import torch
from lightning import Callback

from ltta.callbacks.adaptation import PriorUpdate, PrototypeUpdate
from ltta.callbacks.hooks import MEASUREMENT_COUNT
from ltta.callbacks.metrics import Scores
from ltta.experiment.trainer import run_test_loop
from ltta.methods.base import Batch
from ltta.settings.method import load_method_settings

from helpers.synthetic import make_synthetic_stream

NUM_CLASSES = 5
NUM_IMAGES = 203  # Groups of 4 images, and a last one of 3.


class BatchSizeRecorder(Callback):
    def __init__(self):
        self.batch_sizes = []

    def on_test_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.batch_sizes.append(len(batch.views))


class CountingScores(Scores):
    batch_count = 0

    def update(self, *arguments):
        self.batch_count += 1
        super().update(*arguments)


def run_stream(method_name="ltta", method_options=None, **options):
    task, embeddings = make_synthetic_stream(num_images=NUM_IMAGES, num_classes=NUM_CLASSES, num_views=1)
    scores = CountingScores(torch.arange(NUM_IMAGES) % NUM_CLASSES, NUM_CLASSES)
    method = load_method_settings(method_name, **(method_options or {})).build(task)
    monitor = run_test_loop(
        method, load_batch=Batch(embeddings).select, scores=scores, device=torch.device("cpu"), **options
    )
    return scores, monitor


@pytest.mark.parametrize(
    "options",
    [
        {"callbacks": [PrototypeUpdate(), PriorUpdate()]},
        {"callbacks": [PrototypeUpdate()], "skip_stages": ["conclude"]},
        {"method_name": "lame", "method_options": {"batch_size": 2}},
    ],
    ids=["all_stages", "ablation", "batches_of_2"],
)
def test_grouped_steps_give_same_predictions(options):
    expected, _ = run_stream(**options)

    actual, monitor = run_stream(groups_steps=True, **options)

    assert actual.batch_count == 51
    assert len(monitor.measurements) == MEASUREMENT_COUNT
    assert torch.equal(actual.predictions, expected.predictions)
    torch.testing.assert_close(actual.confidences, expected.confidences)


def test_custom_callback_receives_every_batch():
    recorder = BatchSizeRecorder()

    run_stream(groups_steps=True, callbacks=[recorder])

    assert recorder.batch_sizes == NUM_IMAGES * [1]
