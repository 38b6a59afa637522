"""The configuration of a labeller: everything but the images that determines its predictions."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ltta.data.class_names import (
    NONE_LABEL,
    find_class_indices,
    format_class_name,
    get_class_sort_key,
    normalize_class_name,
    validate_descriptive_names,
)
from ltta.errors import UserError
from ltta.labelling.arguments import Classes, convert_classes, convert_path, convert_strings
from ltta.labelling.class_names import validate_class_names
from ltta.labelling.defaults import CLIP_BACKBONE, DEFAULT_BACKBONE, get_default_templates
from ltta.utils.paths import StrPath
lazy from ltta.data.label_prior import LabelPrior, load_prior
lazy from ltta.data.transforms import Framing
lazy from ltta.encoders.backbones import resolve_backbone
lazy from ltta.encoders.prompts import format_templates
lazy from ltta.gla.model import MODEL_FILE, load_trained_model
lazy from ltta.settings.method import MethodSettings, MethodSource, load_method_settings
lazy from ltta.settings.run import RuntimeSettings
lazy from ltta.settings.validation import validate_settings
lazy from ltta.settings.validators import validate_backbone, validate_templates
lazy from ltta.utils.hashing import hash_file

logger = logging.getLogger(__name__)

# These keys select the method instead of configuring it.
_RESERVED_SETTINGS = ("name", "target", "config_directories")
_TASK_FIELDS = ("class_names", "prompts", "logit_bias", "closed_set")


@dataclass(frozen=True, kw_only=True)
class LabellerConfig:
    """A validated configuration. A state file stores it, and is valid only for a matching one.

    Attributes:
        class_names: The class names, in the order of the logits.
        prompts: The prompts of each class. Empty for a trained model.
        templates: The prompt templates that `prompts` were built from. Empty for a trained model.
        descriptions: The description of each class that has one, by class name.
        closed_set: Whether every image gets a listed class. Otherwise the method may predict `NONE_LABEL`.
        framing: Whether the encoders see the whole frame or the backbone's standard crop.
        requested_settings: The method's name and the settings that the user overrode. Empty for a trained model.
        method_settings: All settings of the method, including defaults.
        method_source_hash: SHA-256 of the source code of an external method, or None for a built-in one.
        backbone_name: The vision-language model.
        weights_path: Absolute path of a file that replaces the backbone's published weights.
        weights_sha256: SHA-256 of the backbone's weights. It is None until `with_weights_hash` is called.
        logit_bias: The offset that a label prior adds to the zero-shot logit of each class.
        model_directory: Absolute path of a model trained by a GLA experiment, which replaces the method.
        model_sha256: SHA-256 of the model file in `model_directory`.
    """

    class_names: list[str]
    prompts: list[list[str]]
    templates: list[str]
    descriptions: dict[str, str]
    closed_set: bool
    framing: Framing
    requested_settings: dict[str, object]
    method_settings: MethodSettings
    method_source_hash: str | None = None
    backbone_name: str
    weights_path: Path | None
    weights_sha256: str | None
    logit_bias: list[float] | None = None
    model_directory: Path | None = None
    model_sha256: str | None = None

    @property
    def label_names(self) -> list[str]:
        """The labels that an image can have: `class_names`, then `NONE_LABEL`, which a user can assign in any mode."""
        return [*self.class_names, NONE_LABEL]

    def with_weights_hash(self) -> LabellerConfig:
        """Return a config that has `weights_sha256`, downloading the backbone's weights if necessary.

        Raises:
            UserError: If the backbone is unsupported, or its weights are unavailable.
        """
        if self.weights_sha256 is not None:
            return self
        return replace(self, weights_sha256=resolve_backbone(self.backbone_name, self.weights_path).weights_sha256)

    def find_mismatch(self, other: LabellerConfig) -> str | None:
        """Describe the first difference that makes a state of `other` invalid for this config, or return None.

        Classes and `closed_set` are not compared, because a state can be converted, and paths because files may move.
        `method_settings` and `framing` are not compared, because their defaults may change between releases.
        """
        if self.model_sha256 != other.model_sha256:
            return "a different trained model"
        if self.weights_sha256 != other.weights_sha256:
            return "a different backbone"
        if self.requested_settings != other.requested_settings:
            return "a different method or different method settings"
        if self.templates != other.templates and self.prompts != other.prompts:
            return "different templates"
        has_same_names = self.class_names == other.class_names
        is_prior_added_or_removed = (self.logit_bias is None) != (other.logit_bias is None)
        if is_prior_added_or_removed or (has_same_names and self.logit_bias != other.logit_bias):
            return "a different prior"
        return None

    def has_same_task(self, other: LabellerConfig) -> bool:
        """Return whether `other` has the same class names, prompts, prior and `closed_set`."""
        return all(getattr(self, name) == getattr(other, name) for name in _TASK_FIELDS)

    def with_closed_set(self, closed_set: bool) -> LabellerConfig:
        """Return a copy in the given mode, raising `UserError` if a trained model would become open-set."""
        if not closed_set and self.model_directory is not None:
            raise UserError(f"The trained model {self.model_directory} cannot reject images. Keep it closed-set.")
        return replace(self, closed_set=closed_set)

    def get_classes(self) -> dict[str, str]:
        """Return the description of each class, or "", by its name."""
        return {name: self.descriptions.get(name, "") for name in self.class_names}

    def with_classes(self, classes: Mapping[str, str], renames: Mapping[str, str]) -> LabellerConfig:
        """Return a copy with other classes.

        Args:
            classes: The description of each class, or "", by its name.
            renames: The new name of each renamed class, by its normalized former name.

        Raises:
            UserError: If `classes` is invalid, if the config is a trained model's, or if its prior lacks a class.
        """
        if self.model_directory is not None:
            raise UserError(f"The classes of the trained model {self.model_directory} are fixed. Train another model.")
        validate_class_names(list(classes))
        class_names = _sort_class_names(classes)
        return replace(
            self,
            class_names=class_names,
            prompts=_build_prompts(class_names, classes, self.templates, self.method_settings),
            descriptions=_drop_empty_descriptions(classes),
            logit_bias=self._select_logit_bias(class_names, renames),
        )

    def _select_logit_bias(self, class_names: Sequence[str], renames: Mapping[str, str]) -> list[float] | None:
        if self.logit_bias is None:
            return None
        prior_names = [renames.get(normalize_class_name(name), name) for name in self.class_names]
        return [self.logit_bias[index] for index in find_class_indices(class_names, prior_names, "The prior")]


def create_zero_shot_config(
    classes: Classes,
    *,
    templates: str | Iterable[str],
    method: MethodSource,
    method_overrides: Mapping[str, object],
    config_directories: Sequence[Path],
    backbone_name: str | None,
    weights_path: StrPath | None,
    prior_path: StrPath | None,
    closed_set: bool | None = None,
    stored_config: LabellerConfig | None = None,
) -> LabellerConfig:
    """Create the config for labelling from class names alone. Nothing is downloaded, so it has no `weights_sha256`.

    Args:
        classes: Class names, or a mapping from each name to its description, which may be empty.
        templates: Prompt templates. If empty, those of `stored_config`, the method or the backbone are used.
        method: The name or the class of a method.
        method_overrides: Settings that replace those in the method's config file.
        config_directories: Directories with the configs of external methods.
        backbone_name: The vision-language model. If None, it is the one that `stored_config`, the prior, the
            weights or the method were made for, or else `DEFAULT_BACKBONE`.
        weights_path: A file that replaces the backbone's published weights.
        prior_path: A label prior saved by a GLA experiment.
        closed_set: Whether every image gets a listed class. If None, it is that of `stored_config`, or else False.
        stored_config: The config of the state that is being resumed, if any.

    Raises:
        UserError: If an argument is invalid.
    """
    descriptions = convert_classes(classes)
    validate_class_names(list(descriptions))
    class_names = _sort_class_names(descriptions)

    for key in _RESERVED_SETTINGS:
        if key in method_overrides:
            raise UserError(f"The setting {key}={method_overrides[key]!r} cannot be overridden. Select another method.")
    method_settings = load_method_settings(method, config_directories=config_directories, **method_overrides)
    method_settings.check_runs_without_labels()

    prior = load_prior(convert_path(prior_path, "prior")) if prior_path else None
    absolute_weights_path = _resolve_weights_path(weights_path)
    if backbone_name is None and stored_config is not None:
        backbone_name = stored_config.backbone_name
        absolute_weights_path = absolute_weights_path or stored_config.weights_path
    prefers_clip = absolute_weights_path is not None or method_settings.runs_encoder
    backbone_name = _select_backbone(backbone_name, prior, CLIP_BACKBONE if prefers_clip else DEFAULT_BACKBONE)

    requested_templates = convert_strings(templates, "template")
    stored_templates = [] if stored_config is None else stored_config.templates
    default_templates = list(method_settings.templates) or get_default_templates(backbone_name)
    template_list = requested_templates or stored_templates or default_templates
    if not requested_templates and template_list == default_templates:
        validate_descriptive_names(
            [name for name in class_names if not descriptions[name]],
            source_name="The class list",
            remedy="add descriptions, or pass a template such as 'a photo of the number {}.'",
        )
    validate_templates(template_list, "template")
    if closed_set is None:
        closed_set = stored_config is not None and stored_config.closed_set

    return LabellerConfig(
        class_names=class_names,
        prompts=_build_prompts(class_names, descriptions, template_list, method_settings),
        templates=template_list,
        descriptions=_drop_empty_descriptions(descriptions),
        closed_set=closed_set,
        framing="whole",
        requested_settings={"name": method_settings.name, **method_overrides},
        method_settings=method_settings,
        method_source_hash=method_settings.compute_source_hash(),
        backbone_name=backbone_name,
        weights_path=absolute_weights_path,
        weights_sha256=None,
        logit_bias=None if prior is None else prior.compute_logit_bias(class_names),
    )


def create_trained_model_config(model_directory: Path, *, weights_path: StrPath | None) -> LabellerConfig:
    """Create the config for labelling with a model trained by a GLA experiment.

    Args:
        model_directory: One of the directories in the experiment's `models/`.
        weights_path: The backbone's weights file, if the experiment did not use the published weights.

    Raises:
        UserError: If `model_directory` does not contain a valid model.
    """
    model = load_trained_model(model_directory)
    return LabellerConfig(
        class_names=list(model.class_names),
        prompts=[],
        templates=[],
        descriptions={},
        closed_set=True,
        # The model's heads were trained on the standard crop.
        framing="standard",
        requested_settings={},
        # A trained model takes the same input as the zero-shot method: one embedding per image.
        method_settings=load_method_settings("zero_shot"),
        backbone_name=model.backbone,
        weights_path=_resolve_weights_path(weights_path),
        weights_sha256=model.weights_sha256,
        model_directory=model_directory.absolute(),
        model_sha256=hash_file(model_directory / MODEL_FILE),
    )


def create_runtime_settings(*, precision: str, device: str, cache_dir: StrPath | None) -> RuntimeSettings:
    """Validate the options that describe the machine. Unlike a `LabellerConfig`, they are not stored in a state."""
    cache_path = None if cache_dir is None else convert_path(cache_dir, "cache_dir")
    return validate_settings(RuntimeSettings, {"precision": precision, "device": device, "cache_dir": cache_path})


def _select_backbone(name: object, prior: LabelPrior | None, default_name: str) -> str:
    """Validate `name`, which defaults to the prior's backbone, or else to `default_name`."""
    if name is None:
        name = default_name if prior is None else prior.backbone
    if not isinstance(name, str):
        raise UserError(f"backbone must be a name such as {DEFAULT_BACKBONE!r}, got {name!r}.")
    if prior is not None and prior.backbone != name:
        logger.warning("The prior was estimated with backbone=%s, and is applied to backbone=%s.", prior.backbone, name)
    return validate_backbone(name)


def _sort_class_names(class_names: Iterable[str]) -> list[str]:
    """Sort the names, which makes the predictions independent of the order in which the classes were listed."""
    return sorted(class_names, key=get_class_sort_key)


def _drop_empty_descriptions(descriptions: Mapping[str, str]) -> dict[str, str]:
    return {name: description for name, description in descriptions.items() if description}


def _build_prompts(
    class_names: Sequence[str], descriptions: Mapping[str, str], templates: Sequence[str], settings: MethodSettings
) -> list[list[str]]:
    """Return the prompts of each class: one per template, then its description if it has one."""
    if settings.templates:
        # A method with its own templates tunes the prompts itself, and does not use descriptions.
        return format_templates(class_names, templates, None)
    description_prompts = [_format_description(name, descriptions.get(name)) for name in class_names]
    return format_templates(class_names, templates, description_prompts)


def _format_description(class_name: str, description: str | None) -> list[str]:
    """Return a list of at most one prompt, which contains both the class name and its description."""
    if not description:
        return []
    if normalize_class_name(class_name) in normalize_class_name(description):
        return [description]
    return [f"{format_class_name(class_name)}, {description}"]


def _resolve_weights_path(path: StrPath | None) -> Path | None:
    return convert_path(path, "weights").absolute() if path else None
