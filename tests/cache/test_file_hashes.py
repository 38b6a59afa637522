import hashlib
from unittest.mock import Mock

import pytest

from ltta.cache.file_hashes import hash_image_files, hash_weights_file
from ltta.data.image_io import ImageReadError, ImageRecord
from ltta.utils.hashing import hash_file


@pytest.fixture
def image_path(tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(b"content")
    return path


@pytest.mark.parametrize(
    ("min_file_age_ns", "path_count", "expected_read_count"),
    [(-1, 2, 1), (10**18, 2, 2), (-1, 1, 2)],
    ids=["old", "recent", "single"],
)
def test_hash_image_files_caches_only_batches_of_old_files(
    min_file_age_ns, path_count, expected_read_count, image_path, tmp_path, monkeypatch
):
    hash_file_spy = Mock(wraps=hash_file)
    monkeypatch.setattr("ltta.cache.file_hashes.hash_file", hash_file_spy)
    monkeypatch.setattr("ltta.cache.file_hashes._MIN_FILE_AGE_NS", min_file_age_ns)
    expected = [ImageRecord(path=image_path, digest=hashlib.sha256(b"content").hexdigest())]

    for _ in range(2):
        assert hash_image_files([image_path] * path_count, tmp_path) == expected * path_count

    assert hash_file_spy.call_count == expected_read_count


def test_hash_image_files_skips_paths_reported_to_on_error(image_path, tmp_path):
    errors = []

    records = hash_image_files([tmp_path / "missing.png", image_path, tmp_path], tmp_path, on_error=errors.append)

    assert [record.path for record in records] == [image_path]
    assert [error.path for error in errors] == [tmp_path / "missing.png", tmp_path]


def test_hash_image_files_rejects_file_above_size_limit(image_path, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.cache.file_hashes.MAX_IMAGE_BYTES", 1)

    with pytest.raises(ImageReadError, match="larger than"):
        hash_image_files([image_path], tmp_path)


def test_hash_weights_file_raises_for_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError):
        hash_weights_file(tmp_path / "missing.safetensors")
