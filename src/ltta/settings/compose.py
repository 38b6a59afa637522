"""Composition of a run's config with Hydra."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.errors import ConfigCompositionException
from omegaconf import DictConfig

from ltta.errors import UserError
from ltta.settings.hydra_errors import (
    CONSTRUCTOR_GROUPS,
    find_unknown_override_key,
    format_unknown_override,
    translate_hydra_errors,
)
from ltta.settings.primary_config import build_primary_config
from ltta.settings.resolve import resolve_settings
from ltta.settings.run import RunSettings

PRIMARY_CONFIG_NAME = "ltta_run"
"""The name under which `initialize_hydra` registers the primary config."""


def compose_settings(overrides: Sequence[str], config_directories: Sequence[Path] = ()) -> RunSettings:
    """Compose the packaged config with Hydra overrides such as "+exp=demo", and validate the result.

    Args:
        overrides: The overrides, as on the command line of `ltta run`.
        config_directories: Directories with further config groups and methods, as with `--config-dir`.

    Raises:
        UserError: If an override or a setting is invalid.
    """
    with initialize_hydra(overrides, config_directories):
        return resolve_settings(compose_config(expand_overrides(overrides)))


@contextmanager
def initialize_hydra(
    overrides: Sequence[str], config_directories: Sequence[Path] = (), base_config: Mapping[str, Any] | None = None
) -> Iterator[None]:
    """Initialize Hydra for the block, and re-raise its exceptions as `UserError`.

    Args:
        overrides: The overrides that will be composed. A group that they select replaces its value in `base_config`.
        config_directories: Directories with further config groups and methods.
        base_config: A stored or user-written config to start from, instead of the packaged defaults.
    """
    override_keys = {_get_bare_key(override) for override in overrides}
    with translate_hydra_errors():
        primary_config = build_primary_config(base_config or {}, config_directories, override_keys)
        ConfigStore.instance().store(name=PRIMARY_CONFIG_NAME, node=primary_config, provider="ltta")
        with initialize_config_module("ltta.configs", job_name="run", version_base="1.3"):
            yield


def get_override_key(override: str) -> str:
    """Return the text before the "=" of a Hydra override, including any "+" or "~" prefix."""
    return override.partition("=")[0]


def expand_overrides(overrides: Sequence[str]) -> list[str]:
    """Add the overrides that the given ones imply, so that the composed config alone determines the run.

    - `backbone=X` implies `backbones=[]`, unless `backbones` is given too.
    - `method=X` implies `only_method=true`, unless `methods` is given too.
    - `method.KEY=VALUE` implies that KEY is in `fixed_options`, which a preset does not replace.

    The added values depend only on the keys, so they also hold for each job of a multirun.

    Raises:
        UserError: If an experiment is selected with another key than `+exp`.
    """
    keys = [_get_bare_key(override) for override in overrides]
    expanded = []
    for key, override in zip(keys, overrides, strict=True):
        if key == "experiment" or get_override_key(override) == "exp":
            raise UserError(f"Select an experiment with +exp={override.partition('=')[2] or 'NAME'}.")
        # A method file need not list its options, so Hydra cannot know their keys. `resolve_settings` checks them.
        # A plus sign on a constructor argument works whether or not the selected config lists that argument.
        is_added_argument = override.startswith("+") and "." in key and key.partition(".")[0] in CONSTRUCTOR_GROUPS
        expanded.append(f"++{override.lstrip('+')}" if key.startswith("method.") or is_added_argument else override)

    if "backbone" in keys and "backbones" not in keys:
        expanded.append("backbones=[]")
    if "method" in keys and "methods" not in keys:
        expanded.append("++only_method=true")
    option_names = dict.fromkeys(key.split(".")[1] for key in keys if key.startswith("method."))
    if option_names:
        expanded.append(f"++fixed_options=[{','.join(option_names)}]")
    return expanded


def compose_config(overrides: Sequence[str]) -> DictConfig:
    """Compose the primary config, including its `hydra` node. Call this inside `initialize_hydra`.

    Raises:
        UserError: If the key of an override does not exist.
    """
    try:
        return compose(PRIMARY_CONFIG_NAME, list(overrides), return_hydra_config=True)
    except ConfigCompositionException as error:
        unknown_key = find_unknown_override_key(error)
        other_overrides = [override for override in overrides if get_override_key(override) != unknown_key]
        if unknown_key is None or len(other_overrides) == len(overrides):
            raise
        raise UserError(format_unknown_override(unknown_key, compose_config(other_overrides))) from error


def _get_bare_key(override: str) -> str:
    return get_override_key(override).lstrip("+")
