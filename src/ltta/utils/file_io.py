"""Atomic writes and file locks."""

import errno
import os
import shutil
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ltta.errors import UserError
from ltta.utils.hashing import compute_fingerprint

TEMPORARY_FILE_SUFFIX = ".draft"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Create the parent directory of `path`, and convert an `OSError` in the block to a `UserError` that names it."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        is_disk_full = error.errno in _DISK_FULL_ERRNOS
        remedy = "Free some space there" if is_disk_full else "Check its directory and your permissions"
        raise UserError(f"Cannot write {path}: {error.strerror or error}. {remedy}, or choose another path.") from error


def check_writable(path: Path) -> None:
    """Raise `UserError` unless a file can be written in the directory of `path`."""
    with translate_write_errors(path), tempfile.TemporaryFile(dir=path.resolve().parent, buffering=0) as file:
        file.write(b"?")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds.

    An existing file keeps its permissions. If `path` is a symbolic link, the link's target is replaced.

    Raises:
        UserError: If the file cannot be written.
    """
    target_path = path.resolve()
    temporary_path = target_path.with_name(
        f"{_get_temporary_prefix(target_path.name)}-{uuid.uuid4().hex}{TEMPORARY_FILE_SUFFIX}"
    )
    with translate_write_errors(path):
        try:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            if target_path.is_file():
                shutil.copymode(target_path, temporary_path)
            temporary_path.replace(target_path)
        finally:
            if temporary_path.exists():
                temporary_path.unlink()


def sync_parent_directory(path: Path) -> None:
    """Make the latest replacement of `path` survive a power failure, where the platform can sync a directory."""
    with suppress(OSError):
        descriptor = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_temporary_files(*paths: Path) -> None:
    """Delete the temporary files that killed writers of `paths` left behind, listing each directory once.

    A concurrent `atomic_write` of one of `paths` fails, and leaves that file unchanged.
    """
    names_by_directory = defaultdict(list)
    for path in paths:
        target_path = path.resolve() if path.is_symlink() else path
        names_by_directory[target_path.parent].append(target_path.name)
    for directory, names in names_by_directory.items():
        temporary_paths = list(directory.glob(f".*{TEMPORARY_FILE_SUFFIX}"))
        prefixes = set(map(_get_temporary_prefix, names)) if temporary_paths else set()
        for temporary_path in temporary_paths:
            if temporary_path.name.partition("-")[0] in prefixes:
                temporary_path.unlink(missing_ok=True)


def _get_temporary_prefix(file_name: str) -> str:
    return f".{compute_fingerprint(file_name)[:8]}"


@contextmanager
def exclusive_lock(lock_path: Path, error_message: str) -> Iterator[None]:
    """Hold an inter-process lock. The operating system releases it if the process is killed.

    Raises:
        UserError: With `error_message`, if another process holds the lock.
    """
    with translate_write_errors(lock_path):
        try:
            lock = FileLock(lock_path).acquire(blocking=False)
        except Timeout as error:
            raise UserError(error_message) from error
    with lock:
        yield


def write_text_atomic(path: Path, text: str) -> None:
    """Write `text` atomically. Characters that UTF-8 cannot encode, as in undecodable file names, are escaped."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(text, errors="backslashreplace")


def read_yaml(path: Path) -> Any:
    """Parse a YAML file into plain values."""
    return yaml.safe_load(path.read_text())


def write_yaml(path: Path, value: object) -> None:
    """Write plain values as YAML, atomically and in their own key order."""
    write_text_atomic(path, yaml.safe_dump(value, sort_keys=False, allow_unicode=True))
