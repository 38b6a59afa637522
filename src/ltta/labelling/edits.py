"""Deriving the user's edits from label tables, and applying them to a `CorrectionLog`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ltta.data.class_names import normalize_class_name
from ltta.errors import UserError, make_unknown_name_error
from ltta.labelling.corrections import WITHDRAWN, CorrectionLog, index_class_names
from ltta.labelling.row_id import compute_checksum
from ltta.labelling.table_reader import TableRecord

# A single edited row is more plausibly a correction than a find-and-replace.
_MIN_RENAMED_ROWS = 2


class Edit(NamedTuple):
    """A label that a table or a directory of examples assigns to an image.

    Attributes:
        digest: The image's content hash.
        class_name: The class as the source spells it, or `WITHDRAWN`.
        location: The source, for messages.
        base_revision: The image's revision that the user edited.
        is_carried_over: Whether ltta wrote the label to the table, after an earlier edit.
    """

    digest: str
    class_name: str
    location: str
    base_revision: int = 0
    is_carried_over: bool = False


@dataclass(kw_only=True)
class EditReport:
    """The result of applying edits.

    Attributes:
        read_digests: The images that the sources had an edit for, not counting labels that were carried over.
        superseded_edits: The edits that an earlier call applied, and that a later edit has since replaced.
    """

    read_digests: set[str] = field(default_factory=set)
    superseded_edits: list[Edit] = field(default_factory=list)


def detect_renames(
    records: Iterable[TableRecord], *, old_names: Sequence[str], new_names: Sequence[str]
) -> dict[int, str]:
    """Find the classes that the user has replaced by a new class, both in the class list and in every row.

    Args:
        records: The rows of the user's tables.
        old_names: The classes of the state, if there is one.
        new_names: The classes of this call.

    Returns:
        The new name of each such class, by the checksum of its former name.
    """
    edited_checksums: dict[int, Counter[int]] = defaultdict(Counter)
    for record in records:
        if record.row_id is not None:
            edited_checksums[record.row_id.label_checksum][compute_checksum(record.label)] += 1

    names_by_checksum = {compute_checksum(name): name for name in new_names}
    added_checksums = names_by_checksum.keys() - edited_checksums.keys() - set(map(compute_checksum, old_names))
    renames = {}
    for written_checksum, counts in edited_checksums.items():
        if written_checksum in names_by_checksum or written_checksum in counts:
            continue
        replacements = [checksum for checksum in counts if checksum in added_checksums]
        if len(replacements) == 1 and counts[replacements[0]] >= _MIN_RENAMED_ROWS:
            renames[written_checksum] = names_by_checksum[replacements[0]]
    return renames


def extract_edits(
    records: Iterable[TableRecord],
    *,
    class_names: Sequence[str],
    former_names: Mapping[str, str],
    detected_renames: Mapping[int, str],
) -> list[Edit]:
    """Return the edits in the identified rows of one table, starting with the labels that were carried over.

    A label that was replaced by the new name of its class is not an edit.

    Args:
        records: The rows.
        class_names: The current classes.
        former_names: See `CorrectionLog`.
        detected_renames: The result of `detect_renames`, which covers classes that no state knows the name of.
    """
    current_names = index_class_names(class_names, former_names)
    names_by_checksum = {compute_checksum(name): name for name in current_names}
    edits = []
    for record in records:
        row_id = record.row_id
        if row_id is None or record.digest is None:
            continue
        written_name = names_by_checksum.get(row_id.label_checksum)
        renamed_to = current_names[written_name] if written_name else detected_renames.get(row_id.label_checksum)
        is_renamed = renamed_to is not None and compute_checksum(renamed_to) == compute_checksum(record.label)

        edit = Edit(record.digest, record.label, record.location, base_revision=row_id.revision)
        if record.is_label_edited and not is_renamed:
            edits.append(edit)
        elif row_id.is_user_label:
            base_revision = max(row_id.revision - 1, 0)
            class_name = written_name or record.label
            edits.append(edit._replace(class_name=class_name, base_revision=base_revision, is_carried_over=True))
        elif record.is_suggestion_cleared:
            edits.append(edit)
    return sorted(edits, key=lambda edit: not edit.is_carried_over)


def apply_edits(
    sources: Iterable[Sequence[Edit]], corrections: CorrectionLog, class_names: Sequence[str]
) -> EditReport:
    """Record the edits that `corrections` does not contain yet, so that reading a source again changes nothing.

    Args:
        sources: The edits of each source. Later sources take precedence.
        corrections: The log to update.
        class_names: The current classes.

    Raises:
        UserError: If a new edit has an unknown class, or if one source assigns two classes to the same image.
    """
    current_names = index_class_names(class_names, corrections.former_names) | {WITHDRAWN: WITHDRAWN}
    report = EditReport()
    for edits in sources:
        _check_consistent(edits)
        for edit in edits:
            if not edit.is_carried_over:
                report.read_digests.add(edit.digest)
            class_name = current_names.get(normalize_class_name(edit.class_name))
            if not corrections.has_edit_since(edit.digest, edit.class_name, edit.base_revision):
                if class_name is None:
                    raise _make_unknown_class_error(edit, class_names)
                corrections.record_edit(
                    edit.digest, class_name, base_revision=edit.base_revision, spelling=edit.class_name
                )
            elif not edit.is_carried_over and class_name not in (None, corrections.labels.get(edit.digest, WITHDRAWN)):
                report.superseded_edits.append(edit)
    return report


def _check_consistent(edits: Iterable[Edit]) -> None:
    first_edits: dict[str, Edit] = {}
    for edit in edits:
        if edit.is_carried_over:
            continue
        first_edit = first_edits.setdefault(edit.digest, edit)
        if normalize_class_name(first_edit.class_name) != normalize_class_name(edit.class_name):
            raise UserError(
                f"{first_edit.location} and {edit.location} are the same image, but are labelled "
                f"'{first_edit.class_name}' and '{edit.class_name}'. Use one label for both."
            )


def _make_unknown_class_error(edit: Edit, class_names: Sequence[str]) -> UserError:
    return UserError(
        f"{edit.location}: {make_unknown_name_error('class', edit.class_name, class_names)} "
        f"Change or clear the label, add the class to --classes, or pass --rename '{edit.class_name}=NEW_NAME'."
    )
