"""The `LightningModule` for test-time adaptation."""

import time
from collections.abc import Callable, Collection, Iterable
from typing import Any, override

import torch
from lightning import Callback, LightningModule
from torch import Tensor
from torchmetrics import Metric

from ltta.callbacks.adaptation import StageCallback
from ltta.errors import UserError
from ltta.experiment.datamodule import StreamDataModule
from ltta.experiment.logged_values import EpochValues, convert_to_scalar
from ltta.methods.ablation import check_ablation
from ltta.methods.base import Batch, Method
from ltta.settings.lightning import STAGES_BY_CALLBACK_NAME, Stage

_STAGES = frozenset(STAGES_BY_CALLBACK_NAME.values())
_LOG_FLUSH_INTERVAL_SECONDS = 1.0


class TTAModule(LightningModule):
    """Adapts a method to a stream in `Trainer.test`, with any single-device `Trainer`.

    Each batch goes through `observe`, `predict` and `conclude` exactly once. `test_step` runs all three, except for a
    stage that a `PrototypeUpdate` or `PriorUpdate` callback runs, and returns the logits, shape (N, C).

    Args:
        method: The method, which is adapted in place.
        skip_stages: The stages to leave out, for an ablation: "observe", "conclude" or both.
        splits_batches: Whether each batch of the `Trainer` holds several of the method's. No callback may then run a
            stage.

    Attributes:
        method: The method.
        position: The number of images of the stream up to the end of the current batch, including those from before a
            resume. It is the step of everything that `self.log` writes.
        epoch_values: The values that `self.log` reduces over the stream.

    Raises:
        UserError: If a stage is unknown, or the method does not support leaving it out.
    """

    def __init__(self, method: Method, *, skip_stages: Collection[Stage] = (), splits_batches: bool = False) -> None:
        super().__init__()
        self._skipped_stages: frozenset[Stage] = frozenset(skip_stages)
        if not self._skipped_stages <= _STAGES:
            raise UserError(f"Unknown stage in skip_stages={skip_stages!r}. Pass a list of 'observe' or 'conclude'.")
        check_ablation(method, self._skipped_stages)
        self.method = method
        self._splits_batches = splits_batches
        self.position = 0
        self.epoch_values = EpochValues()
        self._step_stages = _STAGES - self._skipped_stages
        self._step_values: dict[str, float] = {}
        self._current_batch_size = 0
        self._has_epoch_ended = False
        self._next_flush_time = 0.0

    @override
    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            raise UserError(
                f"The Trainer has {self.trainer.world_size} processes, but a stream is sequential and cannot be split "
                "over them. Use Trainer(devices=1)."
            )
        callback_stages = find_callback_stages(self.trainer.callbacks, self._skipped_stages)  # type: ignore[attr-defined]
        self._step_stages = _STAGES - self._skipped_stages - callback_stages
        datamodule = self.trainer.datamodule  # type: ignore[attr-defined]
        self.position = datamodule.start_index if isinstance(datamodule, StreamDataModule) else 0
        self._current_batch_size = 0
        self._has_epoch_ended = False

    def begin_batch(self, batch: Batch) -> None:
        """Advance `position`, once per batch. `StreamDataModule` calls this before any callback sees the batch.

        Raises:
            UserError: If `batch` is not a `Batch`.
        """
        if not isinstance(batch, Batch):
            raise UserError(
                f"TTAModule needs batches of type Batch, but received {type(batch).__name__}. "
                "Pass datamodule=StreamDataModule(embeddings) to Trainer.test."
            )
        if not self._current_batch_size:
            self._current_batch_size = len(batch.views)
            self.position += len(batch.views)

    @override
    def on_test_batch_start(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.begin_batch(batch)

    @override
    def test_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if self._splits_batches:
            return torch.cat([self._run_stages(part) for part in batch.split(self.method.batch_size)])
        return self._run_stages(batch)

    def _run_stages(self, batch: Batch) -> Tensor:
        if "observe" in self._step_stages:
            self.observe(batch)
        logits = _run_outside_inference_mode(self.method.predict, batch).detach()
        if "conclude" in self._step_stages:
            self.conclude(batch, logits)
        return logits

    def observe(self, batch: Batch) -> None:
        """Run the method's update before the prediction."""
        _run_outside_inference_mode(self.method.observe, batch)

    def conclude(self, batch: Batch, logits: Tensor) -> None:
        """Run the method's update after the prediction, whose `logits` have shape (N, C)."""
        _run_outside_inference_mode(self.method.conclude, batch, logits)

    @override
    def log(  # type: ignore[override]
        self,
        name: str,
        value: Metric | Tensor | float,
        prog_bar: bool = False,
        logger: bool | None = None,
        on_step: bool | None = None,
        on_epoch: bool | None = None,
        reduce_fx: str | Callable = "mean",
        *,
        batch_size: int | None = None,
        **unused_options: Any,
    ) -> None:
        """Log a value with `position` as the step. A callback's `self.log` calls this.

        Lightning's own method counts batches instead of images, and restarts both its steps and its means on a resume.

        Args:
            name: The key. With both `on_step` and `on_epoch`, the suffixes "_step" and "_epoch" are appended.
            value: A number, a tensor with one element, or a `Metric`, which logs its `compute()`.
            prog_bar: Unused, as in Lightning's test loop.
            logger: False discards the value.
            on_step: Whether to log the value at the end of the current batch. The default is False.
            on_epoch: Whether to log the reduction of all values at the end of the stream. The default is True.
            reduce_fx: That reduction: "mean", "sum", "min" or "max".
            batch_size: The value's weight in the mean. The default is the size of the current batch.
            **unused_options: Lightning's options for several devices or data loaders.
        """
        if logger is False:
            return
        if self._has_epoch_ended:
            self._step_values[name] = convert_to_scalar(name, value)
            self.flush_logs()
            return
        on_epoch = on_epoch is not False
        if on_step:
            self._step_values[f"{name}_step" if on_epoch else name] = convert_to_scalar(name, value)
        if on_epoch:
            weight = batch_size or self._current_batch_size or 1
            self.epoch_values.add(f"{name}_epoch" if on_step else name, value, reduce_fx=reduce_fx, weight=weight)

    def flush_logs(self) -> None:
        """Make the loggers write everything that has been logged."""
        self._write_step_values()
        for logger in self.trainer.loggers:
            logger.save()
        self._next_flush_time = time.monotonic() + _LOG_FLUSH_INTERVAL_SECONDS

    @override
    def on_test_batch_end(self, outputs: Any, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self._current_batch_size = 0
        if not self._step_values:
            return
        self._write_step_values()
        if time.monotonic() >= self._next_flush_time:
            self.flush_logs()

    @override
    def on_test_epoch_end(self) -> None:
        self._write_step_values()
        self._has_epoch_ended = True
        values = self.epoch_values.compute()
        self.epoch_values.reset()
        if values and self.trainer.loggers:
            values["step"] = self.position  # Lightning passes this key to the loggers as the step.
        # These go through Lightning, so that `Trainer.test` returns them.
        for name, value in values.items():
            super().log(name, float(value), batch_size=1)

    def _write_step_values(self) -> None:
        if self._step_values:
            for logger in self.trainer.loggers:
                logger.log_metrics(self._step_values, step=self.position)
            self._step_values = {}


def find_callback_stages(callbacks: Iterable[Callback], skipped_stages: Collection[Stage]) -> set[Stage]:
    """Return the stages that `callbacks` run.

    Raises:
        UserError: If two callbacks run the same stage, or one runs a stage in `skipped_stages`.
    """
    stages: set[Stage] = set()
    for callback in callbacks:
        if not isinstance(callback, StageCallback):
            continue
        if callback.stage in stages or callback.stage in skipped_stages:
            conflict = "another callback runs too" if callback.stage in stages else "is left out"
            raise UserError(
                f"The callback {type(callback).__name__} runs the stage '{callback.stage}', which {conflict}. "
                "Remove the callback, or use it as that stage's only callback."
            )
        stages.add(callback.stage)
    return stages


def _run_outside_inference_mode[Result](stage: Callable[..., Result], batch: Batch, *arguments: Tensor) -> Result:
    """Call `stage` with gradients disabled, but such that it can enable them. `Trainer` forbids that by default."""
    if not torch.is_inference_mode_enabled():
        return stage(batch, *arguments)
    with torch.inference_mode(False), torch.no_grad():
        # Tensors that were created in inference mode cannot take part in a gradient computation, but copies can.
        batch_copy = Batch._make(None if tensor is None else tensor.clone() for tensor in batch)
        return stage(batch_copy, *arguments)
