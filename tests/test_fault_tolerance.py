"""A failure of the disk, the cache or memory loses no data, and the error message names the cause."""

import os
import random
import shutil
import sqlite3
import stat
from contextlib import contextmanager, suppress
from itertools import product
from unittest.mock import Mock

import pytest
import torch

from ltta.cache.sqlite import SqliteCache
from ltta.data import image_io
from ltta.data.image_io import decode_image
from ltta.encoders.backbones import resolve_backbone
from ltta.errors import UserError
from ltta.methods.base import Task
from ltta.settings.method import load_method_settings
from ltta.utils.file_io import write_text_atomic
from ltta.utils.formats import StoredFormat
from ltta.utils.serialization import CorruptStateError, load_state, save_state

from helpers.files import write_image, write_temporary_file

resource = pytest.importorskip("resource")

STORED_FORMAT = StoredFormat(version=1)


@pytest.fixture
def run_label_command(run_cli, tiny_backbone, animal_dataset, tmp_path):
    """A function that labels a copy of the animal dataset with a state file, and returns the exit code and output."""
    shutil.copytree(animal_dataset, tmp_path / "photos")

    def run(*arguments):
        model_arguments = ["--classes", "cat,dog,fox", "--backbone", tiny_backbone, "--cache-dir", "cache"]
        return run_cli("label", "photos", *model_arguments, "--state", "state", *arguments)

    return run


@contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: writing beyond `max_bytes` of any file fails."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def allocate_too_much_memory(*_args, **_kwargs):
    return torch.empty(2**60, dtype=torch.uint8)


def test_label_preserves_state_and_outputs_when_disk_is_full(run_label_command, tmp_path):
    run_label_command()
    expected_files = read_files(tmp_path)

    with limit_file_size(1000):
        exit_code, output = run_label_command("--relabel")

    assert exit_code == 1
    assert "Cannot write state" in output
    assert "Free some space" in output
    assert read_files(tmp_path) == expected_files


def test_label_rejects_unwritable_output_before_encoding(run_label_command, tmp_path):
    (tmp_path / "file").touch()

    exit_code, output = run_label_command("--out", "file/labels.csv")

    assert exit_code == 1
    assert "Cannot write file/labels.csv" in output
    assert not (tmp_path / "cache").exists()


def test_write_text_atomic_preserves_symlink_and_permissions(tmp_path):
    target_path = tmp_path / "private"
    target_path.touch(mode=0o600)
    (tmp_path / "link").symlink_to("private")

    write_text_atomic(tmp_path / "link", "new")

    assert (tmp_path / "link").is_symlink()
    assert target_path.read_text() == "new"
    assert stat.S_IMODE(target_path.stat().st_mode) == 0o600


def test_label_removes_only_temporary_files_of_its_outputs(run_label_command, tmp_path):
    for name in ("state", "state.journal", "labels.csv", "labels.html"):
        write_temporary_file(tmp_path / name)
    other_temporary_path = write_temporary_file(tmp_path / "other")

    run_label_command()

    assert list(tmp_path.glob(".*.draft")) == [other_temporary_path]


def test_flipped_bit_in_archive_directory_never_loads_wrong_tensor(tmp_path):
    path = tmp_path / "state"
    expected = torch.arange(100.0)
    save_state(path, STORED_FORMAT, {"tensor": expected})
    content = path.read_bytes()
    # No checksum covers the tensor's entry in the central directory, which has 46 bytes before the member's name.
    name_offset = content.rindex(b"archive/data/0")

    for offset, bit in product(range(name_offset - 46, name_offset), range(8)):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :])
        with suppress(CorruptStateError):
            assert torch.equal(load_state(path, STORED_FORMAT)["tensor"], expected)


def test_out_of_memory_is_not_reported_as_corrupt_state(tmp_path, monkeypatch):
    save_state(tmp_path / "state", STORED_FORMAT, {})
    monkeypatch.setattr(torch, "load", allocate_too_much_memory)

    with pytest.raises(RuntimeError, match="allocate"):
        load_state(tmp_path / "state", STORED_FORMAT)


def test_load_state_rejects_pipe_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "state")

    with pytest.raises(UserError, match="is a pipe"):
        load_state(tmp_path / "state", STORED_FORMAT)


def test_failed_first_write_leaves_cache_readable_on_full_disk(tmp_path):
    cache = SqliteCache(tmp_path / "cache.sqlite")

    with limit_file_size(1000):
        cache.try_put({"key": b"value"})
        assert cache.get(["key"]) == {}


def test_label_rejects_too_many_images_without_scanning_all(run_label_command, monkeypatch):
    classify_file = Mock(wraps=image_io._classify_file)
    monkeypatch.setattr(image_io, "_classify_file", classify_file)
    monkeypatch.setattr("ltta.labelling.directory._MAX_IMAGES", 5)

    exit_code, output = run_label_command()

    assert exit_code == 1
    assert "more than 5 images" in output
    assert classify_file.call_count == 6


def test_label_uses_read_only_cache_until_an_image_is_missing(run_label_command, tmp_path, monkeypatch):
    run_label_command("--no-gallery")
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **_: connect(f"file:{path}?mode=ro", uri=True))
    # The renamed files' hashes and the thumbnails are new cache entries, whose writes may fail silently.
    monkeypatch.setattr("ltta.cache.file_hashes._MIN_FILE_AGE_NS", 0)
    (tmp_path / "photos/cat").rename(tmp_path / "photos/moved")

    exit_code, output = run_label_command("--relabel")
    assert exit_code == 0, output

    write_image(tmp_path / "photos/new.png", seed=99)
    exit_code, output = run_label_command()
    assert exit_code == 1
    assert "readonly" in output
    assert "--cache-dir" in output


@pytest.mark.parametrize("seed", range(40))
def test_corrupt_cache_never_returns_wrong_value(seed, tmp_path):
    rng = random.Random(seed)
    entries = {str(index): rng.randbytes(200) for index in range(200)}
    cache = SqliteCache(tmp_path / "cache.sqlite")
    cache.put(entries)
    content = bytearray(cache.path.read_bytes())
    header_offsets = range(20, 100)
    schema_offsets = range(16_200, 16_450)  # SQLite stores the schema at the end of the first page.
    data_offsets = range(16_450, len(content), 300)
    for offset in rng.sample([*header_offsets, *schema_offsets, *data_offsets], 3):
        content[offset] = rng.randrange(256)
    cache.path.write_bytes(content)

    actual = cache.get(list(entries))

    assert actual.items() <= entries.items()


def test_corrupt_downloaded_weights_are_rejected(tiny_backbone, tmp_path):
    # The Hugging Face cache names each blob after the SHA-256 of its content.
    backbone = resolve_backbone(tiny_backbone)
    blob_path = tmp_path / "blobs" / backbone.weights_sha256
    blob_path.parent.mkdir()
    blob_path.write_bytes(backbone.weights_path.read_bytes()[:-1] + b"?")

    with pytest.raises(UserError, match="is corrupt"):
        _ = resolve_backbone(tiny_backbone, blob_path).fingerprint


@pytest.mark.parametrize("failing_function", ["ltta.data.image_decoding.convert_to_rgb", "open_clip.load_checkpoint"])
def test_out_of_memory_is_not_reported_as_read_error(failing_function, run_label_command, monkeypatch):
    monkeypatch.setattr(failing_function, allocate_too_much_memory)

    exit_code, output = run_label_command()

    assert exit_code == 1
    assert "Out of memory" in output


@pytest.mark.parametrize("size", [(2, 2), (1, 60_000), (60_000, 1)])
def test_label_handles_extreme_image_shapes(size, run_label_command, tmp_path):
    write_image(tmp_path / "photos/extreme.png", seed=0, size=size)

    _, output = run_label_command()

    page = (tmp_path / "labels.html").read_text()
    assert "Labelled: 25" in output
    assert "extreme.png" in page
    assert 'base64,"' not in page, "A thumbnail is empty."


def test_dota_rejects_classes_that_exceed_memory():
    task = Task(text_embeddings=torch.zeros(12_000, 4096), logit_scale=100)

    with pytest.raises(UserError, match=r"GB .*12,000 classes"):
        load_method_settings("dota").build(task)


@pytest.mark.parametrize(("auto_orient_and_downscale", "expected_size"), [(True, (800, 550)), (False, (1600, 1100))])
def test_decode_image_downscales_only_when_requested(auto_orient_and_downscale, expected_size, tmp_path):
    path = write_image(tmp_path / "large.png", seed=0, size=(1600, 1100))

    image = decode_image(path.read_bytes(), path, auto_orient_and_downscale)

    assert image.size == expected_size
