"""Command-line arguments of `ltta label`."""

import argparse
from pathlib import Path

from ltta.labelling.defaults import DEFAULT_UNSURE_THRESHOLD


def add_label_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `ltta label` to its subparser."""
    parser.add_argument("image_directory", type=Path, metavar="DIR", help="directory of images, searched recursively")
    parser.add_argument(
        "--classes",
        nargs="+",
        metavar="FILE|NAME",
        help="class names, a file with one name per line, or a table with the columns class and description "
        "(default: the classes of --state)",
    )
    parser.add_argument(
        "--closed-set",
        action=argparse.BooleanOptionalAction,
        help="give every image a listed class, instead of (none) for an image of something else "
        "(default: the mode of --state, or off)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("labels.csv"),
        metavar="FILE",
        help="output table, .csv or .jsonl (default: labels.csv)",
    )
    parser.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="file that stores the adapted state; later calls label only new or changed images",
    )
    parser.add_argument(
        "--examples",
        type=Path,
        action="append",
        default=[],
        metavar="DIR|TABLE",
        help="labelled examples, or an edited copy of the output table (--out itself is always read); may be repeated",
    )
    parser.add_argument(
        "--rename",
        action="append",
        default=[],
        metavar="OLD=NEW",
        help="move the corrections of a former class to one of --classes; may be repeated",
    )
    parser.add_argument(
        "--template",
        action="append",
        metavar="TEXT",
        help="prompt template, with {} for the class name; may be repeated "
        "(default: 'a photo of a {}.', and for siglip2_b16 also '{}')",
    )
    add_unsure_argument(parser)
    parser.add_argument(
        "--online", action="store_true", help="label the images in path order, each using only the preceding images"
    )
    parser.add_argument(
        "--relabel", action="store_true", help="with --state, also predict new labels for previously labelled images"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace the output files without reading your edits from them"
    )
    parser.add_argument("--no-gallery", dest="gallery", action="store_false", help="do not write the HTML gallery")
    _add_model_arguments(parser)


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model options")
    group.add_argument("--method", metavar="NAME", help="adaptation method (default: auto)")
    add_config_directory_argument(group)
    group.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="override a method setting, for example partner=none; may be repeated",
    )
    group.add_argument(
        "--backbone", metavar="NAME", help="vision-language model (default: that of --state or --prior, or siglip2_b16)"
    )
    group.add_argument(
        "--weights", type=Path, metavar="FILE", help="local weights file of --backbone, which then defaults to vit_b16"
    )
    group.add_argument("--prior", type=Path, metavar="FILE", help="label prior saved by a GLA experiment")
    group.add_argument(
        "--model", type=Path, metavar="DIR", help="model trained by a GLA experiment; replaces --classes"
    )
    add_runtime_arguments(group)


def add_unsure_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--unsure`."""
    parser.add_argument(
        "--unsure",
        type=_parse_probability,
        default=DEFAULT_UNSURE_THRESHOLD,
        metavar="P",
        help="mark labels whose confidence is below P as unsure (default: %(default)s)",
    )


def add_config_directory_argument(group: argparse._ActionsContainer) -> None:
    """Add `--config-dir`, which a command needs to open a state of an external method."""
    group.add_argument(
        "--config-dir",
        dest="config_directories",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="directory with the config of your own method, method/NAME.yaml; may be repeated",
    )


def add_runtime_arguments(group: argparse._ActionsContainer) -> None:
    """Add the options that describe the machine."""
    group.add_argument(
        "--precision",
        default="auto",
        metavar="NAME",
        help="encoder precision: auto (default), fp32, fp16, bf16 or int8",
    )
    group.add_argument("--device", default="auto", metavar="NAME", help="auto (default), cpu, cuda, cuda:1 or mps")
    group.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="embedding cache (default: the user cache directory)"
    )


def _parse_probability(text: str) -> float:
    is_unsigned_decimal = text.replace(".", "", 1).isdecimal()
    if not is_unsigned_decimal or float(text) > 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, got '{text}'")
    return float(text)
