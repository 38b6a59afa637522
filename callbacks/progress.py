"""The progress bar of a stream."""

from typing import override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT
from tqdm import tqdm

from ltta.callbacks.hooks import get_module
from ltta.methods.base import Batch
from ltta.utils.logging import create_progress_bar


class Progress(Callback):
    """Shows a progress bar that counts images, including those from before a resume.

    Args:
        num_images: The length of the stream.
    """

    def __init__(self, num_images: int) -> None:
        self._num_images = num_images
        self._progress_bar: tqdm | None = None

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._progress_bar = create_progress_bar("Adapting", self._num_images, initial=get_module(pl_module).position)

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
        if self._progress_bar is not None:
            self._progress_bar.update(len(batch.views))

    @override
    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._close_progress_bar()

    @override
    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._close_progress_bar()

    def _close_progress_bar(self) -> None:
        if self._progress_bar is not None:
            self._progress_bar.close()
