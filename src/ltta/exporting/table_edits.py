"""Detection of edits in label tables that `ltta label` has not read into the state yet."""

from collections.abc import Sequence
from pathlib import Path

from ltta.data.image_io import ImageRecord
from ltta.errors import UserError
from ltta.labelling.edits import apply_edits, extract_edits
from ltta.labelling.identification import RecordIdentifier
from ltta.labelling.label_table import OUTPUT_EXTENSIONS
from ltta.labelling.state import LabelState
from ltta.labelling.table_reader import LabelTable, read_label_table

# Only files that name these columns within their first `_MARKER_SEARCH_BYTES` are parsed.
_TABLE_MARKERS = (b"row_id", b"suggested")
_MARKER_SEARCH_BYTES = 4096
_REMEDY = "Rerun ltta label with this table and state to read the edits, or pass --ignore-table-edits."


def check_no_unread_edits(
    table_paths: Sequence[Path],
    *,
    state: LabelState,
    state_path: Path,
    image_directory: Path,
    records: Sequence[ImageRecord],
    cache_dir: Path,
) -> None:
    """Check that reading the user's label tables would change no correction in `state`.

    Args:
        table_paths: The tables. If empty, those of `image_directory` in the working directory and beside the state.
        state: The state being exported, which is not modified.
        state_path: Its file.
        image_directory: The directory being exported.
        records: Its files.
        cache_dir: The directory of the digest cache.

    Raises:
        UserError: If a table has such an edit, or is malformed.
    """
    for table in _read_tables(table_paths) or _discover_tables(state_path, image_directory):
        identifier = RecordIdentifier(
            image_directory=image_directory,
            images=records,
            predicted_labels=state.predicted_labels,
            corrections=state.corrections,
            cache_dir=cache_dir,
        )
        try:
            identifier.identify_records(table)
            unread_count = _count_unread_edits(table, state)
        except UserError as error:
            raise UserError(f"{table.path} has edits that are not in {state_path}. {error} {_REMEDY}") from error
        if unread_count:
            raise UserError(f"{table.path} has edits that are not in {state_path}: {unread_count:,}. {_REMEDY}")


def _read_tables(paths: Sequence[Path]) -> list[LabelTable]:
    tables = []
    for path in paths:
        table = read_label_table(path)
        if table is None:
            raise UserError(f"--table {path} is not a label table. Pass the --out file of ltta label.")
        tables.append(table)
    return tables


def _discover_tables(state_path: Path, image_directory: Path) -> list[LabelTable]:
    """Read the label tables of `image_directory`. A state does not record where its table was written."""
    directories = {directory.resolve(): directory for directory in (state_path.parent, Path())}.values()
    paths = [
        path
        for directory in directories
        for extension in OUTPUT_EXTENSIONS
        for path in sorted(directory.glob(f"*{extension}", case_sensitive=False))
    ]
    tables = []
    for path in filter(_has_table_markers, paths):
        try:
            table = read_label_table(path)
        except UserError as error:
            raise UserError(f"Cannot check for unread edits. {error} Or pass --ignore-table-edits.") from error
        if table is not None and not _is_for_other_directory(table, image_directory):
            tables.append(table)
    return tables


def _has_table_markers(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            # Without its zero bytes, ASCII text in UTF-16 matches too.
            leading_bytes = file.read(_MARKER_SEARCH_BYTES).replace(b"\0", b"")
    except OSError:
        return False
    return all(marker in leading_bytes for marker in _TABLE_MARKERS)


def _is_for_other_directory(table: LabelTable, image_directory: Path) -> bool:
    """Return whether the table names existing directories, none of which contains or is in `image_directory`."""
    listed_names = {record.cells.get("image_directory") for record in table.records}
    listed_directories = [(table.path.parent / name).resolve() for name in listed_names if name]
    exported_directory = image_directory.resolve()
    return bool(listed_directories) and all(
        directory.is_dir()
        and not directory.is_relative_to(exported_directory)
        and not exported_directory.is_relative_to(directory)
        for directory in listed_directories
    )


def _count_unread_edits(table: LabelTable, state: LabelState) -> int:
    label_names = state.config.label_names
    corrections = state.corrections.copy()
    edits = extract_edits(
        table.records, class_names=label_names, former_names=corrections.former_names, detected_renames={}
    )
    # A label that was carried over is already in the state that wrote the table, which may be another one.
    report = apply_edits([[edit for edit in edits if not edit.is_carried_over]], corrections, label_names)
    return sum(corrections.labels.get(digest) != state.corrections.labels.get(digest) for digest in report.read_digests)
