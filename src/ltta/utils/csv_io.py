"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ltta.utils.file_io import atomic_write

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = re.compile(r"[+-]\d+(\.\d+)?")


def escape_csv_cell(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and _is_formula(value) and not _SIGNED_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def unescape_csv_cell(cell: str) -> str:
    """Invert `escape_csv_cell`."""
    if cell.startswith("'") and _is_formula(cell):
        return cell[1:]
    return cell


def _is_formula(text: str) -> bool:
    # Text that already looks escaped is escaped again, so that `unescape_csv_cell` restores it.
    return text.lstrip("'").startswith(_FORMULA_PREFIXES)


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]], encoding: str = "utf-8") -> None:
    """Write a CSV file atomically, escaping cells that a spreadsheet would evaluate.

    Excel recognizes UTF-8 only by a byte-order mark, which `encoding="utf-8-sig"` writes.
    """
    with (
        atomic_write(path) as temporary_path,
        temporary_path.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(escape_csv_cell, columns))
        writer.writerows(map(escape_csv_cell, row) for row in rows)
