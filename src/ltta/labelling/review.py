"""Applying the user's review to a session: the new class list, edited label tables and examples."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ltta.cache.file_hashes import hash_image_files
from ltta.data.class_names import NONE_LABEL, is_none_label, normalize_class_name
from ltta.data.custom import NamedSample
from ltta.data.image_io import ImageRecord
from ltta.errors import UserError, make_unknown_name_error
from ltta.labelling.config import LabellerConfig
from ltta.labelling.corrections import index_class_names
from ltta.labelling.edits import Edit, apply_edits, detect_renames, extract_edits
from ltta.labelling.examples import ExampleSource
from ltta.labelling.identification import RecordIdentifier
from ltta.labelling.job import DirectoryLabellingJob
from ltta.labelling.label import apply_correction
from ltta.labelling.result import ReviewResult
from ltta.labelling.row_id import compute_checksum
from ltta.labelling.session import LabellingSession
from ltta.labelling.table_reader import LabelTable

logger = logging.getLogger(__name__)

_MAX_LOGGED_EDITS = 5


def apply_review(
    job: DirectoryLabellingJob,
    *,
    config: LabellerConfig,
    sources: Sequence[ExampleSource],
    requested_renames: Mapping[str, str],
    image_directory: Path,
) -> ReviewResult:
    """Convert the job's session to the classes of `config`, and make it learn the edits in `sources`.

    Args:
        job: Has the session with the stored classes, and the directory's files.
        config: The config of this call.
        sources: Examples and label tables, in ascending order of precedence. The tables' records are identified.
        requested_renames: The new name of each class to rename, by its former name.
        image_directory: The directory being labelled.

    Raises:
        UserError: If a rename or an edit is invalid, or if an example cannot be read or learned from.
    """
    session = job.session
    tables = [source for source in sources if isinstance(source, LabelTable)]
    example_images = _identify_tables(tables, job, image_directory)
    previous_checksums = _collect_label_checksums(session, tables)

    records = (record for table in tables for record in table.records)
    # A new session already has the new classes.
    old_names = [] if session.config is config else session.config.class_names
    detected_renames = detect_renames(records, old_names=[*old_names, NONE_LABEL], new_names=config.label_names)
    renames = {
        normalize_class_name(name): new for name in old_names if (new := detected_renames.get(compute_checksum(name)))
    }
    renames |= _resolve_renames(requested_renames, session, old_names, config.label_names)
    _log_class_changes(old_names, config.class_names, renames)
    if config.closed_set != session.config.closed_set:
        logger.info("The state is now %s.", "closed-set" if config.closed_set else "open-set")
    session.change_classes(config, renames)

    edits_by_source = []
    for source in sources:
        if isinstance(source, LabelTable):
            edits = extract_edits(
                source.records,
                class_names=config.label_names,
                former_names=session.corrections.former_names,
                detected_renames=detected_renames,
            )
        else:
            edits, images = _read_examples(source, session)
            example_images += images
        edits_by_source.append(edits)

    previous_labels = dict(session.corrections.labels)
    report = apply_edits(edits_by_source, session.corrections, config.label_names)
    _log_superseded_edits(report.superseded_edits)
    job.learn_corrections(example_images)

    labels = session.corrections.labels
    aliases = index_class_names(config.label_names, session.corrections.former_names)
    new_names = detected_renames | {compute_checksum(alias): name for alias, name in aliases.items()}
    new_checksums = {checksum: compute_checksum(name) for checksum, name in new_names.items()}
    return ReviewResult(
        read_count=len(report.read_digests),
        new_count=sum(labels.get(digest) not in (None, previous_labels.get(digest)) for digest in report.read_digests),
        withdrawn_count=len(previous_labels.keys() - labels.keys()),
        previous_checksums={digest: new_checksums.get(value, value) for digest, value in previous_checksums.items()},
    )


def _identify_tables(
    tables: Sequence[LabelTable], job: DirectoryLabellingJob, image_directory: Path
) -> list[ImageRecord]:
    """Identify the records of `tables`, and return the files outside the job that they refer to."""
    if not tables:
        return []
    identifier = RecordIdentifier(
        image_directory=image_directory,
        images=job.images,
        predicted_labels=job.session.predicted_labels,
        corrections=job.session.corrections,
        cache_dir=job.session.runtime.cache_dir,
    )
    for table in tables:
        identifier.identify_records(table)
    return identifier.external_images


def _collect_label_checksums(session: LabellingSession, tables: Sequence[LabelTable]) -> dict[str, int]:
    """Return the checksum of the label that the user last saw for each image: the last table's, or the state's."""
    user_labels = session.get_user_labels()
    checksums = {
        digest: compute_checksum(apply_correction(prediction, user_labels.get(digest)).name)
        for digest, prediction in session.predicted_labels.items()
        if prediction is not None
    }
    for table in tables:
        for record in table.records:
            if record.digest is not None and record.row_id is not None:
                checksums[record.digest] = record.row_id.label_checksum
    return checksums


def _resolve_renames(
    requested_renames: Mapping[str, str],
    session: LabellingSession,
    old_names: Sequence[str],
    new_names: Sequence[str],
) -> dict[str, str]:
    """Validate the values of `--rename`, and return the new name of each class by its normalized former name."""
    current_names = index_class_names(new_names, former_names={})
    stored_names = {*old_names, *session.corrections.labels.values(), *session.corrections.former_names}
    normalized_stored_names = set(map(normalize_class_name, stored_names))
    renames = {}
    for old_name, new_name in requested_renames.items():
        if is_none_label(old_name):
            raise UserError(
                f"--rename cannot rename {NONE_LABEL}, which is not a class. Correct its rows in the table."
            )
        normalized_old_name = normalize_class_name(old_name)
        canonical_new_name = current_names.get(normalize_class_name(new_name))
        if canonical_new_name is None or current_names.get(normalized_old_name) not in (None, canonical_new_name):
            raise UserError(
                f"--rename {old_name}={new_name} needs --classes to list '{new_name}' and not '{old_name}'."
            )
        if old_names and normalized_old_name not in normalized_stored_names:
            raise make_unknown_name_error("class in --rename,", old_name, old_names)
        renames[normalized_old_name] = canonical_new_name
    return renames


def _read_examples(samples: Sequence[NamedSample], session: LabellingSession) -> tuple[list[Edit], list[ImageRecord]]:
    """Return the edit and the file of each example, after checking that those that are new can be learned from."""
    if samples:
        session.check_supports_examples()
    images = hash_image_files([path for path, _ in samples], session.runtime.cache_dir)
    session.encode_images([image for image in images if image.digest not in session.corrections.histories])
    edits = [
        Edit(digest=image.digest, class_name=class_name, location=str(path))
        for image, (path, class_name) in zip(images, samples, strict=True)
    ]
    return edits, images


def _log_class_changes(old_names: Sequence[str], new_names: Sequence[str], renames: Mapping[str, str]) -> None:
    if not old_names:
        return
    current_names = index_class_names([*new_names, NONE_LABEL], renames)
    successors = {name: current_names.get(normalize_class_name(name)) for name in old_names}
    _log_names(
        "Renamed", [f"{name} to {new_name}" for name, new_name in successors.items() if new_name not in (None, name)]
    )
    _log_names("Added", sorted(set(new_names) - set(successors.values())))
    _log_names("Removed", [name for name, new_name in successors.items() if new_name is None])


def _log_names(action: str, names: Collection[str]) -> None:
    if names:
        logger.info("%s classes: %s.", action, ", ".join(names))


def _log_superseded_edits(edits: Sequence[Edit]) -> None:
    for edit in edits[:_MAX_LOGGED_EDITS]:
        logger.warning(
            "%s: ignored the label '%s', which was read before and has been changed since. "
            "To restore it, enter it in the latest table.",
            edit.location,
            edit.class_name,
        )
    if len(edits) > _MAX_LOGGED_EDITS:
        logger.warning("Ignored %d more such labels.", len(edits) - _MAX_LOGGED_EDITS)
