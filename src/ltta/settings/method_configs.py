"""The config files of methods: `method/<name>.yaml` in the package and in the user's config directories."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, cast

from yaml import YAMLError
lazy from omegaconf import DictConfig, OmegaConf
lazy from omegaconf.errors import OmegaConfBaseException

from ltta.errors import UserError, make_unknown_name_error
from ltta.utils.file_io import read_yaml
from ltta.utils.paths import CONFIG_DIRECTORY

_GROUP_NAME = "method"


def find_config_paths(config_directories: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the paths of the method configs by name, the packaged ones first.

    Raises:
        UserError: If a config directory does not exist.
    """
    paths_by_name: dict[str, list[Path]] = {}
    directories = [Path(directory).expanduser().resolve() for directory in [CONFIG_DIRECTORY, *config_directories]]
    for directory in dict.fromkeys(directories):
        if not directory.is_dir():
            raise UserError(f"The config directory {directory} does not exist. Correct --config-dir.")
        for path in sorted((directory / _GROUP_NAME).glob("*.yaml")):
            paths_by_name.setdefault(path.stem, []).append(path)
    return paths_by_name


def read_method_config(name: str, config_directories: Sequence[Path]) -> dict[str, Any]:
    """Return the content of a method's config, merged with the method configs in its `defaults` list.

    Raises:
        UserError: If no file or several files have this name, or the file is invalid.
    """
    path = _find_config_path(name, config_directories)
    if path.is_relative_to(CONFIG_DIRECTORY.resolve()):
        return read_yaml(path)
    try:
        # Under its group's name, `${method.lr}` resolves as it does in Hydra.
        root = OmegaConf.create({_GROUP_NAME: _merge_defaults([path], config_directories)})
        return cast("dict[str, Any]", OmegaConf.to_container(root[_GROUP_NAME], resolve=True))
    except (OmegaConfBaseException, YAMLError, OSError, UnicodeError) as error:
        raise UserError(f"Cannot read the method config {path}: {error}") from error


@cache
def find_packaged_config_names() -> dict[str, str]:
    """Return the name of each built-in method, by its `target`."""
    # Reading one line per file is 20 times faster than parsing the files.
    names_by_target = {}
    for name, (path,) in find_config_paths(()).items():
        (target_line,) = (line for line in path.read_text(encoding="utf-8").splitlines() if line.startswith("target:"))
        names_by_target[target_line.removeprefix("target:").strip()] = name
    return names_by_target


def _find_config_path(name: str, config_directories: Sequence[Path]) -> Path:
    paths_by_name = find_config_paths(config_directories)
    if name not in paths_by_name:
        error = make_unknown_name_error("method", name, paths_by_name)
        raise UserError(f"{error} For your own method, pass the directory with method/{name}.yaml as --config-dir.")
    first_path, *other_paths = paths_by_name[name]
    if other_paths:
        raise UserError(f"The method '{name}' is defined by both {first_path} and {other_paths[0]}. Rename the latter.")
    return first_path


def _merge_defaults(path_stack: list[Path], config_directories: Sequence[Path]) -> DictConfig:
    """Load the last path of `path_stack`, whose other paths are the configs that extend it."""
    path = path_stack[-1]
    config = OmegaConf.load(path)
    if not isinstance(config, DictConfig):
        raise UserError(f"The method config {path} must be a mapping with the keys name and target.")
    entries = list(config.pop("defaults", []))
    if "_self_" not in entries:
        entries.append("_self_")

    layers = []
    for entry in entries:
        if entry == "_self_":
            layers.append(config)
            continue
        base_path = _find_config_path(str(entry).removeprefix(f"/{_GROUP_NAME}/"), config_directories)
        if base_path in path_stack:
            raise UserError(f"The defaults list of {path} is circular. Remove '{entry}' from it.")
        layers.append(_merge_defaults([*path_stack, base_path], config_directories))
    return cast("DictConfig", OmegaConf.merge(*layers))
