"""What `ltta label`, `ltta review` and `ltta export` share about the `--state` that connects them."""

import argparse
import shlex
from typing import Any

from ltta.errors import UserError


def check_state_exists(args: argparse.Namespace) -> None:
    """Raise `UserError`, with the command that creates the state, if `args.state` does not exist."""
    if not args.state.expanduser().exists():
        raise UserError(
            f"Cannot read the state {args.state}: it does not exist. Check the path, or create it with: "
            f"{format_state_command('label', args)} --classes FILE"
        )


def format_state_command(command: str, args: argparse.Namespace) -> str:
    """Return the command line that runs `command` on the images, the state, the configs and the cache of `args`."""
    arguments = ["ltta", command, args.image_directory, "--state", args.state]
    for directory in args.config_directories:
        arguments += ["--config-dir", directory]
    if args.cache_dir is not None:
        arguments += ["--cache-dir", args.cache_dir]
    return shlex.join(map(str, arguments))


def get_model_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the model options as the keyword arguments with which `Review` and `Exporter` open a state."""
    return {name: getattr(args, name) for name in ("config_directories", "precision", "device", "cache_dir")}
