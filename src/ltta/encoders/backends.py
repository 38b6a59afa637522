"""Running an image tower in a given precision."""

import threading
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np
import torch

from ltta.encoders.backbones import BackboneSpec
from ltta.utils.ops import use_full_float32, use_onednn_linear
lazy from ltta.encoders.int8.backend import OpenVinoInt8Backend

_HALF_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_CPU_BATCH_SIZE = 8
_GPU_BATCH_SIZE = 128
_MAX_GPU_THREADS = 6


class InferenceBackend(Protocol):
    """A thread-safe runtime for an image tower.

    Attributes:
        batch_size: The preferred number of views per call.
        thread_count: The number of calling threads that saturates it, if each also decodes its own images.
    """

    batch_size: int
    thread_count: int

    def __call__(self, views: np.ndarray, *, is_concurrent: bool = False) -> np.ndarray:
        """Encode uint8 views of shape (N, H, W, 3) as unnormalized float32 embeddings of shape (N, embed_dim).

        `is_concurrent` says that other threads are encoding too. Otherwise this call may use all cores.
        """


class TorchBackend:
    """An `InferenceBackend` that runs the tower in PyTorch, in "fp32", "fp16" or "bf16"."""

    def __init__(self, backbone: BackboneSpec, precision: str, device: torch.device) -> None:
        if device.type == "cpu":
            self.batch_size = _CPU_BATCH_SIZE
            self.thread_count = 1
        else:
            self.batch_size = _GPU_BATCH_SIZE
            self.thread_count = min(torch.get_num_threads(), _MAX_GPU_THREADS)
        self._backbone = backbone
        self._device = device
        self._autocast_dtype = _HALF_DTYPES.get(precision)
        self._tower = backbone.load_image_tower()
        self._tower.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._lock = threading.Lock()

    def __call__(self, views: np.ndarray, *, is_concurrent: bool = False) -> np.ndarray:
        """Encode uint8 views of shape (N, H, W, 3) as unnormalized float32 embeddings of shape (N, embed_dim)."""
        with self._lock, torch.no_grad(), use_full_float32(self._device), self._create_precision_context():
            inputs = self._backbone.normalize_pixels(torch.from_numpy(views).to(self._device))
            embeddings = [self._tower(batch).float() for batch in inputs.split(self.batch_size)]
            return torch.cat(embeddings).cpu().numpy()

    def _create_precision_context(self) -> AbstractContextManager[object]:
        if self._autocast_dtype is None:
            return use_onednn_linear(self._device)
        return torch.autocast(self._device.type, dtype=self._autocast_dtype)


def create_backend(backbone: BackboneSpec, precision: str, device: torch.device) -> InferenceBackend:
    """Load the image tower into the backend for `precision`, which is a result of `choose_precision`."""
    if precision == "int8":
        return OpenVinoInt8Backend.from_backbone(backbone)
    return TorchBackend(backbone, precision, device)
