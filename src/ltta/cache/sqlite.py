"""A persistent key-value cache on SQLite that processes can share and that recovers from corruption."""

import logging
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import batched
from pathlib import Path
from typing import override

from filelock import SoftFileLease, Timeout

from ltta.errors import UserError

logger = logging.getLogger(__name__)

# Below 999, the limit on bound parameters in older SQLite builds.
_MAX_KEYS_PER_QUERY = 900
_LOCK_TIMEOUT_SECONDS = 300
# How long a process that was killed on another host blocks the file. All users of a cache must agree on this value.
_LEASE_DURATION_SECONDS = 30
_LEASE_POLL_SECONDS = 0.01
_PAGE_SIZE_BYTES = 16384
_MAX_MEMOIZED_BYTES = 10**9
# Prefixes of the errors that the file system or another process causes. Corruption can raise nearly any other error.
_ENVIRONMENT_ERROR_NAMES = (
    "SQLITE_BUSY",
    "SQLITE_CANTOPEN",
    "SQLITE_FULL",
    "SQLITE_IOERR",
    "SQLITE_LOCKED",
    "SQLITE_NOLFS",
    "SQLITE_PERM",
    "SQLITE_READONLY",
    "SQLITE_TOOBIG",
)
# The errors on a file system that does not implement POSIX locks, such as Lustre without the `flock` option.
_UNSUPPORTED_LOCK_ERROR_NAMES = ("SQLITE_IOERR_CHECKRESERVEDLOCK", "SQLITE_IOERR_LOCK", "SQLITE_IOERR_RDLOCK")

type _Query[Value] = Callable[[sqlite3.Connection, Sequence[str]], dict[str, Value]]


class CacheUnavailableError(UserError):
    """The cache file cannot be read or written, for example because the disk is full or read-only."""

    def __init__(self, path: Path, reason: Exception) -> None:
        super().__init__(
            f"Cannot use the cache {path}: {reason}. Free disk space or grant access there, or choose another "
            "directory: cache_dir or --cache-dir moves the embeddings, and XDG_CACHE_HOME moves every cache."
        )


class SqliteCache:
    """A mapping from strings to bytes in one SQLite file.

    Each write is one transaction, so a killed process leaves all earlier writes intact. An entry that fails its
    checksum reads as missing, and a corrupt file is deleted and recreated. Every operation opens its own
    connection, so an instance can be shared between threads. Operations raise `CacheUnavailableError` if the file
    is inaccessible.

    SQLite's own locks do not exclude other hosts on some network file systems. Writers therefore also hold a lease,
    which relies only on exclusive file creation. Readers take it only to confirm that a key is missing.

    Args:
        path: The database file. It is created by the first write.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """Return the entries for `keys` that exist and match their checksums."""
        return self._read(_select_entries, keys)

    def find_existing_keys(self, keys: Sequence[str]) -> set[str]:
        """Return the subset of `keys` that exist. Only the index is read, so checksums are not verified."""
        return set(self._read(_select_keys, keys))

    def put(self, entries: Mapping[str, bytes]) -> None:
        """Insert or replace `entries` in one transaction.

        A single entry is not synced to the disk, which can take longer than computing it. A killed process still
        leaves the file intact; a power failure may corrupt it, and it is then recreated.
        """

        def insert_rows(connection: sqlite3.Connection) -> None:
            if len(entries) == 1:
                connection.execute("PRAGMA synchronous = OFF")
            rows = ((key, _compute_checksum(key, value), value) for key, value in entries.items())
            with connection:
                connection.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

        if entries:
            with self._hold_lease():
                self._run_with_recovery(insert_rows)

    def try_put(self, entries: Mapping[str, bytes]) -> None:
        """Like `put`, but ignore `CacheUnavailableError`.

        Use it for values that are cheap to recompute, so that a full or read-only cache remains usable.
        """
        with suppress(CacheUnavailableError):
            self.put(entries)

    def delete_corrupt_file(self) -> None:
        """Log a warning and delete the database file."""
        with self._hold_lease():
            self._delete_file()

    def _delete_file(self) -> None:
        logger.warning("The cache file %s was corrupt; its entries will be recomputed.", self.path)
        self.path.unlink(missing_ok=True)

    def _is_empty(self) -> bool:
        # A first write that fails on a full disk leaves a file of zero bytes, in which no table can be created.
        try:
            return self.path.stat().st_size == 0
        except OSError:
            return True

    def _read[Value](self, query: _Query[Value], keys: Sequence[str]) -> dict[str, Value]:
        """Run `query` without any lock, and repeat it under the lease for the keys that it did not return.

        A concurrent write can make the first attempt fail or miss a key, but checksums exclude a wrong value.
        """
        if self._is_empty():
            return {}
        results = {}
        # With `immutable`, SQLite does not roll back the journal of a writer whose lock it cannot see.
        with (
            suppress(sqlite3.DatabaseError, UnicodeDecodeError),
            closing(sqlite3.connect(_make_uri(self.path, "mode=ro&immutable=1"), uri=True)) as connection,
        ):
            results = query(connection, keys)

        missing_keys = [key for key in keys if key not in results]
        if missing_keys:
            with self._hold_lease(is_optional=True) as has_lease:
                if has_lease:
                    results |= self._run_with_recovery(lambda connection: query(connection, missing_keys))
        return results

    @contextmanager
    def _hold_lease(self, *, is_optional: bool = False) -> Iterator[bool]:
        """Exclude all other writers, and convert an `OSError` in the block to `CacheUnavailableError`.

        With `is_optional`, this yields False if the lease file cannot be created, as in a full or read-only cache.
        """
        lease = SoftFileLease(self.path.with_name(f"{self.path.name}.lease"), lease_duration=_LEASE_DURATION_SECONDS)
        try:
            try:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lease.acquire(timeout=_LOCK_TIMEOUT_SECONDS, poll_interval=_LEASE_POLL_SECONDS)
            except OSError as error:
                if not is_optional or isinstance(error, Timeout):
                    raise
            yield lease.is_locked
        except OSError as error:
            raise CacheUnavailableError(self.path, error) from error
        finally:
            lease.release()

    def _run_with_recovery[Result](
        self, operation: Callable[[sqlite3.Connection], Result], *, is_retry: bool = False
    ) -> Result:
        """Run `operation` on a new connection, under the lease. If the file is corrupt, delete it and retry once."""
        try:
            with closing(_open_database(self.path)) as connection:
                return operation(connection)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if is_retry or _get_error_name(error).startswith(_ENVIRONMENT_ERROR_NAMES):
                raise CacheUnavailableError(self.path, error) from error
        self._delete_file()
        return self._run_with_recovery(operation, is_retry=True)


class MemoizedSqliteCache(SqliteCache):
    """A `SqliteCache` that keeps the first gigabyte that it reads in memory, for a sweep or a review."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._memoized_entries: dict[str, bytes] = {}
        self._remaining_bytes = _MAX_MEMOIZED_BYTES

    @override
    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        memoized_entries = {key: self._memoized_entries[key] for key in keys if key in self._memoized_entries}
        missing_keys = [key for key in keys if key not in memoized_entries]
        if not missing_keys:
            return memoized_entries

        loaded_entries = super().get(missing_keys)
        if self._remaining_bytes > 0:
            self._memoized_entries.update(loaded_entries)
            self._remaining_bytes -= sum(len(value) for value in loaded_entries.values())
        return loaded_entries | memoized_entries

    @override
    def find_existing_keys(self, keys: Sequence[str]) -> set[str]:
        memoized_keys = {key for key in keys if key in self._memoized_entries}
        missing_keys = [key for key in keys if key not in memoized_keys]
        return memoized_keys | super().find_existing_keys(missing_keys) if missing_keys else memoized_keys


def _open_database(path: Path) -> sqlite3.Connection:
    """Connect with SQLite's own locks, which also exclude a writer whose lease expired, if the file system has them."""
    try:
        return _initialize_database(sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS))
    except sqlite3.OperationalError as error:
        if _get_error_name(error) not in _UNSUPPORTED_LOCK_ERROR_NAMES:
            raise
    return _initialize_database(sqlite3.connect(_make_uri(path, "nolock=1"), uri=True))


def _initialize_database(connection: sqlite3.Connection) -> sqlite3.Connection:
    """Create the table if it is missing, and return `connection`. It is closed if that fails."""
    try:
        # The default rollback journal stays, because write-ahead logging is unsafe on network file systems.
        connection.execute(f"PRAGMA page_size = {_PAGE_SIZE_BYTES}")
        connection.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, checksum INT, value BLOB)")
    except BaseException:
        connection.close()
        raise
    return connection


def _make_uri(path: Path, query: str) -> str:
    return f"{path.absolute().as_uri()}?{query}"


def _select_entries(connection: sqlite3.Connection, keys: Sequence[str]) -> dict[str, bytes]:
    return {
        key: value
        for key, value, checksum in _select_rows(connection, "key, value, checksum", keys)
        # Corruption can change the stored type of a column.
        if isinstance(key, str) and isinstance(value, bytes) and checksum == _compute_checksum(key, value)
    }


def _select_keys(connection: sqlite3.Connection, keys: Sequence[str]) -> dict[str, None]:
    return {key: None for (key,) in _select_rows(connection, "key", keys)}


def _select_rows(connection: sqlite3.Connection, columns: str, keys: Sequence[str]) -> Iterator[tuple]:
    for key_chunk in batched(keys, _MAX_KEYS_PER_QUERY, strict=False):
        placeholders = ",".join("?" * len(key_chunk))
        yield from connection.execute(f"SELECT {columns} FROM entries WHERE key IN ({placeholders})", key_chunk)


def _get_error_name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", "")


def _compute_checksum(key: str, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key.encode()))
