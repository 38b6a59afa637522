"""The evaluator of test-time adaptation jobs, with the datasets and encoders that they share."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from lightning.pytorch.loggers import Logger
from pydantic import JsonValue

from ltta.data.factory import load_dataset
from ltta.experiment.evaluation import CHECKPOINT_FILE, evaluate_method
from ltta.experiment.grid import StreamJob
from ltta.experiment.results import StreamResult
from ltta.experiment.run_manifest import read_recorded_defaults
from ltta.experiment.stream import Stream
from ltta.experiment.stream_factory import StreamFactory
from ltta.experiment.summary import MethodMetadata, build_result, write_predictions
from ltta.methods.base import Task
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.method import MethodSettings, list_methods, load_method_settings
from ltta.settings.run import RunSettings
from ltta.utils.file_io import write_text_atomic

logger = logging.getLogger(__name__)

_SOURCE_HASH_FILE = "checkpoint.source"


class RunResources:
    """Loads the inputs of test-time adaptation jobs once, and evaluates jobs on them. It is a `JobEvaluator`.

    An instance can serve several runs that differ only in method options, `views` and `output_dir`, as in a sweep.

    Args:
        settings: The settings of the run.
        jobs: The jobs whose inputs are loaded and validated now.
        cache_in_memory: Whether to keep embeddings in memory after reading them from the cache.
        reference_directory: The run whose `RecordedDefaults` apply. The default is `output_dir`.
        groups_steps: See `run_test_loop`. The trials of a sweep use it.
    """

    def __init__(
        self,
        settings: RunSettings,
        jobs: Sequence[StreamJob],
        cache_in_memory: bool = False,
        *,
        reference_directory: Path | None = None,
        groups_steps: bool = False,
    ) -> None:
        self._settings = settings
        self._groups_steps = groups_steps
        defaults = read_recorded_defaults(reference_directory or settings.output_dir)
        pipelines = PipelineFactory(
            settings,
            weights_path=settings.weights,
            cache_in_memory=cache_in_memory,
            float64_methods=[method.display_name for method in settings.methods if method.needs_float64],
            recorded_precisions=defaults.precisions,
        )
        dataset_ids = dict.fromkeys(job.spec.dataset_id for job in jobs)
        datasets = {key: load_dataset(key, settings.data_root, settings.split) for key in dataset_ids}
        self.streams = StreamFactory(
            settings,
            pipelines,
            datasets=defaults.apply_to_datasets(datasets),
            specs=[job.spec for job in jobs],
            prompt_kinds=dict.fromkeys(dataset_ids, settings.prompts),
            auxiliary_encoder_names={job.method.partner for job in jobs},
        )

    def build_stream(self, job: StreamJob) -> Stream:
        """Build the job's stream, without encoding it."""
        return self.streams.build_method_stream(job.spec, job.method, job.num_views)

    def build_task(self, job: StreamJob) -> Task:
        """Build the job's task, which encodes and caches its prompts."""
        return self.build_stream(job).pipeline.build_task(job.spec.seed)

    def evaluate(
        self, job: StreamJob, stream: Stream, *, job_index: int, stream_directory: Path, loggers: Sequence[Logger] = ()
    ) -> StreamResult:
        """Adapt a new method to the stream, write predictions.csv, and return the result."""
        source_hash = job.method.compute_source_hash()
        if source_hash is not None:
            _discard_outdated_checkpoint(stream_directory, source_hash)
        evaluation = evaluate_method(
            partial(job.method.build, true_labels=stream.labels),
            stream,
            seed=job.spec.seed,
            settings=self._settings,
            stream_directory=stream_directory,
            loggers=loggers,
            runs_encoder=job.method.runs_encoder,
            groups_steps=self._groups_steps,
        )
        write_predictions(stream_directory, evaluation)
        (stream_directory / _SOURCE_HASH_FILE).unlink(missing_ok=True)
        metadata = MethodMetadata(
            options=_get_recorded_options(job.method),
            num_views=job.num_views,
            augment=job.method.augment,
            auxiliary_encoder_name=job.method.partner,
            tuned_on_test=job.tuned_on_test,
            is_oracle=job.method.is_oracle,
            paper_name=_get_paper_method_name(job, self._settings, stream.prompts.kind),
            source_hash=source_hash,
        )
        return build_result(evaluation, job=job, job_index=job_index, metadata=metadata, settings=self._settings)


def _get_recorded_options(method: MethodSettings) -> dict[str, JsonValue]:
    """Return the options, with the revision if it is not the first, so that reports keep revisions apart."""
    revision = method.get_class().revision
    return method.options | {"revision": revision} if revision > 1 else method.options


def _discard_outdated_checkpoint(stream_directory: Path, source_hash: str) -> None:
    """Delete a checkpoint that other source code wrote, and record `source_hash` for the next checkpoint."""
    hash_path = stream_directory / _SOURCE_HASH_FILE
    if hash_path.exists() and hash_path.read_text() == source_hash:
        return
    checkpoint_path = stream_directory / CHECKPOINT_FILE
    if checkpoint_path.exists():
        logger.warning("%s is from other source code of the method; restarting from the first image.", checkpoint_path)
        checkpoint_path.unlink()
    write_text_atomic(hash_path, source_hash)


def _get_paper_method_name(job: StreamJob, settings: RunSettings, prompt_kind: str) -> str | None:
    """Return the method's name in the L-TTA paper's tables, or None unless it is configured as it was there."""
    reference = job.method.paper
    if reference is None or reference.prompts not in (None, prompt_kind):
        return None
    if settings.prior is not None or settings.skipped_stages:
        return None
    if job.tuned_on_test or _has_default_options(job.method):
        return reference.name
    return None


def _has_default_options(method: MethodSettings) -> bool:
    return method.name in list_methods() and load_method_settings(method.name).options == method.options
