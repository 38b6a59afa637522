"""Exceptions that the command line reports as a short message instead of a traceback."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import NoReturn

_OUT_OF_MEMORY_MESSAGE = (
    "Out of memory. Close other programs, or use fewer views or classes, a smaller backbone or another device."
)
# torch and OpenVINO report a failed allocation as a RuntimeError, and so does Python when it cannot start a thread.
_OUT_OF_MEMORY_PATTERN = re.compile(
    r"(CUDA|CUDA error:|HIP|MPS backend) out of memory"
    r"|(CUBLAS|CUDNN|CUSOLVER)_STATUS_ALLOC_FAILED"
    r"|DefaultCPUAllocator: (can't allocate|not enough) memory"
    r"|Failed to allocate \d+ bytes of memory"  # OpenVINO
    r"|Cannot allocate memory"  # ENOMEM, as from mmap
    r"|std::bad_alloc"
    r"|^can't start new thread"
)


class UserError(Exception):
    """An error that the user can fix. Its message names the cause and the remedy."""


class SignalInterrupt(BaseException):
    """Raised on SIGINT or SIGTERM. Without it, Lightning would exit with status 0 on SIGTERM."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> UserError:
    """Create the error for a name that is not in `valid_names`, suggesting the closest match.

    Args:
        kind: What the name refers to, such as "method".
        name: The invalid name.
        valid_names: The names to list in the message.
    """
    sorted_names = sorted(valid_names)
    close_matches = get_close_matches(name.lower(), sorted_names, n=1)
    suggestion = f" Did you mean '{close_matches[0]}'?" if close_matches else ""
    return UserError(f"Unknown {kind} '{name}'.{suggestion} Choose from: {', '.join(sorted_names)}.")


def is_out_of_memory_error(error: BaseException) -> bool:
    """Return whether `error` reports a failed memory allocation."""
    if isinstance(error, MemoryError):
        return True
    return isinstance(error, RuntimeError) and _OUT_OF_MEMORY_PATTERN.search(str(error)) is not None


def format_out_of_memory_error(error: BaseException) -> str:
    """Return the remedy for a failed memory allocation, followed by the first line of the allocator's message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{_OUT_OF_MEMORY_MESSAGE} Cause: {first_line or type(error).__name__}"


def raise_error(error: Exception) -> NoReturn:
    """Raise `error`. This is the default of `on_error` callbacks."""
    raise error
