"""Validation of the arguments of the Python API, and their conversion to plain values that a state can store."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path

from ltta.data.class_names import normalize_class_name
from ltta.errors import UserError, make_unknown_name_error
from ltta.labelling.corrections import index_class_names

type Classes = Iterable[str] | Mapping[str, str]
"""Class names, or a mapping from each name to its description."""


def convert_path(value: object, parameter_name: str) -> Path:
    """Return `value` as a path, with `~` expanded.

    Raises:
        UserError: If `value` is not a valid path.
    """
    text = fspath(value) if isinstance(value, str | PathLike) else None
    if not isinstance(text, str) or not text or "\0" in text:
        raise UserError(f"{parameter_name} must be a non-empty string or Path, got {value!r:.60}.")
    try:
        return Path(text).expanduser()
    except RuntimeError:
        # There is no such user, so this is a file name that starts with a tilde.
        return Path(text)


def convert_paths(value: object, parameter_name: str) -> list[Path]:
    """Return one path or a collection of paths as a list. See `convert_path`."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [convert_path(element, parameter_name) for element in values]


def convert_bool(value: object, parameter_name: str) -> bool:
    """Return `value` as a plain `bool`, raising `UserError` if it is neither True nor False."""
    if value not in (True, False):
        raise UserError(f"{parameter_name} must be True or False, got {value!r:.40}.")
    return bool(value)


def convert_string(value: object, parameter_name: str) -> str:
    """Return `value` as a plain `str`, raising `UserError` if it is not a string."""
    if not isinstance(value, str):
        raise UserError(f"Expected a string in {parameter_name}, got {type(value).__name__}: {value!r:.40}.")
    # `torch.load` rejects subclasses such as NumPy's strings, and `str()` of an enum member is its qualified name.
    return str.__str__(value)


def convert_strings(value: object, parameter_name: str) -> list[str]:
    """Return one string or a collection of strings as a list. See `convert_string`."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str | bytes) else [value]
    return [convert_string(element, parameter_name) for element in values]


def convert_classes(classes: object) -> dict[str, str]:
    """Return the description of each class, or "", by its name.

    Raises:
        UserError: If `classes` is not a collection of distinct strings, or a mapping from strings to strings.
    """
    if isinstance(classes, str):
        raise UserError(f"classes must be a list of names, got the string {classes[:40]!r}.")
    descriptions: dict[str, str] = {}
    for name in convert_strings(classes, "classes"):
        if name in descriptions:
            raise UserError(f"classes contains '{name}' twice. List each class once.")
        description = classes[name] if isinstance(classes, Mapping) else None
        descriptions[name] = "" if description is None else convert_string(description, f"classes[{name!r}]")
    return descriptions


def convert_settings(settings: object) -> dict[str, object]:
    """Return the overrides of a method's settings as plain values, raising `UserError` if they are not a mapping."""
    if settings is None:
        return {}
    if not isinstance(settings, Mapping):
        raise UserError(f"settings must be a mapping such as {{'partner': 'none'}}, got {settings!r:.60}.")
    # NumPy's scalars and arrays have `tolist`.
    return {
        convert_string(key, "the keys of settings"): value.tolist() if hasattr(value, "tolist") else value
        for key, value in settings.items()
    }


def resolve_class_names(names: Iterable[str], class_names: Sequence[str]) -> list[str]:
    """Return each of `names` as it is spelled in `class_names`, raising `UserError` if it is not one of them."""
    canonical_names = index_class_names(class_names, former_names={})
    resolved_names = []
    for name in names:
        canonical_name = canonical_names.get(normalize_class_name(name))
        if canonical_name is None:
            raise make_unknown_name_error("class", name, class_names)
        resolved_names.append(canonical_name)
    return resolved_names
