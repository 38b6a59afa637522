"""Conversion between a composed config and validated `RunSettings`. It depends on the config alone."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf
from pydantic import Field, StrictBool

from ltta.errors import UserError, make_unknown_name_error
from ltta.settings.gla import GlaSettings
from ltta.settings.lightning import SINGLE_DEVICE_MESSAGE, is_sweep_agent_run
from ltta.settings.method import MethodSettings, load_method_settings, parse_method_settings
from ltta.settings.run import RunSettings, ensure_list
from ltta.settings.validation import StrictModel, validate_settings
from ltta.utils.file_io import read_yaml
from ltta.utils.paths import REGISTRY_DIRECTORY, make_output_directory_path

# The value of `RunSettings.preset` if the config contains the preset's options instead of its name.
_INLINE_PRESET_NAME = "inline"
# These are read before `RunSettings` reports missing keys.
_REQUIRED_KEYS = ("name", "output_dir", "device", "split", "method", "methods", "backbone", "backbones")

type _OptionsByDataset = dict[str, dict[str, Any]]


class _MethodSelection(StrictModel):
    """The config keys that decide how `method`, `methods` and `preset` combine. `expand_overrides` sets the first two.

    Attributes:
        only_method: Whether to drop the entries of `methods` that have another name than `method`.
        fixed_options: The keys of `method` that a preset does not replace.
        preset: The name of a packaged preset, or options by method display name and then by dataset.
    """

    only_method: StrictBool = False
    fixed_options: list[str] = Field(default_factory=list)
    preset: str | dict[str, _OptionsByDataset] | None = None


def resolve_settings(config: DictConfig) -> RunSettings:
    """Validate a composed config. If its `output_dir` is null, it is set to a new path.

    Raises:
        UserError: If a setting is invalid, or two settings are incompatible.
    """
    for key in _REQUIRED_KEYS:
        if key not in config:
            raise UserError(f"The setting {key} is missing. Give it a value.")
    if not config.output_dir:
        config.output_dir = str(make_output_directory_path(str(config.name)))
    job_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    values = cast("dict[str, Any]", OmegaConf.to_container(job_config, resolve=True, throw_on_missing=True))
    _check_single_device(values)

    selection_values = {key: values.pop(key) for key in _MethodSelection.model_fields if key in values}
    if not isinstance(selection_values.get("preset"), str | dict | None):
        raise UserError(f"preset cannot be {selection_values['preset']!r}: it should be a name, such as per_set.")
    selection = validate_settings(_MethodSelection, selection_values)
    if values.get("gla") is not None:
        values["gla"] = _resolve_gla_settings(values, selection)

    config_directories = [Path(directory) for directory in values.get("config_dirs", [])]
    selected_method = parse_method_settings(values.pop("method"), config_directories)
    values["methods"] = _resolve_methods(ensure_list(values["methods"]), selected_method, selection, config_directories)
    values["per_set"] = _apply_preset(values["methods"], selected_method.name, selection)
    values["preset"] = _INLINE_PRESET_NAME if isinstance(selection.preset, dict) else selection.preset

    selected_backbone = values.pop("backbone")
    values["backbones"] = values["backbones"] or [selected_backbone]
    # A W&B sweep selects settings by their scores, so outside the validation split it selects on test labels.
    if is_sweep_agent_run() and values["split"] != "val":
        values["oracle"] = True

    settings = validate_settings(RunSettings, values)
    _check_compatibility(settings)
    return settings


def dump_complete_config(settings: RunSettings) -> dict[str, Any]:
    """Return a config that resolves to `settings`, whatever the packaged defaults, methods and presets are.

    A single method or backbone is under `method` or `backbone`, and several are under `methods` or `backbones`.
    `preset` contains the options that are applied, instead of a name.
    """
    config = settings.model_dump(mode="json", exclude={"per_set", "methods", "backbones", "preset", "gla"})
    if len(settings.backbones) == 1:
        config |= {"backbone": settings.backbones[0], "backbones": []}
    else:
        config["backbones"] = list(settings.backbones)

    if settings.gla is not None:
        return config | {"gla": settings.gla.model_dump()}
    method_configs = [method.to_config() for method in settings.methods]
    if len(method_configs) == 1:
        config |= {"method": method_configs[0], "methods": []}
    else:
        config["methods"] = method_configs
    config["preset"] = _dump_inline_preset(settings) or None
    return config


def _resolve_gla_settings(values: Mapping[str, Any], selection: _MethodSelection) -> GlaSettings:
    if selection.only_method or selection.fixed_options or values["methods"] or values["split"] != "test":
        raise UserError(
            "A GLA experiment does not accept method, methods or split. Select its models with gla.models=[...]."
        )
    if not isinstance(values["gla"], Mapping) or "recipes" not in values["gla"]:
        raise UserError("The gla.* settings need a GLA experiment. Add one, such as +exp=gla_few_shot.")
    return validate_settings(GlaSettings, values["gla"], prefix="gla.")


def _resolve_methods(
    entries: Sequence[object],
    selected_method: MethodSettings,
    selection: _MethodSelection,
    config_directories: Sequence[Path],
) -> list[MethodSettings]:
    """Return the methods to run. Each entry of `methods` is a name, or a mapping with the settings to override."""
    entry_configs = [
        {"name": selected_method.name, **entry} if isinstance(entry, Mapping) else {"name": str(entry)}
        for entry in entries
        if entry
    ]
    selected_entries = [entry for entry in entry_configs if entry["name"] == selected_method.name]
    if selection.only_method:
        entry_configs = selected_entries
    if not entry_configs:
        return [selected_method]

    _check_fixed_options_apply(selection.fixed_options, selected_method.name, selected_entries)
    methods = [_resolve_method_entry(entry, selected_method, config_directories) for entry in entry_configs]
    _check_unique_display_names(methods)
    return methods


def _resolve_method_entry(
    entry: Mapping[str, Any], selected_method: MethodSettings, config_directories: Sequence[Path]
) -> MethodSettings:
    if entry["name"] == selected_method.name:
        return selected_method.with_overrides(entry)
    if "target" in entry:
        return parse_method_settings(entry, config_directories)
    overrides = {key: value for key, value in entry.items() if key != "name"}
    return load_method_settings(str(entry["name"]), config_directories=config_directories, **overrides)


def _check_fixed_options_apply(
    option_names: Collection[str], method_name: str, selected_entries: Sequence[Mapping[str, Any]]
) -> None:
    """Reject a `method.*` override that would change none of the entries of `methods`."""
    if option_names and not selected_entries:
        raise UserError(
            f"The method.* overrides apply to method={method_name}, which is not among methods. Add method=NAME."
        )
    for option_name in option_names:
        if all(option_name in entry for entry in selected_entries):
            raise UserError(
                f"method.{option_name} has no effect, because each entry of methods named '{method_name}' sets "
                f"{option_name} itself. To run that method alone, add method={method_name} 'methods=[]'."
            )


def _check_unique_display_names(methods: Sequence[MethodSettings]) -> None:
    """Reject different methods with the same display name. Exact duplicates are dropped later."""
    json_by_name: dict[str, str] = {}
    for method in methods:
        method_json = method.model_dump_json()
        if json_by_name.setdefault(method.display_name, method_json) != method_json:
            raise UserError(f"Two entries of methods have the same name, '{method.display_name}'. Give each a label.")


def _apply_preset(
    methods: Sequence[MethodSettings], selected_name: str, selection: _MethodSelection
) -> dict[str, dict[str, MethodSettings]]:
    """Return the method settings with the preset's options applied, by method display name and then by dataset."""
    if selection.preset is None:
        return {}
    if isinstance(selection.preset, str):
        packaged_preset = _load_preset(selection.preset)
        preset = {method.display_name: packaged_preset.get(method.name, {}) for method in methods}
    else:
        preset = selection.preset

    settings_by_method = {}
    for method in methods:
        fixed_options = selection.fixed_options if method.name == selected_name else []
        settings_by_dataset = {}
        for dataset_name, preset_options in preset.get(method.display_name, preset.get(method.name, {})).items():
            options = {key: value for key, value in preset_options.items() if key not in fixed_options}
            settings_by_dataset[dataset_name] = method.with_overrides(options)
        settings_by_method[method.display_name] = settings_by_dataset
    return settings_by_method


def _load_preset(name: str) -> dict[str, _OptionsByDataset]:
    """Load a packaged preset's options, by method name."""
    paths_by_name = {path.stem: path for path in (REGISTRY_DIRECTORY / "presets").glob("*.yaml")}
    if name not in paths_by_name:
        raise make_unknown_name_error("preset", name, paths_by_name)
    return read_yaml(paths_by_name[name])


def _dump_inline_preset(settings: RunSettings) -> dict[str, _OptionsByDataset]:
    """Return the options that the preset changes, by method display name."""
    preset: dict[str, _OptionsByDataset] = {}
    for method in settings.methods:
        base_config = method.to_config()
        for dataset_name, preset_method in settings.per_set.get(method.display_name, {}).items():
            changes = {key: value for key, value in preset_method.to_config().items() if value != base_config.get(key)}
            preset.setdefault(method.display_name, {})[dataset_name] = changes
    return preset


def _check_single_device(values: Mapping[str, object]) -> None:
    device = values["device"]
    if isinstance(device, list) or "," in str(device) or "devices" in values:
        raise UserError(SINGLE_DEVICE_MESSAGE)


def _check_compatibility(settings: RunSettings) -> None:
    """Reject combinations of settings that are valid individually."""
    if settings.weights and len(settings.backbones) > 1:
        raise UserError(
            f"weights={settings.weights} cannot apply to several backbones ({', '.join(settings.backbones)}). "
            "Select one with backbone=NAME."
        )
    if settings.gla is None and settings.shots != [None]:
        raise UserError(
            f"shots={settings.shots} is set, but test-time methods take no labelled images. "
            "Use shots with +exp=gla_few_shot."
        )
