"""The small perceptrons that weigh the evidence. scripts/auto/train.py trains their parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Literal

import torch
from safetensors.torch import load
from torch import Tensor
from torch.nn import functional as F

_PACKAGED_FILE = files(__package__) / "network.safetensors"

# Inputs are of the order of 1. The bound keeps a backbone with another range of logits from extrapolating far.
_MAX_INPUT = 6

type PerceptronName = Literal["gate", "temperature", "outlier", "initial_outlier"]


@dataclass(frozen=True)
class Network:
    """A set of perceptrons. It is not a module, so that its constant parameters stay out of a method's state.

    Attributes:
        parameters: For each perceptron NAME, the first layer's weights for each group of inputs as
            `NAME.input.GROUP`, and its bias as `NAME.bias`. The later layers are `NAME.1.weight`, `NAME.1.bias`, etc.
    """

    parameters: Mapping[str, Tensor]

    def apply(self, name: PerceptronName, **inputs: Tensor) -> Tensor:
        """Evaluate a perceptron on groups of inputs of shape (..., group size), whose leading dimensions broadcast."""
        values = self.parameters[f"{name}.bias"]
        for group, group_inputs in inputs.items():
            weight = self.parameters[f"{name}.input.{group}"]
            values = values + F.linear(group_inputs.clamp(-_MAX_INPUT, _MAX_INPUT), weight)
        layer_index = 1
        while (layer := f"{name}.{layer_index}") + ".weight" in self.parameters:
            values = F.linear(F.silu(values), self.parameters[f"{layer}.weight"], self.parameters[f"{layer}.bias"])
            layer_index += 1
        return values

    def to(self, device: torch.device) -> Network:
        """Return the network on `device`. Parameters that are there already are not copied."""
        return Network({name: parameter.to(device) for name, parameter in self.parameters.items()})


@cache
def load_network(file: Traversable = _PACKAGED_FILE) -> Network:
    """Load parameters to the CPU. The default file was trained on all development datasets."""
    return Network(load(file.read_bytes()))


def stack_inputs(inputs: Sequence[Tensor]) -> Tensor:
    """Stack tensors of one shape, such as the fields of a named tuple, into a group of inputs."""
    return torch.stack(list(inputs), dim=-1)
