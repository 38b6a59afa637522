"""One job of `ltta run`, in this process or in a launcher's worker."""

import logging
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.types import RunMode
from omegaconf import DictConfig

from ltta.errors import SignalInterrupt, UserError, format_out_of_memory_error, is_out_of_memory_error
from ltta.experiment.grid import filter_available_datasets, list_jobs
from ltta.experiment.multirun import find_job_directory
from ltta.experiment.output_directory import check_output_directory
from ltta.experiment.requeue import is_submitit_job, requeue_on_signal
from ltta.experiment.results import RESULTS_FILE, StreamResult
from ltta.settings.hydra_errors import translate_hydra_errors
from ltta.settings.lightning import SINGLE_DEVICE_MESSAGE
from ltta.settings.resolve import resolve_settings
from ltta.settings.run import RunSettings
from ltta.utils.logging import configure_logging
lazy from ltta.experiment.components import check_components
lazy from ltta.experiment.resources import RunResources
lazy from ltta.experiment.runner import RunResult, run_jobs
lazy from ltta.gla.grid import list_gla_jobs
lazy from ltta.gla.pipeline import GlaPipeline
lazy from ltta.reporting.report import format_summary_tables, write_report
lazy from ltta.utils.device import assign_worker_device

logger = logging.getLogger(__name__)


def run_hydra_job(config: DictConfig) -> str | None:
    """Run the job that Hydra composed. Return the message of an expected error, or None on success."""
    configure_logging()  # A launcher runs this function in a new process.
    try:
        with requeue_on_signal() if is_submitit_job() else nullcontext():
            _run_config(config)
    except (UserError, OSError) as error:
        return str(error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory_error(error):
            raise
        return format_out_of_memory_error(error)
    return None


def run_and_report(
    settings: RunSettings, resume_directory: Path | None = None, *, reference_directory: Path | None = None
) -> list[StreamResult]:
    """Run, resume or extend an experiment, write its report, and print the summary tables of its output directory.

    Args:
        settings: The settings of the run.
        resume_directory: The `output_dir` of the command, if it is a parent of `settings.output_dir`.
        reference_directory: See `RunResources`.

    Returns:
        The results of the streams that `settings` describe.

    Raises:
        UserError: If the inputs are invalid, or, after all other streams have run, if any stream failed.
    """
    check_output_directory(settings)
    run_result = _run_experiment(settings, filter_available_datasets(settings), reference_directory)

    if run_result.results:
        results_path = settings.output_dir / RESULTS_FILE
        print(f"\n{format_summary_tables(run_result.directory_results)}\n")
        print(f"Images encoded: {run_result.encoded_count:,}. Results: {results_path} and report.html")
    if run_result.failures:
        job_count = len(run_result.results) + len(run_result.failures)
        output_override = _format_output_override(resume_directory or settings.output_dir)
        raise UserError(
            f"{len(run_result.failures)} of {job_count} streams failed. The first was {run_result.failures[0]}\n"
            f"To retry only those, rerun the command with {output_override}"
        )
    return run_result.results


@contextmanager
def add_resume_hint(output_directory: Path | None) -> Iterator[None]:
    """Add a note on how to resume to a `SignalInterrupt` that the block raises, unless it has one.

    Args:
        output_directory: The `output_dir` that resumes the command, or None if the command sweeps `output_dir`.
    """
    try:
        yield
    except SignalInterrupt as interrupt:
        if not hasattr(interrupt, "__notes__"):
            suffix = "" if output_directory is None else f" with {_format_output_override(output_directory)}"
            interrupt.add_note(f"To resume, rerun the command{suffix}")
        raise


def get_multirun_directory(config: DictConfig) -> Path:
    """Return the directory that contains the output directories of a multirun's jobs."""
    return Path(str(config.output_dir or HydraConfig.get().sweep.dir)).expanduser()


def check_single_process(launcher_config: DictConfig) -> None:
    """Reject a launch with several processes per job, because one stream cannot be distributed."""
    task_count = launcher_config.get("nodes", 1) * launcher_config.get("tasks_per_node", 1)
    world_size = int(os.environ.get("WORLD_SIZE", 1))
    if task_count > 1 or world_size > 1:
        raise UserError(SINGLE_DEVICE_MESSAGE)


def _run_config(config: DictConfig) -> None:
    hydra_config = HydraConfig.get()
    check_single_process(hydra_config.launcher)
    resume_directory = None
    with translate_hydra_errors():
        if hydra_config.mode == RunMode.MULTIRUN:
            resume_directory = get_multirun_directory(config)
            job_number = hydra_config.job.num
            config.output_dir = str(find_job_directory(resume_directory, job_number, resolve_settings(config)))
            config.device = assign_worker_device(config.device, job_number)
        settings = resolve_settings(config)
    with add_resume_hint(resume_directory or settings.output_dir):
        run_and_report(settings, resume_directory)


def _run_experiment(settings: RunSettings, dataset_ids: Sequence[str], reference_directory: Path | None) -> RunResult:
    def write_run_report(results: list[StreamResult]) -> None:
        write_report(results, settings.output_dir)

    logger.info("Loading the libraries, datasets and models.")
    check_components(settings)  # Reject an invalid callback, logger or trainer before datasets and weights are loaded.
    if settings.gla is not None:
        gla_jobs = list_gla_jobs(settings, settings.gla, dataset_ids)
        return run_jobs(settings, gla_jobs, GlaPipeline(settings, settings.gla, gla_jobs), write_run_report)
    jobs = list_jobs(settings, dataset_ids)
    resources = RunResources(settings, jobs, reference_directory=reference_directory)
    return run_jobs(settings, jobs, resources, write_run_report)


def _format_output_override(output_directory: Path) -> str:
    """Return the override as a shell word. Hydra needs its own quotes around a path with special characters."""
    path_text = str(output_directory)
    if re.fullmatch(r"[A-Za-z0-9_/.+-]+", path_text):
        return f"output_dir={path_text}"
    quoted_path = QuotedString(text=path_text, quote=Quote.double).with_quotes()
    return f"output_dir={shlex.quote(quoted_path)}"
