"""The result of an export."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class FileChanges(NamedTuple):
    """The number of output files that an export wrote, found up to date, and removed."""

    written_count: int
    unchanged_count: int
    removed_count: int


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """What one export wrote.

    Attributes:
        class_counts: The number of exported images by class name.
        excluded_counts: The number of images that were not exported, by reason.
        file_changes: The number of output files that were written, unchanged and removed.
        split_counts: The number of images in "train" and in "val", if the export is split.
        failures: The reason for each sidecar that could not be updated, by its path in the image directory.
    """

    class_counts: Counter[str]
    excluded_counts: Counter[str]
    file_changes: FileChanges
    split_counts: Counter[str] = field(default_factory=Counter)
    failures: dict[str, str] = field(default_factory=dict)
