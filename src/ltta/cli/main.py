"""Entry point of the `ltta` command."""

import io
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from types import FrameType

from ltta.cli.arguments import parse_arguments
from ltta.errors import SignalInterrupt, UserError, format_out_of_memory_error, is_out_of_memory_error
lazy from ltta.utils.logging import configure_logging
lazy from ltta.utils.startup import install_import_hook

# Shell convention: a process terminated by signal N exits with 128 + N.
_SIGNAL_EXIT_CODE_BASE = 128


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a subcommand, and report expected failures as a one-line message without a traceback.

    Args:
        arguments: Command-line arguments without the program name. Defaults to `sys.argv[1:]`.

    Raises:
        SystemExit: With code 1 after a user, I/O or out-of-memory error, 2 after a usage error, and 128 plus the
            signal number after SIGINT or SIGTERM.
    """
    args = parse_arguments(sys.argv[1:] if arguments is None else arguments)
    _configure_process()
    try:
        command_module = import_module(f"ltta.cli.{args.command}")
        command_module.run_command(args)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory_error(error):
            raise
        sys.exit(f"Error: {format_out_of_memory_error(error)}")
    except SignalInterrupt as interrupt:
        resume_hints = getattr(interrupt, "__notes__", [])
        print("\nStopped.", *resume_hints, file=sys.stderr)
        sys.exit(_SIGNAL_EXIT_CODE_BASE + interrupt.signal_number)


def _configure_process() -> None:
    install_import_hook()
    configure_logging()
    # Class names may contain characters that the terminal's encoding cannot represent.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, _handle_signal)


def _handle_signal(signal_number: int, _frame: FrameType | None) -> None:
    raise SignalInterrupt(signal_number)
