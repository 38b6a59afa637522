"""Names of class directories and image files that are valid and distinct on Linux, macOS and Windows."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from pathvalidate import FileNameSanitizer

from ltta.data.class_names import normalize_class_name
from ltta.data.image_io import ImageRecord, is_hidden
from ltta.exporting.text import fold_text

# File systems allow 255 bytes. The remainder is for a suffix and an extension.
_MAX_STEM_BYTES = 230
_DIGEST_SUFFIX_LENGTH = 8
_SANITIZER = FileNameSanitizer(max_len=_MAX_STEM_BYTES, fs_encoding="utf-8", platform="universal")


def assign_directory_names(class_names: Sequence[str]) -> dict[str, str]:
    """Return the directory name of each class. No two are the same class to `ltta run`."""
    sanitized_names = {class_name: _sanitize_name(class_name) for class_name in class_names}
    # A name that needs no change has priority.
    ordered_class_names = sorted(class_names, key=lambda class_name: sanitized_names[class_name] != class_name)
    used_keys: set[str] = set()
    return {
        class_name: _reserve_name(sanitized_names[class_name], "", used_keys, normalize_class_name)
        for class_name in ordered_class_names
    }


def assign_file_names(records: Sequence[ImageRecord], extensions: Sequence[str]) -> list[str]:
    """Return a distinct file name for each image, given its extension in the export.

    Images that would have the same name all get the start of their content hash as a suffix, so that no name depends
    on the order of the files.
    """
    stems = [_sanitize_name(record.path.stem) for record in records]
    key_counts = Counter(fold_text(stem + extension) for stem, extension in zip(stems, extensions, strict=True))
    used_keys: set[str] = set()
    names = []
    for record, stem, extension in zip(records, stems, extensions, strict=True):
        is_ambiguous = key_counts[fold_text(stem + extension)] > 1
        suffix = f"-{record.digest[:_DIGEST_SUFFIX_LENGTH]}" if is_ambiguous else ""
        names.append(_reserve_name(stem + suffix, extension, used_keys, fold_text))
    return names


def _sanitize_name(name: str) -> str:
    # An undecodable file name contains surrogates, which UTF-8 cannot encode.
    encodable_name = name.encode(errors="replace").decode()
    sanitized_name = str(_SANITIZER.sanitize(encodable_name, replacement_text="_"))
    return f"_{sanitized_name}" if not sanitized_name or is_hidden(sanitized_name) else sanitized_name


def _reserve_name(stem: str, extension: str, used_keys: set[str], compute_key: Callable[[str], str]) -> str:
    """Return the first of `stem`, `stem (2)` and so on whose key is unused, and add that key to `used_keys`."""
    suffixes: Iterable[str] = itertools.chain([""], (f" ({number})" for number in itertools.count(2)))
    candidates = (stem + suffix + extension for suffix in suffixes)
    name = next(candidate for candidate in candidates if compute_key(candidate) not in used_keys)
    used_keys.add(compute_key(name))
    return name
