"""The options of a method class, which the annotations and defaults of its constructor declare."""

import inspect
import math
from annotationlib import Format
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from enum import Enum
from pathlib import PurePath
from typing import Any, ForwardRef, Literal, NamedTuple, Optional, get_type_hints

from pydantic import ConfigDict, Field, StrictBool, StrictFloat, StrictInt, create_model
from pydantic_core import PydanticSerializationError

from ltta.errors import UserError, make_unknown_name_error
from ltta.settings.option_types import BackboneName, Count, Fraction, NonNegative, Positive
from ltta.settings.validation import StrictModel, format_unknown_key_message, validate_settings

type AcceptsSection = Mapping[str, str | list[str]]

REQUIRED = inspect.Parameter.empty

_BASE_CLASS_PATH = "ltta.methods.base.Method"
_TYPES_BY_ACCEPTS_NAME: dict[str, object] = {
    "flag": StrictBool,
    "count": Count,
    "positive": Positive,
    "non_negative": NonNegative,
    "fraction": Fraction,
    "text": str,
    "backbone": BackboneName,
}
# By default, pydantic would convert `true` to 1 and 1 to `true`.
_STRICT_TYPES = {bool: StrictBool, int: StrictInt, float: StrictFloat}


class Option(NamedTuple):
    """The declaration of one option. `default` is `REQUIRED` if it has none."""

    annotation: Any
    default: Any = REQUIRED


class _OptionsModel(StrictModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)


def inspect_options(method_class: type, accepts: AcceptsSection) -> dict[str, Option]:
    """Return the options of `method_class` by name: the parameters of its constructor after the task.

    A constructor with `**options` also takes the options of its base class, or the fields of the dataclass with which
    the class annotates its attribute `options`.

    Args:
        method_class: A `Method` subclass.
        accepts: The `accepts` section of its config, whose types take precedence over the annotations.

    Raises:
        UserError: If the constructor takes no task, or `accepts` has an unknown type or option.
    """
    options: dict[str, Option] = {}
    takes_other_keywords = False
    for owner in (base for base in method_class.__mro__ if "__init__" in vars(base)):
        constructor = vars(owner)["__init__"]
        parameters = list(inspect.signature(constructor, annotation_format=Format.FORWARDREF).parameters.values())[1:]
        if not parameters or parameters[0].kind >= inspect.Parameter.KEYWORD_ONLY:
            raise UserError(f"{owner.__name__}.__init__ must take the task first: __init__(self, task, ...).")
        options = _convert_parameters(parameters[1:], constructor) | options
        if parameters[-1].kind != inspect.Parameter.VAR_KEYWORD:
            break
        takes_other_keywords = True
        options_class = inspect.get_annotations(owner, format=Format.FORWARDREF).get("options")
        if isinstance(options_class, type) and is_dataclass(options_class):
            fields = list(inspect.signature(options_class).parameters.values())
            options = _convert_parameters(fields, options_class) | options
            break

    for name, declaration in accepts.items():
        if name not in options and not takes_other_keywords:
            raise UserError(f"method.accepts lists '{name}', which {method_class.__name__}.__init__ does not take.")
        default = options[name].default if name in options else REQUIRED
        options[name] = Option(_get_accepts_type(name, declaration), default)
    return options


def validate_options(
    options: Mapping[str, Option], values: Mapping[str, object], *, mode: Literal["json", "python"]
) -> dict[str, Any]:
    """Validate `values` against the declarations in `options`, and add the defaults.

    Args:
        options: The result of `inspect_options`.
        values: The given values, by name.
        mode: "json" returns plain values to store. "python" returns the annotated types, such as tuples and enums.

    Raises:
        UserError: If a value is missing or invalid, or cannot be stored in a config.
    """
    # Aliases let an option have a name that pydantic reserves, such as `copy` or `schema`.
    fields: dict[str, Any] = {
        f"option_{index}": (option.annotation, Field(alias=name))
        for index, (name, option) in enumerate(options.items())
    }
    defaults = {name: option.default for name, option in options.items() if option.default is not REQUIRED}
    model = create_model("Options", __base__=_OptionsModel, **fields)
    validated = validate_settings(model, {**defaults, **values}, prefix="method.")
    if mode == "python":
        return {name: value for name, (_, value) in zip(options, validated, strict=True)}
    try:
        return validated.model_dump(mode="json", by_alias=True)
    except PydanticSerializationError as error:
        raise UserError(
            "The options of a method are stored in its config, so they must be numbers, strings, lists or mappings "
            f"({error}). Create the object in the constructor instead."
        ) from error


def check_option_names(values: Mapping[str, object], valid_keys: list[str]) -> None:
    """Raise `UserError`, with a suggestion, for each key of `values` that is not in `valid_keys`."""
    prefixed_keys = [f"method.{key}" for key in valid_keys]
    lines = [format_unknown_key_message(f"method.{key}", prefixed_keys) for key in values if key not in valid_keys]
    if lines:
        raise UserError("\n".join(lines))


def is_method_class(value: object) -> bool:
    """Return whether `value` is a subclass of `Method`, which belongs to a higher layer than this package."""
    return isinstance(value, type) and any(get_class_path(base) == _BASE_CLASS_PATH for base in value.__mro__)


def get_class_path(method_class: type) -> str:
    """Return the module and the qualified name of a class, joined by a dot."""
    return f"{method_class.__module__}.{method_class.__qualname__}"


def _convert_parameters(parameters: list[inspect.Parameter], owner: Callable[..., object]) -> dict[str, Option]:
    """Convert the keyword parameters of `owner`, except those whose default is an object such as a function."""
    annotations = get_type_hints(owner, include_extras=True, format=Format.FORWARDREF)
    return {
        parameter.name: Option(_get_option_type(annotations.get(parameter.name), parameter.default), parameter.default)
        for parameter in parameters
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
        and (parameter.default is REQUIRED or _is_config_value(parameter.default))
    }


def _get_option_type(annotation: Any, default: object) -> object:
    if annotation is None or isinstance(annotation, ForwardRef):
        # An integer default, as in `scale=1`, does not rule out fractions.
        if type(default) is int:
            return StrictInt | StrictFloat
        annotation = type(default) if isinstance(default, bool | float | str | tuple) else Any
    if isinstance(annotation, type):
        annotation = _STRICT_TYPES.get(annotation, annotation)
    return Optional[annotation] if default is None else annotation  # noqa: UP045


def _is_config_value(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_config_value(item) for item in value)
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_config_value(item) for key, item in value.items())
    if isinstance(value, float):
        # Configs are stored as JSON, which has no infinity.
        return math.isfinite(value)
    return value is None or isinstance(value, int | str | Enum | PurePath)


def _get_accepts_type(name: str, declaration: str | list[str]) -> object:
    if isinstance(declaration, list):
        return Literal[tuple(declaration)]
    if declaration not in _TYPES_BY_ACCEPTS_NAME:
        raise make_unknown_name_error(f"type of method.accepts.{name}", declaration, _TYPES_BY_ACCEPTS_NAME)
    return _TYPES_BY_ACCEPTS_NAME[declaration]
