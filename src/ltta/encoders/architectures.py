"""What an open_clip model config implies: whether the model is supported, and which packages it needs."""

from importlib.util import find_spec
from typing import Any

from ltta.errors import UserError

type JsonConfig = dict[str, Any]
"""A config in the schema of open_clip or timm, as parsed from JSON."""

# open_clip's default, repeated here to avoid importing it.
_DEFAULT_IMAGE_SIZE = 224


def get_text_config(architecture: JsonConfig) -> JsonConfig:
    """Return the config of the text tower, which MaMMUT stores as `multimodal_cfg`, or {} if there is none."""
    return architecture.get("text_cfg") or architecture.get("multimodal_cfg") or {}


def get_image_shape(architecture: JsonConfig) -> tuple[int, int]:
    """Return the height and the width of the image tower's input."""
    image_size = architecture["vision_cfg"].get("image_size", _DEFAULT_IMAGE_SIZE)
    if isinstance(image_size, int):
        return image_size, image_size
    height, width = image_size
    return height, width


def uses_siglip_tokenizer(architecture: JsonConfig) -> bool:
    """Return whether the model uses a tokenizer of SigLIP or SigLIP 2, without options that need `transformers`."""
    text_config = get_text_config(architecture)
    return (
        "siglip" in (text_config.get("hf_tokenizer_name") or "").lower()
        and not text_config.get("tokenizer_mode")
        and text_config.get("tokenizer_kwargs", {}).keys() <= {"clean"}
    )


def validate_architecture(name: str, architecture: JsonConfig, *, needs_tokenizer: bool) -> None:
    """Check, without importing open_clip, that the model called `name` can run.

    Raises:
        UserError: If the architecture is unsupported, or needs a package that is not installed.
    """
    reason = _find_unsupported_feature(architecture)
    if reason is not None:
        raise UserError(f"The model {name} is not supported: {reason}. Choose another one, such as vit_b16.")
    package = _find_required_package(architecture, needs_tokenizer=needs_tokenizer)
    if package is not None and find_spec(package) is None:
        raise UserError(f"The model {name} requires another package: pip install {package}")


def _find_unsupported_feature(architecture: JsonConfig) -> str | None:
    if "vision_cfg" not in architecture:
        return "it has no image tower"
    if "genlip_cfg" in architecture or not get_text_config(architecture):
        return "it has no contrastive text tower"
    vision_config = architecture["vision_cfg"]
    if vision_config.get("timm_model_name") and vision_config.get("output_tokens"):
        return "its timm image tower returns patch tokens instead of one embedding"
    height, width = get_image_shape(architecture)
    if height != width:
        return f"its image_size is {height}×{width}, and views are always square"
    return None


def _find_required_package(architecture: JsonConfig, *, needs_tokenizer: bool) -> str | None:
    text_config = get_text_config(architecture)
    # open_clip always builds both towers.
    if text_config.get("hf_model_name"):
        return "transformers"
    if not needs_tokenizer or uses_siglip_tokenizer(architecture):
        return None
    if text_config.get("tokenizer_type") == "tiktoken":
        return "tiktoken"
    return "transformers" if text_config.get("hf_tokenizer_name") else None
