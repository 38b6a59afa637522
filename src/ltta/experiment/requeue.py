"""Requeuing of a submitit job that is terminated, preempted or about to time out."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

lazy import submitit
lazy from submitit.core.utils import UncompletedJobError

from ltta.errors import SignalInterrupt, UserError

logger = logging.getLogger(__name__)


@contextmanager
def requeue_on_signal() -> Iterator[None]:
    """Stop the block on SIGTERM or on submitit's timeout signal, and then let submitit requeue the job.

    submitit ignores SIGTERM, and requeues from inside its handler of the timeout signal. Here the block unwinds
    first, so that it releases the output directory and cannot mistake submitit's exception for a failed stream.

    Raises:
        SystemExit: After the job has been requeued.
        UserError: If the job was cancelled, or has used up `hydra.launcher.max_num_timeout`.
    """
    timeout_signal = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG.removeprefix('SIG')}"]
    checkpoint_and_requeue = signal.getsignal(timeout_signal)
    assert callable(checkpoint_and_requeue)
    is_interrupted = False

    def interrupt_once(signal_number: int, _frame: FrameType | None) -> None:
        nonlocal is_interrupted
        # Slurm can send both signals, and the second must not interrupt the requeuing.
        if not is_interrupted:
            is_interrupted = True
            raise SignalInterrupt(signal_number)

    for signal_number in (signal.SIGTERM, timeout_signal):
        signal.signal(signal_number, interrupt_once)
    try:
        yield
    except SignalInterrupt as interrupt:
        resume_hint = " ".join(getattr(interrupt, "__notes__", []))
        if _is_cancelled():
            raise UserError(f"The job was cancelled. {resume_hint}") from interrupt
        logger.info("Stopped by %s. Requeuing the job.", signal.Signals(interrupt.signal_number).name)
        try:
            checkpoint_and_requeue(interrupt.signal_number, None)
        except UncompletedJobError as error:
            raise UserError(
                f"{error} Raise hydra.launcher.timeout_min or hydra.launcher.max_num_timeout. {resume_hint}"
            ) from error
        raise


def is_submitit_job() -> bool:
    """Return whether submitit started this process."""
    return "SUBMITIT_FOLDER" in os.environ


def _is_cancelled() -> bool:
    """Return whether Slurm reports the job as cancelled. `scancel` sends SIGTERM too, and must not requeue."""
    environment = submitit.JobEnvironment()
    if environment.cluster != "slurm":
        return False
    job: submitit.SlurmJob[object] = submitit.SlurmJob(environment.paths.folder, environment.job_id)
    return job.get_info(mode="force").get("State", "").startswith("CANCELLED")
