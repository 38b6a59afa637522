"""Image-only encoders from timm, such as DINOv2, which a method may use in addition to its backbone."""

import json
from pathlib import Path
from typing import NoReturn, override

import torch
from torch import nn
lazy import timm

from ltta.data.transforms import ResizeConfig
from ltta.encoders.backbones import BackboneSpec, get_validated_precisions, resolve_backbone
from ltta.encoders.pretrained import download_from_hub, translate_load_errors
from ltta.errors import UserError
from ltta.settings.validators import load_auxiliary_encoder_registry

# DINOv2 is published at 518 pixels, which takes six times as long to encode.
_MAX_IMAGE_SIZE = 224


class TimmBackbone(BackboneSpec):
    """The description of a pretrained timm model, which has an image tower and no text tower."""

    @override
    def load_model(self, *, is_mapped: bool = False) -> NoReturn:
        raise UserError(f"{self.name} has no text tower. Use a CLIP-style model instead.")

    @override
    def load_image_tower(self) -> nn.Module:
        if not timm.is_model(self.model_name):
            raise UserError(
                f"{self.name} has the architecture '{self.model_name}', which timm {timm.__version__} does not know. "
                "Upgrade timm, or choose another model."
            )
        # Random initialization must not advance the caller's RNG.
        with torch.random.fork_rng(devices=[]), translate_load_errors(self.weights_path, self.name):
            try:
                tower = self._create_tower(img_size=self.resize_config.size)
            except TypeError as error:
                # Convolutional networks accept any input size, and timm has no way to ask for a model's parameters.
                if "img_size" not in str(error):
                    raise
                tower = self._create_tower()
        return tower.float().eval().requires_grad_(False)

    def _create_tower(self, **overrides: int) -> nn.Module:
        model_kwargs = {**self.architecture["arguments"], "num_classes": 0, **overrides}
        return timm.create_model(
            self.model_name, pretrained=True, pretrained_cfg_overlay={"file": str(self.weights_path)}, **model_kwargs
        )


def resolve_auxiliary_encoder(name: str) -> BackboneSpec:
    """Look up an auxiliary encoder, and download its weights if necessary.

    Args:
        name: A key of `configs/registry/auxiliary_encoders.yaml`, `timm:REPOSITORY`, `timm:DIRECTORY`, or any name
            that `resolve_backbone` accepts.

    Raises:
        UserError: If the name is unknown, or the config or the weights are unavailable.
    """
    entry = load_auxiliary_encoder_registry().get(name, {"source": name})
    prefix, _, location = entry["source"].partition(":")
    if prefix != "timm":
        return resolve_backbone(name, needs_tokenizer=False)

    config_path = _get_model_file(location, "config.json")
    weights_path = _get_model_file(location, "model.safetensors")
    try:
        config = json.loads(config_path.read_bytes())
        model_name = config["architecture"]
        pretrained_config = config["pretrained_cfg"]
        return TimmBackbone(
            name=name,
            model_name=model_name,
            # These keys are hashed into the fingerprint. Renaming one invalidates existing caches.
            architecture={"name": model_name, "arguments": config.get("model_args", {})},
            weights_path=weights_path,
            resize_config=ResizeConfig(size=min(_MAX_IMAGE_SIZE, pretrained_config["input_size"][-1])),
            mean=tuple(pretrained_config["mean"]),
            std=tuple(pretrained_config["std"]),
            validated_precisions=get_validated_precisions(entry),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{config_path} is not a timm config ({error!r}). Restore the original file.") from error


def _get_model_file(location: str, file_name: str) -> Path:
    """Return the path of a file in `location`, which is a local directory or a Hugging Face repository."""
    directory = Path(location).expanduser()
    if not directory.is_dir():
        return download_from_hub(location, [file_name], local_hint="timm:DIRECTORY")
    if not (directory / file_name).is_file():
        raise UserError(f"{directory} contains no {file_name}. Pass a directory saved by timm.")
    return directory / file_name
