"""Editing a label table as a user would."""

import csv


def read_rows(path):
    """Return the header and the other rows of a CSV file that uses commas or semicolons."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        delimiter = ";" if ";" in file.readline() else ","
        file.seek(0)
        return list(csv.reader(file, delimiter=delimiter))


def write_rows(path, rows, encoding="utf-8-sig"):
    """Save a table as Excel does in European locales."""
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, delimiter=";").writerows(rows)


def read_records(path):
    """Return the cells of each row by column name, keyed by the row's path."""
    header, *rows = read_rows(path)
    return {row[0]: dict(zip(header, row, strict=False)) for row in rows}


def read_user_labels(path):
    return {image_path: record["label"] for image_path, record in read_records(path).items() if not record["suggested"]}


def set_cells(path, column, cells_by_path):
    """Set cells of one column, which is appended if it does not exist."""
    header, *rows = read_rows(path)
    if column not in header:
        header, rows = [*header, column], [[*row, ""] for row in rows]
    for row in rows:
        row[header.index(column)] = cells_by_path.get(row[0], row[header.index(column)])
    write_rows(path, [header, *rows])


def replace_text(path, old_text, new_text, column=None):
    """Find and replace text in one column, or in the whole sheet."""
    header, *rows = read_rows(path)
    for row in rows:
        for index, name in enumerate(header):
            if column in (None, name):
                row[index] = row[index].replace(old_text, new_text)
    write_rows(path, [header, *rows])


def delete_columns(path, *columns):
    rows = read_rows(path)
    indices = [index for index, name in enumerate(rows[0]) if name not in columns]
    write_rows(path, [[row[index] for index in indices] for row in rows])
