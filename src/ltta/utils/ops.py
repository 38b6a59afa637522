"""Float32 tensor operations whose best implementation depends on the device."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ltta.utils.compat import has_onednn_linear, onednn_linear, preserve_fp32_precision

# For smaller products, the overhead of calling oneDNN exceeds the time saved.
_MIN_ONEDNN_MULTIPLICATIONS = 1_000_000
# Without AVX-512, oneDNN's advantage per row is smaller, so it needs more rows.
_MIN_ONEDNN_ROWS = 8 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 64

_tf32_lock = threading.Lock()
# The `enabled` argument of each open `allow_tf32` block of any thread, in order of entry.
_open_tf32_blocks: dict[object, bool] = {}
_host_precision = ExitStack()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear(inputs, weight, bias)`, with oneDNN for large float32 products on a CPU.

    torch sends these products to MKL, which is three times slower on AMD processors and no faster on Intel's.

    Args:
        inputs: Shape (..., in_features).
        weight: Shape (out_features, in_features).
        bias: Shape (out_features,).

    Returns:
        Shape (..., out_features).
    """
    if not _is_onednn_faster(inputs, weight):
        return F.linear(inputs, weight, bias)
    outputs = _OneDnnLinear.apply(inputs.reshape(-1, inputs.shape[-1]), weight)
    if bias is not None:
        outputs = outputs + bias
    return outputs.unflatten(0, inputs.shape[:-1])


def _is_onednn_faster(inputs: Tensor, weight: Tensor) -> bool:
    element_count = inputs.numel()
    return (
        element_count * len(weight) >= _MIN_ONEDNN_MULTIPLICATIONS
        and element_count >= _MIN_ONEDNN_ROWS * inputs.shape[-1]
        and inputs.is_cpu
        and inputs.dtype == weight.dtype == torch.float32
        and bool(torch.backends.mkldnn.enabled)
        and torch.backends.mkl.is_available()
        and has_onednn_linear()
    )


class _OneDnnLinear(torch.autograd.Function):
    """`inputs @ weight.T` for 2-D inputs, with gradients."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        # Only the weight's gradient needs the inputs, which would dominate the graph's memory in a frozen model.
        weight_needs_grad = ctx.needs_input_grad[1]
        ctx.save_for_backward(inputs if weight_needs_grad else None, weight)
        return onednn_linear(inputs, weight)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, Tensor | None]:
        inputs, weight = ctx.saved_tensors
        inputs_need_grad, weight_needs_grad = ctx.needs_input_grad
        grad_inputs = linear(grad_output, weight.T) if inputs_need_grad else None
        grad_weight = linear(grad_output.T, inputs.T) if weight_needs_grad else None
        return grad_inputs, grad_weight


def use_onednn_linear(device: torch.device) -> AbstractContextManager:
    """Return a context in which calls to `F.linear` go to `linear`. It has no effect unless `device` is the CPU."""
    return _OneDnnLinearMode() if device.type == "cpu" else nullcontext()


class _OneDnnLinearMode(TorchFunctionMode):
    @override
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func is F.linear:
            func = linear
        return func(*args, **(kwargs or {}))


@contextmanager
def allow_tf32(enabled: bool) -> Iterator[None]:
    """Set whether CUDA matrix products and convolutions may use TF32, for the duration of the block.

    The CPU always computes in full float32. Blocks may overlap in several threads: the latest open one applies,
    and the host program's settings return when the last one exits.
    """
    block_id = object()
    with _tf32_lock:
        if not _open_tf32_blocks:
            _host_precision.enter_context(preserve_fp32_precision())
            _host_precision.callback(torch.set_float32_matmul_precision, _get_legacy_matmul_precision())
        _open_tf32_blocks[block_id] = enabled
        _set_precision_flags(enabled)
    try:
        yield
    finally:
        with _tf32_lock:
            del _open_tf32_blocks[block_id]
            if _open_tf32_blocks:
                _set_precision_flags(next(reversed(_open_tf32_blocks.values())))
            else:
                _host_precision.close()


@contextmanager
def use_full_float32(device: torch.device) -> Iterator[None]:
    """Compute in full float32, whatever the caller's autocast and TF32 settings. Cached embeddings rely on this."""
    with allow_tf32(False), torch.autocast(device.type, enabled=False):
        yield


def _get_legacy_matmul_precision() -> str:
    # The getter raises if a per-backend flag allows less precision than the legacy one.
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    torch.backends.mkldnn.matmul.fp32_precision = "ieee"  # type: ignore[attr-defined]
    return torch.get_float32_matmul_precision()


def _set_precision_flags(is_tf32_allowed: bool) -> None:
    # This sets the CUDA flag together with the legacy one, which Lightning reads.
    torch.set_float32_matmul_precision("high" if is_tf32_allowed else "highest")
    torch.backends.cudnn.conv.fp32_precision = "tf32" if is_tf32_allowed else "ieee"  # type: ignore[attr-defined]
    torch.backends.mkldnn.matmul.fp32_precision = "ieee"  # type: ignore[attr-defined]
    torch.backends.mkldnn.conv.fp32_precision = "ieee"  # type: ignore[attr-defined]


def segment_sum(values: Tensor, segment_ids: Tensor, num_segments: int) -> Tensor:
    """Sum the rows of `values` by segment, deterministically.

    Args:
        values: Shape (N, ...).
        segment_ids: Shape (N,), with values in [0, num_segments).
        num_segments: Number of output rows.

    Returns:
        Shape (num_segments, ...).
    """
    sums = values.new_zeros(num_segments, *values.shape[1:])
    # `index_put_` is deterministic only on CUDA, and `index_add_` only on the CPU.
    if values.is_cuda:
        return sums.index_put_((segment_ids,), values, accumulate=True)
    return sums.index_add_(0, segment_ids, values)
