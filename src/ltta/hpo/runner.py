"""Running a sweep batch by batch, in a directory that belongs to it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import batched
from pathlib import Path

from ltta.errors import UserError
from ltta.experiment.output_directory import DirectoryLayout, claim_directory, diff_settings
from ltta.hpo.overrides import format_overrides
from ltta.hpo.plan import SweepPlan
from ltta.hpo.plots import plot_sensitivity
from ltta.hpo.search import partition_trials, suggest_parameters
from ltta.hpo.spec import Metric
from ltta.hpo.trials import TRIALS_CSV_FILE, Trial, TrialStatus, load_trials, save_trial, write_trials_csv
from ltta.hpo.workers import TrialExecutor, precompute_embeddings
from ltta.reporting.aggregation import round_option
from ltta.settings.method import migrate_method_settings
from ltta.settings.resolve import dump_complete_config
from ltta.settings.run import RunSettings, select_result_affecting_settings
from ltta.utils.file_io import write_yaml
from ltta.utils.formats import Payload, StoredFormat
from ltta.utils.logging import create_progress_bar

logger = logging.getLogger(__name__)

BEST_CONFIG_FILE = "best.yaml"
SENSITIVITY_PLOT_FILE = "sensitivity.png"
SWEEP_LAYOUT = DirectoryLayout(
    owner="sweep",
    manifest_file="sweep.yaml",
    manifest_format=StoredFormat(version=1),
    output_names=(TRIALS_CSV_FILE, BEST_CONFIG_FILE, SENSITIVITY_PLOT_FILE, "sensitivity.pdf"),
)
# Composing the settings of a trial takes about 0.1 s, so a large grid is prepared in chunks.
_TRIALS_PER_CHUNK = 64
# Rewriting `trials.csv` after every trial would take quadratic time, so the interval grows with the trial count.
_TRIALS_PER_SKIPPED_CSV_WRITE = 100


def run_sweep(plan: SweepPlan, requested_count: int | None, executor: TrialExecutor) -> list[Trial]:
    """Run the trials that are missing from the output directory or have failed, and plot the results.

    Args:
        plan: The sweep and its settings.
        requested_count: The maximum number of trials, or None for the sweep file's.
        executor: Runs the trials.

    Returns:
        All trials of the directory in index order, including any that an earlier command ran beyond `requested_count`.

    Raises:
        UserError: If a worker dies, or the output directory belongs to another sweep.
    """
    sweep = plan.sweep
    batches = partition_trials(sweep, requested_count)
    trial_count = batches[-1].stop
    directory = plan.output_directory
    split_description = plan.splits.selection_description

    with _lock_sweep_directory(plan), create_progress_bar("Trials", trial_count, unit="trial") as progress_bar:
        logger.info("Trials: %d, selected on %s. Output: %s", trial_count, split_description, directory)
        trials = load_trials(directory, sweep)
        for finished_count, trial in enumerate(_run_batches(plan, batches, trials, executor), start=1):
            save_trial(directory, trial)
            csv_interval = 1 + finished_count // _TRIALS_PER_SKIPPED_CSV_WRITE
            if finished_count % csv_interval == 0 or finished_count == trial_count:
                write_trials_csv(directory, trials.values(), sweep.metric, split_description)
            logger.info("[%d/%d] %s", trial.index + 1, trial_count, _format_trial_result(trial, sweep.metric))
            progress_bar.update()

        sorted_trials = [trials[index] for index in sorted(trials)]
        plotted_trials = [
            trial for trial in sorted_trials if trial.status == TrialStatus.OK and sweep.contains(trial.parameters)
        ]
        if plotted_trials:
            plot_sensitivity(sweep, plotted_trials, split_description, directory / SENSITIVITY_PLOT_FILE)
    return sorted_trials


def check_sweep_directory(plan: SweepPlan) -> None:
    """Claim the plan's output directory without running a trial.

    Raises:
        UserError: If the directory is locked, or belongs to another sweep.
    """
    with _lock_sweep_directory(plan):
        pass


def write_best_config(settings: RunSettings, sweep_directory: Path) -> None:
    """Write `settings` as a complete config, for `ltta run --config-dir DIR --config-name best`."""
    write_yaml(sweep_directory / BEST_CONFIG_FILE, dump_complete_config(settings) | {"output_dir": None})


def _lock_sweep_directory(plan: SweepPlan) -> AbstractContextManager[None]:
    manifest = {
        "sweep": plan.sweep.to_dict(),
        "settings": plan.base_settings.get_result_affecting_settings(),
        "reported": plan.splits.evaluation_datasets,
        "source_hash": plan.base_settings.methods[0].compute_source_hash(),
    }
    return claim_directory(plan.output_directory, SWEEP_LAYOUT, manifest, partial(_diff_manifests, current=manifest))


def _diff_manifests(stored: Payload, current: Payload) -> list[str]:
    settings = select_result_affecting_settings(stored["settings"])
    settings["methods"] = [migrate_method_settings(method) for method in settings["methods"]]
    settings["per_set"] = {
        method_name: {dataset_id: migrate_method_settings(method) for dataset_id, method in methods.items()}
        for method_name, methods in settings["per_set"].items()
    }
    differences = diff_settings({**stored, "settings": settings, "source_hash": current["source_hash"]}, current)
    # A manifest without a hash is from before hashes were recorded.
    if stored.get("source_hash") not in (None, current["source_hash"]):
        differences.append(f"the source code of method={settings['methods'][0]['name']} changed")
    return differences


def _run_batches(
    plan: SweepPlan, batches: Sequence[range], trials: dict[int, Trial], executor: TrialExecutor
) -> Iterator[Trial]:
    """Run the trials of `batches`, and yield each finished trial after storing it in `trials`."""
    for batch in batches:
        trials |= _create_missing_trials(plan, batch, trials)
        for indices in batched(batch, _TRIALS_PER_CHUNK, strict=False):
            for trial in _run_trials(plan, [trials[index] for index in indices], executor):
                trials[trial.index] = trial
                yield trial


def _create_missing_trials(plan: SweepPlan, batch: range, trials: dict[int, Trial]) -> dict[int, Trial]:
    """Create the trials of `batch` that are not in `trials`. Stored trials keep their parameters."""
    if all(index in trials for index in batch):
        return {}
    earlier_trials = [trials[index] for index in range(batch.start)]
    suggestions = suggest_parameters(plan.sweep, batch, earlier_trials)
    if batch.start == 0 and plan.initial_parameters is not None:
        suggestions[0] = plan.initial_parameters
    return {
        index: Trial(index=index, parameters=parameters)
        for index, parameters in zip(batch, suggestions, strict=True)
        if index not in trials
    }


def _run_trials(plan: SweepPlan, trials: list[Trial], executor: TrialExecutor) -> Iterator[Trial]:
    """Yield each of `trials` with its result, in order of completion.

    Trials that have already succeeded are submitted too. They run no stream, but verify that their images are
    unchanged.
    """
    trial_runs = []
    for trial in trials:
        try:
            trial_runs.append((trial, plan.build_trial_settings(trial)))
            save_trial(plan.output_directory, trial)
        except UserError as error:
            yield trial.with_failure(str(error))
    precompute_embeddings([settings for _, settings in trial_runs])

    metric_name = plan.sweep.metric.name
    for trial in executor.run(trial_runs):
        if trial.status == TrialStatus.OK and metric_name not in trial.scores:
            yield trial.with_failure(f"metric.name={metric_name} is undefined on these streams. Choose another metric.")
        else:
            yield trial


def _format_trial_result(trial: Trial, metric: Metric) -> str:
    overrides = " ".join(format_overrides({key: round_option(value) for key, value in trial.parameters.items()}))
    if trial.status == TrialStatus.FAILED:
        return f"{overrides}: FAILED {trial.error}"
    scores = trial.scores
    message = (
        f"{overrides}: accuracy / macro-F1 {scores['accuracy']:.2f} / {scores['macro_f1']:.2f} "
        f"(zero-shot {scores['zero_shot_accuracy']:.2f} / {scores['zero_shot_macro_f1']:.2f})"
    )
    if metric.name in ("accuracy", "macro_f1"):
        return message
    return f"{message}, {metric.name} {scores[metric.name]:.4g}"
