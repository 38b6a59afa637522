"""Parsing and validation of the class list, given on the command line or in a file."""

import os
from collections.abc import Sequence
from pathlib import Path

from ltta.data.class_lists import TABLE_EXTENSIONS, ClassEntry, read_class_entries
from ltta.data.class_names import NONE_LABEL, is_none_label, normalize_class_name, validate_class_count
from ltta.errors import UserError
from ltta.utils.table_formats import JSON_EXTENSIONS, UNSUPPORTED_EXTENSIONS, WORKBOOK_EXTENSIONS
from ltta.utils.text import format_excerpt

_FILE_EXTENSIONS = (".txt", *TABLE_EXTENSIONS, *JSON_EXTENSIONS, *WORKBOOK_EXTENSIONS, *UNSUPPORTED_EXTENSIONS)
_MAX_NAME_LENGTH = 300


def parse_classes(arguments: Sequence[str]) -> dict[str, str]:
    """Parse the values of `--classes`.

    Args:
        arguments: Class names and paths of class files, in any combination, or one comma-separated list of them.

    Returns:
        The description of each class by its name. A class without a description maps to "".

    Raises:
        UserError: If a file is missing or ambiguous, or if `validate_class_names` rejects the names.
    """
    # `os.path.exists` returns False for a list of names that is too long to be a path.
    if len(arguments) == 1 and os.path.exists(os.path.expanduser(arguments[0])):  # noqa: PTH110, PTH111
        return read_class_list(Path(arguments[0]).expanduser())

    values = _split_arguments(arguments)
    entries = []
    for value in values:
        path = Path(os.path.expanduser(value))  # noqa: PTH111
        # A file without an extension is not read here, because it may be named after a class by coincidence.
        if path.suffix and path.is_file():
            entries.extend(read_class_entries(path))
        elif path.suffix.lower() in _FILE_EXTENSIONS or (path.suffix and len(values) == 1):
            raise UserError(f"The class file {path} does not exist. Check the value of --classes.")
        else:
            entries.append(ClassEntry(value))
    return _convert_entries(entries, source_name="The class list")


def read_class_list(path: Path) -> dict[str, str]:
    """Read a class file, and return the description of each class by its name; "" if it has none.

    Raises:
        UserError: If the file is unreadable or ambiguous, or if `validate_class_names` rejects the names.
    """
    return _convert_entries(read_class_entries(path), source_name=str(path))


def validate_class_names(class_names: Sequence[str]) -> None:
    """Check the number of classes and their names.

    Raises:
        UserError: If there are too few or too many classes, if a name is empty, too long, `NONE_LABEL` or spans
            several lines, or if two names are equal after normalization.
    """
    _convert_entries([ClassEntry(name) for name in class_names], source_name="The class list")


def _convert_entries(entries: Sequence[ClassEntry], source_name: str) -> dict[str, str]:
    """Validate the entries, and return the description of each class by its name."""
    names_by_normalized_name: dict[str, str] = {}
    for name, _, location in entries:
        prefix = location or source_name
        normalized_name = normalize_class_name(name)
        if "\n" in name:
            raise UserError(
                f"{prefix}: the class name {format_excerpt(name)} spans several lines. "
                "Remove the line break, or the stray quote that starts the name."
            )
        if not normalized_name or len(name) > _MAX_NAME_LENGTH:
            raise UserError(
                f"{prefix}: a class name must have 1 to {_MAX_NAME_LENGTH} characters, got {format_excerpt(name)}."
            )
        if is_none_label(name):
            raise UserError(
                f"{prefix}: {NONE_LABEL} is the label of images of no listed class, and cannot be a class name. "
                "Remove it, or use another name."
            )
        if normalized_name in names_by_normalized_name:
            earlier_name = names_by_normalized_name[normalized_name]
            raise UserError(f"{prefix}: '{earlier_name}' and '{name}' are the same class. List each class once.")
        names_by_normalized_name[normalized_name] = name
    validate_class_count(len(entries), source_name)
    return {entry.name: entry.description for entry in entries}


def _split_arguments(arguments: Sequence[str]) -> list[str]:
    """Split a single argument at every comma. With several arguments, only trailing commas are separators."""
    names = arguments[0].split(",") if len(arguments) == 1 else [argument.rstrip(",") for argument in arguments]
    return [name.strip() for name in names if name.strip()]
