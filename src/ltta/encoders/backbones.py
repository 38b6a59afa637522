"""Resolving a backbone name to its architecture, weights and preprocessing.

Importing open_clip takes seconds, so it is deferred until a model is built or a name is missing from the cache.
"""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
lazy import open_clip
lazy from open_clip.pretrained import download_pretrained

from ltta.cache.file_hashes import hash_weights_file
from ltta.cache.sqlite import SqliteCache
from ltta.data.transforms import ResizeConfig
from ltta.encoders.architectures import JsonConfig, get_image_shape, validate_architecture
from ltta.encoders.loading import SkipParameterInitialization, assign_loaded_tensors, copy_mapped_tensors
from ltta.encoders.pretrained import (
    OPEN_CLIP_WEIGHTS_FILES,
    download_from_hub,
    find_weights_file,
    translate_load_errors,
    translate_model_errors,
    verify_hub_checksum,
)
from ltta.errors import UserError, make_unknown_name_error
from ltta.settings.validators import load_backbone_registry
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.paths import get_cache_directory

type ClipModel = open_clip.CLIP | open_clip.CustomTextCLIP

MAX_PIXEL_VALUE = 255
_OPEN_CLIP_CONFIG_FILE = "open_clip_config.json"
# open_clip's defaults, repeated here to avoid importing it.
_OPENAI_MEAN = (0.48145466, 0.4578275, 0.40821073)
_OPENAI_STD = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True, kw_only=True)
class BackboneSpec:
    """The description of a pretrained model. Creating one does not load the weights.

    Attributes:
        name: The name that the user passed, such as "vit_b16".
        model_name: The name under which open_clip or timm knows the model.
        architecture: The model config.
        weights_path: The local weights file.
        resize_config: How images were resized in pretraining.
        mean: Per-channel mean of pixel values in [0, 1].
        std: Per-channel standard deviation of pixel values in [0, 1].
        validated_precisions: The reduced precisions that `precision=auto` may select on a CPU. None if the model has
            not been measured, in which case it is checked against float32 on first use.
        config_directory: The local directory of `open_clip_config.json`, for `hf-hub:` and `local-dir:` names.
    """

    name: str
    model_name: str
    architecture: JsonConfig
    weights_path: Path
    resize_config: ResizeConfig
    mean: tuple[float, ...]
    std: tuple[float, ...]
    validated_precisions: tuple[str, ...] | None = None
    config_directory: Path | None = None

    @property
    def offline_model_name(self) -> str:
        """The name from which open_clip builds the model without a request. `hf-hub:` names always cause some."""
        return self.model_name if self.config_directory is None else f"local-dir:{self.config_directory}"

    @cached_property
    def weights_sha256(self) -> str:
        """The hash of the weights file. The first access raises `UserError` if a downloaded file is corrupt."""
        sha256 = hash_weights_file(self.weights_path)
        verify_hub_checksum(self.weights_path, sha256)
        return sha256

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the weights, architecture and preprocessing, used in cache file names and stored runs."""
        # These keys are hashed. Renaming one invalidates every cache and prevents runs from resuming.
        resize_options = {
            "size": self.resize_config.size,
            "interpolation": self.resize_config.interpolation,
            "resize_mode": self.resize_config.resize_mode,
        }
        return compute_fingerprint(self.weights_sha256, self.architecture, resize_options, self.mean, self.std)

    def load_model(self, *, is_mapped: bool = False) -> ClipModel:
        """Load both towers, frozen, in float32 on the CPU.

        Args:
            is_mapped: Whether the tensors may be memory-mapped, so that only those in use are read. The weights file
                must then stay unchanged until they are freed or copied with `copy_mapped_tensors`.

        Raises:
            UserError: If the config is invalid, or the weights file does not match it.
        """
        # Some parameters are created from random tensors, which must not advance the caller's RNG.
        with (
            torch.random.fork_rng(devices=[]),
            SkipParameterInitialization(),
            _suppress_open_clip_warnings(),
            translate_model_errors(f"open_clip cannot build the model {self.name}", "Choose another one."),
        ):
            model = open_clip.create_model(
                self.offline_model_name, load_weights=False, pretrained_text=False, **self._get_config_overrides()
            )
        with translate_load_errors(self.weights_path, self.name), assign_loaded_tensors(model):
            open_clip.load_checkpoint(model, str(self.weights_path), weights_only=True)
        # The image towers of CoCa and MaMMUT would also return patch tokens, which only captioning needs.
        model.visual.output_tokens = False
        # The file, or torch's default dtype, may have another precision.
        model = model.float().eval().requires_grad_(False)
        return model if is_mapped else copy_mapped_tensors(model)

    def load_image_tower(self) -> nn.Module:
        """Load the image tower, frozen, in float32 on the CPU."""
        return copy_mapped_tensors(self.load_model(is_mapped=True).visual)

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Convert uint8 pixels of shape (N, H, W, 3) to the image tower's input of shape (N, 3, H, W)."""
        mean = MAX_PIXEL_VALUE * torch.tensor(self.mean, dtype=torch.float32, device=pixels.device)
        std = MAX_PIXEL_VALUE * torch.tensor(self.std, dtype=torch.float32, device=pixels.device)
        return ((pixels - mean) / std).permute(0, 3, 1, 2)

    def _get_config_overrides(self) -> JsonConfig:
        """Point a `transformers` text tower to the local copy of its config, which then loads without a request."""
        text_config = self.architecture.get("text_cfg", {})
        source = text_config.get("hf_model_name")
        if not source or Path(source).is_dir():
            return {}
        config_path = download_from_hub(
            source, ["config.json"], description="config", local_hint="text_cfg.hf_model_name"
        )
        return {"text_cfg": text_config | {"hf_model_name": str(config_path.parent), "hf_model_pretrained": False}}


class _ModelSource(NamedTuple):
    """What is known about a model before its weights are downloaded. `BackboneSpec` documents the shared fields."""

    model_name: str
    architecture: JsonConfig
    preprocess_config: JsonConfig
    fetch_weights: Callable[[], Path]
    config_directory: Path | None = None
    validated_precisions: tuple[str, ...] | None = None


def resolve_backbone(name: str, weights_path: Path | None = None, *, needs_tokenizer: bool = True) -> BackboneSpec:
    """Look up a backbone, check that it can run, and then download its weights if necessary.

    Args:
        name: A key of `configs/registry/backbones.yaml`, `MODEL:TAG`, `hf-hub:REPOSITORY` or `local-dir:DIRECTORY`.
        weights_path: A local file that replaces the backbone's published weights.
        needs_tokenizer: False if only the image tower will be used.

    Raises:
        UserError: If the name is unknown, the model is unsupported or needs a package that is not installed, or the
            config or the weights are unavailable.
    """
    if weights_path is not None and not weights_path.is_file():
        raise UserError(f"The weights file {weights_path} does not exist. Check the path.")

    source = _find_model_source(name)
    with translate_model_errors(f"The config of the model {name} is invalid", "Restore the original file."):
        validate_architecture(name, source.architecture, needs_tokenizer=needs_tokenizer)
    image_size, _ = get_image_shape(source.architecture)
    return BackboneSpec(
        name=name,
        model_name=source.model_name,
        architecture=source.architecture,
        weights_path=weights_path or source.fetch_weights(),
        resize_config=ResizeConfig(
            size=image_size,
            interpolation=source.preprocess_config.get("interpolation", "bicubic"),
            resize_mode=source.preprocess_config.get("resize_mode", "shortest"),
        ),
        mean=tuple(source.preprocess_config.get("mean", _OPENAI_MEAN)),
        std=tuple(source.preprocess_config.get("std", _OPENAI_STD)),
        # The precisions were validated on the published weights only.
        validated_precisions=source.validated_precisions if weights_path is None else None,
        config_directory=source.config_directory,
    )


def get_validated_precisions(registry_entry: JsonConfig) -> tuple[str, ...] | None:
    """Return the `BackboneSpec.validated_precisions` of an entry of either registry."""
    precisions = registry_entry.get("validated_precisions")
    return None if precisions is None else tuple(precisions)


def _find_model_source(name: str) -> _ModelSource:
    entry = load_backbone_registry().get(name)
    if entry is not None:
        source = _find_pretrained_source(entry["model"], entry["tag"])
        return source._replace(validated_precisions=get_validated_precisions(entry))

    prefix, _, suffix = name.partition(":")
    if prefix == "hf-hub":
        config_path = download_from_hub(
            suffix, [_OPEN_CLIP_CONFIG_FILE], description="config", local_hint="local-dir:DIRECTORY"
        )
        return _read_model_source(name, config_path, partial(download_from_hub, suffix, OPEN_CLIP_WEIGHTS_FILES))
    if prefix == "local-dir":
        directory = Path(suffix).expanduser()
        config_path = directory / _OPEN_CLIP_CONFIG_FILE
        if not config_path.is_file():
            raise UserError(f"{directory} contains no {_OPEN_CLIP_CONFIG_FILE}. Pass a directory saved by open_clip.")
        return _read_model_source(name, config_path, partial(find_weights_file, directory))
    return _find_pretrained_source(model_name=prefix, tag=suffix)


def _find_pretrained_source(model_name: str, tag: str) -> _ModelSource:
    """Look up a model name and a pretrained tag in open_clip's own registry."""
    pretrained_config, architecture = _get_open_clip_configs(model_name, tag)

    # roberta-ViT-B-32 exists only with QuickGELU, so neither its name nor its tag mentions the activation.
    needs_quick_gelu = pretrained_config.get("quick_gelu", False)
    lacks_quick_gelu = needs_quick_gelu and not architecture.get("quick_gelu", False)
    has_unexpected_quick_gelu = not needs_quick_gelu and model_name.endswith("-quickgelu")
    if lacks_quick_gelu or has_unexpected_quick_gelu:
        expected_name = f"{model_name}-quickgelu" if needs_quick_gelu else model_name.removesuffix("-quickgelu")
        raise UserError(
            f"The '{tag}' weights were trained with a different activation function than that of {model_name}. "
            f"Use {expected_name}:{tag}."
        )

    return _ModelSource(
        model_name=model_name,
        architecture=architecture,
        preprocess_config=pretrained_config,
        fetch_weights=partial(_download_pretrained_weights, pretrained_config),
    )


def _get_open_clip_configs(model_name: str, tag: str) -> tuple[JsonConfig, JsonConfig]:
    """Return open_clip's pretrained config and model config, cached on disk to avoid importing open_clip."""
    cache = SqliteCache(get_cache_directory() / "models" / "names.sqlite")
    key = f"{model_name}:{tag} {version('open_clip_torch')}"
    serialized_configs = cache.get([key]).get(key)
    if serialized_configs is None:
        serialized_configs = json.dumps(_query_open_clip_configs(model_name, tag)).encode()
        cache.try_put({key: serialized_configs})
    pretrained_config, model_config = json.loads(serialized_configs)
    return pretrained_config, model_config


def _query_open_clip_configs(model_name: str, tag: str) -> tuple[JsonConfig, JsonConfig]:
    if model_name not in open_clip.list_models():
        raise make_unknown_name_error("open_clip model", model_name, open_clip.list_models())
    pretrained_config = open_clip.get_pretrained_cfg(model_name, tag)
    if not pretrained_config:
        valid_tags = open_clip.list_pretrained_tags_by_model(model_name)
        raise make_unknown_name_error(f"pretrained tag of {model_name}", tag, valid_tags)
    return pretrained_config, open_clip.get_model_config(model_name)


def _download_pretrained_weights(pretrained_config: JsonConfig) -> Path:
    if not pretrained_config["hf_hub"]:
        return Path(download_pretrained(pretrained_config))
    # The value is "owner/repository/" or "owner/repository/file_name".
    repository, _, file_name = pretrained_config["hf_hub"].rpartition("/")
    return download_from_hub(repository, [file_name] if file_name else OPEN_CLIP_WEIGHTS_FILES)


def _read_model_source(name: str, config_path: Path, fetch_weights: Callable[[], Path]) -> _ModelSource:
    try:
        config = json.loads(config_path.read_bytes())
        architecture = config["model_cfg"]
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{config_path} is not an open_clip config ({error!r}). Restore the original file.") from error
    return _ModelSource(
        model_name=name,
        architecture=architecture,
        preprocess_config=config.get("preprocess_cfg", {}),
        fetch_weights=fetch_weights,
        config_directory=config_path.parent,
    )


@contextmanager
def _suppress_open_clip_warnings() -> Iterator[None]:
    """Drop open_clip's warnings about missing and random weights, which are loaded right after the model is built."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    factory_logger = logging.getLogger("open_clip.factory")
    factory_logger.addFilter(is_error)
    try:
        yield
    finally:
        factory_logger.removeFilter(is_error)
