"""Reading labelled examples and edited label tables, the values of `--examples`."""

from pathlib import Path

from ltta.data.custom import NamedSample, read_directory_samples, read_table_samples
from ltta.errors import UserError
from ltta.labelling.table_reader import LabelTable, read_label_table

type ExampleSource = LabelTable | list[NamedSample]
"""A label table, or the path and class name of each image in a directory or table of examples."""


def read_example_source(path: Path, image_directory: Path) -> ExampleSource:
    """Read a directory with one subdirectory per class, a table with the columns `path` and `label`, or a label table.

    Args:
        path: The directory or the table.
        image_directory: The directory being labelled. Relative paths in a table are looked up here first.

    Raises:
        UserError: If the source is missing or malformed.
    """
    if not path.exists():
        raise UserError(
            f"--examples {path} does not exist. Pass a directory with one subdirectory per class, or a table."
        )
    if path.is_dir():
        return read_directory_samples(path, allow_empty_classes=True)
    return read_label_table(path) or read_table_samples(path, [image_directory, path.parent])
