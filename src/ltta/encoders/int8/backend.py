"""Running an image tower in int8. Once its compiled model is cached, this imports neither open_clip nor timm."""

import logging
import threading
from contextlib import nullcontext
from functools import cache
from typing import Self

import numpy as np
import openvino
import torch

from ltta.encoders.backbones import BackboneSpec
from ltta.encoders.int8.model_cache import CompiledModelCache
lazy from ltta.encoders.int8.conversion import convert_backbone

logger = logging.getLogger(__name__)

_DEVICE_NAME = "CPU"

# OpenVINO's Python binding deadlocks if two threads run the process's first inference concurrently.
_first_inference_lock = threading.Lock()
_has_inferred = threading.Event()


class OpenVinoInt8Backend:
    """An `InferenceBackend` that runs an image tower in int8 on the CPU, one view at a time.

    Concurrent callers each get one core, which has the highest throughput. A single caller gets all cores, which has
    the lowest latency. The embeddings are the same either way.

    Args:
        exported_model: The result of `compile_backbone`.
    """

    batch_size = 2

    def __init__(self, exported_model: bytes) -> None:
        self.thread_count = torch.get_num_threads()
        # `functools.cache` could create two instances if the first calls came from concurrent threads.
        self._core = get_core()
        self._exported_model = exported_model
        self._models_by_stream_count: dict[int, openvino.CompiledModel] = {}
        self._lock = threading.Lock()
        self._thread_state = threading.local()
        self._exclusive_request: openvino.InferRequest | None = None

    @classmethod
    def from_backbone(cls, backbone: BackboneSpec) -> Self:
        """Load the backbone's compiled model from the cache, or else compile and cache it.

        Raises:
            UnsupportedArchitectureError: If the image tower has no int8 form.
        """
        cache = CompiledModelCache(backbone)
        exported_model = cache.load()
        if exported_model is None:
            logger.info("Converting %s to int8 (once).", backbone.name)
            exported_model = compile_backbone(backbone)
            cache.save(exported_model)
        return cls(exported_model)

    def __call__(self, views: np.ndarray, *, is_concurrent: bool = False) -> np.ndarray:
        """Encode uint8 views of shape (N, H, W, 3) as unnormalized float32 embeddings of shape (N, embed_dim)."""
        if not is_concurrent:
            with self._lock:
                return _encode_views(self._get_exclusive_request(), views)

        with self._lock:
            infer_request = self._get_thread_request()
        return _encode_views(infer_request, views)

    def _get_exclusive_request(self) -> openvino.InferRequest:
        if self._exclusive_request is None:
            self._exclusive_request = self._create_request(stream_count=1)
        return self._exclusive_request

    def _get_thread_request(self) -> openvino.InferRequest:
        """Return the calling thread's request object, which cannot be shared between threads."""
        if not hasattr(self._thread_state, "infer_request"):
            self._thread_state.infer_request = self._create_request(stream_count=self.thread_count)
        return self._thread_state.infer_request

    def _create_request(self, *, stream_count: int) -> openvino.InferRequest:
        if stream_count not in self._models_by_stream_count:
            options = _make_options(stream_count=stream_count, thread_count=self.thread_count)
            model = self._core.import_model(self._exported_model, _DEVICE_NAME, options)
            self._models_by_stream_count[stream_count] = model
        return self._models_by_stream_count[stream_count].create_infer_request()


@cache
def get_core() -> openvino.Core:
    """Return the process's only `Core`, which is never destroyed.

    Each one installs an alternate signal stack and restores the previous one when it is destroyed. If two are
    destroyed in the order of their creation, the next signal runs on freed memory and crashes the process.
    """
    return openvino.Core()


def compile_backbone(backbone: BackboneSpec) -> bytes:
    """Convert the image tower to int8, compile it for this CPU, and export the result.

    Raises:
        UnsupportedArchitectureError: If the image tower has no int8 form.
    """
    # With fixed counts, the result does not depend on the thread count of the process that compiled it.
    options = _make_options(stream_count=1, thread_count=1)
    return get_core().compile_model(convert_backbone(backbone), _DEVICE_NAME, options).export_model().getvalue()


def _make_options(*, stream_count: int, thread_count: int) -> dict[str, object]:
    """Return the options with which `stream_count` concurrent requests share `thread_count` threads."""
    return {
        "NUM_STREAMS": stream_count,
        "INFERENCE_NUM_THREADS": thread_count,
        "ENABLE_CPU_PINNING": False,
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 64,
    }


def _encode_views(infer_request: openvino.InferRequest, views: np.ndarray) -> np.ndarray:
    return np.stack([_encode_view(infer_request, view) for view in views])


def _encode_view(infer_request: openvino.InferRequest, view: np.ndarray) -> np.ndarray:
    with nullcontext() if _has_inferred.is_set() else _first_inference_lock:
        (embedding,) = infer_request.infer([view[None]])[0]
    _has_inferred.set()
    return embedding
