"""Ownership of an output directory: it holds compatible results only, and belongs to one process at a time."""

import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import yaml

from ltta.errors import UserError
from ltta.experiment.results import RESULTS_FILE, STREAMS_DIRECTORY
from ltta.experiment.run_manifest import (
    MANIFEST_FILE,
    MANIFEST_FORMAT,
    contains_grid,
    diff_values,
    find_conflicts,
    list_manifest_settings,
)
from ltta.settings.run import RunSettings
from ltta.utils.file_io import TEMPORARY_FILE_SUFFIX, exclusive_lock, read_yaml, remove_temporary_files, write_yaml
from ltta.utils.formats import Payload, StoredFormat

_LOCK_FILE = ".lock"
_MAX_REPORTED_DIFFERENCES = 3
_RECORDED_LIBRARIES = (
    "ltta",
    "torch",
    "lightning",
    "open_clip_torch",
    "timm",
    "torchmetrics",
    "openvino",
    "pillow",
    "numpy",
)

type DifferenceFinder = Callable[[Payload], list[str]]
"""Describes each way in which a stored manifest differs from the current configuration."""


@dataclass(frozen=True, kw_only=True)
class DirectoryLayout:
    """The files that one type of command keeps in its output directory.

    Attributes:
        owner: The type of command, as error messages name it: "run" or "sweep".
        manifest_file: The name of the YAML file that records the configuration.
        manifest_format: The format of that file.
        output_names: The files and directories that the command overwrites.
    """

    owner: str
    manifest_file: str
    manifest_format: StoredFormat
    output_names: tuple[str, ...]


RUN_LAYOUT = DirectoryLayout(
    owner="run",
    manifest_file=MANIFEST_FILE,
    manifest_format=MANIFEST_FORMAT,
    output_names=(RESULTS_FILE, "report.html", STREAMS_DIRECTORY, "tables", "figures"),
)


@contextmanager
def claim_directory(
    directory: Path, layout: DirectoryLayout, manifest: Payload, find_differences: DifferenceFinder
) -> Iterator[None]:
    """Lock `directory` for the block, delete a killed command's temporary files, and write a missing manifest.

    Args:
        directory: The output directory. It is created if necessary.
        layout: The files of this type of command.
        manifest: The current configuration, without the format header.
        find_differences: Called with the stored manifest, if there is one. An empty result allows resuming.

    Raises:
        UserError: If another process holds the lock, or the directory contains the outputs of another configuration.
    """
    lock_message = f"Another {layout.owner} is writing to {directory}. Wait for it, or choose a new output_dir."
    with exclusive_lock(directory / _LOCK_FILE, lock_message):
        _check_directory(directory, layout, find_differences)
        _remove_temporary_outputs(directory, layout)
        manifest_path = directory / layout.manifest_file
        if not manifest_path.exists():
            write_yaml(manifest_path, layout.manifest_format.add_header(manifest))
        yield


def check_output_directory(settings: RunSettings) -> None:
    """Raise `UserError` if the run would mix with or overwrite the content of its output directory."""
    _check_directory(settings.output_dir, RUN_LAYOUT, partial(_diff_run_manifest, settings))


@contextmanager
def lock_output_directory(
    settings: RunSettings, encoder_metadata: Mapping[str, object], check_results: Callable[[list[RunSettings]], None]
) -> Iterator[Payload]:
    """Claim a run's output directory, record the run in it, and delete the temporary files of a killed run.

    Args:
        settings: The settings of the run.
        encoder_metadata: The weights and precision of each encoder, by name.
        check_results: Called under the lock with the settings of the directory's runs, before this one is added.

    Yields:
        The record of this process: settings, `encoder_metadata` and library versions.
    """
    record = {
        "settings": settings.model_dump(mode="json"),
        "backbones": dict(encoder_metadata),
        "versions": _get_library_versions(),
    }
    manifest_path = settings.output_dir / MANIFEST_FILE
    with claim_directory(settings.output_dir, RUN_LAYOUT, record, partial(_diff_run_manifest, settings)):
        manifest = MANIFEST_FORMAT.migrate(read_yaml(manifest_path), manifest_path)
        stored_runs = list_manifest_settings(manifest)
        check_results(stored_runs)
        if not any(contains_grid(stored, settings) for stored in stored_runs):
            extensions = [*manifest.get("extensions", []), record]
            write_yaml(manifest_path, MANIFEST_FORMAT.add_header(manifest | {"extensions": extensions}))
        for temporary_path in settings.output_dir.glob(f"*/*/.*{TEMPORARY_FILE_SUFFIX}"):
            temporary_path.unlink()
        yield MANIFEST_FORMAT.add_header(record)


def diff_settings(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Describe each value of `current` that differs in `stored`, under its dotted key."""
    return diff_values("", {key: stored.get(key) for key in current}, current)


def _remove_temporary_outputs(directory: Path, layout: DirectoryLayout) -> None:
    output_paths = [directory / name for name in layout.output_names]
    remove_temporary_files(directory / layout.manifest_file, *output_paths)
    for output_path in output_paths:
        for temporary_path in output_path.glob(f".*{TEMPORARY_FILE_SUFFIX}"):
            temporary_path.unlink()


def _check_directory(directory: Path, layout: DirectoryLayout, find_differences: DifferenceFinder) -> None:
    manifest_path = directory / layout.manifest_file
    if not manifest_path.exists():
        existing_outputs = [name for name in layout.output_names if (directory / name).exists()]
        if existing_outputs:
            raise UserError(
                f"{directory} contains {existing_outputs[0]}, which is not from this {layout.owner}. "
                "Choose a new output_dir."
            )
        return

    try:
        stored_manifest = layout.manifest_format.migrate(read_yaml(manifest_path), manifest_path)
        differences = find_differences(stored_manifest)
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{manifest_path} is corrupt, or is not the configuration of a {layout.owner}. "
            "Restore it, or choose a new output_dir."
        ) from error
    if differences:
        raise UserError(
            f"{directory} contains another {layout.owner} with different settings "
            f"({'; '.join(differences[:_MAX_REPORTED_DIFFERENCES])}). "
            "Rerun its command to resume it, or choose a new output_dir."
        )


def _diff_run_manifest(settings: RunSettings, stored_manifest: Payload) -> list[str]:
    stored_runs = list_manifest_settings(stored_manifest)
    return list(dict.fromkeys(conflict for stored in stored_runs for conflict in find_conflicts(stored, settings)))


def _get_library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _RECORDED_LIBRARIES:
        for distribution in distributions(name=name):
            versions[name] = distribution.version
    return versions
