"""Thread and process pools that preprocess images ahead of an encoder."""

import multiprocessing
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch.utils.data import DataLoader

_PREFETCHED_RESULTS_PER_THREAD = 2
_MIN_WORKERS = 3
_MAX_WORKERS = 32
# With fewer groups, starting a worker process takes more time than it saves.
_MIN_GROUPS_PER_WORKER = 2
# `DataLoader` prefetches two results per worker, and the consumer holds some too.
_PREFETCHED_RESULTS_PER_WORKER = 4


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> Iterator[Result]:
    """Yield `function(item)` in order, with bounded prefetching. Closing the iterator cancels the pending calls."""
    executor = ThreadPoolExecutor(max_workers=thread_count)
    try:
        yield from executor.map(function, items, buffersize=_PREFETCHED_RESULTS_PER_THREAD * thread_count)
    finally:
        executor.shutdown(cancel_futures=True)


def choose_worker_count(device: torch.device, *, group_count: int, bytes_per_group: int) -> int:
    """Return the number of preprocessing worker processes, or 0 if threads should be used instead.

    Only a GPU needs processes: the GIL makes threads too slow to saturate it.

    Args:
        device: The encoder's device.
        group_count: The number of image groups to preprocess.
        bytes_per_group: The size of one group's pixels, which are transferred through shared memory.
    """
    if device.type != "cuda" or sys.platform != "linux":
        return 0
    if multiprocessing.current_process().daemon:
        return 0  # a daemonic process cannot have children

    # Containers often have only 64 MB of shared memory.
    shared_memory_limit = shutil.disk_usage("/dev/shm").free // (_PREFETCHED_RESULTS_PER_WORKER * bytes_per_group)
    core_limit = torch.get_num_threads() - 1
    workload_limit = group_count // _MIN_GROUPS_PER_WORKER
    worker_count = min(shared_memory_limit, core_limit, workload_limit, _MAX_WORKERS)
    return worker_count if worker_count >= _MIN_WORKERS else 0


def map_in_processes[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], worker_count: int, device: torch.device
) -> Iterator[Result]:
    """Return an iterator of `function(item)` in order. If `device` is a CUDA device, result tensors are pinned."""
    is_cuda = device.type == "cuda"
    loader: DataLoader[Item] = DataLoader(
        items,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=function,  # type: ignore[arg-type]
        num_workers=worker_count,
        # Spawned workers would each import torch and run the caller's script again.
        multiprocessing_context="fork",
        worker_init_fn=_ignore_sigint,
        pin_memory=is_cuda,
        # Without a generator, `DataLoader` draws its base seed from the global RNG.
        generator=torch.Generator(),
    )
    # The pinning thread uses the CUDA device that is current when the iterator is created. -1 changes nothing.
    with torch.cuda.device(device if is_cuda else -1):
        return iter(loader)


def _ignore_sigint(worker_id: int) -> None:
    """Leave the handling of Ctrl-C to the parent process."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
