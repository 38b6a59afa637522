"""The reader of tables with named columns: class tables, labelled tables, examples and corrections."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ltta.errors import UserError
from ltta.utils.table_formats import (
    DELIMITERS,
    Document,
    JsonDocument,
    Row,
    TextDocument,
    Workbook,
    check_cell_count,
    load_document,
)
from ltta.utils.text import MAX_FILE_BYTES, format_excerpt

__all__ = ["Columns", "MissingColumnsError", "Row", "Table", "find_table", "normalize_header", "read_table"]

logger = logging.getLogger(__name__)

type Columns = Mapping[str, Sequence[str]]
"""The accepted header names of each column, in order of preference, by the column's key."""

_HEADER_SEARCH_ROWS = 20
# A title such as "Exported,2026-01-31" has up to two cells.
_MAX_TITLE_CELLS = 2


class MissingColumnsError(UserError):
    """The file has no header with the required columns."""


@dataclass(frozen=True, kw_only=True)
class Table:
    """A table with all its columns, including those that the caller did not ask for.

    Attributes:
        document: The file's content.
        header_row: The header as it is in the file, which may be shorter than other rows.
        header: The name of every column; "" if it has none.
        title_rows: The rows above the header, each as long as `header`.
        rows: The rows below the header that are not blank, each as long as `header`.
        column_indices: The index of each requested column that the table has, by its key.
    """

    document: Document
    header_row: Row
    header: list[str]
    title_rows: list[Row]
    rows: list[Row]
    column_indices: dict[str, int]

    @property
    def path(self) -> Path:
        """The file that the table was read from."""
        return self.document.path

    def get_cell(self, row: Row, key: str) -> str:
        """Return the cell of `row` in the column `key`, or "" if the table lacks that column."""
        index = self.column_indices.get(key)
        return "" if index is None else row.cells[index]

    def format_location(self, row: Row) -> str:
        """Return the file and the position of `row`, such as "labels.csv, line 7"."""
        return self.document.format_location(row.line)

    def check_row_lengths(self) -> None:
        """Raise `UserError` if a row of delimited text is longer than the header, as an unquoted delimiter makes it."""
        if not isinstance(self.document, TextDocument):
            return
        for row in self.rows:
            if any(row.cells[len(self.header_row.cells) :]):
                raise UserError(
                    f"{self.format_location(row)}: the row has more cells than the header. "
                    "Put text that contains the delimiter in quotes, or name the extra column."
                )

    def check_header(self) -> None:
        """Check that the header is unambiguous, and log the title rows that are skipped.

        Raises:
            UserError: If a requested column occurs twice, or a row above the header is as full as those below it.
        """
        header_names = [normalize_header(name) for name in self.header]
        for index in self.column_indices.values():
            if header_names.count(header_names[index]) > 1:
                raise UserError(
                    f"{self.format_location(self.header_row)}: two columns are named '{self.header[index]}'. "
                    "Rename one."
                )

        if self.title_rows:
            min_cell_count = min((len(row.filled_cells) for row in self.rows), default=0)
            last_title_row = self.title_rows[-1]
            is_adjacent = last_title_row.line + 1 == self.header_row.line
            if is_adjacent and len(last_title_row.filled_cells) >= max(min_cell_count, _MAX_TITLE_CELLS + 1):
                raise UserError(
                    f"{self.format_location(last_title_row)}: this row is above the header. "
                    "Move the header up, or put a blank row below a title."
                )
        for row in self.title_rows:
            logger.info(f"{self.format_location(row)}: skipped the title {format_excerpt(row.filled_cells[0])}.")


def normalize_header(name: str) -> str:
    """Return a comparison key for a column name, which ignores case, whitespace and punctuation."""
    return "".join(filter(str.isalnum, name.casefold()))


def read_table(path: Path, columns: Columns, required: Collection[str], *, max_bytes: int = MAX_FILE_BYTES) -> Table:
    """Read a table from delimited text, JSON, JSON Lines or an .xlsx file.

    Args:
        path: The file. Title rows may precede its header.
        columns: The columns to look for.
        required: The keys of the columns that the header must contain.
        max_bytes: The limit on the file's size.

    Raises:
        MissingColumnsError: If no header has the required columns.
        UserError: If the file is unreadable, too large, corrupt or ambiguous.
    """
    table = find_table(load_document(path, max_bytes=max_bytes), columns, required)
    if table is None:
        column_names = " and ".join(f"'{columns[key][0]}'" for key in required)
        raise MissingColumnsError(f"{path} has no header with the columns {column_names}. Add it as the first line.")
    table.check_header()
    return table


def find_table(
    document: TextDocument | Workbook | JsonDocument, columns: Columns, required: Collection[str]
) -> Table | None:
    """Return the table below the first header that has at least two cells and the required columns, if any.

    The header determines the delimiter of a text file, and the sheet of a workbook.

    Raises:
        UserError: If the rows are malformed, or several sheets have such a header.
    """
    match document:
        case JsonDocument():
            return _create_table(document, document.convert_to_rows(), columns, required)
        case Workbook():
            sheet_names = [name for name, rows in document.sheets.items() if _find_header(rows, columns, required)]
            if len(sheet_names) > 1:
                raise document.make_sheet_error(sheet_names)
            return _create_table(document, document.sheets[sheet_names[0]], columns, required) if sheet_names else None
        case TextDocument():
            for delimiter in DELIMITERS:
                try:
                    header_row = _find_header(document.parse_rows(delimiter), columns, required)
                except UserError:
                    # Quotes that are balanced with the right delimiter need not be with another.
                    continue
                if header_row is not None:
                    return _create_table(document, list(document.parse_rows(delimiter)), columns, required)
            return None


def _find_header(rows: Iterable[Row], columns: Columns, required: Collection[str]) -> Row | None:
    for row in islice(rows, _HEADER_SEARCH_ROWS):
        # A single word can be an item of a plain list, whatever it is.
        if len(row.cells) > 1 and _find_column_indices(row.cells, columns).keys() >= set(required):
            return row
    return None


def _find_column_indices(header: Sequence[str], columns: Columns) -> dict[str, int]:
    header_names = [normalize_header(name) for name in header]
    column_indices = {}
    for key, accepted_names in columns.items():
        matching_names = [name for name in map(normalize_header, accepted_names) if name in header_names]
        if matching_names:
            column_indices[key] = header_names.index(matching_names[0])
    return column_indices


def _create_table(document: Document, rows: list[Row], columns: Columns, required: Collection[str]) -> Table | None:
    header_row = _find_header(rows, columns, required)
    if header_row is None:
        return None
    header_index = rows.index(header_row)
    column_count = max(len(row.cells) for row in rows)
    check_cell_count(document.path, column_count * len(rows))

    def pad_row(row: Row) -> Row:
        missing_count = column_count - len(row.cells)
        return Row(row.line, row.cells + [""] * missing_count) if missing_count else row

    return Table(
        document=document,
        header_row=header_row,
        header=pad_row(header_row).cells,
        title_rows=[pad_row(row) for row in rows[:header_index]],
        # Concatenated files repeat the header.
        rows=[pad_row(row) for row in rows[header_index + 1 :] if row.cells != header_row.cells],
        column_indices=_find_column_indices(header_row.cells, columns),
    )
