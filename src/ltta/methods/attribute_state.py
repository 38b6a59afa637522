"""The state of an external method that `nn.Module.state_dict` omits: its plain attributes and its gradients."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ltta.errors import UserError
from ltta.methods.base import TASK_ATTRIBUTES, Method, is_built_in
from ltta.methods.object_codec import RANDOM_GENERATOR_TYPES, Node, ObjectDecoder, ObjectEncoder

STATE_KEY = "_attributes"

_MODULE_ATTRIBUTES = frozenset(vars(nn.Module()))
_LIBRARY_PACKAGES = ("open_clip", "timm", "torch")


def register_attribute_hooks(method: Method) -> None:
    """Make `state_dict` and `load_state_dict` of `method` cover its attributes, under the key `STATE_KEY`."""
    method.register_state_dict_post_hook(_save_attributes)
    method.register_load_state_dict_pre_hook(_load_attributes)


@contextmanager
def preserve_attributes(method: Method, convert: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Apply `convert` to the tensors in plain attributes, around a block that converts the parameters and buffers."""
    attributes = _encode_attributes(method)
    yield
    _decode_attributes(method, attributes, ObjectDecoder(method, convert))


def _save_attributes(method: Method, state_dict: dict[str, Any], prefix: str, _metadata: object) -> None:
    gradients = {name: item.grad.detach() for name, item in method.named_parameters() if item.grad is not None}
    state_dict[prefix + STATE_KEY] = {"attributes": _encode_attributes(method), "gradients": gradients}


def _load_attributes(method: Method, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
    # `load_state_dict` passes its own copy of the dictionary.
    state = state_dict.pop(prefix + STATE_KEY, None)
    _prepare_buffers(method, state_dict, prefix, reset_absent=state is not None)
    if state is None:
        _check_version_1_state(method)
        return
    _decode_attributes(method, state["attributes"], ObjectDecoder(method, lambda tensor: tensor.to(method.device)))
    for name, parameter in method.named_parameters():
        gradient = state["gradients"].get(name)
        parameter.grad = None if gradient is None else gradient.to(parameter, copy=True)


def _encode_attributes(method: Method) -> dict[str, dict[str, Node]]:
    encoder = ObjectEncoder(method)
    return {path: encoder.encode_attributes(_get_attributes(module), path) for path, module in _iterate_modules(method)}


def _decode_attributes(method: Method, nodes_by_path: dict[str, dict[str, Node]], decoder: ObjectDecoder) -> None:
    for path, module in list(_iterate_modules(method)):
        current = _get_attributes(module)
        restored = decoder.decode_attributes(nodes_by_path.get(path, {}), current, path)
        for name in current.keys() - restored.keys():
            del vars(module)[name]
        vars(module).update(restored)


def _iterate_modules(method: Method) -> Iterator[tuple[str, nn.Module]]:
    """Yield the method and its submodules, except those of libraries. A nested method saves its own attributes."""
    yield "self", method
    for path, module in method.named_modules(prefix="self"):
        if not isinstance(module, Method) and type(module).__module__.partition(".")[0] not in _LIBRARY_PACKAGES:
            yield path, module


def _get_attributes(module: nn.Module) -> dict[str, object]:
    """Return the plain attributes of `module` that may hold state."""
    excluded_names = set(_MODULE_ATTRIBUTES)
    if isinstance(module, Method):
        excluded_names |= TASK_ATTRIBUTES
    for owner in type(module).__mro__:
        excluded_names.update(vars(owner).get("transient_attributes", ()))
    excluded_names |= _find_built_in_constants(module)
    return {name: value for name, value in vars(module).items() if name not in excluded_names}


def _find_built_in_constants(module: nn.Module) -> set[str]:
    """Return the names of the objects that only a built-in base class assigns, and that it saves itself if needed."""
    built_in_names: set[str] = set()
    external_names: set[str] = set()
    for owner in type(module).__mro__:
        names = built_in_names if is_built_in(owner) else external_names
        names.update(vars(owner).get("__static_attributes__", ()))
        names.update(name for name, member in vars(owner).items() if isinstance(member, cached_property))
    # Numbers are always saved, because `__static_attributes__` omits augmented assignments such as `self.alpha *= 2`.
    return {name for name in built_in_names - external_names if not isinstance(vars(module).get(name), int | float)}


def _prepare_buffers(method: Method, state_dict: dict[str, Any], prefix: str, *, reset_absent: bool) -> None:
    """Prepare the user's buffers for loading in place. A buffer may grow, start as None, or be a view of a batch."""
    for path, module in _iterate_modules(method):
        for name, buffer in _get_persistent_buffers(module).items():
            if module is method and name in TASK_ATTRIBUTES:
                continue
            saved = state_dict.get(prefix + f"{path}.{name}".removeprefix("self."))
            if saved is None:
                if reset_absent:
                    setattr(module, name, None)
            elif buffer is None or buffer.shape != saved.shape or buffer.dtype != saved.dtype:
                setattr(module, name, torch.empty_like(saved, device=method.device))
            else:
                # Assigning `data` keeps the tensor's identity, which an optimizer may depend on.
                buffer.data = buffer.clone()


def _get_persistent_buffers(module: nn.Module) -> dict[str, Tensor | None]:
    """Return the module's own persistent buffers. Unlike `named_buffers`, this includes those that are None."""
    return {name: item for name, item in module._buffers.items() if name not in module._non_persistent_buffers_set}


def _check_version_1_state(method: Method) -> None:
    """Reject a state without attributes if the method has some that are certain to have changed."""
    for path, module in _iterate_modules(method):
        for name, value in _get_attributes(module).items():
            if isinstance(value, (torch.optim.Optimizer, *RANDOM_GENERATOR_TYPES)):
                raise UserError(
                    f"The stored state of {type(method).__name__} does not contain {path}.{name}, which an earlier "
                    "release did not save, so the method cannot resume exactly. Use a new output_dir or state file."
                )
