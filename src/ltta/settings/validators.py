"""Validators for settings that are registry names, `kind:level` strings or prompt templates."""

import math
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any

from ltta.errors import UserError, make_unknown_name_error
from ltta.utils.file_io import read_yaml
from ltta.utils.paths import REGISTRY_DIRECTORY

IMAGENET_C = (
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "speckle_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "gaussian_blur",
    "snow",
    "frost",
    "fog",
    "spatter",
    "brightness",
    "contrast",
    "saturate",
    "jpeg_compression",
    "pixelate",
    "elastic_transform",
)
"""The corruption types of ImageNet-C."""

_IMAGENET_C_SEVERITIES = ("1", "2", "3", "4", "5")


@cache
def load_backbone_registry() -> dict[str, dict[str, Any]]:
    """Load the entries of `configs/registry/backbones.yaml`, by name."""
    return read_yaml(REGISTRY_DIRECTORY / "backbones.yaml")


@cache
def load_auxiliary_encoder_registry() -> dict[str, dict[str, Any]]:
    """Load the entries of `configs/registry/auxiliary_encoders.yaml`, by name."""
    return read_yaml(REGISTRY_DIRECTORY / "auxiliary_encoders.yaml")


def validate_backbone(name: str) -> str:
    """Return `name` if it is registered or contains a colon. Names with a colon are resolved when they are loaded.

    Raises:
        UserError: If it is neither.
    """
    registry = load_backbone_registry()
    if name in registry or ":" in name:
        return name
    valid_names = [*registry, "MODEL:TAG", "hf-hub:REPOSITORY", "local-dir:DIRECTORY"]
    raise make_unknown_name_error("backbone", name, valid_names)


def validate_auxiliary_encoder(name: str) -> str:
    """Return `name` if it is "none", a registered auxiliary encoder or a valid backbone.

    Raises:
        UserError: If it is none of these.
    """
    if name == "none" or name in load_auxiliary_encoder_registry():
        return name
    return validate_backbone(name)


def parse_kind_and_level(value: str) -> tuple[str, str]:
    """Split a value such as "dirichlet:0.1" at its first colon. The level is "" if there is no colon."""
    kind, _, level = value.partition(":")
    return kind, level


def validate_order(order: str) -> str:
    """Return a stream order in canonical form: "shift:0.50" becomes "shift:0.5".

    Raises:
        UserError: If the kind is unknown or the level is out of range.
    """
    kind, level = parse_kind_and_level(order)
    if kind == "file" and level:
        return order
    if kind == "shift":
        return _normalize_level(order, minimum=0, maximum=1)
    if kind == "dirichlet":
        return _normalize_level(order, minimum=0.001, maximum=1000)
    if order not in ("shuffled", "by_class"):
        valid_orders = ["shuffled", "by_class", "dirichlet:ALPHA", "shift:EPSILON", "file:PATH"]
        raise make_unknown_name_error("order", order, valid_orders)
    return order


def validate_corruption(corruption: str) -> str:
    """Return a corruption in canonical form: "gaussian:0.10" becomes "gaussian:0.1".

    Raises:
        UserError: If the kind is unknown, the level is out of range, or the optional dependency for ImageNet-C
            corruptions is not installed.
    """
    if corruption == "none":
        return corruption
    kind, level = parse_kind_and_level(corruption)
    if kind == "gaussian":
        return _normalize_level(corruption, minimum=0, maximum=10)
    if kind not in IMAGENET_C:
        raise make_unknown_name_error("corruption", kind, ["none", "gaussian", *IMAGENET_C])
    if level not in _IMAGENET_C_SEVERITIES:
        raise UserError(f"The corruption '{corruption}' needs a severity from 1 to 5, as in {kind}:5.")
    if find_spec("imagecorruptions") is None:
        raise UserError(f"The corruption '{kind}' needs optional dependencies: pip install 'ltta[corruptions]'")
    return corruption


def validate_templates(templates: Iterable[str], source_name: str) -> None:
    """Check that each prompt template contains the class name placeholder `{}`.

    Args:
        templates: The templates to check.
        source_name: The file or parameter that they came from, for the error message.

    Raises:
        UserError: If a template has no placeholder.
    """
    for template in templates:
        if "{}" not in template:
            raise UserError(
                f"In {source_name}, the template '{template}' has no {{}} where the class name goes. Add one."
            )


def _normalize_level(value: str, *, minimum: float, maximum: float) -> str:
    """Check the numeric level of a `kind:level` value, and return the value with that level in `%g` format."""
    kind, level_text = parse_kind_and_level(value)
    try:
        level = float(level_text)
    except ValueError:
        level = math.nan
    if not minimum <= level <= maximum:
        raise UserError(f"'{value}' needs a number from {minimum:g} to {maximum:g} after the colon.")
    return f"{kind}:{level:g}"
