"""The output files of `ltta label`: the label table, its orphaned rows, the list of skipped files and the gallery."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ltta.errors import UserError
from ltta.labelling.label_table import COLUMNS, OUTPUT_EXTENSIONS, format_row, select_columns, write_table
from ltta.labelling.result import DirectoryResult
from ltta.labelling.table_reader import LabelTable, TableRecord, UserColumn, read_label_table
from ltta.utils.file_io import check_writable, remove_temporary_files
from ltta.utils.hashing import hash_file
lazy from ltta.labelling.gallery import write_gallery

_SKIPPED_LIST_COLUMNS = ("path", "reason")
# A sidecar file was written by ltta if its marker occurs within its first `_MARKER_SEARCH_BYTES`.
_SKIPPED_LIST_MARKER = b"path,reason"
_GALLERY_MARKER = b'content="ltta label"'
_MARKER_SEARCH_BYTES = 200


@dataclass(frozen=True, kw_only=True)
class PreviousTables:
    """The tables that a call replaces.

    Attributes:
        table: The label table, if it exists and is not to be overwritten.
        orphan_table: The same for the table of orphaned rows.
        file_hashes: The content hashes of both files when they were read.
    """

    table: LabelTable | None
    orphan_table: LabelTable | None
    file_hashes: list[str | None]


@dataclass(frozen=True, kw_only=True)
class OutputFiles:
    """Writes the output files, and guards the existing files that they would replace.

    Attributes:
        table_path: The label table. The sidecar files have the same name with other extensions.
        include_gallery: Whether to write the HTML gallery.
        overwrite: Whether to replace existing files without reading them, even if they contain the user's data.
    """

    table_path: Path
    include_gallery: bool
    overwrite: bool

    @property
    def orphan_table_path(self) -> Path:
        """The table of rows that contain the user's data, and whose images are not in the directory."""
        return self.table_path.with_suffix(f".missing{self.table_path.suffix}")

    @property
    def skipped_list_path(self) -> Path:
        """The CSV file that lists unreadable images."""
        return self.table_path.with_suffix(".skipped.csv")

    @property
    def gallery_path(self) -> Path:
        """The HTML gallery."""
        return self.table_path.with_suffix(".html")

    def check_paths(self, state_path: Path | None) -> None:
        """Check that all files can be written, so that a bad path fails before any image is encoded.

        Raises:
            UserError: If the table has an unsupported extension, if `state_path` is also an output, if a sidecar file
                exists that ltta did not write, or if a directory is not writable.
        """
        if self.table_path.suffix.lower() not in OUTPUT_EXTENSIONS or self.table_path.is_dir():
            raise UserError(f"--out must be a {' or '.join(OUTPUT_EXTENSIONS)} file, got {self.table_path}.")

        sidecar_markers = {self.skipped_list_path: _SKIPPED_LIST_MARKER}
        if self.include_gallery:
            sidecar_markers[self.gallery_path] = _GALLERY_MARKER

        output_paths = {path.resolve() for path in (self.table_path, self.orphan_table_path, *sidecar_markers)}
        if state_path is not None and state_path.resolve() in output_paths:
            raise UserError(f"--state {state_path} is also an output file. Choose another --state.")

        if not self.overwrite:
            for path, marker in sidecar_markers.items():
                _check_written_by_ltta(path, marker)

        check_writable(self.table_path)
        if state_path is not None:
            check_writable(state_path)

    def read_previous_tables(self) -> PreviousTables:
        """Read the tables that `write` will replace.

        Raises:
            UserError: If one of the files is malformed or is not a label table, unless `overwrite` is set.
        """
        file_hashes = self._hash_tables()
        return PreviousTables(
            table=self._read_previous_table(self.table_path),
            orphan_table=self._read_previous_table(self.orphan_table_path),
            file_hashes=file_hashes,
        )

    def write(self, result: DirectoryResult, previous_tables: PreviousTables, cache_dir: Path) -> None:
        """Write each file atomically. The gallery caches its thumbnails in `cache_dir`.

        Raises:
            UserError: If a table has been edited since `previous_tables` were read, unless `overwrite` is set.
        """
        if not self.overwrite and self._hash_tables() != previous_tables.file_hashes:
            raise UserError(
                f"{self.table_path} was edited while the images were being labelled, and has not been replaced. "
                "Rerun the command to include those edits."
            )

        remove_temporary_files(self.table_path, self.orphan_table_path, self.skipped_list_path, self.gallery_path)

        # Rows move between the two tables in both directions. In this order, a crash leaves each row in at least one.
        orphaned_records = result.user_data.orphaned_records
        if orphaned_records:
            earlier_records = previous_tables.orphan_table.records if previous_tables.orphan_table else []
            unique_records = {id(record): record for record in (*earlier_records, *orphaned_records)}
            self._write_orphan_table(list(unique_records.values()))
        self._write_label_table(result)
        self._write_orphan_table(orphaned_records)

        if result.skip_reasons:
            write_table(self.skipped_list_path, _SKIPPED_LIST_COLUMNS, list(result.skip_reasons.items()))
        else:
            self.skipped_list_path.unlink(missing_ok=True)
        if self.include_gallery:
            write_gallery(self.gallery_path, result, cache_dir)

    def _hash_tables(self) -> list[str | None]:
        return [hash_file(path) if path.is_file() else None for path in (self.table_path, self.orphan_table_path)]

    def _read_previous_table(self, path: Path) -> LabelTable | None:
        if self.overwrite or not path.exists() or path.stat().st_size == 0:
            return None
        table = read_label_table(path)
        if table is None:
            raise UserError(
                f"{path} was not written by ltta: it lacks the columns path, label, and row_id or suggested. "
                "Choose another --out, or add --overwrite."
            )
        return table

    def _write_label_table(self, result: DirectoryResult) -> None:
        columns = select_columns(len(result.class_names))
        user_data = result.user_data
        image_directory = _format_relative_path(result.image_directory, start=self.table_path.parent)
        rows = []
        for index, row in enumerate(result.rows):
            cells = format_row(row, image_directory=image_directory, confidence_threshold=result.confidence_threshold)
            rows.append(_arrange_cells(cells, columns, user_data.cells.get(index, {}), user_data.columns))
        for record in user_data.footer_records:
            rows.append(_arrange_cells(record.cells, columns, record.user_cells, user_data.columns))
        write_table(self.table_path, _create_header(columns, user_data.columns), rows, user_data.title_rows)

    def _write_orphan_table(self, records: Sequence[TableRecord]) -> None:
        if not records:
            self.orphan_table_path.unlink(missing_ok=True)
            return
        user_columns = list(dict.fromkeys(column for record in records for column in record.user_cells))
        rows = []
        for record in records:
            # Without a `suggested` column in the source, an empty cell would turn the prediction into a confirmation.
            cells = {"suggested": record.label if record.is_prediction else "", **record.cells}
            if record.row_id is not None:
                cells["row_id"] = record.row_id.format()
            rows.append(_arrange_cells(cells, COLUMNS, record.user_cells, user_columns))
        write_table(self.orphan_table_path, _create_header(COLUMNS, user_columns), rows)


def _create_header(columns: Sequence[str], user_columns: Sequence[UserColumn]) -> list[str]:
    return [*columns, *(header for header, _ in user_columns)]


def _arrange_cells(
    cells: Mapping[str, object],
    columns: Sequence[str],
    user_cells: Mapping[UserColumn, object],
    user_columns: Sequence[UserColumn],
) -> list[object]:
    return [*map(cells.get, columns), *map(user_cells.get, user_columns)]


def _format_relative_path(path: Path, start: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), start.resolve())).as_posix()
    except ValueError:
        # The paths are on different Windows drives.
        return path.resolve().as_posix()


def _check_written_by_ltta(path: Path, marker: bytes) -> None:
    if not path.exists():
        return
    with path.open("rb") as file:
        leading_bytes = file.read(_MARKER_SEARCH_BYTES)
    if marker not in leading_bytes:
        raise UserError(f"{path} was not written by ltta. Choose another --out, or add --overwrite.")
