"""Saving and restoring the state of a stream."""

from unittest import mock

import pytest
import torch
from lightning import Callback

from ltta.callbacks.checkpoint import Checkpoint
from ltta.callbacks.metrics import Scores
from ltta.errors import UserError
from ltta.experiment.trainer import run_test_loop
from ltta.methods.base import Batch
from ltta.settings.method import load_method_settings
from ltta.testing.synthetic import make_labelled_stream, run_method

from helpers.loggers import RecordingLogger


def make_components(task, labels):
    return {"method": load_method_settings("tda").build(task), "scores": Scores(labels, num_classes=3)}


def test_restore_continues_from_saved_state(tmp_path):
    task, embeddings, labels = make_labelled_stream(num_images=20, num_classes=3)
    saved = make_components(task, labels)
    saved["scores"].update(run_method(saved["method"], embeddings[:10]))
    Checkpoint(tmp_path / "checkpoint.pt", "fingerprint", saved).save()
    restored = make_components(task, labels)

    Checkpoint(tmp_path / "checkpoint.pt", "fingerprint", restored).restore()

    assert restored["scores"].seen_count == 10
    assert torch.equal(restored["scores"].confidences, saved["scores"].confidences)
    assert torch.equal(run_method(restored["method"], embeddings[10:]), run_method(saved["method"], embeddings[10:]))


def test_restore_rejects_other_input_fingerprint(tmp_path):
    Checkpoint(tmp_path / "checkpoint.pt", "fingerprint", {}).save()

    with pytest.raises(UserError, match="other images"):
        Checkpoint(tmp_path / "checkpoint.pt", "other fingerprint", {}).restore()


def test_checkpoint_saves_at_most_once_per_second_and_not_after_last_batch(tmp_path, monkeypatch):
    checkpoint = Checkpoint(tmp_path / "checkpoint.pt", "fingerprint", {})
    current_time = 0.0
    save_times = []
    monkeypatch.setattr("ltta.callbacks.checkpoint.time.monotonic", lambda: current_time)
    monkeypatch.setattr(checkpoint, "save", lambda: save_times.append(current_time))

    trainer = mock.Mock(num_test_batches=[8])
    module = mock.Mock()

    checkpoint.on_test_epoch_start(trainer, module)
    for batch_index in range(8):
        current_time += 0.5
        checkpoint.on_test_batch_end(trainer, module, outputs=None, batch=None, batch_idx=batch_index)

    assert save_times == [1, 2, 3]
    assert module.flush_logs.call_count == 3


class BiasDrift(Callback):
    """Changes the method by an amount that depends on its own state, which it resets at the start of the loop."""

    def __init__(self, scale):
        self.scale = scale

    @property
    def state_key(self):
        return f"BiasDrift[{self.scale}]"

    def on_test_start(self, trainer, pl_module):
        self.total = 0.0
        pl_module.method.prior_logit_bias[0] += 1

    def on_test_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.total += self.scale
        pl_module.method.prior_logit_bias[1] += 0.01 * self.total
        self.log(f"total_{self.scale}", self.total, on_step=True)

    def state_dict(self):
        return {"total": self.total}

    def load_state_dict(self, state_dict):
        self.total = state_dict["total"]


class InterruptAt(Callback):
    def __init__(self, position):
        self.position = position

    def on_test_batch_start(self, trainer, pl_module, batch, batch_idx):
        if pl_module.position == self.position:
            raise KeyboardInterrupt


def test_stateful_callbacks_and_their_logs_resume_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.callbacks.checkpoint._MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("ltta.callbacks.checkpoint._COMPUTE_TO_SAVE_TIME_RATIO", 0)
    task, embeddings, labels = make_labelled_stream(num_images=20, num_classes=3)

    def run(logger, checkpoint_path=None, interrupt_position=None):
        scores = Scores(labels, num_classes=3)
        run_test_loop(
            load_method_settings("tda").build(task),
            load_batch=Batch(embeddings).select,
            scores=scores,
            device=torch.device("cpu"),
            callbacks=[BiasDrift(scale=1), BiasDrift(scale=2), InterruptAt(interrupt_position)],
            loggers=[logger],
            checkpoint_path=checkpoint_path,
        )
        return scores

    expected_logger = RecordingLogger()
    expected = run(expected_logger)
    logger = RecordingLogger()
    with pytest.raises(KeyboardInterrupt):
        run(logger, tmp_path / "checkpoint.pt", interrupt_position=8)

    actual = run(logger, tmp_path / "checkpoint.pt")

    assert torch.equal(actual.confidences, expected.confidences)
    assert logger.get_curve("total_2_step") == [(position, 2 * position) for position in range(1, 21)]
    assert logger.get_curve("total_1_epoch") == [(20, 10.5)]
    for name in ("stream/accuracy", "stream/recent_accuracy", "stream/prior_error", "accuracy"):
        assert logger.get_curve(name) == expected_logger.get_curve(name) != []
