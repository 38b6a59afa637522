"""Instantiation of the trainer, callbacks and loggers that a config names with `_target_`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.utils import instantiate
from lightning import Callback

from ltta.callbacks.adaptation import PriorUpdate, PrototypeUpdate
from ltta.errors import UserError
from ltta.settings.lightning import TARGET_KEY, ComponentConfig
from ltta.settings.targets import import_target
from ltta.settings.validation import format_unknown_key_message

_STAGE_CALLBACK_CLASSES = {"prototypes": PrototypeUpdate, "prior": PriorUpdate}


def import_component(key: str, config: ComponentConfig, config_directories: Sequence[Path] = ()) -> Any:
    """Import the `_target_` of `config`, which is the value of the setting `key`.

    Raises:
        UserError: If it cannot be imported, or is not callable.
    """
    try:
        target = import_target(config[TARGET_KEY], config_directories)
    except UserError as error:
        raise UserError(f"Cannot load {key}={config[TARGET_KEY]}. {error}") from error
    if not callable(target):
        raise UserError(f"{key}._target_={config[TARGET_KEY]} is not a class. Write it as MODULE.CLASS.")
    return target


def create_component[Component](
    key: str, config: ComponentConfig, base_class: type[Component], /, **objects: object
) -> Component:
    """Instantiate `config` with Hydra, including any `_target_` nested in it.

    Args:
        key: The setting whose value `config` is, for error messages.
        config: The `_target_` and its arguments.
        base_class: The expected type of the result.
        **objects: Further arguments, which take precedence and are passed without conversion.

    Raises:
        UserError: If the target cannot be imported, rejects its arguments, or is of another type.
    """
    check_argument_names(key, config, import_component(key, config))
    try:
        component = instantiate(config, _partial_=True, _convert_="all")(**objects)
    except Exception as error:
        cause = error.__cause__ or error
        raise UserError(f"Cannot create {key} ({config[TARGET_KEY]}): {type(cause).__name__}: {cause}") from error
    if not isinstance(component, base_class):
        raise UserError(
            f"{key}._target_={config[TARGET_KEY]} is not a subclass of {base_class.__module__}.{base_class.__name__}."
        )
    return component


def create_callbacks(configs: Mapping[str, ComponentConfig]) -> list[Callback]:
    """Create the callbacks of the `callbacks` setting, in order. A stage's callback must extend the built-in one."""
    return [
        create_component(f"callbacks.{name}", config, _STAGE_CALLBACK_CLASSES.get(name, Callback))
        for name, config in configs.items()
    ]


def check_argument_names(key: str, config: Mapping[str, object], *functions: Callable) -> None:
    """Raise `UserError` if `config` has an argument that none of `functions` accepts.

    Args:
        key: The setting whose value `config` is.
        config: The arguments. Hydra's own keys, such as `_target_`, are not checked.
        *functions: A function, followed by those that it passes its `**kwargs` to.
    """
    parameters = [list(inspect.signature(function).parameters.values()) for function in functions]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters[-1]):
        return
    valid_keys = [f"{key}.{parameter.name}" for group in parameters for parameter in group]
    for name in config:
        is_hydra_key = name.startswith("_") and name.endswith("_")
        if is_hydra_key or f"{key}.{name}" in valid_keys:
            continue
        if not valid_keys:
            raise UserError(f"Unknown setting '{key}.{name}': {config[TARGET_KEY]} takes no arguments.")
        raise UserError(format_unknown_key_message(f"{key}.{name}", valid_keys))
