"""The state updates before and after each prediction. Removing a callback from the config ablates its update."""

from typing import ClassVar, override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT

from ltta.callbacks.hooks import get_logits, get_module
from ltta.methods.base import Batch
from ltta.settings.lightning import Stage


class StageCallback(Callback):
    """A callback that runs one stage of the method, which `TTAModule.test_step` then leaves to it.

    Attributes:
        stage: The stage that the callback is responsible for.
    """

    stage: ClassVar[Stage]


class PrototypeUpdate(StageCallback):
    """Calls `Method.observe` before each prediction, which updates prototypes or caches."""

    stage = "observe"

    @override
    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        get_module(pl_module).observe(batch)


class PriorUpdate(StageCallback):
    """Calls `Method.conclude` after each prediction, which updates class priors or other statistics."""

    stage = "conclude"

    @override
    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: STEP_OUTPUT,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        get_module(pl_module).conclude(batch, get_logits(outputs))
