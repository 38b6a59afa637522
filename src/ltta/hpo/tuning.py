"""Running the searches of `ltta tune`, and comparing their best trials on the test streams."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

lazy import pandas as pd

from ltta.errors import UserError
from ltta.experiment.grid import list_jobs
from ltta.experiment.output_directory import DirectoryLayout, claim_directory, diff_settings
from ltta.experiment.resources import RunResources
from ltta.experiment.results import RESULTS_FILE, StreamResult, write_results_csv
from ltta.experiment.runner import run_jobs
from ltta.hpo.directories import WINNER_DIRECTORY, get_reference_directory
from ltta.hpo.overrides import format_overrides
from ltta.hpo.runner import check_sweep_directory, run_sweep, write_best_config
from ltta.hpo.search import TPE_BATCH_SIZE
from ltta.hpo.trials import Trial, TrialStatus, select_best_trial
from ltta.hpo.tuning_plan import MethodPlan, TuningPlan
from ltta.hpo.workers import TrialExecutor
from ltta.reporting.aggregation import round_option
from ltta.reporting.formats import MISSING_VALUE, Table
from ltta.reporting.report import REPORT_FILE, TABLES_DIRECTORY, write_report
from ltta.settings.run import RunSettings
from ltta.utils.formats import StoredFormat

logger = logging.getLogger(__name__)

TUNING_LAYOUT = DirectoryLayout(
    owner="tuning run",
    manifest_file="tune.yaml",
    manifest_format=StoredFormat(version=1),
    output_names=(RESULTS_FILE, REPORT_FILE, TABLES_DIRECTORY),
)

# Each method's own sweep.yaml records these, so that methods can be added to an output directory.
_METHOD_SETTINGS = ("methods", "per_set")
_TUNING_NOTE = (
    "Every method has the same streams, metric and search algorithm. Trial 0 is the method's default configuration. "
    "Failed trials count towards the budget."
)


@dataclass(frozen=True, kw_only=True)
class TuningResult:
    """The outcome of a comparison.

    Attributes:
        results: The test streams of each method's best trial.
        table: Each method's budget and best trial.
        failures: One message per method that has no results.
    """

    results: list[StreamResult]
    table: Table
    failures: list[str]


@dataclass(frozen=True, kw_only=True)
class _TunedMethod:
    """A method's trials, in index order, and its results on the test streams. An untuned method has no trials."""

    name: str
    trials: list[Trial]
    results: list[StreamResult]


def run_tuning(plan: TuningPlan, trial_count: int, num_workers: int | None) -> TuningResult:
    """Run or resume each method's search and evaluation, and write one report. A failure affects only its method.

    Args:
        plan: The methods and their searches.
        trial_count: The number of trials of each method. Stored trials beyond it are ignored.
        num_workers: The number of concurrent trials, or None to choose it from the hardware.

    Raises:
        UserError: If the output directory belongs to other settings, or no method has results.
    """
    tuned_methods = []
    failures = []
    with (
        _lock_tuning_directory(plan),
        TrialExecutor(num_workers, max_workers=min(trial_count, TPE_BATCH_SIZE)) as executor,
    ):
        for method in plan.methods:
            if method.sweep_plan is not None:
                check_sweep_directory(method.sweep_plan)
        for method in plan.methods:
            logger.info("\nMethod: %s", method.name)
            try:
                tuned_methods.append(_tune_method(method, plan, trial_count, executor))
            except UserError as error:
                failures.append(f"{method.name}: {error}")
                logger.error("FAILED %s", failures[-1])
        if not tuned_methods:
            raise UserError(f"Every method failed. The first was {failures[0]}")

        results = [result for method in tuned_methods for result in method.results]
        table = _build_tuning_table(tuned_methods, plan)
        write_results_csv(plan.settings.output_dir, results)
        write_report(results, plan.settings.output_dir, extra_tables=[table])
    return TuningResult(results=results, table=table, failures=failures)


def _lock_tuning_directory(plan: TuningPlan) -> AbstractContextManager[None]:
    settings = plan.settings.get_result_affecting_settings()
    manifest = {
        "metric": plan.metric.model_dump(),
        "settings": {key: value for key, value in settings.items() if key not in _METHOD_SETTINGS},
        "reported": plan.splits.evaluation_datasets,
    }
    return claim_directory(
        plan.settings.output_dir, TUNING_LAYOUT, manifest, lambda stored: diff_settings(stored, manifest)
    )


def _tune_method(method: MethodPlan, plan: TuningPlan, trial_count: int, executor: TrialExecutor) -> _TunedMethod:
    if method.sweep_plan is None:
        trials = []
        reference_directory = None
        settings = plan.splits.apply_evaluation_data(method.settings, method.settings.output_dir / WINNER_DIRECTORY)
        # Nothing was selected, so the trials' split cannot make this result an oracle's.
        settings = settings.model_copy(update={"oracle": method.settings.oracle})
    else:
        trials = run_sweep(method.sweep_plan, trial_count, executor)[:trial_count]
        settings = method.sweep_plan.build_evaluation_settings(select_best_trial(trials, plan.metric))
        write_best_config(settings, method.settings.output_dir)
        reference_directory = get_reference_directory(settings.output_dir)
    results = _evaluate_on_test_streams(settings, reference_directory)
    return _TunedMethod(name=method.name, trials=trials, results=results)


def _evaluate_on_test_streams(settings: RunSettings, reference_directory: Path | None) -> list[StreamResult]:
    jobs = list_jobs(settings, settings.datasets)
    run_result = run_jobs(settings, jobs, RunResources(settings, jobs, reference_directory=reference_directory))
    # A mean over the remaining streams would not be comparable with those of the other methods.
    if run_result.failures:
        raise UserError(f"{len(run_result.failures)} test streams failed. The first was {run_result.failures[0]}")
    return run_result.results


def _build_tuning_table(methods: Sequence[_TunedMethod], plan: TuningPlan) -> Table:
    cells = pd.DataFrame([_format_tuning_row(method, plan) for method in methods]).fillna(MISSING_VALUE)
    splits = plan.splits
    dataset_note = f"Trials ran on split={splits.selection_split} of {', '.join(splits.selection_datasets)}."
    return Table(
        name="tuning",
        title=f"Tuning: {plan.metric.goal} {plan.metric.name} on {splits.selection_description}",
        cells=cells,
        label_column_count=2,
        notes=(f"{dataset_note} {_TUNING_NOTE}",),
    )


def _format_tuning_row(method: _TunedMethod, plan: TuningPlan) -> dict[str, str]:
    if not method.trials:
        return {"method": method.name, "selected options": MISSING_VALUE, "trials": "0"}
    metric_name = plan.metric.name
    default_trial = method.trials[0]
    best_trial = select_best_trial(method.trials, plan.metric)
    options = {key.partition(".")[2]: round_option(value) for key, value in best_trial.parameters.items()}
    has_default_score = default_trial.status == TrialStatus.OK
    return {
        "method": method.name,
        "selected options": " ".join(format_overrides(options)),
        "trials": str(len(method.trials)),
        "failed": str(sum(trial.status == TrialStatus.FAILED for trial in method.trials)),
        "best trial": str(best_trial.index),
        f"default {metric_name}": f"{default_trial.scores[metric_name]:.2f}" if has_default_score else MISSING_VALUE,
        f"best {metric_name}": f"{best_trial.scores[metric_name]:.2f}",
    }
