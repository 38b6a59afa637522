import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import pytest
from filelock import SoftFileLease

from ltta.cache.sqlite import CacheUnavailableError, MemoizedSqliteCache, SqliteCache


@pytest.fixture
def cache(tmp_path):
    return SqliteCache(tmp_path / "cache.sqlite")


@pytest.fixture
def unwritable_cache(tmp_path):
    (tmp_path / "file").touch()
    return SqliteCache(tmp_path / "file" / "cache.sqlite")


def test_get_does_not_create_file(cache):
    assert cache.get(["a"]) == {}
    assert not cache.path.exists()


def test_lookups_span_several_queries(cache):
    entries = {str(index): str(index).encode() for index in range(2000)}
    cache.put(entries)

    assert cache.get([*entries, "missing"]) == entries
    assert cache.find_existing_keys([*entries, "missing"]) == set(entries)


def test_get_omits_entry_with_wrong_checksum(cache):
    cache.put({"a": b"1", "b": b"2"})
    with closing(sqlite3.connect(cache.path)) as connection, connection:
        connection.execute("UPDATE entries SET value = zeroblob(1) WHERE key = 'a'")

    assert cache.get(["a", "b"]) == {"b": b"2"}


def test_put_recreates_corrupt_file(cache):
    cache.path.write_bytes(b"not a database" * 100)

    cache.put({"a": b"1"})

    assert cache.get(["a"]) == {"a": b"1"}


@pytest.mark.parametrize("has_locks", [True, False])
def test_concurrent_writers_and_readers_lose_nothing(has_locks, cache, monkeypatch, caplog):
    connect = sqlite3.connect

    def connect_without_locks(database, uri=False, **options):
        return connect(f"{database}&nolock=1" if uri else f"file:{database}?nolock=1", uri=True, **options)

    if not has_locks:
        monkeypatch.setattr(sqlite3, "connect", connect_without_locks)
    batches = [{f"{row} {batch}": bytes([batch]) * 2000 for row in range(50)} for batch in range(30)]

    def write_and_read(entries):
        SqliteCache(cache.path).put(entries)
        return SqliteCache(cache.path).get(list(entries))

    with ThreadPoolExecutor(max_workers=3) as executor:
        assert list(executor.map(write_and_read, batches)) == batches

    assert [cache.get(list(entries)) for entries in batches] == batches
    assert list(cache.path.parent.iterdir()) == [cache.path]
    assert "corrupt" not in caplog.text


def test_put_works_where_posix_locks_raise_errors(cache, monkeypatch):
    connect = sqlite3.connect
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorname = "SQLITE_IOERR_LOCK"
    failing_connection = Mock(execute=Mock(side_effect=error))
    monkeypatch.setattr(
        sqlite3, "connect", lambda database, uri=False, **_: connect(database, uri=True) if uri else failing_connection
    )

    cache.put({"a": b"1"})

    assert cache.get(["a", "b"]) == {"a": b"1"}


def test_only_misses_and_writes_wait_for_lease(cache, monkeypatch):
    cache.put({"a": b"1"})
    monkeypatch.setattr("ltta.cache.sqlite._LOCK_TIMEOUT_SECONDS", 0)

    with SoftFileLease(f"{cache.path}.lease", lease_duration=30):
        assert cache.get(["a"]) == {"a": b"1"}
        with pytest.raises(CacheUnavailableError):
            cache.get(["b"])
        with pytest.raises(CacheUnavailableError):
            cache.put({"b": b"2"})


def test_put_takes_over_lease_of_writer_that_stopped_renewing_it(cache, monkeypatch):
    monkeypatch.setattr("ltta.cache.sqlite._LEASE_DURATION_SECONDS", 0.05)
    lease_path = cache.path.with_name("cache.sqlite.lease")
    with SoftFileLease(lease_path, lease_duration=0.05):
        lease_content = lease_path.read_bytes()
    lease_path.write_bytes(lease_content)

    cache.put({"a": b"1"})

    assert cache.get(["a"]) == {"a": b"1"}


def test_get_reads_cache_whose_lease_cannot_be_created(tmp_path, monkeypatch):
    cache = SqliteCache(tmp_path / "special ?#% characters" / "cache.sqlite")
    cache.put({"a": b"1"})
    monkeypatch.setattr(SoftFileLease, "acquire", Mock(side_effect=PermissionError))

    assert cache.get(["a", "b"]) == {"a": b"1"}


def test_put_reports_unwritable_path(unwritable_cache):
    with pytest.raises(CacheUnavailableError, match="cache_dir"):
        unwritable_cache.put({"a": b"1"})


def test_try_put_ignores_unwritable_path(unwritable_cache):
    unwritable_cache.try_put({"a": b"1"})

    assert unwritable_cache.get(["a"]) == {}


def test_memoized_cache_keeps_reads_in_memory_up_to_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.cache.sqlite._MAX_MEMOIZED_BYTES", 1)
    cache = MemoizedSqliteCache(tmp_path / "cache.sqlite")
    cache.put({"a": b"1", "b": b"2"})
    cache.get(["a"])
    cache.get(["b"])

    cache.path.unlink()

    assert cache.get(["a", "b"]) == {"a": b"1"}
