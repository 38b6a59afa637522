"""Trials and their files: `trials/NNNN/trial.json` and `trials.csv`.

Trials are not kept in an Optuna storage. There a finished trial is immutable, so a failed one would be retried under a
new number, whereas here it keeps its index and resumes from the checkpoints in its directory.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Self

from ltta.errors import UserError
from ltta.experiment.results import AGGREGATED_METRICS
from ltta.hpo.directories import TRIAL_FILE, TRIALS_DIRECTORY, get_trial_directory
from ltta.hpo.spec import Metric, ParameterValues, SweepConfig
from ltta.utils.csv_io import write_csv
from ltta.utils.file_io import remove_temporary_files, write_text_atomic
from ltta.utils.formats import Payload, StoredFormat

TRIALS_CSV_FILE = "trials.csv"
TRIAL_FORMAT = StoredFormat(version=1)
"""Version 1 is stored without a header. Later versions must be written through `add_header`."""


class TrialStatus(StrEnum):
    """The state of a trial. The values are stored in `trial.json` and `trials.csv`."""

    WAITING = "waiting"
    OK = "ok"
    FAILED = "failed"


@dataclass(frozen=True)
class Trial:
    """One point of the search space, and its result.

    Attributes:
        index: The position in the sweep, from 0.
        parameters: The value of each swept config key.
        status: Whether the trial has finished, and how.
        scores: The mean over the trial's streams of each measured column. Empty until the trial succeeds.
        seconds: The wall time of the first successful attempt.
        error: The first error message of a failed trial.
    """

    index: int
    parameters: ParameterValues
    status: TrialStatus = TrialStatus.WAITING
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0
    error: str = ""

    def with_failure(self, error: str) -> Self:
        """Return a copy that has failed with the message `error`."""
        return replace(self, status=TrialStatus.FAILED, scores={}, error=error)

    def with_scores(self, scores: dict[str, float], seconds: float) -> Self:
        """Return a copy that has succeeded. A trial that had succeeded before keeps its original `seconds`."""
        return replace(self, status=TrialStatus.OK, scores=scores, seconds=self.seconds or seconds, error="")

    def to_dict(self) -> Payload:
        """Return the payload of `trial.json`."""
        return {
            "number": self.index,
            "values": self.parameters,
            "status": self.status.value,
            "scores": self.scores,
            "seconds": self.seconds,
            "error": self.error,
        }

    @classmethod
    def from_dict(cls, payload: Payload) -> Self:
        """Invert `to_dict`."""
        return cls(
            index=payload["number"],
            parameters=payload["values"],
            status=TrialStatus(payload["status"]),
            scores=payload["scores"],
            seconds=payload["seconds"],
            error=payload["error"],
        )


def save_trial(sweep_directory: Path, trial: Trial) -> None:
    """Write the trial's `trial.json`, creating its directory. The caller must hold the sweep's lock."""
    path = get_trial_directory(sweep_directory, trial.index) / TRIAL_FILE
    remove_temporary_files(path)
    write_text_atomic(path, json.dumps(trial.to_dict()))


def load_trials(sweep_directory: Path, sweep: SweepConfig) -> dict[int, Trial]:
    """Read the stored trials of a sweep, keyed by their index.

    Raises:
        UserError: If a `trial.json` is corrupt, or is from a later release.
    """
    paths = sorted(sweep_directory.glob(f"{TRIALS_DIRECTORY}/*/{TRIAL_FILE}"))
    trials = [_load_trial(path, sweep) for path in paths]
    return {trial.index: trial for trial in trials}


def select_best_trial(trials: Sequence[Trial], metric: Metric) -> Trial:
    """Return the successful trial with the best `metric`. Ties go to the first.

    Raises:
        UserError: If every trial has failed.
    """
    successful_trials = [trial for trial in trials if trial.status == TrialStatus.OK]
    if not successful_trials:
        raise UserError(f"Every trial failed. The first error: {trials[0].error}")
    return max(successful_trials, key=lambda trial: metric.compute_objective(trial.scores))


def write_trials_csv(
    sweep_directory: Path, trials: Iterable[Trial], metric: Metric, selection_split_description: str
) -> None:
    """Write one row per finished trial, in index order. At least one of `trials` must have finished."""
    rows = [
        _build_csv_row(trial, metric, selection_split_description)
        for trial in sorted(trials, key=lambda trial: trial.index)
        if trial.status != TrialStatus.WAITING
    ]
    write_csv(sweep_directory / TRIALS_CSV_FILE, columns=list(rows[0]), rows=(row.values() for row in rows))


def _load_trial(path: Path, sweep: SweepConfig) -> Trial:
    try:
        content = {"format": 1} | json.loads(path.read_bytes())
        trial = Trial.from_dict(TRIAL_FORMAT.migrate(content, path))
        _validate_trial(trial, sweep, path.parent)
    except (AttributeError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is corrupt. Delete it and rerun the command.") from error
    return trial


def _validate_trial(trial: Trial, sweep: SweepConfig, trial_directory: Path) -> None:
    """Raise `ValueError` unless `trial` has the index of its directory, and the parameters and scores of `sweep`."""
    if get_trial_directory(trial_directory.parent.parent, trial.index) != trial_directory:
        raise ValueError(f"number={trial.index} is not that of {trial_directory}")
    if trial.parameters.keys() != sweep.parameters.keys():
        raise ValueError(f"values has the keys {list(trial.parameters)}, expected {list(sweep.parameters)}")
    if trial.status == TrialStatus.OK:
        for name in (*AGGREGATED_METRICS, sweep.metric.name):
            if not isinstance(trial.scores.get(name), int | float):
                raise ValueError(f"scores has no number for {name}")


def _build_csv_row(trial: Trial, metric: Metric, selection_split_description: str) -> dict[str, object]:
    # The column `seconds` is the trial's wall time, not the mean of the streams' `seconds`.
    score_names = {name: "mean_seconds" if name == "seconds" else name for name in (*AGGREGATED_METRICS, metric.name)}
    return {
        "trial": trial.index,
        **{key: "null" if value is None else value for key, value in trial.parameters.items()},
        "status": trial.status.value,
        **{column: round(trial.scores[name], 4) if trial.scores else None for name, column in score_names.items()},
        "selected_on": selection_split_description,
        "seconds": round(trial.seconds, 1),
        "error": trial.error,
    }
