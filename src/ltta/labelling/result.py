"""The result of labelling a directory."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ltta.data.class_names import NONE_LABEL
from ltta.data.image_io import ImageRecord
from ltta.labelling.label_table import LabelRow
from ltta.labelling.row_id import compute_checksum
from ltta.labelling.user_data import UserData


@dataclass(frozen=True, kw_only=True)
class ReviewResult:
    """What `apply_review` read and changed.

    Attributes:
        read_count: The number of images that the sources had an edit or an example for.
        new_count: The number of corrections that were added or changed.
        withdrawn_count: The number of corrections that were withdrawn.
        previous_checksums: The checksum of each image's label before this call, after renames, by content hash.
    """

    read_count: int
    new_count: int
    withdrawn_count: int
    previous_checksums: dict[str, int]

    def count_changed_labels(self, rows: Sequence[LabelRow]) -> int:
        """Return the number of `rows` whose image had another label before this call."""
        return sum(
            self.previous_checksums.get(row.digest) not in (None, compute_checksum(row.label.name)) for row in rows
        )


@dataclass(frozen=True, kw_only=True)
class DirectoryResult:
    """The data behind the output files and the printed summary.

    Attributes:
        image_directory: The directory that was labelled.
        class_names: All classes, including those without images.
        can_reject: Whether the method can predict `NONE_LABEL`.
        images: The labelled files.
        rows: The table row of each of `images`.
        skip_reasons: The reason for each unreadable file, by its path relative to `image_directory`.
        other_file_counts: The number of files that are not images, by extension.
        review: What was read from the user's tables and examples.
        correction_counts: The number of corrections by class name, including those of missing images and removed
            classes.
        user_data: The user's additions to the previous table.
        new_file_count: The number of `images` that no earlier call had labelled.
        confidence_threshold: Rows with a lower confidence are marked as unsure.
    """

    image_directory: Path
    class_names: list[str]
    can_reject: bool
    images: list[ImageRecord]
    rows: list[LabelRow]
    skip_reasons: dict[str, str]
    other_file_counts: Counter[str]
    review: ReviewResult
    correction_counts: Counter[str]
    user_data: UserData
    new_file_count: int
    confidence_threshold: float

    def count_unsure(self) -> int:
        """Return the number of rows that are marked as unsure."""
        return sum(row.is_unsure(self.confidence_threshold) for row in self.rows)

    def count_zero_shot_disagreements(self) -> int:
        """Return the number of rows whose label differs from the zero-shot prediction."""
        return sum(row.label.name != row.label.zero_shot for row in self.rows)

    def count_per_class(self) -> Counter[str]:
        """Return the number of rows by class name, or `NONE_LABEL`."""
        return Counter(row.label.name for row in self.rows)

    def count_inactive_corrections(self) -> dict[str, int]:
        """Return the number of corrections of each removed class that has any."""
        label_names = {*self.class_names, NONE_LABEL}
        return {name: count for name, count in self.correction_counts.items() if name not in label_names}


def format_file_counts(counts: Counter[str]) -> str:
    """Format the number of files per extension, such as "12 .cr2, 3 .mp4"."""
    return ", ".join(f"{count:,} {extension}" for extension, count in counts.most_common())
