"""Evaluation of one method on one stream, together with the zero-shot baseline."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor

from ltta.callbacks.metrics import Scores
from ltta.callbacks.monitor import Monitor
from ltta.experiment.instantiation import create_callbacks
from ltta.experiment.stream import Stream
from ltta.experiment.trainer import run_test_loop
from ltta.methods.base import Batch, Method, Task
from ltta.methods.zero_shot import ZeroShot
from ltta.settings.run import RunSettings
from ltta.utils.batching import iterate_slices
from ltta.utils.ops import allow_tf32

CHECKPOINT_FILE = "checkpoint.pt"


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """Everything that was measured on one stream.

    Attributes:
        stream: The stream.
        method: The method, in its state after the last image.
        scores: The method's predictions.
        zero_shot_scores: The predictions of zero-shot CLIP with the same prompts and no prior.
        monitor: The time, memory use and diagnostics of the test loop.
        encoding_seconds: The time taken to build the method and to encode uncached prompts and images.
        encoded_count: The number of images that were not cached.
    """

    stream: Stream
    method: Method
    scores: Scores
    zero_shot_scores: Scores
    monitor: Monitor
    encoding_seconds: float
    encoded_count: int


def evaluate_method(
    build_method: Callable[[Task], Method],
    stream: Stream,
    *,
    seed: int,
    settings: RunSettings,
    stream_directory: Path,
    loggers: Sequence[Logger] = (),
    runs_encoder: bool = False,
    groups_steps: bool = False,
) -> Evaluation:
    """Encode a stream, then run a new method and the zero-shot baseline on it.

    Args:
        build_method: Creates the method for the stream's task.
        stream: The stream to evaluate on.
        seed: The seed of the task.
        settings: Provides the trainer, the callbacks and the ablation.
        stream_directory: The location of the checkpoint, from which an interrupted evaluation resumes.
        loggers: Receive the curves and everything that the callbacks log. The caller logs the final scores.
        runs_encoder: Whether the method runs an encoder itself. It may then use TF32, unless the precision is fp32.
        groups_steps: See `run_test_loop`. It is ignored with `runs_encoder`, whose steps can take seconds.
    """
    start_time = time.perf_counter()
    task = stream.pipeline.build_task(seed)
    method = build_method(task)
    encoded_count = stream.fill_cache()
    encoding_seconds = time.perf_counter() - start_time

    device = stream.encoder.device
    zero_shot_scores = evaluate_zero_shot(task, stream.labels, stream.load_unaugmented_batch, device)
    scores = Scores(
        stream.labels,
        zero_shot_scores.num_classes,
        baseline=zero_shot_scores,
        log_final_metrics=False,
        allow_unknown=True,
    )
    with allow_tf32(runs_encoder and stream.encoder.precision != "fp32"):
        monitor = run_test_loop(
            method,
            load_batch=stream.load_batch,
            scores=scores,
            device=device,
            callbacks=create_callbacks(settings.callbacks),
            loggers=loggers,
            skip_stages=settings.skipped_stages,
            trainer_config={"default_root_dir": str(stream_directory), **settings.trainer},
            checkpoint_path=stream_directory / CHECKPOINT_FILE,
            input_fingerprint=stream.fingerprint,
            chunk_size=stream.pipeline.batch_loader.chunk_size,
            groups_steps=groups_steps and not runs_encoder,
        )
    return Evaluation(
        stream=stream,
        method=method,
        scores=scores,
        zero_shot_scores=zero_shot_scores,
        monitor=monitor,
        encoding_seconds=encoding_seconds,
        encoded_count=encoded_count,
    )


def evaluate_zero_shot(
    task: Task, labels: Tensor, load_batch: Callable[[slice], Batch], device: torch.device
) -> Scores:
    """Return the scores of zero-shot CLIP without a label prior, which are the baseline of every method.

    Args:
        task: The task of the stream.
        labels: The true labels or `UNKNOWN_LABEL` in stream order, shape (num_images,).
        load_batch: Loads the images in a slice of the stream. Only the unaugmented view is used.
        device: The device to run on.
    """
    baseline = ZeroShot(replace(task, logit_bias=None)).to(device)
    scores = Scores(labels, len(task.text_embeddings), allow_unknown=True)
    for batch_slice in iterate_slices(len(labels), baseline.batch_size):
        scores.update(baseline.step(Batch(load_batch(batch_slice).views[:, :1].to(device))))
    return scores
