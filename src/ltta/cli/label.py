"""The `ltta label` command."""

import argparse
import logging
import shlex
from functools import partial
from itertools import islice

import yaml

from ltta.cli.label_state import check_state_exists, format_state_command
from ltta.data.class_names import NONE_LABEL
from ltta.errors import SignalInterrupt, UserError
from ltta.labelling.class_names import parse_classes
from ltta.labelling.config import (
    LabellerConfig,
    create_runtime_settings,
    create_trained_model_config,
    create_zero_shot_config,
)
from ltta.labelling.defaults import DEFAULT_METHOD
from ltta.labelling.directory import ConfigFactory, DirectoryOptions, label_directory
from ltta.labelling.outputs import OutputFiles
from ltta.labelling.result import DirectoryResult, format_file_counts

logger = logging.getLogger(__name__)

# The options that a trained model determines itself.
_ZERO_SHOT_OPTIONS = ("template", "method", "backbone", "prior", "set", "rename")
_MAX_PRINTED_SKIPPED_FILES = 10
_MAX_PRINTED_CLASSES = 5


def run_command(args: argparse.Namespace) -> None:
    """Label a directory of images and print a summary."""
    create_config = _parse_model_options(args)
    runtime = create_runtime_settings(precision=args.precision, device=args.device, cache_dir=args.cache_dir)
    outputs = OutputFiles(table_path=args.out, include_gallery=args.gallery, overwrite=args.overwrite)
    options = DirectoryOptions(
        image_directory=args.image_directory,
        outputs=outputs,
        state_path=args.state,
        example_sources=args.examples,
        renames=dict(_parse_rename(text) for text in args.rename),
        config_directories=args.config_directories,
        confidence_threshold=args.unsure,
        online=args.online,
        relabel=args.relabel,
    )
    try:
        result = label_directory(options, create_config, runtime)
    except SignalInterrupt as interrupt:
        interrupt.add_note("Rerun the command to resume; the embeddings computed so far are cached.")
        raise
    _print_summary(result, outputs)
    if args.state is None:
        print(f"To correct them, edit {outputs.table_path} and rerun the command, or add --state FILE for ltta review.")
    else:
        print(f"To correct them in a browser: {format_state_command('review', args)}")


def _parse_model_options(args: argparse.Namespace) -> ConfigFactory:
    """Check the options that select the classes and the model, and return a function that creates their config."""
    if args.classes and args.model:
        raise UserError("Pass either --classes or --model. A trained model defines its own classes.")
    if not args.classes and not args.model:
        if args.state is None:
            raise UserError("--classes is missing. Pass the class names, or a file with one name per line.")
        check_state_exists(args)

    if args.model:
        for option in _ZERO_SHOT_OPTIONS:
            if getattr(args, option):
                raise UserError(f"--{option} cannot be combined with --model, which defines all settings. Remove it.")
        if args.closed_set is False:
            raise UserError("--no-closed-set cannot be combined with --model, which cannot reject images. Remove it.")
        return lambda _: create_trained_model_config(args.model, weights_path=args.weights)

    classes = parse_classes(args.classes) if args.classes else {}
    create_config = partial(
        create_zero_shot_config,
        templates=args.template or (),
        method=args.method or DEFAULT_METHOD,
        config_directories=args.config_directories,
        method_overrides=dict(_parse_setting(text) for text in args.set),
        backbone_name=args.backbone or None,
        weights_path=args.weights,
        prior_path=args.prior,
        closed_set=args.closed_set,
    )

    def create_config_for_state(stored_config: LabellerConfig | None) -> LabellerConfig:
        if stored_config is None:
            logger.info("Loading the libraries and models.")
        if stored_config is None or classes:
            return create_config(classes, stored_config=stored_config)
        if any(getattr(args, option) for option in (*_ZERO_SHOT_OPTIONS, "weights")):
            return create_config(stored_config.get_classes(), stored_config=stored_config)
        return stored_config if args.closed_set is None else stored_config.with_closed_set(args.closed_set)

    return create_config_for_state


def _parse_setting(text: str) -> tuple[str, object]:
    """Parse one value of `--set` into a key and a YAML value."""
    key, separator, value = text.partition("=")
    if not key or not separator:
        raise UserError(f"Cannot parse --set {text}. Expected KEY=VALUE.")
    # PyYAML would parse a float without a decimal point, such as 1e-4, as a string.
    is_float = value[:1].isdigit() and not value.isdigit()
    try:
        return key, float(value) if is_float else yaml.safe_load(value)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"Cannot parse --set {text}. Expected KEY=VALUE.") from error


def _parse_rename(text: str) -> tuple[str, str]:
    """Parse one value of `--rename` into the former and the new class name."""
    old_name, _, new_name = text.partition("=")
    if not old_name.strip() or not new_name.strip():
        raise UserError(f"Cannot parse --rename {text}. Expected OLD=NEW.")
    return old_name.strip(), new_name.strip()


def _print_summary(result: DirectoryResult, outputs: OutputFiles) -> None:
    for path, reason in islice(result.skip_reasons.items(), _MAX_PRINTED_SKIPPED_FILES):
        print(f"Skipped {path!r}: {reason}.")

    skipped_list_note = f" (listed in {outputs.skipped_list_path})" if result.skip_reasons else ""
    print(
        f"Labelled: {len(result.rows):,} ({result.new_file_count:,} new). "
        f"Unsure: {result.count_unsure():,}. "
        f"Different from zero-shot: {result.count_zero_shot_disagreements():,}. "
        f"Skipped: {len(result.skip_reasons):,}{skipped_list_note}."
    )
    if result.other_file_counts:
        print(f"Not images: {result.other_file_counts.total():,} ({format_file_counts(result.other_file_counts)}).")
    _print_corrections(result, outputs)

    class_counts = result.count_per_class()
    if none_count := class_counts.pop(NONE_LABEL, 0):
        print(f"Of no listed class, labelled {NONE_LABEL}: {none_count:,}.")
    if most_common := class_counts.most_common(_MAX_PRINTED_CLASSES):
        print("Most common:", ", ".join(f"{name} {count:,}" for name, count in most_common))

    gallery_note = f". To see them, open {outputs.gallery_path}" if outputs.include_gallery else ""
    print(f"Labels: {outputs.table_path}{gallery_note}")


def _print_corrections(result: DirectoryResult, outputs: OutputFiles) -> None:
    review = result.review
    if review.read_count or result.correction_counts or review.previous_checksums:
        print(
            f"Corrections read: {review.read_count:,} "
            f"({review.new_count:,} new, {review.withdrawn_count:,} withdrawn). "
            f"Corrections in total: {result.correction_counts.total():,}. "
            f"Labels changed: {review.count_changed_labels(result.rows):,}."
        )
    for class_name, count in result.count_inactive_corrections().items():
        print(
            f"Inactive corrections of the removed class '{class_name}': {count:,}. "
            f"To use them, add the class again, or pass --rename {shlex.quote(f'{class_name}=NEW_NAME')}."
        )
    if orphaned_records := result.user_data.orphaned_records:
        print(f"Edited rows whose image is missing: {len(orphaned_records):,} (kept in {outputs.orphan_table_path}).")
