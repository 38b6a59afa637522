"""Pydantic validation that reports each error on one line."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from ltta.errors import UserError

_MIN_SUGGESTION_SIMILARITY = 0.75


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate_settings[Model: BaseModel](model: type[Model], values: Mapping[str, object], prefix: str = "") -> Model:
    """Build an instance of `model` from `values`.

    Args:
        model: The pydantic class to instantiate.
        values: The field values, by name.
        prefix: Prepended to each key in error messages, such as "method.".

    Raises:
        UserError: With one line per unknown, missing or invalid key.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        valid_keys = [prefix + name for name in model.model_fields]
        lines = [_format_validation_error(details, prefix, valid_keys) for details in error.errors()]
        raise UserError("\n".join(lines)) from error


def format_unknown_key_message(key: str, valid_keys: Sequence[str]) -> str:
    """Return a message that suggests the closest of `valid_keys`, or lists them all if none is close."""
    close_matches = get_close_matches(key, valid_keys, n=1, cutoff=_MIN_SUGGESTION_SIMILARITY)
    if close_matches:
        return f"Unknown setting '{key}'. Did you mean '{close_matches[0]}'?"
    return f"Unknown setting '{key}'. Valid settings: {', '.join(valid_keys)}."


def _format_validation_error(details: ErrorDetails, prefix: str, valid_keys: Sequence[str]) -> str:
    # The integers in a location are list indices, which are not part of the config key.
    field_names = [component for component in details["loc"] if isinstance(component, str)]
    key = prefix + ".".join(field_names)
    if details["type"] == "extra_forbidden":
        return format_unknown_key_message(key, valid_keys)
    if details["type"] == "missing":
        return f"The setting {key} is missing. Give it a value."
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key} cannot be {details['input']!r}: {reason}."
