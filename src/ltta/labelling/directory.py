"""Labelling a directory of images from start to end, as `ltta label` does."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ltta.data.image_io import IMAGE_EXTENSIONS, DirectoryScan, scan_directory
from ltta.errors import UserError
from ltta.labelling.config import LabellerConfig
from ltta.labelling.examples import ExampleSource, read_example_source
from ltta.labelling.outputs import OutputFiles, PreviousTables
from ltta.labelling.result import DirectoryResult, format_file_counts
from ltta.labelling.user_data import collect_user_data
lazy from ltta.labelling.job import DirectoryLabellingJob
lazy from ltta.labelling.review import apply_review
lazy from ltta.labelling.session import LabellingSession
lazy from ltta.labelling.state import load_label_state, lock_state_file, save_label_state
lazy from ltta.settings.run import RuntimeSettings

logger = logging.getLogger(__name__)

type ConfigFactory = Callable[[LabellerConfig | None], LabellerConfig]
"""Creates the config of a call, given that of its state file, or None if there is none."""

_MAX_IMAGES = 1_000_000
_MAX_LOGGED_CLASS_NAMES = 6
_MAX_LOGGED_SKIPPED_FILES = 10


@dataclass(frozen=True, kw_only=True)
class DirectoryOptions:
    """The inputs and outputs of `label_directory`.

    Attributes:
        image_directory: The directory to search recursively for images.
        outputs: The files to write.
        state_path: The state file to resume from and to update.
        example_sources: Directories and tables of labelled examples or corrections.
        renames: The new name of each class to rename, by its former name.
        config_directories: Directories with the configs of external methods.
        confidence_threshold: Labels with a lower confidence are marked as unsure.
        online: Whether to label the images in path order, each using only the preceding images.
        relabel: Whether to predict again for images that the state has a label for.
    """

    image_directory: Path
    outputs: OutputFiles
    state_path: Path | None
    example_sources: Sequence[Path]
    renames: Mapping[str, str]
    config_directories: Sequence[Path]
    confidence_threshold: float
    online: bool
    relabel: bool


def label_directory(
    options: DirectoryOptions, create_config: ConfigFactory, runtime: RuntimeSettings
) -> DirectoryResult:
    """Label the images in a directory, and write the state and the output files.

    Args:
        options: The inputs and outputs.
        create_config: It imports torch, so it is called only after the paths in `options` have been checked.
        runtime: The device, precision and cache directory.

    Raises:
        UserError: If an input is invalid, if no image is readable, if another process is using the state file, or if
            writing the outputs would lose the user's data.
    """
    scan = _scan_image_directory(options.image_directory)
    options.outputs.check_paths(options.state_path)

    with nullcontext() if options.state_path is None else lock_state_file(options.state_path):
        previous_tables = options.outputs.read_previous_tables()
        sources = _read_sources(options, previous_tables)
        session, config = _resume_or_create_session(options, create_config, runtime)
        _log_inputs(len(scan.image_paths), config)
        if options.online:
            session.check_causal()

        job = DirectoryLabellingJob(session, scan.image_paths)
        known_digests = set(session.predicted_labels)
        review = apply_review(
            job,
            config=config,
            sources=sources,
            requested_renames=options.renames,
            image_directory=options.image_directory,
        )
        job.label_images(online=options.online, relabel=options.relabel)
        job.check_any_image_readable()
        # The state is written first. If the table is then not replaced, reading its edits again changes nothing.
        if options.state_path is not None:
            save_label_state(options.state_path, session.export_state())

        rows = job.create_rows(options.image_directory)
        result = DirectoryResult(
            image_directory=options.image_directory,
            class_names=config.class_names,
            can_reject=session.can_reject(),
            images=job.images,
            rows=rows,
            skip_reasons=_format_skip_reasons(scan.skip_reasons | job.skip_reasons, options.image_directory),
            other_file_counts=scan.other_file_counts,
            review=review,
            correction_counts=Counter(session.corrections.labels.values()),
            user_data=collect_user_data(previous_tables.table, previous_tables.orphan_table, rows),
            new_file_count=sum(row.digest not in known_digests for row in rows),
            confidence_threshold=options.confidence_threshold,
        )
        options.outputs.write(result, previous_tables, runtime.cache_dir)
    return result


def _scan_image_directory(image_directory: Path) -> DirectoryScan:
    if not image_directory.is_dir():
        raise UserError(f"{image_directory} is not a directory. Pass the directory that contains the images.")
    scan = scan_directory(image_directory, max_image_count=_MAX_IMAGES)
    if not scan.image_paths:
        for path, reason in islice(scan.skip_reasons.items(), _MAX_LOGGED_SKIPPED_FILES):
            logger.warning("Skipped %s: %s.", path, reason)
        other_files = f" Other files: {format_file_counts(scan.other_file_counts)}." if scan.other_file_counts else ""
        extensions = " ".join(sorted(IMAGE_EXTENSIONS))
        raise UserError(f"Found no images under {image_directory}.{other_files} Supported extensions: {extensions}")
    if len(scan.image_paths) > _MAX_IMAGES:
        raise UserError(
            f"{image_directory} contains more than {_MAX_IMAGES:,} images. "
            "Label one subdirectory at a time, with the same --state."
        )
    return scan


def _read_sources(options: DirectoryOptions, previous_tables: PreviousTables) -> list[ExampleSource]:
    """Return the values of `--examples`, followed by the previous tables, whose edits take precedence."""
    tables = [table for table in (previous_tables.orphan_table, previous_tables.table) if table is not None]
    table_paths = {table.path.resolve() for table in tables}
    example_paths = [path for path in options.example_sources if path.resolve() not in table_paths]
    return [*(read_example_source(path, options.image_directory) for path in example_paths), *tables]


def _resume_or_create_session(
    options: DirectoryOptions, create_config: ConfigFactory, runtime: RuntimeSettings
) -> tuple[LabellingSession, LabellerConfig]:
    """Return a session with the stored classes, and this call's config with the stored values that override it."""
    if options.state_path is None or not options.state_path.exists():
        session = LabellingSession(create_config(None), runtime)
        return session, session.config

    state = load_label_state(options.state_path, options.config_directories)
    config = create_config(state.config).with_weights_hash()
    mismatch = config.find_mismatch(state.config)
    if mismatch is not None:
        raise UserError(
            f"{options.state_path} was created with {mismatch}. Use the original options, or choose another --state, "
            "which takes over the corrections in the label table."
        )

    # A later release may have other defaults. An external method's config is the user's, so changes to it apply.
    config = replace(config, framing=state.config.framing)
    if config.method_source_hash is None:
        config = replace(config, method_settings=state.config.method_settings)
    elif config.method_settings != state.config.method_settings:
        logger.warning(
            "The config of the method %s has changed. Only the corrections are kept.", config.method_settings.name
        )
        state = state.without_method_state()

    stored_config = replace(
        state.config,
        method_settings=config.method_settings,
        backbone_name=config.backbone_name,
        weights_path=config.weights_path,
        model_directory=config.model_directory,
    )
    return LabellingSession.from_state(replace(state, config=stored_config), runtime), config


def _log_inputs(num_images: int, config: LabellerConfig) -> None:
    class_names = config.class_names
    class_preview = ", ".join(class_names[:_MAX_LOGGED_CLASS_NAMES])
    if len(class_names) > _MAX_LOGGED_CLASS_NAMES:
        class_preview += ", …"
    logger.info(
        f"Images: {num_images:,}. Classes: {len(class_names):,} ({class_preview}). Backbone: {config.backbone_name}."
    )


def _format_skip_reasons(skip_reasons: Mapping[Path, str], image_directory: Path) -> dict[str, str]:
    return {path.relative_to(image_directory).as_posix(): reason for path, reason in sorted(skip_reasons.items())}
