"""Conversion between the content of a sweep file and Hydra overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from ltta.settings.compose import get_override_key
from ltta.settings.hydra_errors import translate_hydra_errors

_ENV_PROGRAMS = ("${env}", "env", "/usr/bin/env")
_CONFIG_DIRECTORY_FLAGS = ("--config-dir", "-cd")


@dataclass(frozen=True, kw_only=True)
class AgentCommand:
    """The parts of a sweep file's `command`.

    Attributes:
        environment: The `NAME=value` arguments of `${env}`.
        overrides: The Hydra overrides, except the logger's: only the user may enable logging, not a file.
        config_directories: The values of `--config-dir`.
    """

    environment: list[str]
    overrides: list[str]
    config_directories: list[Path]


def parse_agent_command(command: Sequence[object]) -> AgentCommand:
    """Split the command line of a W&B agent into the parts that concern a local sweep."""
    arguments = [str(argument) for argument in command]
    environment = []
    if arguments and arguments[0] in _ENV_PROGRAMS:
        environment = list(takewhile(lambda argument: "=" in argument, arguments[1:]))

    overrides = []
    config_directories = []
    remaining_arguments = iter(arguments[1 + len(environment) :] if environment else arguments)
    for argument in remaining_arguments:
        name, separator, value = argument.partition("=")
        if name in _CONFIG_DIRECTORY_FLAGS:
            config_directories.append(Path(value if separator else next(remaining_arguments, "")))
        elif (separator or argument.startswith("~")) and not configures_logger(argument):
            overrides.append(argument)
    return AgentCommand(environment=environment, overrides=overrides, config_directories=config_directories)


def format_overrides(values: Mapping[str, object]) -> list[str]:
    """Format a trial's parameters as Hydra overrides.

    As with a W&B agent, a string is not quoted, so Hydra parses it. Unlike with an agent, None becomes `null`.
    """
    return [f"{key}={value if isinstance(value, str) else _format_value(value)}" for key, value in values.items()]


def parse_overrides(overrides: Sequence[str]) -> dict[str, object]:
    """Return the value of each override by its key, without any "+" prefix.

    Raises:
        UserError: If an override is not in Hydra's grammar.
    """
    with translate_hydra_errors():
        parsed_overrides = OverridesParser.create().parse_overrides(list(overrides))
    return {override.key_or_group: override.value() for override in parsed_overrides}


def merge_overrides(*overrides: str) -> list[str]:
    """Deduplicate Hydra overrides by key. The last override of a key replaces the first, at the first's position."""
    overrides_by_key = {get_override_key(override): override for override in overrides}
    return list(overrides_by_key.values())


def get_config_key(override: str) -> str:
    """Return the config key that an override or a swept key refers to, without a "+" or "~" prefix."""
    return get_override_key(override).lstrip("+~")


def configures_logger(override: str) -> bool:
    """Return whether an override or a swept key refers to the `logger` config group."""
    return get_config_key(override).startswith("logger")


def _format_value(value: object) -> str:
    if value is None:
        return "null"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_value(item)}" for key, item in value.items()) + "}"
    return repr(value)
