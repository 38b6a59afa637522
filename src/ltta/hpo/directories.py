"""The run directories inside a sweep's output directory. `ltta report` imports this module, so it avoids Hydra."""

from pathlib import Path

TRIALS_DIRECTORY = "trials"
TRIAL_FILE = "trial.json"
WINNER_DIRECTORY = "winner"


def get_trial_directory(sweep_directory: Path, trial_index: int) -> Path:
    """Return the output directory of a trial's run."""
    return sweep_directory / TRIALS_DIRECTORY / f"{trial_index:04d}"


def get_winner_directory(sweep_directory: Path, trial_index: int) -> Path:
    """Return the output directory of the run that evaluates a best trial on the test streams."""
    return sweep_directory / WINNER_DIRECTORY / f"{trial_index:04d}"


def get_reference_directory(run_directory: Path) -> Path:
    """Return the sweep's first trial, whose recorded defaults apply to a trial's or a winner's run."""
    return get_trial_directory(run_directory.parent.parent, trial_index=0)


def is_trial_of_sweep_under(run_directory: Path, root: Path) -> bool:
    """Return whether `run_directory` is a trial of a sweep whose directory is `root` or is below it."""
    return (run_directory / TRIAL_FILE).exists() and run_directory.relative_to(root).parent.name == TRIALS_DIRECTORY
