"""Finding the files that a table lists."""

import re
from collections.abc import Sequence
from pathlib import Path

from ltta.utils.text import normalize_unicode

# How `write_csv` spells a byte of a file name that is not valid UTF-8.
_ESCAPED_SURROGATE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


class PathResolver:
    """Resolves the paths in one table. It lists each directory at most once, so it does not see later changes."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def resolve(self, listed_path: str, roots: Sequence[Path]) -> Path | None:
        """Return the existing path that `listed_path` refers to, spelled as on disk, or None if there is none.

        Args:
            listed_path: An absolute or relative path. It may use backslashes as separators, and may differ from the
                names on disk in its Unicode normal form and in the whitespace around a name.
            roots: The directories that a relative path may start from, in order of preference.
        """
        unescaped_path = _ESCAPED_SURROGATE.sub(lambda match: chr(int(match[1], 16)), listed_path)
        # A backslash is usually a Windows separator, but it is also valid in a POSIX file name.
        spellings = dict.fromkeys([unescaped_path.replace("\\", "/"), listed_path])
        for root in roots:
            for spelling in spellings:
                path = self._find_path(root / spelling)
                if path is not None:
                    return path
        return None

    def _find_path(self, path: Path) -> Path | None:
        if path.exists():
            return path
        existing_path = Path(path.anchor)
        for name in path.relative_to(path.anchor).parts:
            if (existing_path / name).exists():
                existing_path /= name
                continue
            matches = self._list_directory(existing_path).get(_normalize_file_name(name), [])
            if len(matches) != 1:
                return None
            existing_path = matches[0]
        return existing_path

    def _list_directory(self, directory: Path) -> dict[str, list[Path]]:
        """Return the entries of `directory` by normalized name; none if it cannot be listed."""
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            try:
                for child in directory.iterdir():
                    listing.setdefault(_normalize_file_name(child.name), []).append(child)
            except OSError:
                listing.clear()
        return self._listings[directory]


def _normalize_file_name(name: str) -> str:
    # The table reader strips every cell.
    return normalize_unicode(name.strip())
