"""What int8 inference requires of the hardware and of a model. This module does not import OpenVINO."""

from importlib.util import find_spec

import torch

from ltta.errors import UserError


class UnsupportedArchitectureError(UserError):
    """An image tower has no int8 form.

    Args:
        reason: A clause about the tower, such as "it is a ConvNeXt".
    """

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"precision=int8 requires a standard vision transformer or a CLIP ResNet, but {reason}. Set precision=auto."
        )
        self.reason = reason


def supports_int8(device: torch.device) -> bool:
    """Return whether `device` is an x86 CPU with AVX2, and OpenVINO is installed."""
    return device.type == "cpu" and has_cpu_feature("avx2") and find_spec("openvino") is not None


def has_vnni() -> bool:
    """Return whether the CPU has VNNI instructions, which selects the form of the quantized layers."""
    return has_cpu_feature("avx512_vnni") or has_cpu_feature("avx_vnni")


def has_cpu_feature(name: str) -> bool:
    """Return whether `torch.cpu.get_capabilities` reports the instruction set `name`."""
    return bool(torch.cpu.get_capabilities().get(name))
