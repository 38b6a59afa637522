"""Reading class names and descriptions from a plain list, a table or a JSON file."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ltta.errors import UserError
from ltta.utils.table_formats import DELIMITERS, Document, JsonDocument, Row, TextDocument, Workbook, load_document
from ltta.utils.tables import Table, find_table, normalize_header
from ltta.utils.text import format_excerpt

logger = logging.getLogger(__name__)

TABLE_EXTENSIONS = (".csv", ".tsv")
_CLASS_HEADERS = ("class", "classes", "classname", "classnames")
# These words are plausible both as a header and as a class name.
_GENERIC_HEADERS = (
    *("name", "names", "label", "labels", "category", "categories", "species"),
    *("commonname", "displayname", "labelname", "categoryname", "speciesname", "englishname", "scientificname"),
)
_NAME_HEADERS = _CLASS_HEADERS + _GENERIC_HEADERS
_COLUMNS = {"class": _NAME_HEADERS, "description": ("description", "descriptions", "prompt")}
# A title may precede the header of a single column, so the header is searched for among this many rows.
_HEADER_SEARCH_ROWS = 4
# This exceeds the limit on classes, because comments, blank lines and descriptions also take lines.
_MAX_ROW_COUNT = 100_000
_HEADER_PHRASE = re.compile(r".*[ _](names?|labels?|class(es)?|category|categories|species)", re.IGNORECASE)

# A comment, a Markdown code fence, or Excel's declaration of the delimiter. A line is not a comment if its first cell
# is "#", the header of an index column, or a spreadsheet error such as "#N/A".
_IGNORED_LINE = re.compile(r"#(?!(N/A|[A-Z/0]+[!?])?[,;\t|])|```|sep=.$")
_COMMENT_WITHOUT_SPACE = re.compile(r"#+[^#\s]")
_LIST_MARKER = re.compile(r"([-*•]|\d+[.):])\s+")
_CLASS_ID = re.compile(r"[A-Za-z]?\d+([.,]0+)?")


class ClassEntry(NamedTuple):
    """A class as a file lists it.

    Attributes:
        name: The class name.
        description: The description, or "".
        location: The file and line, for error messages.
    """

    name: str
    description: str = ""
    location: str = ""


def read_class_entries(path: Path) -> list[ClassEntry]:
    """Read the classes of a file, in its order. A header, title or heading that could be a name is logged.

    Raises:
        UserError: If the file is unreadable, corrupt or ambiguous.
    """
    document = load_document(path, max_row_count=_MAX_ROW_COUNT)
    if isinstance(document, TextDocument):
        document = _remove_comments(document)
    elif isinstance(document, JsonDocument) and (mapping := document.get_mapping()) is not None:
        return _parse_mapping(mapping, path)

    table = find_table(document, _COLUMNS, required=["class"])
    if table is not None and _is_class_table(table):
        return _parse_table(table)

    rows = _parse_single_column(document)
    if not isinstance(document, JsonDocument):
        rows = _remove_headings(_remove_header(rows, document), document)
    names = _remove_list_markers([row.cells[0] for row in rows])
    return [
        ClassEntry(name, location=document.format_location(row.line)) for name, row in zip(names, rows, strict=True)
    ]


def _remove_comments(document: TextDocument) -> TextDocument:
    """Replace comments with blank lines, which preserves the line numbers."""
    lines = document.text.splitlines()
    for index, line in enumerate(lines):
        if _IGNORED_LINE.match(line.lstrip(" ")):
            if _COMMENT_WITHOUT_SPACE.match(line.lstrip(" ")):
                _log_skipped_row(document, Row(index + 1, [line]), role="comment")
            lines[index] = ""
    return replace(document, text="\n".join(lines))


def _parse_mapping(mapping: Mapping[str, object], path: Path) -> list[ClassEntry]:
    """Parse a JSON object that maps names to descriptions, names to indices, or indices to names."""
    if all(key.isdecimal() and isinstance(value, str) for key, value in mapping.items()):
        logger.info(f"{path}: the keys are numbers, so the values are read as the class names.")
        return [ClassEntry(str(name).strip(), location=f"{path}, key '{key}'") for key, name in mapping.items()]

    has_indices = all(isinstance(value, int) for value in mapping.values())
    entries = []
    for name, value in mapping.items():
        location = f"{path}, key {format_excerpt(name)}"
        if has_indices or value is None:
            description = ""
        elif isinstance(value, str):
            description = value
        # A list of single words is more likely a group of classes than a list of descriptions.
        elif isinstance(value, list) and all(isinstance(text, str) and " " in text for text in value):
            description = " ".join(value)
        else:
            raise UserError(
                f"{location}: expected a description, got {format_excerpt(str(value))}. "
                'Use a list of names, or an object such as {"oak": "a tree with lobed leaves"}.'
            )
        entries.append(ClassEntry(name.strip(), description.strip(), location))
    return entries


def _is_class_table(table: Table) -> bool:
    """Return False for a list in which a line merely resembles a header, such as "label, sticker"."""
    if "description" in table.column_indices or isinstance(table.document, JsonDocument):
        return True
    header_cells = table.header_row.filled_cells
    if not table.rows:
        # A single line is a list of names, unless all are headers.
        return all(normalize_header(cell) in _NAME_HEADERS for cell in header_cells) and not table.title_rows
    if _has_table_format(table.document) and not table.title_rows and len(header_cells) > 1:
        return True
    multi_cell_count = sum(len(row.filled_cells) > 1 for row in table.rows)
    return 2 * multi_cell_count > len(table.rows)


def _parse_table(table: Table) -> list[ClassEntry]:
    table.check_header()
    table.check_row_lengths()
    name_index = _select_name_column(table)
    return [
        ClassEntry(row.cells[name_index], table.get_cell(row, "description"), table.format_location(row))
        for row in table.rows
    ]


def _select_name_column(table: Table) -> int:
    """Return the index of the preferred column that holds names instead of ids."""
    header_names = [normalize_header(name) for name in table.header]
    candidates = [header_names.index(name) for name in _NAME_HEADERS if name in header_names]
    name_indices = [index for index in candidates if not _is_id_column(table, index)]
    selected_index = (name_indices or candidates)[0]
    if len(name_indices) > 1:
        logger.info(
            f"{table.format_location(table.header_row)}: the class names are read from the column "
            f"'{table.header[selected_index]}', not '{table.header[name_indices[1]]}'. Rename it to change that."
        )
    return selected_index


def _is_id_column(table: Table, index: int) -> bool:
    """Return whether most cells of a column are ids or empty."""
    id_count = sum(not row.cells[index] or bool(_CLASS_ID.fullmatch(row.cells[index])) for row in table.rows)
    return 2 * id_count > len(table.rows)


def _parse_single_column(document: TextDocument | Workbook | JsonDocument) -> list[Row]:
    """Return one single-cell row per item of a list, which may also be one line of delimited names."""
    match document:
        case TextDocument():
            lines = document.text.split("\n")
            delimiter = max(DELIMITERS, key=lambda delimiter: sum(delimiter in line for line in lines))
            rows = list(document.parse_rows(delimiter))
        case Workbook():
            rows = document.get_only_sheet()
        case JsonDocument():
            rows = document.convert_to_rows()
            if any(isinstance(item, dict) for item in document.items.values()):
                header_row, *rows = rows
                if [normalize_header(key) in _NAME_HEADERS for key in header_row.cells] != [True]:
                    raise UserError(f"{document.path} has no key 'class' or 'name' in its objects. Rename that key.")

    if len(rows) == 1:
        return [Row(rows[0].line, [cell]) for cell in rows[0].filled_cells]

    multi_cell_rows = [row for row in rows if len(row.filled_cells) > 1]
    if not multi_cell_rows:
        return [Row(row.line, row.filled_cells) for row in rows]

    single_cell_count = len(rows) - len(multi_cell_rows)
    if (
        not isinstance(document, TextDocument)
        or _has_table_format(document)
        or delimiter == "\t"
        or single_cell_count < 2
    ):
        row = multi_cell_rows[0]
        raise UserError(
            f"{document.format_location(row.line)}: {format_excerpt(', '.join(row.filled_cells))} may be one class "
            "name or several cells. Add a header line such as class,description, or put each name in quotes."
        )
    # This is a plain list in which some names contain the delimiter, such as "tench, Tinca tinca".
    return [
        Row(row.line, [lines[row.line - 1].strip()] if len(row.filled_cells) > 1 else row.filled_cells) for row in rows
    ]


def _remove_header(rows: list[Row], document: Document) -> list[Row]:
    """Remove the header of a single column and its title.

    Raises:
        UserError: If a line could be either a header or a class name.
    """
    if len({row.line for row in rows}) < 2:
        return rows
    for index, row in enumerate(rows[:_HEADER_SEARCH_ROWS]):
        if normalize_header(row.cells[0]) not in _NAME_HEADERS:
            continue
        if _is_header(rows, index, document):
            for title_row in rows[:index]:
                _log_skipped_row(document, title_row, role="title")
            _log_skipped_row(document, row, role="header")
            return rows[index + 1 :]
        if index < 2:
            raise _make_header_error(document, row)
        logger.info(f"{document.format_location(row.line)}: '{row.cells[0]}' is read as a class name, not a header.")
        return rows

    if _has_table_format(document) and not rows[0].cells[0].endswith(":"):
        # "Bird species" is suspicious on its own, but "first class" is not if "second class" follows.
        if [row for row in rows if _HEADER_PHRASE.fullmatch(row.cells[0])] == rows[:1]:
            raise _make_header_error(document, rows[0])
        first_name = format_excerpt(rows[0].cells[0])
        logger.info(f"{document.format_location(rows[0].line)}: {first_name} is read as a class name, not a header.")
    return rows


def _is_header(rows: Sequence[Row], index: int, document: Document) -> bool:
    """Return whether `rows[index]`, which is one of `_NAME_HEADERS`, is the header beyond reasonable doubt."""
    text = rows[index].cells[0]
    is_class_header = normalize_header(text) in _CLASS_HEADERS
    if index == 0:
        return is_class_header or text.endswith(":") or _has_table_format(document)

    titles = [row.cells[0] for row in rows[:index]]
    if all(title.endswith(":") for title in titles):
        return is_class_header
    follows_blank_line = rows[index].line > rows[index - 1].line + 1
    is_double_spaced = index + 1 < len(rows) and rows[index + 1].line > rows[index].line + 1
    is_separated = follows_blank_line and not is_double_spaced
    has_title_phrases = all(" " in title for title in titles)
    if _has_table_format(document):
        return is_separated or (is_class_header and has_title_phrases and index == 1)
    return is_class_header and is_separated and has_title_phrases and index == 1


def _remove_headings(rows: Sequence[Row], document: Document) -> list[Row]:
    """Remove the lines that introduce a group of classes, such as "Birds:"."""
    name_rows = []
    for row in rows:
        if row.cells[0].endswith(":"):
            _log_skipped_row(document, row, role="heading")
        else:
            name_rows.append(row)
    return name_rows


def _remove_list_markers(names: list[str]) -> list[str]:
    """Remove bullets or item numbers if every name has one."""
    if all(_LIST_MARKER.match(name) for name in names):
        return [_LIST_MARKER.sub("", name, count=1) for name in names]
    return names


def _has_table_format(document: Document) -> bool:
    return not isinstance(document, TextDocument) or document.path.suffix.lower() in TABLE_EXTENSIONS


def _log_skipped_row(document: Document, row: Row, role: str) -> None:
    logger.warning(f"{document.format_location(row.line)}: skipped the {role} {format_excerpt(row.cells[0])}.")


def _make_header_error(document: Document, row: Row) -> UserError:
    return UserError(
        f"{document.format_location(row.line)}: {format_excerpt(row.cells[0])} may be a header or a class name. "
        "If it is a header, delete it and any title. If it is a class, add the header 'class' as the first line."
    )
