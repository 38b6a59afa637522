"""Hydra's primary config: the packaged defaults, under a stored or user-written config if there is one."""

from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from ltta.errors import UserError, make_unknown_name_error
from ltta.settings.hydra_errors import translate_hydra_errors
from ltta.settings.lightning import migrate_lightning_settings
from ltta.utils.file_io import read_yaml
from ltta.utils.paths import CONFIG_DIRECTORY

type DefaultsEntry = str | dict[str, object]
"""An entry of a Hydra defaults list: the path of a config, or a group with its option."""

_SELF_ENTRY = "_self_"
_PACKAGED_CONFIG_FILE = CONFIG_DIRECTORY / "config.yaml"


def build_primary_config(
    base_config: Mapping[str, Any], config_directories: Sequence[Path], override_keys: Set[str]
) -> dict[str, Any]:
    """Return the config that Hydra composes the groups and overrides into.

    Args:
        base_config: Values that replace the packaged defaults. If its defaults list selects any of ltta's configs, it
            is an ordinary primary config and is used as it is.
        config_directories: Directories to add to the search path, and to `config_dirs`.
        override_keys: The keys of the overrides. A group among them replaces its value in `base_config`.

    Raises:
        UserError: If one of `config_directories` does not exist.
    """
    for directory in config_directories:
        if not directory.is_dir():
            raise UserError(f"--config-dir {directory} is not a directory.")

    selects_configs = any(not _is_hydra_entry(entry) for entry in base_config.get("defaults", []))
    config = dict(base_config) if selects_configs else _merge_with_packaged_config(base_config, override_keys)

    directories = [str(directory.resolve()) for directory in config_directories]
    config["config_dirs"] = list(dict.fromkeys([*directories, *config.get("config_dirs", [])]))
    hydra_config = config.get("hydra", {})
    search_path = [f"file://{directory}" for directory in config["config_dirs"] if Path(directory).is_dir()]
    config["hydra"] = hydra_config | {"searchpath": [*search_path, *hydra_config.get("searchpath", [])]}
    return config


def list_config_groups() -> list[str]:
    """Return the groups that a command line selects from. The other packaged directories hold lookup tables."""
    entries = read_yaml(_PACKAGED_CONFIG_FILE)["defaults"]
    return sorted({"exp", *(_get_entry_group(entry) for entry in entries if not _is_hydra_entry(entry))})


def load_config_file(name: str, config_directories: Sequence[Path]) -> dict[str, Any]:
    """Read the config that `--config-name` selects, without resolving its interpolations.

    Raises:
        UserError: If no directory has the file, or it does not contain a mapping.
    """
    stem = name.removesuffix(".yaml")
    directories = [CONFIG_DIRECTORY, *config_directories]
    paths = [path for directory in directories if (path := directory / f"{stem}.yaml").is_file()]
    if not paths:
        names = {path.stem for directory in directories for path in directory.glob("*.yaml")}
        raise make_unknown_name_error("--config-name", name, names)

    with translate_hydra_errors():
        config = OmegaConf.load(paths[0])
    if not isinstance(config, DictConfig):
        raise UserError(f"{paths[0]} must contain a mapping of settings.")
    return cast("dict[str, Any]", OmegaConf.to_container(config))


def _merge_with_packaged_config(base_config: Mapping[str, Any], override_keys: Set[str]) -> dict[str, Any]:
    packaged_config = read_yaml(_PACKAGED_CONFIG_FILE)
    groups = set(list_config_groups())
    migrated_config = migrate_lightning_settings(base_config)
    values = {key: migrated_config[key] for key in base_config if key not in groups & override_keys}

    # A group's default option would be merged into the value from `base_config`, such as another method's options.
    defaults: list[DefaultsEntry] = []
    for entry in packaged_config["defaults"]:
        if _get_entry_group(entry) not in values:
            defaults.append(entry)
    defaults += [entry for entry in base_config.get("defaults", []) if entry not in defaults]
    hydra_config = packaged_config["hydra"] | base_config.get("hydra", {})
    return packaged_config | values | {"defaults": defaults, "hydra": hydra_config}


def _get_entry_group(entry: DefaultsEntry) -> str:
    """Return the top-level group that an entry selects from, or the entry itself if it names a top-level config."""
    path = entry if isinstance(entry, str) else next(iter(entry))
    return path.split()[-1].lstrip("/").partition("/")[0]


def _is_hydra_entry(entry: DefaultsEntry) -> bool:
    return _get_entry_group(entry) in (_SELF_ENTRY, "hydra")
