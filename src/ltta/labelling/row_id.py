"""The `row_id` column of a label table, which ties a row to its image's content and records what ltta wrote in it.

An ID consists of digits and underscores. A spreadsheet does not convert it to a number or a date, and a
find-and-replace of a class name does not match it.
"""

import re
import zlib
from typing import NamedTuple, Self

from ltta.data.class_names import normalize_class_name

_IMAGE_KEY_HEX_DIGITS = 16
_ROW_ID_PATTERN = re.compile(r"(\d{20})_(\d{10})_(\d{10})_([01])(\d{1,5})", re.ASCII)


class RowId(NamedTuple):
    """The origin of a table row.

    Attributes:
        image_key: The result of `compute_image_key`.
        path_checksum: The checksum of the row's `path`, as written.
        label_checksum: The checksum of the row's `label`, as written.
        is_user_label: Whether that label was the user's.
        revision: The image's revision in the `CorrectionLog` at that time.
    """

    image_key: int
    path_checksum: int
    label_checksum: int
    is_user_label: bool
    revision: int

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Invert `format`, or return None if `text` is not a row ID."""
        match = _ROW_ID_PATTERN.fullmatch(text)
        if match is None:
            return None
        image_key, path_checksum, label_checksum, is_user_label, revision = map(int, match.groups())
        return cls(image_key, path_checksum, label_checksum, bool(is_user_label), revision)

    def format(self) -> str:
        """Return the text of the cell."""
        checksums = f"{self.path_checksum:010}_{self.label_checksum:010}"
        return f"{self.image_key:020}_{checksums}_{self.is_user_label:d}{self.revision}"


def compute_image_key(digest: str) -> int:
    """Return the first 64 bits of an image's content hash."""
    return int(digest[:_IMAGE_KEY_HEX_DIGITS], 16)


def compute_checksum(text: str) -> int:
    """Return the CRC-32 of a cell, ignoring the differences in spelling that `normalize_class_name` ignores."""
    return zlib.crc32(normalize_class_name(text).encode(errors="backslashreplace"))
