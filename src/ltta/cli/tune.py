"""The `ltta tune` command."""

import argparse

from ltta.cli.run_job import add_resume_hint
from ltta.errors import UserError
from ltta.experiment.results import RESULTS_FILE
from ltta.hpo.spec import DEFAULT_TRIAL_COUNT, SWEEPS_DIRECTORY, Metric, check_trial_count, override_metric
from ltta.hpo.tuning_plan import create_tuning_plan
lazy from ltta.hpo.tuning import run_tuning
lazy from ltta.reporting.formats import format_text
lazy from ltta.reporting.report import REPORT_FILE, format_summary_tables


def run_command(args: argparse.Namespace) -> None:
    """Tune each method with the same budget, and compare the best trials on the test streams."""
    trial_count = args.count or DEFAULT_TRIAL_COUNT
    check_trial_count(trial_count)
    plan = create_tuning_plan(
        args.overrides,
        metric=override_metric(Metric(goal="maximize"), name=args.metric, goal=args.goal),
        space_paths=dict(args.space),
        report_on=args.report_on,
        config_directories=args.config_dir,
    )
    directory = plan.settings.output_dir
    with add_resume_hint(directory):
        tuning_result = run_tuning(plan, trial_count, num_workers=args.workers)

    print(f"\n{format_text(tuning_result.table)}\n\n{format_summary_tables(tuning_result.results)}\n")
    print(f"Results: {directory / RESULTS_FILE} and {REPORT_FILE}")
    print(f"Each method's trials.csv and best.yaml: {directory / SWEEPS_DIRECTORY}")
    if tuning_result.failures:
        raise UserError(
            f"{len(tuning_result.failures)} of {len(plan.methods)} methods failed. "
            f"The first was {tuning_result.failures[0]}\nTo retry, rerun the command with the same output_dir."
        )
