"""Carrying the user's columns and rows over from the previous label table to the new one."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass

from ltta.labelling.label_table import LabelRow
from ltta.labelling.row_id import compute_checksum
from ltta.labelling.table_reader import LabelTable, TableRecord, UserColumn


@dataclass(frozen=True, kw_only=True)
class UserData:
    """What the user has added to the previous table, arranged for the new one.

    Attributes:
        columns: The user's columns.
        title_rows: The rows above the header.
        footer_records: The rows that name no image, which follow those of the images.
        cells: The user's cells of each new row that has any, by the row's index.
        orphaned_records: The rows with a label or cells of the user's whose image is not in the new table.
    """

    columns: list[UserColumn]
    title_rows: list[list[str]]
    footer_records: list[TableRecord]
    cells: dict[int, dict[UserColumn, object]]
    orphaned_records: list[TableRecord]


def collect_user_data(table: LabelTable | None, orphan_table: LabelTable | None, rows: Sequence[LabelRow]) -> UserData:
    """Match the identified records of the previous call to `rows` by content, and among copies of an image by path.

    Args:
        table: The previous label table, if any.
        orphan_table: The previous call's orphaned records, if any.
        rows: The rows of the new table.
    """
    sources = [source for source in (table, orphan_table) if source is not None]
    records = [record for source in sources for record in source.records]
    footer_records = [record for source in sources for record in source.footer_records]
    records_by_index, unmatched_records = _match_records(records, rows)
    cells = {index: record.user_cells for index, record in records_by_index.items() if record.user_cells}

    present_digests = {row.digest for row in rows}
    # A call that is killed between its writes leaves a row in both tables.
    preserved_keys = {_get_content_key(record) for record in records_by_index.values()}
    orphaned_records = []
    for record in unmatched_records:
        has_user_label = bool(record.label) and not record.is_prediction and record.digest not in present_digests
        if (has_user_label or record.user_cells) and _get_content_key(record) not in preserved_keys:
            preserved_keys.add(_get_content_key(record))
            orphaned_records.append(record)

    columns = dict.fromkeys(table.user_columns if table is not None else ())
    for user_cells in [*cells.values(), *(record.user_cells for record in (*orphaned_records, *footer_records))]:
        columns.update(dict.fromkeys(user_cells))
    return UserData(
        columns=list(columns),
        title_rows=table.title_rows if table is not None else [],
        footer_records=footer_records,
        cells=cells,
        orphaned_records=orphaned_records,
    )


def _match_records(
    records: Sequence[TableRecord], rows: Sequence[LabelRow]
) -> tuple[dict[int, TableRecord], list[TableRecord]]:
    """Return the record of each row that has one, by the row's index, and the remaining records."""
    indices_by_file = {(row.digest, compute_checksum(row.path)): index for index, row in enumerate(rows)}
    records_by_index: dict[int, TableRecord] = {}
    moved_records = []
    for record in records:
        index = None
        if record.digest is not None and record.row_id is not None:
            index = indices_by_file.get((record.digest, record.row_id.path_checksum))
        if index is None or index in records_by_index:
            moved_records.append(record)
        else:
            records_by_index[index] = record

    free_indices: dict[str | None, deque[int]] = defaultdict(deque)
    for index, row in enumerate(rows):
        if index not in records_by_index:
            free_indices[row.digest].append(index)
    unmatched_records = []
    for record in moved_records:
        if free_indices[record.digest]:
            records_by_index[free_indices[record.digest].popleft()] = record
        else:
            unmatched_records.append(record)
    return records_by_index, unmatched_records


def _get_content_key(record: TableRecord) -> tuple[object, ...]:
    image_key = record.path if record.row_id is None else record.row_id.image_key
    return image_key, repr(sorted(record.user_cells.items()))
