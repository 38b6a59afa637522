"""Finding the image that each row of a label table refers to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ltta.cache.file_hashes import hash_image_files
from ltta.data.class_names import normalize_class_name
from ltta.data.image_io import ImageRecord
from ltta.errors import UserError
from ltta.labelling.corrections import CorrectionLog
from ltta.labelling.label import Label, apply_correction
from ltta.labelling.label_table import CONFIDENCE_DECIMALS
from ltta.labelling.row_id import RowId, compute_checksum, compute_image_key
from ltta.labelling.table_reader import LabelTable, TableRecord
from ltta.utils.path_resolver import PathResolver


class _Signature(NamedTuple):
    """The cells of a row that derive from the stored prediction, and that the user has no reason to edit."""

    suggested: str
    zero_shot: str
    confidence: float | None
    second_confidence: float | None


class RecordIdentifier:
    """Sets the `digest` of table records.

    A row names its image by `row_id`. A row without one, as in the tables of format version 1, names it by `path`,
    but that file may have been moved or replaced since. Such a row is checked against the predictions in the state.

    Args:
        image_directory: The directory being labelled.
        images: Its files.
        predicted_labels: The predictions in the state, by content hash.
        corrections: The corrections in the state.
        cache_dir: The directory of the digest cache.

    Attributes:
        external_images: The files outside `images` that rows have referred to.
    """

    def __init__(
        self,
        *,
        image_directory: Path,
        images: Sequence[ImageRecord],
        predicted_labels: Mapping[str, Label | None],
        corrections: CorrectionLog,
        cache_dir: Path,
    ) -> None:
        self.external_images: list[ImageRecord] = []
        self._image_directory = image_directory
        self._predicted_labels = predicted_labels
        self._corrections = corrections
        self._cache_dir = cache_dir
        self._path_resolver = PathResolver()
        self._digests_by_path = {image.path: image.digest for image in images}
        known_digests = [*self._digests_by_path.values(), *predicted_labels, *corrections.histories]
        self._digests_by_key = {compute_image_key(digest): digest for digest in known_digests}

    def identify_records(self, table: LabelTable) -> None:
        """Set the `digest` of each record whose image is known, and its `row_id` if it has none.

        Raises:
            UserError: If the image of a correction without a row ID cannot be determined.
        """
        records_without_id = [record for record in table.records if record.row_id is None]
        for record in table.records:
            if record.row_id is not None:
                record.digest = self._find_digest_by_key(record.row_id.image_key, record, table)
        if records_without_id:
            self._identify_by_path(records_without_id, table)

    def _find_digest_by_key(self, image_key: int, record: TableRecord, table: LabelTable) -> str | None:
        digest = self._digests_by_key.get(image_key)
        if digest is not None or record.is_prediction:
            return digest
        # The table may be that of another directory.
        digest = self._hash_listed_file(record, table)
        return digest if digest is not None and compute_image_key(digest) == image_key else None

    def _hash_listed_file(self, record: TableRecord, table: LabelTable) -> str | None:
        """Return the content hash of the file that is now at the record's path, or None if there is none."""
        roots = [self._image_directory, table.path.parent]
        if listed_directory := record.cells.get("image_directory"):
            roots.insert(0, table.path.parent / listed_directory)
        path = self._path_resolver.resolve(record.path, roots) if record.path else None
        if path is None:
            return None
        if path not in self._digests_by_path:
            for image in hash_image_files([path], self._cache_dir, on_error=lambda _: None):
                self.external_images.append(image)
                self._digests_by_path[path] = image.digest
        return self._digests_by_path.get(path)

    def _identify_by_path(self, records: Sequence[TableRecord], table: LabelTable) -> None:
        digests_by_signature = self._index_signatures()
        mismatches = []
        for record in records:
            listed_digest = self._hash_listed_file(record, table)
            candidates = digests_by_signature.get(_parse_signature(record), set())
            if listed_digest in candidates:
                record.digest = listed_digest
            else:
                mismatches.append((record, listed_digest, candidates))

        matched_digests = {record.digest for record in records} - {None}
        for record, listed_digest, candidates in mismatches:
            record.digest = self._resolve_mismatch(record, listed_digest, candidates, matched_digests)
        for record in records:
            if record.digest is not None:
                record.row_id = self._derive_row_id(record, record.digest)

    def _resolve_mismatch(
        self, record: TableRecord, listed_digest: str | None, candidates: set[str], matched_digests: set[str | None]
    ) -> str | None:
        """Identify a row whose path does not lead to an image with the row's signature.

        Args:
            record: The row.
            listed_digest: The file at the row's path, if any.
            candidates: The images in the state that have the row's signature.
            matched_digests: The images of the rows whose path and signature agree.
        """
        confidence = _parse_signature(record).confidence
        remaining_candidates = candidates if len(candidates) == 1 else candidates - matched_digests
        if listed_digest in self._predicted_labels:
            # Either files have swapped their names, or the table is outdated. Many images have a confidence of 1.
            is_swapped = len(candidates) == 1 and confidence != 1 and candidates.isdisjoint(matched_digests)
            return next(iter(candidates)) if is_swapped else listed_digest

        is_stored_correction = record.is_suggestion_cleared and any(
            compute_checksum(self._corrections.labels.get(digest, "")) == compute_checksum(record.label)
            for digest in remaining_candidates
        )
        if len(remaining_candidates) == 1 and confidence is not None:
            return next(iter(remaining_candidates))
        is_row_from_state = confidence is not None and bool(candidates or matched_digests)
        if listed_digest is not None and not is_row_from_state:
            return listed_digest
        if record.is_label_edited and not is_stored_correction:
            raise UserError(
                f"{record.location}: '{record.path}' has been moved, replaced or deleted, so the label "
                f"'{record.label}' cannot be assigned. Enter the image's current path, or delete the row."
            )
        return None

    def _index_signatures(self) -> dict[_Signature, set[str]]:
        digests_by_signature = defaultdict(set)
        for digest, prediction in self._predicted_labels.items():
            if prediction is not None:
                digests_by_signature[_compute_signature(prediction, self._corrections.labels.get(digest))].add(digest)
        return digests_by_signature

    def _derive_row_id(self, record: TableRecord, digest: str) -> RowId:
        """Return the ID that the row would have been written with. Its revision is 0 unless it matches the state."""
        stored_label = self._corrections.labels.get(digest)
        written_label = record.cells.get("suggested") or stored_label or record.label
        is_user_label = record.is_suggestion_cleared and stored_label is not None
        is_current = is_user_label and compute_checksum(written_label) == compute_checksum(record.label)
        return RowId(
            image_key=compute_image_key(digest),
            path_checksum=compute_checksum(record.path),
            label_checksum=compute_checksum(written_label),
            is_user_label=is_user_label,
            # The next revision makes the row take precedence over an example of the same image, as in version 1.
            revision=self._corrections.get_revision(digest) + 1 if is_current else 0,
        )


def _compute_signature(prediction: Label, user_label: str | None) -> _Signature:
    label = apply_correction(prediction, user_label)
    return _Signature(
        suggested=normalize_class_name(label.name) if user_label is None else "",
        zero_shot=normalize_class_name(label.zero_shot),
        confidence=round(label.confidence, CONFIDENCE_DECIMALS),
        second_confidence=round(label.runners_up[0][1], CONFIDENCE_DECIMALS) if label.runners_up else None,
    )


def _parse_signature(record: TableRecord) -> _Signature:
    second_confidence = _parse_number(record.cells.get("second_confidence", ""))
    # A row that has a runner-up was written as a prediction, so an empty `suggested` is a confirmation of `label`.
    suggested = record.cells.get("suggested") or ("" if second_confidence is None else record.label)
    return _Signature(
        suggested=normalize_class_name(suggested),
        zero_shot=normalize_class_name(record.cells.get("zero_shot_label", "")),
        confidence=_parse_number(record.cells.get("confidence", "")),
        second_confidence=second_confidence,
    )


def _parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or a decimal comma, or return None."""
    try:
        return round(float(text.replace(",", ".")), CONFIDENCE_DECIMALS)
    except ValueError:
        return None
