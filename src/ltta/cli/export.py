"""The `ltta export` command."""

import argparse
from itertools import islice
from typing import Any

from ltta.cli.export_arguments import FORMAT_OPTIONS
from ltta.cli.label_state import check_state_exists, get_model_options
from ltta.errors import SignalInterrupt, UserError
from ltta.exporting.result import ExportResult
from ltta.labelling.result import format_file_counts
lazy from ltta.exporting.exporter import Exporter
lazy from ltta.exporting.label_studio import CONFIG_FILE_NAME, TASKS_FILE_NAME

_MAX_PRINTED_FAILURES = 20


def run_command(args: argparse.Namespace) -> None:
    """Export the labels of a directory and print a summary."""
    format_options = _parse_format_options(args)
    check_state_exists(args)
    exporter = Exporter(
        args.image_directory,
        args.state,
        min_confidence=args.min_confidence,
        reviewed_only=args.reviewed_only,
        none_class=args.none_class,
        predict_missing=args.predict_missing,
        tables=args.tables,
        ignore_table_edits=args.ignore_table_edits,
        **get_model_options(args),
    )
    try:
        if args.format == "directories":
            result = exporter.write_directories(args.out, **format_options)
        elif args.format == "xmp":
            result = exporter.write_xmp(args.out, **format_options)
        else:
            result = exporter.write_label_studio(args.out, **format_options)
    except SignalInterrupt as interrupt:
        interrupt.add_note("The export is incomplete. Rerun the command to finish it.")
        raise

    _print_summary(result, args)
    if args.format == "label-studio":
        _print_import_steps(args)
    if result.failures:
        raise UserError(
            f"Sidecars that could not be updated: {len(result.failures):,}. Repair or remove them, and export again."
        )


def _parse_format_options(args: argparse.Namespace) -> dict[str, Any]:
    """Return the format-specific options that were passed, after checking that they belong to `--format`."""
    options = {}
    for format_name, option_names in FORMAT_OPTIONS.items():
        for name in option_names:
            if getattr(args, name) is None:
                continue
            if format_name != args.format:
                raise UserError(f"--{name.replace('_', '-')} applies only to --format {format_name}. Remove it.")
            options[name] = getattr(args, name)
    if "seed" in options and "validation" not in options:
        raise UserError("--seed applies only to a split. Add --validation, or remove --seed.")
    return options


def _print_summary(result: ExportResult, args: argparse.Namespace) -> None:
    for path, reason in islice(result.failures.items(), _MAX_PRINTED_FAILURES):
        print(f"Not updated {path!r}: {reason}.")
    split_note = f" ({format_file_counts(result.split_counts)})" if result.split_counts else ""
    print(f"Exported: {result.class_counts.total():,}{split_note}. Classes: {len(result.class_counts):,}.")
    if result.excluded_counts:
        print(f"Excluded: {result.excluded_counts.total():,} ({format_file_counts(result.excluded_counts)}).")
    changes = result.file_changes
    print(
        f"Files in {args.out}: {changes.written_count:,} written, {changes.unchanged_count:,} unchanged, "
        f"{changes.removed_count:,} removed."
    )


def _print_import_steps(args: argparse.Namespace) -> None:
    print(f"Create a project with the config {args.out / CONFIG_FILE_NAME}, and import {args.out / TASKS_FILE_NAME}.")
    if args.url_prefix is None:
        image_directory = args.image_directory.resolve()
        print(
            "To show the images, start Label Studio with LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
            f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={image_directory.parent}, and add {image_directory} to the "
            "project as a local source storage without syncing it."
        )
