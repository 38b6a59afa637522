"""Log messages and progress bars. Both go to standard error, so that tables on standard output can be piped."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, override

from tqdm import tqdm

_TERMINAL_REFRESH_SECONDS = 0.2
_LOG_FILE_REFRESH_SECONDS = 15

# None shows progress bars only on a terminal.
_progress_bars_enabled: ContextVar[bool | None] = ContextVar("progress_bars_enabled", default=None)


class ProgressBar(tqdm):
    """A tqdm bar that obeys `show_progress_bars`, and that leaves the state of the host process unchanged."""

    # tqdm's monitor is a thread that outlives the bar.
    monitor_interval = 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        is_enabled = _progress_bars_enabled.get()
        if is_enabled is None:
            is_enabled = _is_terminal()
        if not is_enabled:
            kwargs["disable"] = True
        super().__init__(*args, **kwargs)


# tqdm's default lock comes from `multiprocessing`, and creating it fixes the start method of the process.
ProgressBar.set_lock(threading.RLock())


class _TqdmHandler(logging.Handler):
    """Writes to the current `sys.stderr` without overwriting an active progress bar."""

    @override
    def emit(self, record: logging.LogRecord) -> None:
        ProgressBar.write(self.format(record), file=sys.stderr)


def configure_logging() -> None:
    """Print the package's log messages from level INFO up, and show progress bars even if standard error is a file.

    Only entry points call this, never the Python API. Calling it again has no effect.
    """
    logger = logging.getLogger("ltta")
    if not any(isinstance(handler, _TqdmHandler) for handler in logger.handlers):
        logger.addHandler(_TqdmHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    _progress_bars_enabled.set(True)


@contextmanager
def show_progress_bars(enabled: bool | None) -> Iterator[None]:
    """Turn progress bars on or off in the current thread or task, for the duration of the block.

    None keeps the current setting. By default, bars are shown only if standard error is a terminal.
    """
    with _progress_bars_enabled.set(_progress_bars_enabled.get() if enabled is None else enabled):
        yield


def create_progress_bar(description: str, total: int | None, unit: str = "image", **tqdm_options: Any) -> tqdm:
    """Create a progress bar that appears after one second, and refreshes rarely if standard error is a file."""
    if _is_terminal():
        tqdm_options.update(mininterval=_TERMINAL_REFRESH_SECONDS)
    else:
        tqdm_options.update(mininterval=_LOG_FILE_REFRESH_SECONDS, position=0)
    # Without the monitor thread, only `miniters=1` keeps the bar current after the rate drops.
    return ProgressBar(
        desc=description, total=total, unit=unit, leave=False, delay=1, smoothing=0.05, miniters=1, **tqdm_options
    )


def _is_terminal() -> bool:
    # A Windows GUI program has no standard error.
    return sys.stderr is not None and sys.stderr.isatty()
