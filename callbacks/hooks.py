"""Typed access to the arguments of Lightning's hooks, whose signatures a callback cannot narrow."""

from typing import Protocol, cast

from lightning import LightningModule
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import Tensor

from ltta.methods.base import Batch, Method

MEASUREMENT_COUNT = 25


class MethodModule(Protocol):
    """What the test-time callbacks require of a `LightningModule`. `TTAModule` implements and documents it."""

    method: Method
    position: int

    def begin_batch(self, batch: Batch) -> None:
        """Advance `position` to the end of `batch`."""

    def observe(self, batch: Batch) -> None:
        """Run the method's update before the prediction."""

    def conclude(self, batch: Batch, logits: Tensor) -> None:
        """Run the method's update after the prediction."""

    def flush_logs(self) -> None:
        """Make the loggers write everything that has been logged."""


def get_module(pl_module: LightningModule) -> MethodModule:
    """Return a module that implements `MethodModule`, with that type."""
    return cast(MethodModule, pl_module)


def get_logits(outputs: STEP_OUTPUT) -> Tensor:
    """Return the output of `test_step` as logits of shape (batch_size, num_classes).

    Raises:
        TypeError: If `test_step` returned anything but a tensor.
    """
    if not isinstance(outputs, Tensor):
        raise TypeError(f"test_step must return a tensor of logits, but returned {type(outputs).__name__}")
    return outputs


def is_measurement_due(position: int, batch_size: int, num_images: int) -> bool:
    """Return whether the batch that ends at `position` completes one of the stream's 25 equal intervals."""
    previous_interval = (position - batch_size) * MEASUREMENT_COUNT // num_images
    return position * MEASUREMENT_COUNT // num_images > previous_interval
