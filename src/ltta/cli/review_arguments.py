"""Command-line arguments of `ltta review`."""

import argparse
from pathlib import Path

from ltta.cli.label_arguments import add_config_directory_argument, add_runtime_arguments, add_unsure_argument

_MAX_PORT = 65535


def add_review_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ltta review` to its subparser."""
    parser.add_argument("image_directory", type=Path, metavar="DIR", help="directory of images, searched recursively")
    parser.add_argument(
        "--state", type=Path, required=True, metavar="FILE", help="state file written by ltta label --state"
    )
    parser.add_argument(
        "--port", type=_parse_port, default=0, metavar="N", help="port on 127.0.0.1 (default: any free port)"
    )
    parser.add_argument("--no-browser", dest="browser", action="store_false", help="only print the address")
    add_unsure_argument(parser)
    group = parser.add_argument_group("model options")
    add_config_directory_argument(group)
    add_runtime_arguments(group)


def _parse_port(text: str) -> int:
    if not text.isdecimal() or int(text) > _MAX_PORT:
        raise argparse.ArgumentTypeError(f"expected a port from 0 to {_MAX_PORT}, got '{text}'")
    return int(text)
