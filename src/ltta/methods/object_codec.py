"""Conversion between a method's attributes and values that `torch.load(weights_only=True)` accepts.

Pickle would do the same, but loading it can run code. Here, decoding updates the objects that the method's
constructor created, and creates only containers, tensors and instances of the method's own helper classes.

A node is a plain scalar, or a dictionary whose "kind" says how to decode it. An object that occurs twice, such as a
parameter that an optimizer also holds, is encoded once and then referred to by its path.
"""

import logging
import random
import re
import sys
import types
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltta.encoders.towers import ClipTowers
from ltta.errors import UserError
from ltta.methods.base import Method, Task

type Node = Any

RANDOM_GENERATOR_TYPES = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)

_SCALAR_TYPES = (type(None), bool, int, float, str)
_MAPPING_TYPES = {cls.__name__: cls for cls in (dict, OrderedDict, defaultdict, Counter)}
_COLLECTION_TYPES = {cls.__name__: cls for cls in (list, tuple, set, frozenset, deque, bytes, torch.Size)}
_DEFAULT_FACTORIES = {cls.__name__: cls for cls in (list, dict, set, int, float, deque, Counter)}
# These are not saved. Decoding checks that the method has the same one, by its representation or its name.
_CONSTANT_VALUE_TYPES = (PurePath, range, slice, re.Pattern, torch.dtype, np.dtype, types.EllipsisType)
_CONSTANT_OBJECT_TYPES = (
    Task,
    ClipTowers,
    type,
    partial,
    logging.Logger,
    torch.device,
    weakref.ref,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.ModuleType,
)
_ABSENT = object()


class ObjectEncoder:
    """Encodes the attributes of `method`. Tensors are not copied."""

    def __init__(self, method: Method) -> None:
        self._method = method
        registered = _list_registered(method)
        # Keeping each object alive prevents the reuse of its ID.
        self._visited = {id(value): (path, value) for path, value in registered.items()}
        self._bases_by_address = {
            value.untyped_storage().data_ptr(): (path, value)
            for path, value in registered.items()
            if isinstance(value, Tensor) and value.layout == torch.strided and value.is_contiguous()
        }

    def encode_attributes(self, attributes: Mapping[str, object], path: str) -> dict[str, Node]:
        """Encode the attributes of the object at `path`, such as "self.cache".

        Raises:
            UserError: If one has a type whose state cannot be saved.
        """
        return {name: self._encode(value, f"{path}.{name}") for name, value in attributes.items()}

    def _encode(self, value: Any, path: str) -> Node:
        if type(value) in _SCALAR_TYPES:
            return value
        if isinstance(value, Enum):
            return {"kind": "enum", "class": type(value).__qualname__, "name": value.name}
        if isinstance(value, _CONSTANT_VALUE_TYPES + _CONSTANT_OBJECT_TYPES):
            return {"kind": "constant", "description": _describe_constant(value)}
        if id(value) in self._visited:
            return {"kind": "alias", "path": self._visited[id(value)][0]}
        self._visited[id(value)] = (path, value)

        if isinstance(value, Tensor):
            return self._encode_tensor(value)
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
            return {"kind": "array", "data": torch.from_numpy(np.array(value)), "is_scalar": np.isscalar(value)}
        if isinstance(value, RANDOM_GENERATOR_TYPES):
            return {"kind": "generator", "state": self._encode(_get_generator_state(value), f"{path}.state")}
        if type(value) in _MAPPING_TYPES.values():
            return self._encode_mapping(value, path)
        if type(value) in _COLLECTION_TYPES.values() or _is_named_tuple(type(value)):
            items = [self._encode(item, f"{path}[{index}]") for index, item in enumerate(value)]
            max_length = getattr(value, "maxlen", None)
            return {"kind": "collection", "class": type(value).__qualname__, "items": items, "max_length": max_length}
        if _is_plain_class(type(value)):
            attributes = self.encode_attributes(_get_object_attributes(value), path)
            return {"kind": "object", "class": type(value).__qualname__, "attributes": attributes}
        raise UserError(
            f"Cannot save {path} of {type(self._method).__name__}, which is a {type(value).__name__}, so the method "
            "could not resume. Keep state in tensors, numbers and containers. If the attribute is constant or "
            "recomputed, list its name in the class's `transient_attributes`."
        )

    def _encode_tensor(self, tensor: Tensor) -> Node:
        return {
            "kind": "tensor",
            "data": tensor.detach(),
            "is_on_method_device": tensor.device == self._method.device,
            "is_parameter": isinstance(tensor, nn.Parameter),
            "requires_grad": tensor.is_leaf and tensor.requires_grad,
            "gradient": tensor.grad.detach() if tensor.is_leaf and tensor.grad is not None else None,
            "view": self._find_view(tensor),
        }

    def _find_view(self, tensor: Tensor) -> Node:
        """Return the location of `tensor` in a parameter or buffer whose memory it shares, or None."""
        if tensor.layout != torch.strided or tensor.numel() == 0:
            return None
        path, base = self._bases_by_address.get(tensor.untyped_storage().data_ptr(), (None, None))
        if base is None or base.dtype != tensor.dtype or base.untyped_storage().nbytes() != base.nbytes:
            return None
        return {"path": path, "stride": list(tensor.stride()), "offset": tensor.storage_offset()}

    def _encode_mapping(self, mapping: dict[object, object], path: str) -> Node:
        items = [
            [self._encode(key, f"{path}.keys[{index}]"), self._encode(item, f"{path}.values[{index}]")]
            for index, (key, item) in enumerate(mapping.items())
        ]
        factory = getattr(mapping, "default_factory", None)
        factory_name = None if factory is None else _describe_constant(factory)
        return {"kind": "mapping", "class": type(mapping).__name__, "items": items, "factory": factory_name}


class ObjectDecoder:
    """Decodes what `ObjectEncoder` returned, for `method`. Tensors are copied.

    Args:
        method: Built like the method that was encoded.
        convert: Applied to each tensor that was on the method's device.
    """

    def __init__(self, method: Method, convert: Callable[[Tensor], Tensor]) -> None:
        self._method = method
        self._convert = convert
        self._decoded = _list_registered(method)
        # A current object is updated in place at most once, and never if `load_state_dict` loads it.
        self._reused = {id(value): value for value in self._decoded.values()}
        self._helper_classes = _find_helper_classes(type(method))

    def decode_attributes(self, nodes: Mapping[str, Node], current: Mapping[str, object], path: str) -> dict[str, Any]:
        """Decode the attributes of the object at `path`, given their `current` values.

        Raises:
            UserError: If an attribute needs an object that the method does not have, such as an optimizer.
        """
        return {name: self._decode(node, current.get(name, _ABSENT), f"{path}.{name}") for name, node in nodes.items()}

    def _decode(self, node: Node, current: Any, path: str) -> Any:
        if not isinstance(node, dict):
            return node
        match node["kind"]:
            case "alias":
                return self._decoded[node["path"]]
            case "constant":
                if current is _ABSENT or _describe_constant(current) != node["description"]:
                    raise self._make_missing_error(path, node["description"])
                return current
            case "enum":
                return self._find_class(node, current, path)[node["name"]]
            case "array":
                array = node["data"].cpu().numpy().copy()
                value = array[()] if node["is_scalar"] else array
            case "tensor":
                value = self._decode_tensor(node, current)
            case "generator":
                if not isinstance(current, RANDOM_GENERATOR_TYPES):
                    raise self._make_missing_error(path, "a random generator")
                _set_generator_state(current, self._decode(node["state"], _ABSENT, f"{path}.state"))
                value = current
            case "mapping":
                value = self._decode_mapping(node, current, path)
            case "collection":
                value = self._decode_collection(node, current, path)
            case _:
                value = self._decode_object(node, current, path)
        self._decoded[path] = value
        return value

    def _decode_tensor(self, node: Node, current: object) -> Tensor:
        if view := node["view"]:
            base = self._decoded[view["path"]].detach()
            return base.as_strided(node["data"].shape, view["stride"], base.storage_offset() + view["offset"])
        convert = self._convert if node["is_on_method_device"] else partial(_move_like, reference=current)
        tensor = convert(node["data"]).clone()
        # A trainable tensor keeps its identity, because it may belong to a model that is not an attribute.
        is_trainable = node["is_parameter"] or node["requires_grad"]
        if is_trainable and isinstance(current, Tensor) and current.is_leaf and self._claim(current):
            current.data = tensor
            tensor = current
        elif node["is_parameter"]:
            tensor = nn.Parameter(tensor, requires_grad=False)
        tensor.requires_grad_(node["requires_grad"])
        tensor.grad = None if node["gradient"] is None else convert(node["gradient"]).clone()
        return tensor

    def _decode_mapping(self, node: Node, current: object, path: str) -> dict[object, object]:
        mapping: Any = _MAPPING_TYPES[node["class"]]()
        if node["factory"] is not None:
            mapping.default_factory = getattr(current, "default_factory", _DEFAULT_FACTORIES.get(node["factory"]))
            if mapping.default_factory is None:
                raise self._make_missing_error(path, f"a defaultdict of {node['factory']}")
        self._decoded[path] = mapping
        current_items = current if isinstance(current, dict) else {}
        for index, (key_node, item_node) in enumerate(node["items"]):
            key = self._decode(key_node, _ABSENT, f"{path}.keys[{index}]")
            mapping[key] = self._decode(item_node, current_items.get(key, _ABSENT), f"{path}.values[{index}]")
        return mapping

    def _decode_collection(self, node: Node, current: object, path: str) -> object:
        current_items = dict(enumerate(current)) if isinstance(current, list | tuple | deque) else {}
        items = [
            self._decode(item_node, current_items.get(index, _ABSENT), f"{path}[{index}]")
            for index, item_node in enumerate(node["items"])
        ]
        if node["class"] == "deque":
            return deque(items, node["max_length"])
        if node["class"] in _COLLECTION_TYPES:
            return _COLLECTION_TYPES[node["class"]](items)
        return self._find_class(node, current, path)._make(items)

    def _decode_object(self, node: Node, current: object, path: str) -> object:
        object_class = self._find_class(node, current, path)
        if not _is_plain_class(object_class):
            raise self._make_missing_error(path, node["class"])
        is_reusable = type(current) is object_class and self._claim(current)
        value = current if is_reusable else object_class.__new__(object_class)
        self._decoded[path] = value
        current_attributes = _get_object_attributes(value)
        attributes = self.decode_attributes(node["attributes"], current_attributes, path)
        # `object` bypasses the overrides of frozen dataclasses and modules.
        for name in current_attributes.keys() - attributes.keys():
            object.__delattr__(value, name)
        for name, attribute in attributes.items():
            object.__setattr__(value, name, attribute)
        return value

    def _claim(self, current: object) -> bool:
        """Return whether `current` can be updated in place, and prevent a second update."""
        is_available = id(current) not in self._reused
        self._reused[id(current)] = current
        return is_available

    def _find_class(self, node: Node, current: object, path: str) -> Any:
        if type(current).__qualname__ == node["class"]:
            return type(current)
        if node["class"] not in self._helper_classes:
            raise self._make_missing_error(path, node["class"])
        return self._helper_classes[node["class"]]

    def _make_missing_error(self, path: str, description: str) -> UserError:
        return UserError(
            f"Cannot restore {path} of {type(self._method).__name__}: it was saved as {description}, which a newly "
            "built method does not have there. Create it in __init__. If it is recomputed for each batch, list its "
            "name in the class's `transient_attributes`."
        )


def _list_registered(method: Method) -> dict[str, Any]:
    """Return the modules, parameters and buffers of `method` by path."""
    return {
        **dict(method.named_modules(prefix="self", remove_duplicate=False)),
        **dict(method.named_parameters(prefix="self", remove_duplicate=False)),
        **dict(method.named_buffers(prefix="self", remove_duplicate=False)),
    }


def _find_helper_classes(method_class: type) -> dict[str, type]:
    """Return the classes that may be instantiated: the records in the method's modules, and what they define."""
    classes: dict[str, type] = {"SimpleNamespace": types.SimpleNamespace}
    for owner in reversed(method_class.__mro__[: method_class.__mro__.index(Method)]):
        module = sys.modules.get(owner.__module__)
        for value in [*getattr(module, "__dict__", {}).values(), *vars(owner).values()]:
            if not isinstance(value, type):
                continue
            is_record = is_dataclass(value) or _is_named_tuple(value) or issubclass(value, Enum)
            if is_record or value.__module__ == owner.__module__:
                classes[value.__qualname__] = value
    return classes


def _move_like(tensor: Tensor, reference: object) -> Tensor:
    return tensor.to(reference.device if isinstance(reference, Tensor) else "cpu")


def _is_named_tuple(value_class: type) -> bool:
    return issubclass(value_class, tuple) and hasattr(value_class, "_make")


def _is_plain_class(value_class: type) -> bool:
    """Return whether the attributes of an instance are all of its state, unlike those of an extension type."""
    return value_class.__new__ is object.__new__ or value_class is types.SimpleNamespace


def _get_object_attributes(value: object) -> dict[str, object]:
    state: Any = object.__getstate__(value)
    # With `__slots__`, the state is a pair of the instance dictionary and the slots.
    parts = state if isinstance(state, tuple) else (state,)
    attributes = {name: item for part in parts for name, item in (part or {}).items()}
    if isinstance(value, torch.optim.Optimizer):
        # The parameters come first, because they are the keys of the optimizer's state.
        return {"param_groups": value.param_groups} | attributes
    return attributes


def _describe_constant(value: object) -> str:
    if isinstance(value, _CONSTANT_VALUE_TYPES):
        return repr(value)
    return getattr(value, "__name__", type(value).__name__)


def _get_generator_state(generator: Any) -> object:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return generator.getstate() if isinstance(generator, random.Random) else generator.get_state()


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.set_state(state.cpu() if isinstance(state, Tensor) else state)
