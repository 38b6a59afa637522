"""Command-line arguments of `ltta export`."""

import argparse
from pathlib import Path

from ltta.cli.label_arguments import add_config_directory_argument, add_runtime_arguments

FORMAT_OPTIONS = {
    "directories": ("mode", "validation", "seed"),
    "xmp": ("sidecar_names",),
    "label-studio": ("url_prefix",),
}
"""The options that apply to only one format, named as the parameters of its `Exporter` method."""


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ltta export` to its subparser."""
    parser.epilog = "example: ltta export photos --state photos.state --format directories --out dataset"
    parser.add_argument("image_directory", type=Path, metavar="DIR", help="directory of labelled images")
    parser.add_argument("--state", type=Path, required=True, metavar="FILE", help="state written by ltta label --state")
    parser.add_argument("--format", required=True, choices=FORMAT_OPTIONS, help="what to write")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="output directory; for xmp, pass the image directory to write the sidecars beside the images",
    )
    _add_selection_arguments(parser)
    _add_format_arguments(parser)
    _add_model_arguments(parser)


def _add_selection_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("selection")
    group.add_argument(
        "--min-confidence", type=float, default=0, metavar="P", help="exclude predictions with a confidence below P"
    )
    group.add_argument("--reviewed-only", action="store_true", help="export only corrected and confirmed images")
    group.add_argument(
        "--none-class", metavar="NAME", help="export the images labelled (none) as this class (default: exclude them)"
    )
    group.add_argument(
        "--predict-missing",
        action="store_true",
        help="predict the labels that the state lacks, without storing them (default: exclude those images)",
    )
    group.add_argument(
        "--table",
        dest="tables",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="label table to check for edits that are not in the state; may be repeated "
        "(default: those in the working directory and beside the state)",
    )
    group.add_argument("--ignore-table-edits", action="store_true", help="export even if a table has such edits")


def _add_format_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("--format directories")
    group.add_argument("--mode", choices=("copy", "symlink", "hardlink"), help="how to add each image (default: copy)")
    group.add_argument(
        "--validation",
        type=float,
        metavar="FRACTION",
        help="split into train and val, with this fraction of each class in val and near-duplicates on one side",
    )
    group.add_argument("--seed", type=int, metavar="N", help="seed of the split (default: 0)")

    parser.add_argument_group("--format xmp").add_argument(
        "--sidecar-names",
        choices=("auto", "digikam", "lightroom"),
        help="a.jpg.xmp (digikam), a.xmp (lightroom), or those that exist and otherwise a.jpg.xmp (auto, the default)",
    )
    parser.add_argument_group("--format label-studio").add_argument(
        "--url-prefix", metavar="URL", help="URL of the image directory (default: Label Studio's local file storage)"
    )


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model options, as in ltta label")
    add_config_directory_argument(group)
    add_runtime_arguments(group)
