"""The `ltta report` command."""

import argparse
import atexit
import gc
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ltta.errors import UserError
from ltta.experiment.results import RESULTS_FILE, StreamResult, find_runs, write_results_csv
from ltta.hpo.directories import TRIALS_DIRECTORY, is_trial_of_sweep_under
from ltta.utils.paths import make_output_directory_path
lazy from ltta.reporting.aggregation import merge_runs
lazy from ltta.reporting.report import (
    FIGURES_DIRECTORY,
    REPORT_FILE,
    TABLES_DIRECTORY,
    format_ranking,
    format_summary_tables,
    resolve_baseline,
    write_report,
)

logger = logging.getLogger(__name__)

# Marks a directory whose outputs a later report may overwrite.
_MARKER_FILE = ".ltta-report"
# Allocations between garbage collections. Figures are reference cycles, so collection must not be disabled.
_GC_THRESHOLD = 500_000


@contextmanager
def _reduce_garbage_collection() -> Iterator[None]:
    """Avoid rescanning the objects of pandas and Matplotlib, which takes about 15% of a small report's time."""
    atexit.register(_skip_final_garbage_collection)
    original_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*original_thresholds)


@_reduce_garbage_collection()
def run_command(args: argparse.Namespace) -> None:
    """Merge the results of the runs in `args.runs` into one report, and print its summary tables and ranking."""
    results = merge_runs(_load_runs(args.runs))
    baseline = resolve_baseline(results, args.baseline)
    output_directory = args.out or make_output_directory_path("report")
    _create_report_directory(output_directory)
    write_results_csv(output_directory, results)
    write_report(results, output_directory, baseline=baseline, all_figures=not args.quick)
    print(f"{format_summary_tables(results)}\n\n{format_ranking(results, baseline)}")
    print(f"\nReport: {output_directory / REPORT_FILE}. Exported tables: {output_directory / TABLES_DIRECTORY}")
    if (output_directory / FIGURES_DIRECTORY).exists():
        print(f"Figures: {output_directory / FIGURES_DIRECTORY}")


def _load_runs(directories: Sequence[Path]) -> dict[Path, list[StreamResult]]:
    """Load the runs under `directories`. A sweep's trials are omitted, unless a directory contains nothing else."""
    results_by_run: dict[Path, list[StreamResult]] = {}
    for directory in directories:
        runs = find_runs(directory)
        evaluation_runs = {path: run for path, run in runs.items() if not is_trial_of_sweep_under(path, directory)}
        if evaluation_runs and len(evaluation_runs) < len(runs):
            trial_count = len(runs) - len(evaluation_runs)
            logger.info(
                f"Sweep trials omitted from {directory}: {trial_count}. "
                f"To report them, pass the sweep's {TRIALS_DIRECTORY}/ directory."
            )
        results_by_run |= evaluation_runs or runs
    return results_by_run


def _create_report_directory(directory: Path) -> None:
    marker_path = directory / _MARKER_FILE
    output_names = (RESULTS_FILE, REPORT_FILE, TABLES_DIRECTORY, FIGURES_DIRECTORY)
    has_outputs = any((directory / name).exists() for name in output_names)
    if has_outputs and not marker_path.exists():
        raise UserError(f"{directory} contains results that this report would replace. Choose another --out.")
    directory.mkdir(parents=True, exist_ok=True)
    marker_path.touch()


def _skip_final_garbage_collection() -> None:
    # A report never imports torch. If the calling program has, its extensions would report frozen objects as leaks.
    if "torch" not in sys.modules:
        gc.freeze()
