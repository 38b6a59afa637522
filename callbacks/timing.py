"""The time that a stream takes."""

import time
from typing import override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT

from ltta.methods.base import Batch
from ltta.utils.formats import Payload


class Timing(Callback):
    """Times the test loop.

    Attributes:
        seconds: The time up to the end of the last batch, including the time before a resume.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._last_timestamp = 0.0

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._last_timestamp = time.perf_counter()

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
        timestamp = time.perf_counter()
        self.seconds += timestamp - self._last_timestamp
        self._last_timestamp = timestamp

    @override
    def state_dict(self) -> Payload:
        return {"seconds": self.seconds}

    @override
    def load_state_dict(self, state_dict: Payload) -> None:
        self.seconds = state_dict["seconds"]
