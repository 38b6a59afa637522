"""The columns of the label table, and writing it as CSV or JSON Lines."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ltta.labelling.label import Label
from ltta.labelling.row_id import RowId, compute_checksum, compute_image_key
from ltta.utils.csv_io import write_csv
from ltta.utils.file_io import atomic_write

OUTPUT_EXTENSIONS = (".csv", ".jsonl")
COLUMNS = (
    "path",
    "label",
    "confidence",
    "unsure",
    "second",
    "second_confidence",
    "third",
    "third_confidence",
    "zero_shot_label",
    "suggested",
    "row_id",
    "image_directory",
)
CONFIDENCE_DECIMALS = 4
_RUNNER_UP_COLUMNS = ("second", "third")


class LabelRow(NamedTuple):
    """One row of the label table.

    Attributes:
        path: The image's path relative to the image directory, with forward slashes.
        digest: The image's content hash.
        label: The image's label.
        is_user_label: Whether the label is an example or a correction instead of a prediction.
        revision: The image's revision in the `CorrectionLog`.
    """

    path: str
    digest: str
    label: Label
    is_user_label: bool
    revision: int

    def is_unsure(self, confidence_threshold: float) -> bool:
        """Return whether the row is marked for review."""
        return self.label.confidence < confidence_threshold


def select_columns(num_classes: int) -> list[str]:
    """Return `COLUMNS`, without those of the third most probable class if there are only two classes."""
    return [column for column in COLUMNS if num_classes > 2 or not column.startswith("third")]


def format_row(row: LabelRow, *, image_directory: str, confidence_threshold: float) -> Mapping[str, object]:
    """Return the non-empty cells of a row, by column.

    Args:
        row: The row.
        image_directory: The image directory, relative to the table's directory.
        confidence_threshold: A row with a lower confidence is marked as unsure.
    """
    label = row.label
    row_id = RowId(
        image_key=compute_image_key(row.digest),
        path_checksum=compute_checksum(row.path),
        label_checksum=compute_checksum(label.name),
        is_user_label=row.is_user_label,
        revision=row.revision,
    )
    cells: dict[str, object] = {
        "path": row.path,
        "label": label.name,
        "confidence": round(label.confidence, CONFIDENCE_DECIMALS),
        "unsure": row.is_unsure(confidence_threshold),
        "zero_shot_label": label.zero_shot,
        "row_id": row_id.format(),
        "image_directory": image_directory,
    }
    if not row.is_user_label:
        cells["suggested"] = label.name
    for column, (class_name, confidence) in zip(_RUNNER_UP_COLUMNS, label.runners_up, strict=False):
        cells[column] = class_name
        cells[f"{column}_confidence"] = round(confidence, CONFIDENCE_DECIMALS)
    return cells


def write_table(
    path: Path, header: Sequence[str], rows: Sequence[Sequence[object]], title_rows: Sequence[Sequence[str]] = ()
) -> None:
    """Write a table atomically, in the format that the extension of `path` selects.

    Args:
        path: The output file, with one of `OUTPUT_EXTENSIONS`.
        header: The column names.
        rows: The cells of each row, with None for an empty cell.
        title_rows: The rows above the header of a CSV file.
    """
    if path.suffix.lower() == ".jsonl":
        _write_json_lines(path, header, rows)
        return
    first_row, *other_leading_rows = [*title_rows, header]
    body = [*other_leading_rows, *rows]
    # Excel garbles non-ASCII text without a byte-order mark, but some programs take one for part of the header.
    is_ascii = all(cell.isascii() for row in (first_row, *body) for cell in row if isinstance(cell, str))
    write_csv(path, first_row, body, encoding="utf-8" if is_ascii else "utf-8-sig")


def _write_json_lines(path: Path, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    with atomic_write(path) as temporary_path, temporary_path.open("w", errors="backslashreplace") as file:
        for cells in rows:
            record = dict(zip(header, cells, strict=True))
            file.write(json.dumps(record, ensure_ascii=False) + "\n")
