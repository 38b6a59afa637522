"""SHA-256 digests of files, cached until a file's size, timestamps or inode change."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import batched
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from ltta.cache.sqlite import SqliteCache
from ltta.data.image_decoding import DECODER_VERSION, detect_decoder_version
from ltta.data.image_io import MAX_IMAGE_BYTES, ImageReadError, ImageRecord
from ltta.errors import raise_error
from ltta.utils.hashing import hash_file
from ltta.utils.logging import create_progress_bar
from ltta.utils.paths import get_cache_directory

_CACHE_FILE_NAME = "digests.sqlite"
# The digest of a younger file is not cached: with a coarse file system clock, the file could change again
# and keep its timestamps.
_MIN_FILE_AGE_NS = 2 * 10**9
_FILES_PER_CHUNK = 2048
# Hashing one image of up to this size is faster than looking it up and storing its digest.
_MAX_UNCACHED_BYTES = 2**24


class _FileStat(NamedTuple):
    cache_key: str
    is_cacheable: bool
    byte_count: int


def hash_image_files(
    paths: Sequence[Path], cache_dir: Path, on_error: Callable[[ImageReadError], None] = raise_error
) -> list[ImageRecord]:
    """Hash image files, with a progress bar.

    Args:
        paths: The image files.
        cache_dir: The directory of the digest cache.
        on_error: Called for each path that is unreadable, too large or not a regular file. If it returns, the path
            is skipped.

    Returns:
        One record per readable path, in the order of `paths`.
    """

    def report_error(path: Path, error: OSError) -> None:
        reason = error.strerror or str(error)
        on_error(ImageReadError(path, reason.lower()))

    records: list[ImageRecord] = []
    with create_progress_bar("Checking files", len(paths), "file") as progress_bar:
        for chunk in batched(paths, _FILES_PER_CHUNK, strict=False):
            file_stats = _stat_files(chunk, on_error=report_error, max_bytes=MAX_IMAGE_BYTES)
            is_one_small_file = len(paths) == 1 and all(
                file_stat.byte_count <= _MAX_UNCACHED_BYTES for file_stat in file_stats.values()
            )
            cache = None if is_one_small_file else SqliteCache(cache_dir / _CACHE_FILE_NAME)
            digests = _compute_cached(hash_file, file_stats, cache, on_error=report_error)
            versions = _compute_cached(
                lambda path: str(detect_decoder_version(path)),
                {path: file_stats[path] for path in digests},
                cache,
                on_error=report_error,
                key_prefix=f"decoder {DECODER_VERSION} ",
            )
            records.extend(
                ImageRecord(path=path, digest=digests[path], decoder_version=int(versions[path]))
                for path in chunk
                if path in versions
            )
            progress_bar.update(len(chunk))
    return records


def hash_weights_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of a weights file.

    Raises:
        OSError: If `path` is unreadable or not a regular file.
    """
    cache = SqliteCache(get_cache_directory() / "models" / _CACHE_FILE_NAME)
    file_stats = {path: _stat_regular_file(path, max_bytes=math.inf)}
    digests = _compute_cached(hash_file, file_stats, cache, on_error=lambda _, error: raise_error(error))
    return digests[path]


def _stat_files(
    paths: Sequence[Path], *, on_error: Callable[[Path, OSError], None], max_bytes: float
) -> dict[Path, _FileStat]:
    file_stats = {}
    for path in paths:
        try:
            file_stats[path] = _stat_regular_file(path, max_bytes)
        except OSError as error:
            on_error(path, error)
    return file_stats


def _compute_cached(
    compute_value: Callable[[Path], str],
    file_stats: Mapping[Path, _FileStat],
    cache: SqliteCache | None,
    *,
    on_error: Callable[[Path, OSError], None],
    key_prefix: str = "",
) -> dict[Path, str]:
    """Return `compute_value` of each readable file, calling it only for the files that `cache` has no entry for."""
    keys = [key_prefix + file_stat.cache_key for file_stat in file_stats.values()]
    cached_entries = {} if cache is None else cache.get(keys)
    values = {}
    new_entries = {}
    for path, file_stat in file_stats.items():
        key = key_prefix + file_stat.cache_key
        if key in cached_entries:
            values[path] = cached_entries[key].decode()
            continue
        try:
            values[path] = compute_value(path)
        except OSError as error:
            on_error(path, error)
            continue
        if file_stat.is_cacheable:
            new_entries[key] = values[path].encode()
    if cache is not None:
        cache.try_put(new_entries)
    return values


def _stat_regular_file(path: Path, max_bytes: float) -> _FileStat:
    file_stat = path.stat()
    if file_stat.st_size > max_bytes:
        raise OSError("it is larger than a gigabyte")
    if not S_ISREG(file_stat.st_mode):
        raise OSError("it is not a regular file")
    age_ns = time.time_ns() - file_stat.st_ctime_ns
    return _FileStat(
        cache_key=_make_cache_key(path, file_stat), is_cacheable=age_ns > _MIN_FILE_AGE_NS, byte_count=file_stat.st_size
    )


def _make_cache_key(path: Path, file_stat: os.stat_result) -> str:
    # ascii() escapes the surrogates in undecodable file names, which SQLite would reject.
    return ascii(
        (str(path.absolute()), file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns, file_stat.st_ino)
    )
