"""Loading pretrained weights without initializing them at random first, and without reading those that are not used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any, override

import torch
from torch import nn
from torch.overrides import TorchFunctionMode


class SkipParameterInitialization(TorchFunctionMode):
    """A context in which in-place operations on parameters do nothing. All parameters must be loaded afterwards.

    Unlike the meta device, it still computes the buffers that no checkpoint contains, such as attention masks.
    """

    @override
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # The functions of `nn.init` pass their tensor by keyword.
        target = args[0] if args else kwargs.get("tensor")
        name = getattr(func, "__name__", "")
        is_mutating = name.endswith("_") and not name.endswith("__")
        if is_mutating and isinstance(target, nn.Parameter):
            return target
        return func(*args, **kwargs)


@contextmanager
def assign_loaded_tensors(model: nn.Module) -> Iterator[None]:
    """Make `model.load_state_dict` keep the given tensors instead of copying them, when a library calls it.

    The tensors of a safetensors file are memory-mapped, so only those that are used are then read from disk.
    """
    vars(model)["load_state_dict"] = partial(model.load_state_dict, assign=True)
    try:
        yield
    finally:
        del vars(model)["load_state_dict"]


def copy_mapped_tensors[Module: nn.Module](model: Module) -> Module:
    """Replace the tensors of `model` with copies that do not depend on the weights file, and return `model`."""
    for tensor in chain(model.parameters(), model.buffers()):
        tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)
    return model
