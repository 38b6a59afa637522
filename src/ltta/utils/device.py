"""Device selection."""

import logging
import re
from collections.abc import Sequence

import torch

from ltta.errors import UserError

logger = logging.getLogger(__name__)

# "sm_86" is machine code, and "compute_86" is PTX. A suffix "a" restricts either to that exact compute capability.
_CUDA_ARCHITECTURE_PATTERN = re.compile(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)(?P<suffix>[af]?)")


def choose_device(name: str, float64_methods: Sequence[str] = ()) -> torch.device:
    """Return the named device. "auto" selects the first usable one of the CUDA devices, MPS and the CPU.

    Args:
        name: The `device` setting.
        float64_methods: The names of the methods to run that need float64.

    Raises:
        UserError: If this machine has no such device, or the device is unusable.
    """
    if name == "auto":
        return _choose_default_device(float64_methods)
    device = torch.device(name)
    if not _is_available(device):
        raise UserError(f"This machine has no device '{name}'. Set device to auto.")
    problem = _find_incompatibility(device, float64_methods)
    if problem is not None:
        raise UserError(f"Cannot use device={name}: {problem}, or set device to auto.")
    return device


def assign_worker_device(name: str, worker_index: int) -> str:
    """Return a worker's device name. With "auto" and several usable GPUs, workers are assigned round-robin."""
    if name != "auto" or torch.cuda.device_count() <= 1:
        return name
    usable_devices = [device for device in _list_cuda_devices() if _has_cuda_kernels(device)]
    if not usable_devices:
        return name
    return str(usable_devices[worker_index % len(usable_devices)])


def _choose_default_device(float64_methods: Sequence[str]) -> torch.device:
    # "cuda" without an index is the current device, which the host program may have selected.
    for device in (torch.device("cuda"), *_list_cuda_devices()[1:], torch.device("mps")):
        if not _is_available(device):
            continue
        problem = _find_incompatibility(device, float64_methods)
        if problem is None:
            return device
        logger.warning("device=auto skips %s: %s to use it.", device, problem)
    return torch.device("cpu")


def _list_cuda_devices() -> list[torch.device]:
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def _is_available(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_available() and (device.index or 0) < torch.cuda.device_count()
    if device.type == "mps":
        return torch.backends.mps.is_available()
    return True


def _find_incompatibility(device: torch.device, float64_methods: Sequence[str]) -> str | None:
    """Return the reason why an available device is unusable, followed by the remedy, or None if it is usable."""
    if device.type == "mps" and float64_methods:
        return f"MPS has no float64, which is required by {', '.join(float64_methods)}. Choose another method"
    if device.type == "cuda" and not _has_cuda_kernels(device):
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(device)} (sm_{major}{minor}), "
            f"only for {', '.join(torch.cuda.get_arch_list())}. Install another build of torch"
        )
    return None


def _has_cuda_kernels(device: torch.device) -> bool:
    """Return whether this build of torch has code that runs on `device`. A ROCm build is assumed to."""
    matches = [_CUDA_ARCHITECTURE_PATTERN.fullmatch(name) for name in torch.cuda.get_arch_list()]
    architectures = [match for match in matches if match is not None]
    if not architectures:
        return True
    capability = torch.cuda.get_device_capability(device)
    return any(_is_compatible(architecture, capability) for architecture in architectures)


def _is_compatible(architecture: re.Match[str], device_capability: tuple[int, int]) -> bool:
    """Apply CUDA's rules: machine code also runs on later minor versions, and PTX on all later versions."""
    build_capability = (int(architecture["major"]), int(architecture["minor"]))
    if architecture["suffix"] == "a":
        return device_capability == build_capability
    is_portable_ptx = architecture["kind"] == "compute" and not architecture["suffix"]
    has_same_major = device_capability[0] == build_capability[0]
    return device_capability >= build_capability and (is_portable_ptx or has_same_major)
