"""Bringing an output directory up to date, without touching files that an export did not write.

A manifest lists the files of the previous export. It is written before the files, so an interrupted export resumes.
"""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from ltta.errors import UserError
from ltta.exporting.result import FileChanges
from ltta.utils.file_io import atomic_write, exclusive_lock, remove_temporary_files, write_text_atomic
from ltta.utils.formats import StoredFormat
from ltta.utils.hashing import hash_file
from ltta.utils.logging import create_progress_bar

MANIFEST_FORMAT = StoredFormat(version=1, kind="export manifest")
# File managers leave these in a directory that was viewed. They must not keep an empty class directory in existence.
_FILE_MANAGER_FILE_NAMES = frozenset({".DS_Store", "Thumbs.db"})


@dataclass(frozen=True, kw_only=True, slots=True)
class PlannedFile:
    """A file that an export must contain.

    Attributes:
        fingerprint: Identifies the content. An existing file with the same fingerprint is not written again.
        sha256: The hash of the content, or None if it is known only after writing.
        write: Creates the file atomically at the given path, where no file exists.
    """

    fingerprint: str
    sha256: str | None
    write: Callable[[Path], None]

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Plan a file with the given content."""
        sha256 = hashlib.sha256(content).hexdigest()
        return cls(fingerprint=sha256, sha256=sha256, write=lambda path: write_bytes_atomic(path, content))


class _ManifestEntry(NamedTuple):
    fingerprint: str
    sha256: str | None


def write_bytes_atomic(path: Path, content: bytes) -> None:
    """Write `content` atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


@contextmanager
def open_output_directory(path: Path, format_name: str) -> Iterator[OutputDirectory]:
    """Create and lock an output directory, and read its manifest for one export format.

    Raises:
        UserError: If `path` is a file or is not writable, if another export is using it, or if its manifest is corrupt.
    """
    if path.exists() and not path.is_dir():
        raise UserError(f"--out {path} is a file. Pass a directory.")
    error_message = f"Another export is writing to {path}. Wait for it to finish, or choose another --out."
    with exclusive_lock(path / ".ltta-export.lock", error_message):
        yield OutputDirectory(path, manifest_path=path / f".ltta-{format_name}.json")


class OutputDirectory:
    """The files of one export format in a locked directory.

    Args:
        path: The directory.
        manifest_path: The list of the files that the previous export wrote, which need not exist.
    """

    def __init__(self, path: Path, manifest_path: Path) -> None:
        self.path = path
        self._manifest_path = manifest_path
        self._entries = self._read_manifest()

    def get_previous_fingerprints(self) -> dict[str, str]:
        """Return the fingerprint of each file of the previous export, by relative path."""
        return {name: entry.fingerprint for name, entry in self._entries.items()}

    def synchronize(self, files: Mapping[str, PlannedFile]) -> FileChanges:
        """Write the files that are missing or outdated, and remove the other files of the previous export.

        Args:
            files: The files by relative path, with forward slashes.

        Raises:
            UserError: Before any change, if a file of the user's would be replaced or removed. Later, if a file cannot
                be written.
        """
        self._check_contained([*self._entries, *files])
        existing_names = {name for name in self._entries if os.path.lexists(self.path / name)}
        current_names = {
            name
            for name in existing_names
            if name in files and files[name].fingerprint == self._entries[name].fingerprint
        }
        outdated_names = sorted(existing_names - current_names)
        missing_names = [name for name in files if name not in current_names]
        self._check_unmodified(outdated_names)
        self._check_no_foreign_files(missing_names, outdated_names)

        unwritten_paths = (self.path / name for name in self._entries.keys() - existing_names)
        remove_temporary_files(self._manifest_path, *unwritten_paths)
        # An outdated file may be a link to a source image, so it is removed instead of overwritten.
        for name in outdated_names:
            (self.path / name).unlink()
        self._remove_empty_directories(self._entries.keys() - current_names)

        self._entries = {
            name: self._entries[name] if name in current_names else _ManifestEntry(file.fingerprint, file.sha256)
            for name, file in files.items()
        }
        self._write_manifest()
        with create_progress_bar("Writing", len(missing_names), "file") as progress_bar:
            for name in missing_names:
                files[name].write(self.path / name)
                progress_bar.update()
        self._record_missing_hashes()
        return FileChanges(
            written_count=len(missing_names),
            unchanged_count=len(current_names),
            removed_count=sum(name not in files for name in outdated_names),
        )

    def _read_manifest(self) -> dict[str, _ManifestEntry]:
        path = self._manifest_path
        if not path.exists():
            return {}
        try:
            payload = MANIFEST_FORMAT.migrate(json.loads(path.read_bytes()), path)
            return {name: _ManifestEntry(*entry) for name, entry in payload["files"].items()}
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise UserError(f"The manifest {path} is corrupt. Restore it, or choose another --out.") from error

    def _write_manifest(self) -> None:
        write_text_atomic(self._manifest_path, json.dumps(MANIFEST_FORMAT.add_header({"files": self._entries})))

    def _record_missing_hashes(self) -> None:
        for name, entry in self._entries.items():
            if entry.sha256 is None:
                self._entries[name] = entry._replace(sha256=hash_file(self.path / name))
        self._write_manifest()

    def _check_contained(self, names: Iterable[str]) -> None:
        root = self.path.resolve()
        for parent_name in {PurePosixPath(name).parent for name in names}:
            if not (root / parent_name).resolve().is_relative_to(root):
                raise UserError(
                    f"{self.path / parent_name} leads outside --out {self.path}. Remove it, or choose another --out."
                )

    def _check_unmodified(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.path / name
            expected_hash = self._entries[name].sha256
            # Removing a link loses no content.
            if expected_hash is None or path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1):
                continue
            if not path.is_file() or hash_file(path) != expected_hash:
                raise UserError(
                    f"{path} was modified after it was exported, and this export would remove or replace it. "
                    "Move it elsewhere, or choose another --out."
                )

    def _check_no_foreign_files(self, missing_names: Iterable[str], outdated_names: Collection[str]) -> None:
        # On a file system that ignores case, an outdated file may exist under another spelling of a missing name.
        outdated_stats = ((self.path / name).lstat() for name in outdated_names)
        outdated_inodes = {(file_stat.st_dev, file_stat.st_ino) for file_stat in outdated_stats}
        for name in missing_names:
            path = self.path / name
            if os.path.lexists(path) and (path.lstat().st_dev, path.lstat().st_ino) not in outdated_inodes:
                raise UserError(f"{path} was not written by ltta export. Move it elsewhere, or choose another --out.")

    def _remove_empty_directories(self, removed_names: Iterable[str]) -> None:
        relative_directories = {parent for name in removed_names for parent in PurePosixPath(name).parents[:-1]}
        for relative_directory in sorted(relative_directories, reverse=True):
            directory = self.path / relative_directory
            with suppress(FileNotFoundError, NotADirectoryError):
                children = list(directory.iterdir())
                if all(child.name in _FILE_MANAGER_FILE_NAMES for child in children):
                    for child in children:
                        child.unlink()
                    directory.rmdir()
