"""The jobs of a Hydra multirun, and their directories. This module must not import torch."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser

from ltta.experiment.run_manifest import MANIFEST_FILE, contains_grid, find_conflicts, load_stored_settings
from ltta.settings.run import RunSettings
from ltta.utils.hashing import compute_fingerprint

_DIRECTORY_HASH_LENGTH = 8


def list_job_overrides(overrides: Sequence[str]) -> list[list[str]]:
    """Return the overrides of each job that sweep overrides such as `seeds=0,1` describe. Hydra must be initialized.

    Continuous sweeps such as `interval(0,1)` are left out, because only a sweeper plugin knows their values.
    """
    parser = OverridesParser.create(config_loader=GlobalHydra.instance().config_loader())
    choices_per_override = []
    for text, override in zip(overrides, parser.parse_overrides(list(overrides)), strict=True):
        if not override.is_sweep_override():
            choices_per_override.append([text])
        elif override.is_discrete_sweep():
            key = override.get_key_element()
            choices_per_override.append([f"{key}={value}" for value in override.sweep_string_iterator()])
    return [list(combination) for combination in product(*choices_per_override)]


def find_job_directory(root_directory: Path, job_number: int, settings: RunSettings) -> Path:
    """Return the output directory of one job, which is `root_directory / job_number` in a first multirun.

    Adding a value to a swept key renumbers the jobs. A job therefore continues the directory whose grid its own
    contains, whatever its number, and does not share a directory with a job that may be running concurrently.
    """
    numbered_directory = root_directory / str(job_number)
    manifest_paths = sorted(root_directory.glob(f"[0-9]*/{MANIFEST_FILE}"))
    runs_by_directory = {path.parent: load_stored_settings(path.parent) for path in manifest_paths}
    # The job's own directory comes first, in case one job's grid contains another's.
    for directory in sorted(runs_by_directory, key=lambda directory: directory != numbered_directory):
        if all(contains_grid(settings, stored) for stored in runs_by_directory[directory]):
            return directory

    numbered_runs = runs_by_directory.get(numbered_directory, [])
    # Conflicting settings stay in the numbered directory, which rejects them.
    if not numbered_runs or any(find_conflicts(stored, settings) for stored in numbered_runs):
        return numbered_directory
    fingerprint = compute_fingerprint(settings.get_result_affecting_settings())
    return root_directory / f"{job_number}_{fingerprint[:_DIRECTORY_HASH_LENGTH]}"
