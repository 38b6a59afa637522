"""Running trials in this process or in a process pool. Each process keeps its embeddings in memory between trials.

Optuna's `Study.optimize(n_jobs=...)` is not used. Its workers are threads, which cannot each have their own standard
error or PyTorch thread count, and its suggestions depend on the order in which trials finish.
"""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import AbstractContextManager, redirect_stderr
from importlib import import_module
from typing import override

lazy import torch

from ltta.errors import UserError
from ltta.experiment.grid import list_jobs
from ltta.experiment.results import METRIC_COLUMNS, compute_mean_metrics
from ltta.hpo.directories import get_reference_directory
from ltta.hpo.trials import Trial
from ltta.settings.run import RunSettings
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.logging import configure_logging
from ltta.utils.startup import install_import_hook
lazy from ltta.experiment.resources import RunResources
lazy from ltta.experiment.runner import run_jobs
lazy from ltta.utils.device import assign_worker_device

_MAX_DEFAULT_CPU_WORKERS = 4

# Holds at most one entry, which bounds the memory of each process.
_resource_cache: dict[str, RunResources] = {}


class TrialExecutor(AbstractContextManager):
    """Runs trials concurrently. With one worker, it runs them in the calling process.

    Args:
        num_workers: The number of processes. Defaults to one per GPU, or without a GPU to one per core, up to 4.
        max_workers: An upper bound on `num_workers`: the number of trials that can run at once.
    """

    def __init__(self, num_workers: int | None, max_workers: int) -> None:
        num_cores = torch.get_num_threads()
        if not num_workers:
            num_workers = torch.cuda.device_count() or min(num_cores, _MAX_DEFAULT_CPU_WORKERS)
        num_workers = min(num_workers, max_workers)

        self._pool: ProcessPoolExecutor | None = None
        if num_workers > 1:
            threads_per_worker = max(1, num_cores // num_workers)
            self._pool = ProcessPoolExecutor(
                max_workers=num_workers,
                mp_context=multiprocessing.get_context("spawn"),
                initializer=_initialize_worker,
                initargs=(threads_per_worker,),
            )
            # Each submission starts a worker, whose imports then overlap with the preparation of the first trials.
            for _ in range(num_workers):
                self._pool.submit(import_module, "ltta.experiment.resources")

    def run(self, trial_runs: Sequence[tuple[Trial, RunSettings]]) -> Iterator[Trial]:
        """Run each trial with its settings, and yield the finished trials in order of completion.

        Raises:
            UserError: If a worker process dies.
        """
        if self._pool is None:
            for trial, settings in trial_runs:
                yield run_trial(trial, settings)
            return

        try:
            # `submit` raises if a worker has died while it was idle or starting.
            futures = [self._pool.submit(run_trial, trial, settings) for trial, settings in trial_runs]
            for future in as_completed(futures):
                yield future.result()
        except BrokenExecutor as error:
            raise UserError(f"A worker died ({error}). Rerun the command with fewer --workers.") from error

    @override
    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        _resource_cache.clear()
        if self._pool is None:
            return
        if exception_type is not None:
            for process in multiprocessing.active_children():
                process.terminate()
        self._pool.shutdown(cancel_futures=True)


def precompute_embeddings(trial_settings: Sequence[RunSettings]) -> None:
    """Fill the cache once, using every core, so that the workers do not each encode the same images."""
    # Among trials with the same inputs, the views of the trial with the most include those of every other trial.
    settings_by_inputs = {}
    for settings in sorted(trial_settings, key=lambda settings: settings.views or settings.methods[0].views):
        (method,) = settings.methods
        settings_by_inputs[_compute_resource_key(settings), method.name, method.augment] = settings

    for settings in settings_by_inputs.values():
        resources = _get_cached_resources(settings)
        for job in list_jobs(settings, settings.datasets):
            resources.build_task(job)  # caches the text embeddings
            resources.build_stream(job).fill_cache()


def run_trial(trial: Trial, settings: RunSettings) -> Trial:
    """Run a trial's streams, and return the trial with its scores or its first error.

    Messages are appended to `log.txt` in `settings.output_dir`, which must exist.
    """
    start_time = time.perf_counter()
    device = assign_worker_device(settings.device, _get_worker_index())
    settings = settings.model_copy(update={"device": device})
    try:
        with (settings.output_dir / "log.txt").open("a") as log_file, redirect_stderr(log_file):
            jobs = list_jobs(settings, settings.datasets)
            run_result = run_jobs(settings, jobs, resources=_get_cached_resources(settings))
    except (UserError, OSError) as error:
        return trial.with_failure(str(error))
    if run_result.failures:
        return trial.with_failure(run_result.failures[0])
    scores = compute_mean_metrics(run_result.results, METRIC_COLUMNS)
    return trial.with_scores(scores, seconds=time.perf_counter() - start_time)


def _get_cached_resources(settings: RunSettings) -> RunResources:
    """Return the datasets and encoders for `settings`, shared by trials that differ only in method options or views."""
    key = _compute_resource_key(settings)
    if key not in _resource_cache:
        _resource_cache.clear()
        _resource_cache[key] = RunResources(
            settings,
            list_jobs(settings, settings.datasets),
            cache_in_memory=True,
            reference_directory=get_reference_directory(settings.output_dir),
            groups_steps=True,
        )
    return _resource_cache[key]


def _compute_resource_key(settings: RunSettings) -> str:
    stream_settings = settings.model_dump(mode="json", exclude={"methods", "views", "per_set", "output_dir"})
    return compute_fingerprint(stream_settings, [(method.target, method.partner) for method in settings.methods])


def _get_worker_index() -> int:
    # Pool workers are named "SpawnProcess-1", "SpawnProcess-2" and so on. The main process has no suffix.
    _, _, suffix = multiprocessing.current_process().name.partition("-")
    return int(suffix) - 1 if suffix else 0


def _initialize_worker(num_threads: int) -> None:
    install_import_hook()  # The imports of this module that would load torch are lazy, so this precedes them.
    configure_logging()
    # Ctrl-C reaches the whole process group. The parent handles it and terminates the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(num_threads)


def _exit_with_parent() -> None:
    """Exit when the parent does. An orphaned worker would keep its trial's directory locked."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
