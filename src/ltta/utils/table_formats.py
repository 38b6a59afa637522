"""Parsing delimited text, JSON and .xlsx files into rows of text cells."""

import csv
import io
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import NamedTuple
lazy from zipfile import ZipFile

lazy import openpyxl

from ltta.errors import UserError
from ltta.utils.csv_io import unescape_csv_cell
from ltta.utils.text import MAX_FILE_BYTES, check_file_size, format_excerpt, read_file_bytes, read_text_file

DELIMITERS = ",;\t|"
JSON_EXTENSIONS = (".json", ".jsonl", ".ndjson")
WORKBOOK_EXTENSIONS = (".xlsx", ".xlsm")
# The markup of these formats would be misread as the lines of a plain list, or they are binary.
UNSUPPORTED_EXTENSIONS = (".xls", ".ods", ".numbers", ".docx", ".rtf", ".yaml", ".yml", ".toml", ".xml", ".html")
_MAX_ROW_COUNT = 5_000_000
_MAX_CELL_COUNT = 50_000_000
_JSON_START = re.compile(r"""\s*(\[\s*["'{\[]|\{\s*["'])""")
_NON_WHITESPACE = re.compile(r"\S")
# The rule below the header of a Markdown table, or a code fence.
_MARKDOWN_SYNTAX = re.compile(r":?-{3,}:?|```\w*")
# The byte-order mark and the zero-width space, which pasted text contains and `str.strip` keeps.
_INVISIBLE_CHARACTERS = "\ufeff\u200b"


class Row(NamedTuple):
    """A row of a table.

    Attributes:
        line: The number, from 1, of the row's first line, of the spreadsheet row or of the JSON item.
        cells: The text of each cell, stripped.
    """

    line: int
    cells: list[str]

    @property
    def filled_cells(self) -> list[str]:
        """The cells that are not empty."""
        return [cell for cell in self.cells if cell]


@dataclass(frozen=True)
class Document:
    """The content of a file, before its header and columns are identified."""

    path: Path

    def format_location(self, line: int) -> str:
        """Return the file and the position of a row, such as "labels.csv, line 7"."""
        return f"{self.path}, {self.position_unit} {line}"

    @property
    def position_unit(self) -> str:
        """What `Row.line` counts."""
        return "line"


@dataclass(frozen=True)
class TextDocument(Document):
    """Delimited text or a plain list."""

    text: str

    def parse_rows(self, delimiter: str) -> Iterator[Row]:
        """Yield the rows that are not blank.

        Raises:
            UserError: If a quote is never closed.
        """
        # The reader accepts an unclosed quote unless it is strict, and then it rejects a space after a closing quote.
        # An appended blank line tells the two apart: it is parsed as an empty row only outside quotes.
        lines = chain(io.StringIO(self.text, newline=""), ["\n"])
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        cells: list[str] = []
        line = next_line = 1
        try:
            for cells in reader:
                line, next_line = next_line, reader.line_num + 1
                yield from _create_row(line, cells)
        except csv.Error as error:
            raise UserError(f"{self.format_location(next_line)}: {error}. Look for an unclosed quote.") from error
        if cells:
            raise UserError(f'{self.format_location(line)}: a quote (") is never closed. Close it, or remove it.')


@dataclass(frozen=True)
class Workbook(Document):
    """An .xlsx file. `sheets` has the rows of each visible sheet that is not empty, by sheet name."""

    sheets: dict[str, list[Row]]

    @property
    def position_unit(self) -> str:
        """What `Row.line` counts."""
        return "row"

    def get_only_sheet(self) -> list[Row]:
        """Return the rows of the workbook's one sheet, or no rows if it has none.

        Raises:
            UserError: If there are several sheets.
        """
        if len(self.sheets) > 1:
            raise self.make_sheet_error(self.sheets)
        return next(iter(self.sheets.values()), [])

    def make_sheet_error(self, sheet_names: Iterable[str]) -> UserError:
        """Create the error for a workbook in which several sheets could be the one to read."""
        return UserError(f"{self.path} has data in the sheets {list(sheet_names)}. Hide or delete all but one.")


@dataclass(frozen=True)
class JsonDocument(Document):
    """A JSON or JSON Lines file.

    Attributes:
        items: The items of the top-level list by their number, or else the top-level values by their line.
        is_list: Whether the file is one list.
    """

    items: dict[int, object]
    is_list: bool

    @property
    def position_unit(self) -> str:
        """What `Row.line` counts."""
        return "item" if self.is_list else "line"

    def get_mapping(self) -> dict[str, object] | None:
        """Return the top-level object if the file consists of one, or else None."""
        if self.is_list or len(self.items) != 1:
            return None
        (value,) = self.items.values()
        return value if isinstance(value, dict) else None

    def convert_to_rows(self) -> list[Row]:
        """Return one row per item. If the items are objects, a header of all their keys precedes them."""
        objects = {line: item for line, item in self.items.items() if isinstance(item, dict)}
        if not objects:
            rows = [
                Row(line, [_format_value(value) for value in (item if isinstance(item, list) else [item])])
                for line, item in self.items.items()
            ]
            return [row for row in rows if row.filled_cells]

        if other_lines := self.items.keys() - objects.keys():
            raise UserError(f"{self.format_location(min(other_lines))}: expected a JSON object. Correct or remove it.")
        keys = list(dict.fromkeys(chain.from_iterable(objects.values())))
        check_cell_count(self.path, len(keys) * len(objects))
        rows = [Row(line, [_format_value(item.get(key)) for key in keys]) for line, item in objects.items()]
        return [Row(min(objects), keys), *(row for row in rows if row.filled_cells)]


def load_document(
    path: Path, *, max_bytes: int = MAX_FILE_BYTES, max_row_count: int = _MAX_ROW_COUNT
) -> TextDocument | Workbook | JsonDocument:
    """Read a table or a list. The extension selects the format, and JSON is also recognized by its first characters.

    Args:
        path: The file.
        max_bytes: The limit on its size, or on the uncompressed size of a workbook.
        max_row_count: The limit on its lines, spreadsheet rows or JSON items.

    Raises:
        UserError: If the file is unreadable, too large, corrupt or in an unsupported format.
    """
    extension = path.suffix.lower()
    if extension in UNSUPPORTED_EXTENSIONS:
        raise UserError(f"Cannot read {path}: {extension} is not supported. Save it as plain text, CSV, JSON or .xlsx.")
    if extension in WORKBOOK_EXTENSIONS:
        return _load_workbook(path, max_bytes, max_row_count)

    text = read_text_file(path, max_bytes)
    # Counting characters takes milliseconds, whereas parsing a file past the limits takes minutes and gigabytes.
    check_cell_count(path, max(map(text.count, DELIMITERS)))
    if extension not in JSON_EXTENSIONS and not _JSON_START.match(text):
        _check_row_count(path, max(map(text.count, "\n\r")), max_row_count)
        return TextDocument(path, text)

    # An item may contain nested objects and lists, so only the general limit applies to their number.
    _check_row_count(path, max(map(text.count, "{[")), _MAX_ROW_COUNT)
    # `newline=None` translates all line endings. `str.splitlines` would also split at separators inside strings.
    values = _parse_json_values(io.StringIO(text, newline=None).read(), path, max_row_count)
    content = next(iter(values.values())) if len(values) == 1 else None
    if isinstance(content, dict) and len(content) == 1:
        # An object with a single list, such as {"classes": [...]}, only names that list.
        (content,) = content.values()
    if isinstance(content, list | dict):
        _check_row_count(path, len(content), max_row_count)
    if isinstance(content, list):
        return JsonDocument(path, items=dict(enumerate(content, start=1)), is_list=True)
    return JsonDocument(path, items=values, is_list=False)


def _parse_json_values(text: str, path: Path, max_row_count: int) -> dict[int, object]:
    """Parse JSON or JSON Lines, and return each top-level value by its first line. `path` is used in error messages.

    Raises:
        UserError: If the text is not valid JSON, has more than `max_row_count` values, or has a duplicate key.
    """
    decoder = json.JSONDecoder(object_pairs_hook=_create_json_object)
    values: dict[int, object] = {}
    line = 1
    start = end = 0
    while match := _NON_WHITESPACE.search(text, end):
        line += text.count("\n", start, match.start())
        start = match.start()
        try:
            if line in values:
                raise json.JSONDecodeError("Extra data", text, start)
            values[line], end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise make_json_error(path, error) from error
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}, line {line}: invalid JSON value ({error}). Correct it.") from error
        _check_row_count(path, len(values), max_row_count)
    return values


def make_json_error(path: Path, error: json.JSONDecodeError) -> UserError:
    """Create the error for a JSON syntax error in `path`."""
    return UserError(f"{path}, line {error.lineno}: invalid JSON at column {error.colno} ({error.msg}). Correct it.")


def check_cell_count(path: Path, cell_count: int) -> None:
    """Raise `UserError` if `cell_count` exceeds the limit. A small, sparse file can span any number of cells."""
    if cell_count > _MAX_CELL_COUNT:
        raise UserError(f"{path} spans more than {_MAX_CELL_COUNT:,} cells. Delete the columns that are not needed.")


def _check_row_count(path: Path, row_count: int, max_row_count: int) -> None:
    if row_count > max_row_count:
        raise UserError(
            f"{path} has more than {max_row_count:,} rows, the limit for this input. Check the path, or remove rows."
        )


def _create_json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    json_object = dict(pairs)
    if len(json_object) < len(pairs):
        ((duplicate_key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {format_excerpt(duplicate_key)} occurs twice")
    return json_object


def _load_workbook(path: Path, max_bytes: int, max_row_count: int) -> Workbook:
    content = io.BytesIO(read_file_bytes(path, max_bytes))
    sheets: dict[str, list[Row]] = {}
    cell_count = 0
    try:
        check_file_size(path, sum(member.file_size for member in ZipFile(content).infolist()), max_bytes)
        # openpyxl warns about styles and extensions that it would drop on saving.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            for sheet in openpyxl.load_workbook(content, read_only=True, data_only=True).worksheets:
                if sheet.sheet_state != "visible":
                    continue
                # Some programs record wrong dimensions, which would cut off rows.
                sheet.reset_dimensions()
                for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
                    cell_count += len(values) + 1
                    check_cell_count(path, cell_count)
                    for row in _create_row(line, values):
                        sheets.setdefault(sheet.title, []).append(row)
                        _check_row_count(path, len(sheets[sheet.title]), max_row_count)
    except UserError, MemoryError, ImportError:
        raise
    except Exception as error:
        # A corrupt workbook raises whichever exception the ZIP reader, the XML parser or openpyxl encounters.
        raise UserError(f"{path} is not a readable .xlsx file ({error}). Save it again, without a password.") from error
    return Workbook(path, sheets)


def _create_row(line: int, values: Sequence[object]) -> Iterator[Row]:
    """Yield the row of a spreadsheet or of delimited text, unless it is blank or only Markdown syntax."""
    cells = [unescape_csv_cell(_format_value(value)) for value in values]
    if any(cell and not _MARKDOWN_SYNTAX.fullmatch(cell) for cell in cells):
        yield Row(line, cells)


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return value.strip().strip(_INVISIBLE_CHARACTERS).strip()
    if value is None:
        return ""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return str(value)
