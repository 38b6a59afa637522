"""Running a list of jobs in one output directory, with resumption and isolation of failures."""

import logging
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from lightning.pytorch.loggers import Logger

from ltta.callbacks.checkpoint import check_input_fingerprint
from ltta.errors import UserError, format_out_of_memory_error, is_out_of_memory_error
from ltta.experiment.components import check_components
from ltta.experiment.evaluation import CHECKPOINT_FILE
from ltta.experiment.grid import Job
from ltta.experiment.output_directory import lock_output_directory
from ltta.experiment.results import StreamResult, get_stream_directory, save_result, write_results_csv
from ltta.experiment.stored_results import (
    check_dataset_names,
    check_encoders,
    check_method_sources,
    compute_job_index_offset,
    load_stored_results,
)
from ltta.experiment.stream import Stream
from ltta.experiment.stream_factory import StreamFactory
from ltta.experiment.tracking import Tracker, open_tracker
from ltta.settings.run import RunSettings
from ltta.utils.file_io import write_text_atomic
from ltta.utils.logging import create_progress_bar

logger = logging.getLogger(__name__)

_ERROR_FILE = "error.txt"


class JobEvaluator[JobType: Job](Protocol):
    """What the runner requires of an experiment. Test-time adaptation and GLA each have an implementation."""

    streams: StreamFactory

    def build_stream(self, job: JobType) -> Stream:
        """Build the job's stream. This must not encode or train, because it also runs for completed jobs."""

    def evaluate(
        self, job: JobType, stream: Stream, *, job_index: int, stream_directory: Path, loggers: Sequence[Logger]
    ) -> StreamResult:
        """Do all the work of an incomplete job. An exception fails only this job."""


@dataclass
class RunResult:
    """The outcome of a run.

    Attributes:
        results: The results of all completed jobs in job order, including those from before a resume.
        directory_results: Those, and the results that other commands stored in the output directory.
        failures: One message per failed job.
        encoded_count: The number of images encoded for the jobs that this process completed.
    """

    results: list[StreamResult] = field(default_factory=list)
    directory_results: list[StreamResult] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    encoded_count: int = 0


def run_jobs[JobType: Job](
    settings: RunSettings,
    jobs: Sequence[JobType],
    resources: JobEvaluator[JobType],
    write_report: Callable[[list[StreamResult]], None] | None = None,
) -> RunResult:
    """Run the jobs that have no result in `settings.output_dir`. A failed job does not stop the others.

    Args:
        settings: The settings of the run.
        jobs: The jobs, in the order of their rows in results.csv.
        resources: Builds and evaluates the jobs' streams.
        write_report: Called with all results in the directory, unless every job failed, while it is still locked.

    Raises:
        UserError: If the directory is locked, or holds results that these settings, inputs or code would change.
    """
    check_components(settings)  # Reject an invalid callback, logger or trainer before anything is written.
    runner = _JobRunner(settings, jobs, resources)
    with lock_output_directory(settings, resources.streams.get_encoder_metadata(), runner.load_results) as run_config:
        runner.log_start()
        with open_tracker(settings, run_config) as tracker:
            run_result = runner.run(tracker)
            if run_result.results and write_report is not None:
                write_report(run_result.directory_results)
            tracker.log_summary(run_result.results, is_complete=not run_result.failures)
    return run_result


class _JobRunner[JobType: Job]:
    """The state of one run. Call `load_results` under the directory's lock, and then `run`."""

    def __init__(self, settings: RunSettings, jobs: Sequence[JobType], resources: JobEvaluator[JobType]) -> None:
        self._settings = settings
        self._jobs = jobs
        self._resources = resources
        self._results_by_name: dict[str, StreamResult] = {}
        self._failures: list[str] = []
        self._encoded_count = 0

    def load_results(self, stored_runs: Sequence[RunSettings]) -> None:
        """Load the results of the directory's `stored_runs`, and verify that the jobs are consistent with them."""
        output_directory = self._settings.output_dir
        streams = self._resources.streams
        self._results_by_name = load_stored_results(output_directory)
        results = self._list_directory_results()

        stored_dataset_ids = {dataset_id for run in stored_runs for dataset_id in run.datasets}
        new_dataset_ids = (set(self._settings.datasets) - stored_dataset_ids) & set(streams.datasets)
        check_dataset_names(results, {key: streams.datasets[key].name for key in new_dataset_ids}, output_directory)
        check_method_sources(results, self._settings.methods, output_directory)
        check_encoders(results, streams.get_encoder_metadata(), output_directory)
        for job in self._list_completed_jobs():
            result = self._results_by_name[job.name]
            check_input_fingerprint(
                result.input_fingerprint + result.method_fingerprint,
                self._resources.build_stream(job).fingerprint,
                get_stream_directory(output_directory, job.name),
            )

    def log_start(self) -> None:
        streams = self._resources.streams
        job_counts = str(len(self._jobs))
        completed_count = len(self._list_completed_jobs())
        if completed_count:
            job_counts += f", {completed_count} already completed"
        other_count = len(self._results_by_name) - completed_count
        if other_count:
            job_counts += f", added to {other_count} from other commands"
        encoders = [f"{name} in {metadata['precision']}" for name, metadata in streams.get_encoder_metadata().items()]
        logger.info(
            f"Streams: {job_counts}. Encoder: {', '.join(encoders)} on {streams.pipelines.device}. "
            f"Output: {self._settings.output_dir}"
        )

    def run(self, tracker: Tracker) -> RunResult:
        job_names = [job.name for job in self._jobs]
        index_offset = compute_job_index_offset(self._results_by_name, job_names)
        pending_indices = [index for index, name in enumerate(job_names) if name not in self._results_by_name]
        self._write_results_csv()
        with create_progress_bar("All streams", len(pending_indices), unit="stream") as progress_bar:
            for job_index in pending_indices:
                self._run_job_catching_errors(job_index, index_offset, tracker)
                self._write_results_csv()
                progress_bar.update()
        return RunResult(
            results=[self._results_by_name[job.name] for job in self._list_completed_jobs()],
            directory_results=self._list_directory_results(),
            failures=self._failures,
            encoded_count=self._encoded_count,
        )

    def _list_completed_jobs(self) -> list[JobType]:
        return [job for job in self._jobs if job.name in self._results_by_name]

    def _list_directory_results(self) -> list[StreamResult]:
        return sorted(self._results_by_name.values(), key=lambda result: result.job_index)

    def _write_results_csv(self) -> None:
        if self._results_by_name:
            write_results_csv(self._settings.output_dir, self._list_directory_results())

    def _run_job_catching_errors(self, job_index: int, index_offset: int, tracker: Tracker) -> None:
        """Run one job and save its result, or record its failure."""
        job = self._jobs[job_index]
        stream = self._resources.build_stream(job)
        stream_directory = get_stream_directory(self._settings.output_dir, job.name)
        counter = f"[{job_index + 1}/{len(self._jobs)}]"
        title = _format_job_title(job, stream.dataset.name, self._settings)
        # A logger that cannot start ends the run, because it would fail every job.
        with tracker.open_stream(job) as loggers:
            try:
                result = self._resources.evaluate(
                    job, stream, job_index=index_offset + job_index, stream_directory=stream_directory, loggers=loggers
                )
                save_result(stream_directory, result)
            except Exception as error:
                failure = f"{title}: {_record_failure(error, stream_directory)}"
                self._failures.append(failure)
                logger.error(f"{counter} FAILED {failure}")
                return
            tracker.log_result(result)

        for obsolete_file in (CHECKPOINT_FILE, _ERROR_FILE):
            (stream_directory / obsolete_file).unlink(missing_ok=True)
        self._results_by_name[job.name] = result
        row = result.row
        self._encoded_count += row.encoded_images
        oracle_note = " (oracle)" if row.oracle else ""
        scores = f"accuracy {row.accuracy:.2f} (zero-shot {row.zero_shot_accuracy:.2f})"
        if row.auroc is not None:
            scores += f", AUROC {row.auroc:.2f} (zero-shot {row.zero_shot_auroc:.2f})"
        logger.info(f"{counter} {title}{oracle_note}: {scores}, {row.images:,} images, {row.seconds:.1f} s")


def _format_job_title(job: Job, dataset_name: str, settings: RunSettings) -> str:
    """Describe a job for the log. Axes other than dataset, imbalance and seed appear only if they vary in the run."""
    spec = job.spec
    optional_axes = (
        (spec.backbone, settings.backbones),
        (spec.domain, settings.domains),
        (spec.unknown, settings.unknowns),
        (spec.corruption, settings.corruptions),
        (spec.heads, settings.heads),
        (spec.order, settings.orders),
    )
    varying_values = [value for value, axis in optional_axes if len(axis) > 1]
    fields = [dataset_name, job.method_name, *job.qualifiers, *varying_values]
    return f"{', '.join(fields)}, imbalance {spec.imbalance:g}, seed {spec.seed}"


def _record_failure(error: Exception, stream_directory: Path) -> str:
    """Return a short message for `error`. The traceback of an unexpected error is written to error.txt."""
    if isinstance(error, UserError | OSError):
        return str(error)
    error_path = stream_directory / _ERROR_FILE
    write_text_atomic(error_path, "".join(traceback.format_exception(error)))
    message = format_out_of_memory_error(error) if is_out_of_memory_error(error) else repr(error)
    return f"{message}; the traceback is in {error_path}"
