"""Command-line arguments of the `ltta` subcommands."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, override
lazy from importlib.metadata import version

from ltta.cli.export_arguments import add_export_arguments
from ltta.cli.label_arguments import add_label_arguments
from ltta.cli.review_arguments import add_review_arguments


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the command line.

    Returns:
        The subcommand's arguments, with its name in `command`. The arguments of `run` are returned unparsed in
        `overrides`, because Hydra parses them.
    """
    if arguments and arguments[0] == "run":
        return argparse.Namespace(command="run", overrides=list(arguments[1:]))

    parser = _build_parser()
    args, extra_arguments = parser.parse_known_args(arguments or ["--help"])
    has_unknown_option = any(argument.startswith("-") for argument in extra_arguments)
    if args.command in ("sweep", "tune") and not has_unknown_option:
        # Overrides may appear before, between or after the options.
        args.overrides += extra_arguments
    elif extra_arguments:
        parser.error(f"unrecognized arguments: {' '.join(extra_arguments)}")
    return args


class _VersionAction(argparse.Action):
    """Prints the installed version. Unlike `action="version"`, it reads the package metadata only when requested."""

    @override
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        print(f"ltta {version('ltta')}")
        parser.exit()


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "ltta", description="Adapt CLIP-style models at test time to long-tailed image streams."
    )
    parser.add_argument("--version", action=_VersionAction, nargs=0, help="show the installed version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    commands.add_parser("run", help="run an experiment, for example: ltta run +exp=demo")
    add_label_arguments(commands.add_parser("label", help="label a directory of images, given only class names"))
    add_review_arguments(commands.add_parser("review", help="correct and audit the labels of a directory in a browser"))
    add_export_arguments(commands.add_parser("export", help="export labels as directories, XMP or Label Studio tasks"))
    _add_sweep_arguments(commands.add_parser("sweep", help="run a hyperparameter sweep locally from a W&B sweep file"))
    _add_tune_arguments(commands.add_parser("tune", help="tune several methods with an equal budget, and compare them"))
    _add_data_arguments(commands.add_parser("data", help="verify or download benchmark datasets"))
    _add_report_arguments(commands.add_parser("report", help="write the tables and figures of one or more runs"))
    return parser


def _add_sweep_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="sweep file, or the name of a built-in sweep such as eta or tda")
    _add_search_arguments(
        parser,
        count_help="number of trials (default: the file's run_cap, the full grid, or 20)",
        default_metric="the file's metric",
    )


def _add_tune_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "example: ltta tune 'methods=[ltta,tda,dota]' 'datasets=[eurosat]' views=1 --count 20"
    _add_search_arguments(parser, count_help="number of trials per method (default: 20)", default_metric="accuracy")
    parser.add_argument(
        "--space",
        type=_parse_search_space,
        action="append",
        default=[],
        metavar="METHOD=FILE",
        help="sweep file with a method's search space; may be repeated "
        "(default: sweeps/METHOD.yaml in --config-dir, or the built-in space)",
    )


def _add_search_arguments(parser: argparse.ArgumentParser, *, count_help: str, default_metric: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="config overrides, as for ltta run")
    parser.add_argument("--count", type=_parse_positive_int, metavar="N", help=count_help)
    parser.add_argument(
        "--metric",
        metavar="COLUMN",
        help=f"column of results.csv that selects the best trial (default: {default_metric})",
    )
    parser.add_argument(
        "--goal",
        choices=("maximize", "minimize"),
        help="direction of --metric (default: maximize accuracies and F1, minimize other columns)",
    )
    parser.add_argument(
        "--config-dir",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="directory with your own configs, such as method/NAME.yaml and sweeps/NAME.yaml",
    )
    parser.add_argument(
        "--workers",
        type=_parse_positive_int,
        metavar="N",
        help="number of parallel trials (default: one per GPU, or one per CPU core up to four)",
    )
    parser.add_argument(
        "--report-on",
        action="append",
        default=[],
        metavar="DATASET",
        help="evaluate the best trial on this dataset; may be repeated",
    )


def _add_data_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="DATASET", help="datasets to verify (default: list all)")
    parser.add_argument(
        "--data-root", type=Path, default=Path("data"), metavar="DIR", help="dataset root directory (default: data)"
    )
    parser.add_argument("--download", action="store_true", help="download the missing files of the named datasets")


def _add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="DIR", help="output_dir of a run, or a directory that contains runs"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="output directory (default: a new directory under outputs/report)"
    )
    parser.add_argument(
        "--baseline",
        metavar="METHOD",
        help="method or label that gains and their paired intervals are measured against (default: zero_shot)",
    )
    parser.add_argument(
        "--quick",
        action="store_true",
        help="write only the figures that ltta run writes, which saves about a second per stream",
    )


def _parse_search_space(text: str) -> tuple[str, Path]:
    method_name, _, path = text.partition("=")
    if not method_name or not path:
        raise argparse.ArgumentTypeError(f"expected METHOD=FILE, got '{text}'")
    return method_name, Path(path).expanduser()


def _parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got '{text}'")
    return int(text)
