"""The flat hyperparameters that loggers record. Keys are columns of results.csv or command-line overrides."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ltta.experiment.grid import Job, StreamJob
from ltta.settings.lightning import STAGES_BY_CALLBACK_NAME, select_result_affecting_arguments
from ltta.settings.method import MethodSettings
from ltta.settings.run import STREAM_GRID_AXES, RunSettings

_SHARED_FIELDS = {"split", "max_images", "prompts", "preset", "prior", "precision", "oracle", "views", "gla"}


def collect_job_hyperparameters(
    job: Job, settings: RunSettings, encoder_metadata: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """Return what defines one method on one stream.

    Args:
        job: The method and the stream.
        settings: The settings of the run.
        encoder_metadata: The weights and the resolved precision of each encoder, by name.
    """
    stream_values = asdict(job.spec)
    stream_values["dataset"] = Path(stream_values.pop("dataset_id")).name
    hyperparameters = {
        **_collect_shared_values(settings),
        **stream_values,
        **encoder_metadata.get(job.spec.backbone, {}),
        "method": job.method_name,
    }
    for qualifier in job.qualifiers:
        key, _, value = qualifier.partition("=")
        hyperparameters[key] = value
    if isinstance(job, StreamJob):
        hyperparameters |= _collect_method_values(job.method)
        hyperparameters["views"] = job.num_views
        hyperparameters["oracle"] |= job.method.is_oracle
    return hyperparameters


def collect_run_hyperparameters(
    settings: RunSettings, encoder_metadata: Mapping[str, Mapping[str, str]]
) -> dict[str, Any]:
    """Return what defines a whole run, with a list for each axis of its grid."""
    hyperparameters = _collect_shared_values(settings) | settings.model_dump(mode="json", include={*STREAM_GRID_AXES})
    hyperparameters |= flatten_mapping({"encoders": encoder_metadata})
    if settings.gla is not None:
        return hyperparameters
    hyperparameters["oracle"] |= any(method.is_oracle for method in settings.methods)
    if len(settings.methods) > 1:
        return hyperparameters | {"methods": [method.display_name for method in settings.methods]}
    (method,) = settings.methods
    return hyperparameters | {"method": method.display_name} | _collect_method_values(method)


def collect_lightning_options(settings: RunSettings) -> dict[str, Any]:
    """Return the callback and trainer settings that can change a result, other than the default stage callbacks."""
    callbacks = {
        name: config
        for name, config in settings.callbacks.items()
        if name not in STAGES_BY_CALLBACK_NAME or not config["_target_"].startswith("ltta.callbacks.")
    }
    return flatten_mapping({"callbacks": callbacks, "trainer": select_result_affecting_arguments(settings.trainer)})


def flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of nested mappings under dotted keys."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat_values |= flatten_mapping(value, prefix=f"{prefix}{key}.")
        else:
            flat_values[f"{prefix}{key}"] = value
    return flat_values


def _collect_shared_values(settings: RunSettings) -> dict[str, Any]:
    values = flatten_mapping(settings.model_dump(mode="json", include=_SHARED_FIELDS, exclude_none=True))
    return values | {"ablation": settings.ablation} | collect_lightning_options(settings)


def _collect_method_values(method: MethodSettings) -> dict[str, Any]:
    values = method.model_dump(mode="json", include={"name", "augment", "partner", "options"})
    options = values.pop("options")
    return flatten_mapping({"method": values | options, "source_hash": method.compute_source_hash()})
