"""`TTAModule` and `StreamDataModule` under a user's own `Trainer`."""

import logging
import os
import signal
import warnings

import numpy as np
import pytest
import torch
from lightning import Callback, Trainer
from torchmetrics import SumMetric

from ltta.callbacks import PriorUpdate, PrototypeUpdate, Scores
from ltta.errors import UserError
from ltta.experiment.datamodule import StreamDataModule
from ltta.experiment.lightning_module import TTAModule
from ltta.experiment.trainer import run_test_loop
from ltta.methods.base import Batch
from ltta.methods.registry import create_method
from ltta.testing.synthetic import make_labelled_stream, run_method

from helpers.loggers import RecordingLogger

NUM_IMAGES = 30
NUM_CLASSES = 4
TASK, EMBEDDINGS, LABELS = make_labelled_stream(NUM_IMAGES, NUM_CLASSES, num_views=3, text_noise=1.0)


def run_trainer(module, source, callbacks=(), logger=False, **datamodule_options):
    """Test with Lightning's defaults, including inference mode, and return the scores and the final metrics."""
    scores = Scores(LABELS, NUM_CLASSES)
    trainer = Trainer(accelerator="cpu", logger=logger, callbacks=[scores, *callbacks], enable_progress_bar=False)
    (metrics,) = trainer.test(module, datamodule=StreamDataModule(source, **datamodule_options), verbose=False)
    return scores, metrics


@pytest.mark.parametrize("method_name", ["ltta", "dpe"])
@pytest.mark.parametrize("callback_classes", [[], [PriorUpdate], [PrototypeUpdate, PriorUpdate]], ids=len)
def test_plain_trainer_runs_each_stage_once(method_name, callback_classes):
    expected = run_method(create_method(method_name, TASK), EMBEDDINGS)
    callbacks = [callback_class() for callback_class in callback_classes]

    scores, metrics = run_trainer(TTAModule(create_method(method_name, TASK)), Batch(EMBEDDINGS), callbacks)

    assert torch.equal(scores.confidences, expected.softmax(1).amax(1))
    assert metrics["accuracy"] == pytest.approx(100 * (expected.argmax(1) == LABELS).double().mean().item())


def test_own_data_loader_adapts_and_advances_position():
    expected = run_method(create_method("dpe", TASK), EMBEDDINGS)
    module = TTAModule(create_method("dpe", TASK))
    scores = Scores(LABELS, NUM_CLASSES)
    loader = torch.utils.data.DataLoader(EMBEDDINGS, collate_fn=lambda views: Batch(torch.stack(views)))

    Trainer(accelerator="cpu", logger=False, callbacks=[scores], enable_progress_bar=False).test(module, loader)

    assert torch.equal(scores.confidences, expected.softmax(1).amax(1))
    assert module.position == NUM_IMAGES


def test_embedding_array_is_normalized_and_method_stays_usable():
    expected = run_method(create_method("ltta", TASK), EMBEDDINGS[:, :1])
    method = create_method("ltta", TASK)

    scores, _ = run_trainer(TTAModule(method), 3 * EMBEDDINGS[:, 0].double().numpy())

    torch.testing.assert_close(scores.confidences, expected.softmax(1).amax(1), atol=1e-3, rtol=0)
    assert method.step(Batch(EMBEDDINGS[:1])).isfinite().all()


def test_skipped_stage_does_not_run():
    reference = create_method("ltta", TASK)
    reference.conclude = lambda batch, logits: None
    expected = run_method(reference, EMBEDDINGS)

    scores, _ = run_trainer(TTAModule(create_method("ltta", TASK), skip_stages=["conclude"]), Batch(EMBEDDINGS))

    assert torch.equal(scores.confidences, expected.softmax(1).amax(1))
    assert not torch.equal(expected, run_method(create_method("ltta", TASK), EMBEDDINGS))


@pytest.mark.parametrize(
    ("method_name", "skip_stages", "callback_count", "expected_message"),
    [
        ("ltta", [], 2, "another callback runs too"),
        ("ltta", ["conclude"], 1, "is left out"),
        ("ltta", ["prior"], 0, "Unknown stage"),
        ("dota", ["conclude"], 0, "does not apply"),
    ],
)
def test_conflicting_stages_are_rejected(method_name, skip_stages, callback_count, expected_message):
    with pytest.raises(UserError, match=expected_message):
        module = TTAModule(create_method(method_name, TASK), skip_stages=skip_stages)
        run_trainer(module, EMBEDDINGS, [PriorUpdate() for _ in range(callback_count)])


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [(np.zeros(8), "shape"), ([[1.0]], "type list"), (np.zeros((0, 8)), "0 images"), (lambda _: None, "num_images")],
)
def test_invalid_source_is_rejected(source, expected_message):
    with pytest.raises(UserError, match=expected_message):
        StreamDataModule(source)


class LogEverywhere(Callback):
    def __init__(self):
        self.image_count = SumMetric()

    def on_test_start(self, trainer, pl_module):
        self.log("start", 1)

    def on_test_batch_start(self, trainer, pl_module, batch, batch_idx):
        self.log("batch_size", len(batch.views), on_step=True, on_epoch=False)

    def on_test_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.image_count.update(len(outputs))
        self.log_dict({"mean_index": torch.tensor(batch_idx), "image_count": self.image_count})
        self.log("max_index", batch_idx, reduce_fx=torch.max)

    def on_test_end(self, trainer, pl_module):
        self.log("end", 2)


def test_log_uses_stream_position_as_step_in_every_hook():
    logger = RecordingLogger()

    _, metrics = run_trainer(
        TTAModule(create_method("zero_shot", TASK)), EMBEDDINGS, [LogEverywhere()], logger, batch_size=12
    )

    assert logger.get_curve("batch_size") == [(12, 12), (24, 12), (30, 6)]
    assert [step for step, _ in logger.get_curve("stream/accuracy")] == [12, 24, 30]
    expected = {"start": 1, "mean_index": (12 * 1 + 6 * 2) / 30, "max_index": 2, "image_count": 30}
    for name, value in (expected | {"end": 2}).items():
        assert logger.get_curve(name) == [(NUM_IMAGES, pytest.approx(value))]
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


def test_log_every_n_steps_adds_points():
    logger = RecordingLogger()
    method = create_method("zero_shot", TASK)
    method.batch_size = 1

    run_test_loop(
        method,
        load_batch=Batch(EMBEDDINGS).select,
        scores=Scores(LABELS, NUM_CLASSES),
        device=torch.device("cpu"),
        loggers=[logger],
        trainer_config={"log_every_n_steps": 1},
    )

    assert [step for step, _ in logger.get_curve("stream/prior_error")] == list(range(1, NUM_IMAGES + 1))


def test_loop_without_checkpoint_has_no_side_effects(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lightning_logger = logging.getLogger("lightning.pytorch.utilities.rank_zero")

    with warnings.catch_warnings(action="error", category=UserWarning):
        warning_filters = list(warnings.filters)
        monitor = run_test_loop(
            create_method("zero_shot", TASK),
            load_batch=Batch(EMBEDDINGS).select,
            scores=Scores(LABELS, NUM_CLASSES),
            device=torch.device("cpu"),
        )
        assert warnings.filters == warning_filters

    assert monitor.method_bytes >= TASK.text_embeddings.nbytes
    assert list(tmp_path.iterdir()) == []
    assert lightning_logger.isEnabledFor(logging.INFO)
    assert lightning_logger.filters == []


class SendSigterm(Callback):
    def on_test_batch_start(self, trainer, pl_module, batch, batch_idx):
        os.kill(os.getpid(), signal.SIGTERM)


def test_sigterm_does_not_exit_with_status_zero():
    with pytest.raises(SystemExit) as exit_info:
        run_test_loop(
            create_method("tda", TASK),
            load_batch=Batch(EMBEDDINGS).select,
            scores=Scores(LABELS, NUM_CLASSES),
            device=torch.device("cpu"),
            callbacks=[SendSigterm()],
        )

    assert exit_info.value.code == 128 + signal.SIGTERM
