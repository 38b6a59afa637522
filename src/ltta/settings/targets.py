"""Import of the classes that configs name by their import path."""

import sys
from collections.abc import Sequence
from importlib import import_module, invalidate_caches
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from ltta.errors import UserError


def import_target(target: str, config_directories: Sequence[Path] = ()) -> object:
    """Import the object at `target`, such as "my_module.MyClass". Never pass a value from an untrusted file.

    A module that is not installed is searched for in each config directory, in its parent, and in the working
    directory. The directory that contains it is appended to `sys.path`, where it cannot shadow an installed package,
    so that the module's own imports and worker processes find it too.

    Raises:
        UserError: If the module or the object does not exist, or the module's own imports fail.
    """
    module_name, _, object_name = target.rpartition(".")
    if not module_name or not all(part.isidentifier() for part in target.split(".")):
        raise UserError(f"The target '{target}' is not an import path. Write it as module.ClassName.")
    _extend_search_path(module_name.partition(".")[0], config_directories)
    try:
        module = import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise UserError(f"Cannot import {target} ({error}). {_get_import_remedy(error, module_name)}") from error
    if not hasattr(module, object_name):
        raise UserError(
            f"Cannot import {target}: {module!r} does not define {object_name}. "
            "Correct the target, or rename your module if an installed one has the same name."
        )
    return getattr(module, object_name)


def _extend_search_path(package_name: str, config_directories: Sequence[Path]) -> None:
    """Append the directory that contains `package_name` to `sys.path`, unless it is already importable."""
    if package_name in sys.modules:
        return
    # The import system caches directory listings, which would hide a file that a notebook has just written.
    invalidate_caches()
    if find_spec(package_name) is not None:
        return
    directories = [Path(directory).expanduser().resolve() for directory in config_directories]
    for directory in [*directories, *(directory.parent for directory in directories), Path.cwd()]:
        if PathFinder.find_spec(package_name, [str(directory)]) is not None:
            sys.path.append(str(directory))
            return


def _get_import_remedy(error: ImportError | SyntaxError, module_name: str) -> str:
    if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
        return "Put the module in the working directory or beside the config directory, or install it."
    return f"Correct the module {module_name}, or install what it imports."
