"""The memory use of the process, and of the method alone."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import override

import numpy as np
import psutil
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT
from torch import Tensor, nn

from ltta.callbacks.hooks import get_module, is_measurement_due
from ltta.methods.base import Batch
from ltta.utils.formats import Payload


class MemoryUsage(Callback):
    """Measures memory at up to 25 evenly spaced positions of a stream, and keeps the largest values.

    Args:
        num_images: The length of the stream.

    Attributes:
        peak_bytes: torch's peak allocation on CUDA, otherwise the resident set size of the process.
        method_bytes: The size of the tensors that the method holds between two steps.
    """

    def __init__(self, num_images: int) -> None:
        self.peak_bytes = 0
        self.method_bytes = 0
        self._num_images = num_images

    @override
    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(pl_module.device)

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
        module = get_module(pl_module)
        if is_measurement_due(module.position, len(batch.views), self._num_images):
            self.peak_bytes = max(self.peak_bytes, _measure_process_bytes(pl_module.device))
            self.method_bytes = max(self.method_bytes, count_tensor_bytes(module.method))

    @override
    def state_dict(self) -> Payload:
        return {"peak_bytes": self.peak_bytes, "method_bytes": self.method_bytes}

    @override
    def load_state_dict(self, state_dict: Payload) -> None:
        self.peak_bytes = state_dict["peak_bytes"]
        self.method_bytes = state_dict["method_bytes"]


def count_tensor_bytes(module: nn.Module) -> int:
    """Return the size of all tensors and arrays that `module` references, including gradients and optimizer state.

    Views of one storage count at most that storage's size. A view of a larger input counts only its own elements.
    """
    unshared_bytes = 0
    view_bytes: Counter[int] = Counter()
    storage_bytes = {}
    for value in _iterate_arrays(module):
        if isinstance(value, np.ndarray):
            unshared_bytes += value.nbytes
        elif value.layout == torch.strided:
            storage = value.untyped_storage()
            view_bytes[storage.data_ptr()] += value.nbytes
            storage_bytes[storage.data_ptr()] = storage.nbytes()
        elif value.is_sparse:
            coalesced = value.detach().coalesce()
            unshared_bytes += coalesced.indices().nbytes + coalesced.values().nbytes
    return unshared_bytes + sum(min(size, storage_bytes[address]) for address, size in view_bytes.items())


def _iterate_arrays(root: nn.Module) -> Iterator[Tensor | np.ndarray]:
    """Yield each tensor and array that is reachable from `root` through attributes and containers, once."""
    visited_ids = set()
    pending: list[object] = [root]
    while pending:
        value = pending.pop()
        if value is None or isinstance(value, str | int | float) or id(value) in visited_ids:
            continue
        visited_ids.add(id(value))
        if isinstance(value, Tensor | np.ndarray):
            yield value
            if isinstance(value, Tensor) and value.is_leaf:
                pending.append(value.grad)
        elif isinstance(value, Mapping):
            pending += value.values()
        elif isinstance(value, list | tuple | set | deque):
            pending += value
        elif isinstance(value, nn.Module) or not (callable(value) or isinstance(value, ModuleType)):
            # Functions, classes and Python modules lead to objects that the method does not own.
            pending += getattr(value, "__dict__", {}).values()


def _measure_process_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return psutil.Process().memory_info().rss
