"""Every use of a private third-party API, each behind a check. tests/utils/test_compat.py pins their behavior."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import torch

from ltta.errors import UserError


@cache
def has_onednn_linear() -> bool:
    """Return whether `onednn_linear` computes a correct product in this build of torch."""
    if not torch.backends.mkldnn.is_available():
        return False
    inputs = torch.tensor([[1.0, 2.0]], device="cpu", dtype=torch.float32)
    weight = inputs.new_tensor([[3.0, 4.0], [5.0, 6.0]])
    try:
        # The first call may come from inside an autocast block.
        with torch.autocast("cpu", enabled=False):
            return onednn_linear(inputs, weight).tolist() == [[11.0, 17.0]]
    except AttributeError, RuntimeError, TypeError:
        return False


def onednn_linear(inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Compute `inputs @ weight.T` with oneDNN, without gradients. Check `has_onednn_linear` first."""
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")


@contextmanager
def preserve_fp32_precision() -> Iterator[None]:
    """Restore the `fp32_precision` flags of CUDA's and oneDNN's matrix products and convolutions after the block.

    The public getters resolve inheritance, so a flag that is restored from one no longer follows
    `torch.backends.fp32_precision`. They are used only if torch lacks its private snapshot functions.
    """
    backends: Any = torch.backends
    with ExitStack() as stack:
        try:
            state = backends._get_fp32_precision_state("cuda.matmul", "cuda.conv", "mkldnn.matmul", "mkldnn.conv")
            stack.callback(backends._set_fp32_precision_state, state)
        except AttributeError:
            for flags in (backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv):
                stack.callback(setattr, flags, "fp32_precision", flags.fp32_precision)
        yield


def get_tensor_version(tensor: torch.Tensor) -> int | None:
    """Return a counter of the in-place updates of `tensor` and its views, or None for an inference tensor."""
    return None if tensor.is_inference() else tensor._version


def read_timm_info_file(file_name: str) -> str:
    """Read one of the ImageNet class lists that timm ships in its private `data/_info` directory.

    Raises:
        UserError: If the installed timm does not have the file.
    """
    # Locate the package without importing it, which takes seconds.
    module_spec = find_spec("timm")
    assert module_spec is not None and module_spec.origin is not None
    path = Path(module_spec.origin).parent / "data" / "_info" / file_name
    if not path.is_file():
        raise UserError(
            f"timm {version('timm')} does not ship {file_name}, which lists this dataset's classes. "
            "Install a release that does: pip install 'timm==1.1.*'"
        )
    return path.read_text()
