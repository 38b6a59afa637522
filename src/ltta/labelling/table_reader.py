"""Reading a label table that the user may have edited."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ltta.data.image_io import IMAGE_EXTENSIONS
from ltta.errors import UserError
from ltta.labelling.label_table import COLUMNS
from ltta.labelling.row_id import RowId, compute_checksum
from ltta.utils.table_formats import JsonDocument
from ltta.utils.tables import MissingColumnsError, Row, Table, read_table

logger = logging.getLogger(__name__)

type UserColumn = tuple[str, int]
"""The header of a column that the user added, which may be "", and the number of earlier ones with that header."""

_HEADERS_BY_COLUMN = {column: [column] for column in COLUMNS}
# `ltta label` must be able to read its own table of a million images. A row has about 400 bytes in JSON Lines.
_MAX_TABLE_BYTES = 2**30


@dataclass(kw_only=True, slots=True)
class TableRecord:
    """One row of a label table.

    Attributes:
        location: The file and the line, for messages.
        cells: The cell in each of ltta's columns that the table has.
        user_cells: The non-empty cells in the user's columns.
        row_id: The parsed `row_id`. `RecordIdentifier` derives it for a row without one.
        digest: The content hash of the row's image, once `RecordIdentifier` has found it.
    """

    location: str
    cells: dict[str, str]
    user_cells: dict[UserColumn, object]
    row_id: RowId | None
    digest: str | None = None

    @property
    def path(self) -> str:
        """The `path` cell."""
        return self.cells["path"]

    @property
    def label(self) -> str:
        """The `label` cell."""
        return self.cells["label"]

    @property
    def is_image_row(self) -> bool:
        """Whether the row has anything that could identify an image, unlike a row of totals or a comment."""
        has_image_path = Path(self.path).suffix.lower() in IMAGE_EXTENSIONS
        return self.row_id is not None or has_image_path or bool(self.cells.get("zero_shot_label"))

    @property
    def is_suggestion_cleared(self) -> bool:
        """Whether the `suggested` cell is empty, which marks the label as the user's."""
        return self.cells.get("suggested") == ""

    @property
    def is_label_edited(self) -> bool:
        """Whether the `label` cell differs from what ltta wrote."""
        if self.row_id is None:
            return compute_checksum(self.label) != compute_checksum(self.cells.get("suggested", ""))
        return compute_checksum(self.label) != self.row_id.label_checksum

    @property
    def is_prediction(self) -> bool:
        """Whether the row contains a predicted label that the user has neither changed nor confirmed."""
        is_user_label = self.is_suggestion_cleared or (self.row_id is not None and self.row_id.is_user_label)
        return not is_user_label and not self.is_label_edited


@dataclass(frozen=True, kw_only=True)
class LabelTable:
    """The content of a label table.

    Attributes:
        path: The file.
        records: The rows of images.
        footer_records: The other rows below the header, such as totals.
        user_columns: The columns that the user added, in order.
        title_rows: The rows that the user added above the header.
    """

    path: Path
    records: list[TableRecord]
    footer_records: list[TableRecord]
    user_columns: list[UserColumn]
    title_rows: list[list[str]]


def read_label_table(path: Path) -> LabelTable | None:
    """Read a table that `ltta label` wrote, in any format that a spreadsheet may have converted it to.

    Returns:
        The table, or None if the file lacks the columns of a label table.

    Raises:
        UserError: If the file is malformed, or if its row IDs have been edited or separated from their rows.
    """
    try:
        table = read_table(path, _HEADERS_BY_COLUMN, required=("path", "label"), max_bytes=_MAX_TABLE_BYTES)
    except MissingColumnsError:
        return None
    if not _has_label_table_columns(table):
        return None

    user_column_indices = _find_user_columns(table)
    records = [_create_record(table, row, user_column_indices) for row in table.rows]
    _restore_json_values(table, records)
    _check_row_order(records)
    footer_records = [record for record in records if not record.is_image_row]
    if footer_records:
        logger.info("Rows that name no image: %d (first: %s).", len(footer_records), footer_records[0].location)
    return LabelTable(
        path=path,
        records=[record for record in records if record.is_image_row],
        footer_records=footer_records,
        user_columns=list(user_column_indices),
        title_rows=[row.cells for row in table.title_rows],
    )


def _has_label_table_columns(table: Table) -> bool:
    # Other programs also write a column called "row_id".
    has_row_ids = any(RowId.parse(table.get_cell(row, "row_id")) for row in table.rows)
    return has_row_ids or "suggested" in table.column_indices


def _find_user_columns(table: Table) -> dict[UserColumn, int]:
    """Return the index of each of the user's columns that has a header or content."""
    own_indices = set(table.column_indices.values())
    column_indices: dict[UserColumn, int] = {}
    for index, header in enumerate(table.header):
        if index not in own_indices and (header or any(row.cells[index] for row in table.rows)):
            occurrence = sum(earlier_header == header for earlier_header, _ in column_indices)
            column_indices[header, occurrence] = index
    return column_indices


def _create_record(table: Table, row: Row, user_column_indices: dict[UserColumn, int]) -> TableRecord:
    location = table.format_location(row)
    row_id_text = table.get_cell(row, "row_id")
    row_id = RowId.parse(row_id_text)
    record = TableRecord(
        location=location,
        cells={column: row.cells[index] for column, index in table.column_indices.items()},
        user_cells={column: row.cells[index] for column, index in user_column_indices.items() if row.cells[index]},
        row_id=row_id,
    )
    if row_id_text and row_id is None and record.is_image_row:
        raise UserError(f"{location}: row_id='{row_id_text[:60]}' was not written by ltta. Restore or clear that cell.")
    return record


def _restore_json_values(table: Table, records: list[TableRecord]) -> None:
    """Give the user's cells in a JSON table their original types, because the table reader converts them to text."""
    if not isinstance(table.document, JsonDocument):
        return
    for row, record in zip(table.rows, records, strict=True):
        json_object = table.document.items[row.line]
        for column, text in record.user_cells.items():
            record.user_cells[column] = json_object.get(column[0], text) if isinstance(json_object, dict) else text


def _check_row_order(records: list[TableRecord]) -> None:
    """Reject a table in which paths and row IDs were sorted separately, as its labels would go to other images."""
    path_checksums = [compute_checksum(record.path) for record in records]
    listed_checksums = set(path_checksums)
    written_checksums = {record.row_id.path_checksum for record in records if record.row_id is not None}
    for record, path_checksum in zip(records, path_checksums, strict=True):
        if record.row_id is None or record.row_id.path_checksum == path_checksum:
            continue
        if path_checksum in written_checksums and record.row_id.path_checksum in listed_checksums:
            raise UserError(
                f"{record.location}: row_id belongs to the path of another row, so only some columns were sorted. "
                "Undo that, or delete the column row_id to match the rows by path."
            )
