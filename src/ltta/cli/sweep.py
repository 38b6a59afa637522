"""The `ltta sweep` command."""

import argparse
import logging
import shlex

from ltta.cli.run_job import add_resume_hint, run_and_report
from ltta.hpo.directories import get_reference_directory
from ltta.hpo.overrides import format_overrides
from ltta.hpo.plan import create_sweep_plan
from ltta.hpo.spec import find_sweep_file, load_sweep_config, override_metric
from ltta.hpo.trials import TRIALS_CSV_FILE, select_best_trial
lazy from ltta.hpo.runner import SENSITIVITY_PLOT_FILE, run_sweep, write_best_config
lazy from ltta.hpo.search import partition_trials
lazy from ltta.hpo.workers import TrialExecutor

logger = logging.getLogger(__name__)


def run_command(args: argparse.Namespace) -> None:
    """Run the trials of a sweep, then evaluate the best trial on the test streams."""
    sweep = load_sweep_config(find_sweep_file(args.file, args.config_dir))
    metric = override_metric(sweep.metric, name=args.metric, goal=args.goal)
    sweep = sweep.model_copy(update={"metric": metric})
    plan = create_sweep_plan(sweep, args.overrides, report_on=args.report_on, config_directories=args.config_dir)
    directory = plan.output_directory
    batch_size = len(partition_trials(sweep, args.count)[0])

    with add_resume_hint(directory):
        with TrialExecutor(args.workers, max_workers=batch_size) as executor:
            best_trial = select_best_trial(run_sweep(plan, args.count, executor), metric)
        best_overrides = " ".join(format_overrides(best_trial.parameters))
        evaluation_settings = plan.build_evaluation_settings(best_trial)
        write_best_config(evaluation_settings, directory)
        logger.info("\nEvaluating the best trial (%s) on the test streams.", best_overrides)
        run_and_report(evaluation_settings, reference_directory=get_reference_directory(evaluation_settings.output_dir))

    print(
        f"\nBest {metric.name} on {plan.splits.selection_description}: {best_overrides}. "
        f"All trials: {directory / TRIALS_CSV_FILE} and {SENSITIVITY_PLOT_FILE}"
    )
    print(f"To run it again: ltta run --config-dir {shlex.quote(str(directory))} --config-name best")
