"""Translation of Hydra's exceptions into short messages with a cause and a remedy."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from ltta.errors import UserError, make_unknown_name_error
from ltta.settings.validation import format_unknown_key_message

CONSTRUCTOR_GROUPS = ("trainer", "logger", "callbacks")
"""The groups that pass their keys to a constructor, which accepts more arguments than the config lists."""

_MAX_MESSAGE_LINES = 4
_INTERNAL_KEYS = frozenset({"hydra", "config_dirs", "only_method", "fixed_options"})


@contextmanager
def translate_hydra_errors() -> Iterator[None]:
    """Re-raise the exceptions of Hydra, OmegaConf and the YAML parser as `UserError`."""
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        raise make_unknown_name_error(group or "config", name, error.options or []) from error
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read the override '{error.override.removeprefix('++')}'. "
            "Write key=value, and quote special characters, as in \"key='a,b'\"."
        ) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        lines = str(error).strip().splitlines()
        raise UserError("\n".join(lines[:_MAX_MESSAGE_LINES])) from error


def find_unknown_override_key(error: HydraException) -> str | None:
    """Return the key of the override that `error` rejects as absent from the config, or None for another error."""
    match = re.search(r"Could not override '([^']+)'", str(error))
    return match[1] if match else None


def format_unknown_override(key: str, config: DictConfig) -> str:
    """Return the message for an override whose `key` is not in `config`, which the other overrides composed."""
    top_level_key = key.partition(".")[0]
    if top_level_key == "devices":
        return f"There is no setting '{key}'. A stream runs on one device, chosen with device=cuda:0."
    if top_level_key == "gla" and "gla" not in config:
        return f"The setting '{key}' needs a GLA experiment. Add one, such as +exp=gla_few_shot."
    if top_level_key == "logger" and not config.get("logger"):
        return f"The setting '{key}' needs a logger. Add one, such as logger=wandb."

    sibling_keys = _list_sibling_keys(key, config)
    if key in sibling_keys:
        return f"The defaults list of this config has no group '{key}'. Add the group with +{key}=NAME."
    message = format_unknown_key_message(key, sibling_keys)
    if top_level_key in CONSTRUCTOR_GROUPS:
        message += f" To add a new key, write +{key}=VALUE."
    return message


def _list_sibling_keys(key: str, config: DictConfig) -> list[str]:
    """Return the full keys of the deepest mapping in `config` that is a parent of `key`."""
    node = config
    prefix = ""
    for component in key.split(".")[:-1]:
        child = node.get(component)
        if not isinstance(child, DictConfig):
            break
        node = child
        prefix += f"{component}."
    return sorted({f"{prefix}{name!s}" for name in node} - _INTERNAL_KEYS)
