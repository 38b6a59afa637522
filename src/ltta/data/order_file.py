"""Reading the order of a stream from a file of image paths."""

from pathlib import Path

import numpy as np

from ltta.data.custom import SAMPLE_COLUMNS
from ltta.data.dataset import ImageDataset
from ltta.errors import UserError
from ltta.utils.path_resolver import PathResolver
from ltta.utils.table_formats import JsonDocument, Row, TextDocument, Workbook, load_document
from ltta.utils.tables import find_table, normalize_header
from ltta.utils.text import format_excerpt

_COLUMNS = {"path": SAMPLE_COLUMNS["path"]}
_HEADER_NAMES = frozenset(map(normalize_header, _COLUMNS["path"]))
# No file name contains it, so each line is one cell even if its path has a comma.
_NO_DELIMITER = "\0"


def read_order_file(path: Path, dataset: ImageDataset) -> np.ndarray:
    """Return the index in `dataset` of each image that a file lists, in the file's order and with its repetitions.

    Args:
        path: A list of paths, or a table with a `path` column. A relative path starts from the dataset's root, the
            file's directory or the working directory.
        dataset: The dataset that the images belong to.

    Raises:
        UserError: If the file is invalid or empty, or lists a path that is not an image of `dataset`.
    """
    document = load_document(path)
    rows = _parse_paths(document)
    if not rows:
        raise UserError(f"The order file {path} lists no images. Add one path per line.")

    # Two symbolic links to one file are distinct images, so a path as written takes precedence over its target.
    indices_by_path = {image_path.resolve(): index for index, image_path in enumerate(dataset.paths)}
    indices_by_path |= {image_path.absolute(): index for index, image_path in enumerate(dataset.paths)}
    resolver = PathResolver()
    indices = []
    for line, (listed_path,) in rows:
        image_path = resolver.resolve(listed_path, [dataset.root, path.parent, Path()])
        index = None
        if image_path is not None:
            index = indices_by_path.get(image_path.absolute(), indices_by_path.get(image_path.resolve()))
        if index is None:
            raise UserError(
                f"{document.format_location(line)}: {format_excerpt(listed_path)} is not an image of this split of "
                f"{dataset.name}. List paths relative to {dataset.root}, one per line or in a column 'path'."
            )
        indices.append(index)
    return np.array(indices)


def _parse_paths(document: TextDocument | Workbook | JsonDocument) -> list[Row]:
    """Return one single-cell row per listed path."""
    table = find_table(document, _COLUMNS, required=_COLUMNS)
    if table is not None:
        table.check_header()
        table.check_row_lengths()
        return [Row(row.line, [table.get_cell(row, "path")]) for row in table.rows]

    match document:
        case TextDocument():
            rows = list(document.parse_rows(_NO_DELIMITER))
        case Workbook():
            rows = document.get_only_sheet()
        case JsonDocument():
            rows = document.convert_to_rows()
    for row in rows:
        if len(row.filled_cells) != 1:
            raise UserError(f"{document.format_location(row.line)}: expected one path. Name the column 'path'.")
    if rows and normalize_header(rows[0].filled_cells[0]) in _HEADER_NAMES:
        rows = rows[1:]
    return [Row(row.line, row.filled_cells) for row in rows]
