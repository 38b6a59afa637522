"""The config.yaml of a run's output directory, and which further settings may run in that directory.

The file records the first run under `settings`, `backbones` and `versions`. Each later command that added streams has
an entry with the same keys under `extensions`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from ltta.data.dataset import ImageDataset
from ltta.errors import UserError
from ltta.settings.gla import GLA_GRID_FIELDS, VERSION_1_RECIPES, GlaSettings
from ltta.settings.lightning import migrate_lightning_settings
from ltta.settings.method import MethodSettings, migrate_method_settings
from ltta.settings.run import STREAM_GRID_AXES, RunSettings
from ltta.utils.file_io import read_yaml
from ltta.utils.formats import Payload, StoredFormat

MANIFEST_FILE = "config.yaml"

_MAX_DIFFERENCE_LENGTH = 120
# A job's directory is named after its values of these axes, so another value is another job.
_GRID_AXES = (*STREAM_GRID_AXES, "shots")
_SEPARATELY_COMPARED_FIELDS = frozenset({*_GRID_AXES, "methods", "preset", "per_set", "gla"})


@dataclass(frozen=True, kw_only=True)
class RecordedDefaults:
    """The defaults that an output directory keeps, so that it still resumes after a release has changed them.

    Attributes:
        precisions: What `precision=auto` selected, by the name of the encoder.
        uses_description_templates: Whether `prompts=cupl` uses the datasets' `description_templates`.
    """

    precisions: Mapping[str, str] = field(default_factory=dict)
    uses_description_templates: bool = True

    def apply_to_datasets(self, datasets: Mapping[str, ImageDataset]) -> dict[str, ImageDataset]:
        """Return the datasets with the prompts that this directory uses."""
        if self.uses_description_templates:
            return dict(datasets)
        return {key: replace(dataset, description_templates=None) for key, dataset in datasets.items()}


def _migrate_manifest_v1(payload: Payload) -> Payload:
    settings = migrate_lightning_settings(payload["settings"])
    if settings["gla"] is not None:
        settings["gla"] = settings["gla"] | {"recipes": VERSION_1_RECIPES}
    # Version 1 averaged the descriptions with each dataset's `templates`.
    return payload | {"settings": settings, "uses_description_templates": False}


MANIFEST_FORMAT = StoredFormat(version=2, migrations={1: _migrate_manifest_v1})


def load_stored_settings(directory: Path) -> list[RunSettings]:
    """Return the settings of the runs in `directory`, in order, without those whose grid a later run contains.

    Raises:
        UserError: If `directory` has no valid config.yaml of a run.
    """
    path = directory / MANIFEST_FILE
    if not path.is_file():
        nested_path = min(directory.glob(f"*/{MANIFEST_FILE}"), default=None)
        remedy = "Pass the output_dir of a run." if nested_path is None else f"Did you mean {nested_path.parent}?"
        raise UserError(f"{directory} has no {MANIFEST_FILE}. {remedy}")
    try:
        runs = list_manifest_settings(MANIFEST_FORMAT.migrate(read_yaml(path), path))
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not the configuration of a run.") from error
    return [run for index, run in enumerate(runs) if not any(contains_grid(later, run) for later in runs[index + 1 :])]


def read_recorded_defaults(directory: Path) -> RecordedDefaults:
    """Return the defaults with which the runs in `directory` started, or today's if it has no valid config.yaml."""
    path = directory / MANIFEST_FILE
    try:
        manifest = MANIFEST_FORMAT.migrate(read_yaml(path), path)
        records = (manifest, *manifest.get("extensions", []))
        encoders = {name: metadata for record in records for name, metadata in record["backbones"].items()}
        return RecordedDefaults(
            precisions={name: metadata["precision"] for name, metadata in encoders.items()},
            uses_description_templates=manifest.get("uses_description_templates", True),
        )
    except OSError, UserError, yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError:
        # The check of the output directory reports an invalid file.
        return RecordedDefaults()


def list_manifest_settings(manifest: Payload) -> list[RunSettings]:
    """Return the settings of each run that a migrated manifest records."""
    return [_parse_stored_settings(record["settings"]) for record in (manifest, *manifest.get("extensions", []))]


def contains_grid(settings: RunSettings, other: RunSettings) -> bool:
    """Return whether the grid of `settings` has every job of `other`, with the same result."""
    if find_conflicts(other, settings):
        return False
    if not all(value in getattr(settings, axis) for axis in _GRID_AXES for value in getattr(other, axis)):
        return False
    if settings.gla is None or other.gla is None:
        method_names = {method.display_name for method in settings.methods}
        return all(method.display_name in method_names for method in other.methods)
    flag_names = set(GLA_GRID_FIELDS - {"models"})
    has_same_flags = settings.gla.model_dump(include=flag_names) == other.gla.model_dump(include=flag_names)
    return has_same_flags and set(other.gla.models) <= set(settings.gla.models)


def find_conflicts(stored: RunSettings, current: RunSettings) -> list[str]:
    """Describe each value of `current` that would change the result of one of the jobs of `stored`."""
    if (stored.gla is None) != (current.gla is None):
        return ["only one of the two is a GLA experiment"]
    conflicts = diff_values("", _dump_shared_settings(stored), _dump_shared_settings(current))
    if stored.gla is not None and current.gla is not None:
        return conflicts + _diff_gla_settings(stored.gla, current.gla)
    return conflicts + _diff_methods(stored, current)


def diff_values(key: str, stored: Any, current: Any) -> list[str]:
    """Describe each difference between two JSON values, under its dotted key. `key` is the key of the values."""
    if stored == current:
        return []
    if isinstance(stored, Mapping) and isinstance(current, Mapping):
        differences = []
        for name in {**current, **stored}:
            differences += diff_values(f"{key}.{name}" if key else name, stored.get(name), current.get(name))
        return differences
    if _has_same_names(stored, current):
        pairs = zip(stored, current, strict=True)
        return [difference for old, new in pairs for difference in diff_values(new["name"], old, new)]
    description = f"{key} was {stored}, is now {current}"
    return [description if len(description) < _MAX_DIFFERENCE_LENGTH else f"{key} changed"]


def _has_same_names(stored: Any, current: Any) -> bool:
    """Return whether both values are lists of configs, such as `methods`, with the same names in the same order."""
    if not isinstance(stored, list) or not isinstance(current, list):
        return False
    if not all(isinstance(entry, Mapping) and "name" in entry for entry in stored + current):
        return False
    return [entry["name"] for entry in stored] == [entry["name"] for entry in current]


def _parse_stored_settings(stored: Mapping[str, Any]) -> RunSettings:
    methods = [migrate_method_settings(method) for method in stored["methods"]]
    per_set = {
        display_name: {dataset_id: migrate_method_settings(method) for dataset_id, method in by_dataset.items()}
        for display_name, by_dataset in stored["per_set"].items()
    }
    return RunSettings.model_validate({**stored, "methods": methods, "per_set": per_set})


def _dump_shared_settings(settings: RunSettings) -> dict[str, Any]:
    """Return the settings on which the result of every job depends."""
    values = settings.get_result_affecting_settings()
    return {key: value for key, value in values.items() if key not in _SEPARATELY_COMPARED_FIELDS}


def _diff_gla_settings(stored: GlaSettings, current: GlaSettings) -> list[str]:
    excluded_fields = {*GLA_GRID_FIELDS, "recipes"}
    differences = diff_values(
        "gla", stored.model_dump(exclude=excluded_fields), current.model_dump(exclude=excluded_fields)
    )
    for model_name in stored.models:
        differences += diff_values("gla.recipes", stored.dump_recipes(model_name), current.dump_recipes(model_name))
    return list(dict.fromkeys(differences))


def _diff_methods(stored: RunSettings, current: RunSettings) -> list[str]:
    """Compare the methods that have the same display name, before and after applying the preset."""
    current_methods = {method.display_name: method for method in current.methods}
    differences = []
    for stored_method in stored.methods:
        name = stored_method.display_name
        if name not in current_methods:
            continue
        method_differences = diff_values(name, _dump_method(stored_method), _dump_method(current_methods[name]))
        differences += method_differences or _diff_presets(name, stored, current)
    return differences


def _dump_method(method: MethodSettings) -> dict[str, Any]:
    return {key: value for key, value in method.to_config().items() if key != "accepts"}


def _diff_presets(display_name: str, stored: RunSettings, current: RunSettings) -> list[str]:
    differences = []
    for dataset_id in stored.datasets:
        stored_method = stored.per_set.get(display_name, {}).get(dataset_id)
        current_method = current.per_set.get(display_name, {}).get(dataset_id)
        if stored_method is not None and current_method is not None:
            key = f"preset.{display_name}.{dataset_id}"
            differences += diff_values(key, _dump_method(stored_method), _dump_method(current_method))
        elif stored_method is not None or current_method is not None:
            return diff_values("preset", stored.preset, current.preset) or ["preset changed"]
    return differences
