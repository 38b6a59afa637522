"""Creation of methods by name or by class."""

from collections.abc import Sequence
from pathlib import Path

from ltta.methods.base import Method, Task
from ltta.settings.method import MethodSource, list_methods, load_method_settings

__all__ = ["create_method", "list_methods"]


def create_method(
    method: MethodSource, task: Task, /, *, config_directories: Sequence[Path] = (), **overrides: object
) -> Method:
    """Create a method in its initial state.

    Args:
        method: A name from `list_methods`, or a `Method` subclass.
        task: The classification problem.
        config_directories: Directories with the user's own configs, as for `--config-dir`.
        **overrides: Options that replace the defaults.

    Raises:
        UserError: If the method is unknown or an option is invalid.
    """
    return load_method_settings(method, config_directories=config_directories, **overrides).build(task)
