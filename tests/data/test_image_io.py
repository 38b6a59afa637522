import hashlib
import io
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from ltta.data.image_io import (
    BlankImageError,
    ImageReadError,
    create_record,
    decode_image,
    find_images,
    read_image,
    scan_directory,
)
from ltta.errors import UserError

from helpers.files import write_image
from helpers.images import encode_image, make_exif, make_photo

PHOTO = make_photo()
PIXELS = np.asarray(PHOTO)
JPEG = encode_image(PHOTO, "JPEG")


def read_pixels(image):
    return np.asarray(read_image(create_record(image), auto_orient_and_downscale=True))


@pytest.mark.parametrize("is_custom", [True, False])
@pytest.mark.parametrize("content", [b"", b"not an image", JPEG[:1500]], ids=["empty", "text", "truncated"])
def test_decode_image_names_corrupt_file(content, is_custom):
    with pytest.raises(ImageReadError, match=r"corrupt\.jpg"):
        decode_image(content, Path("corrupt.jpg"), auto_orient_and_downscale=is_custom)


def test_blank_image_error_survives_pickling():
    error = pickle.loads(pickle.dumps(BlankImageError(Path("a.png"))))

    assert isinstance(error, BlankImageError)
    assert str(error) == str(BlankImageError(Path("a.png")))


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO])
def test_create_record_gives_content_the_digest_of_its_file(wrap):
    content = encode_image(PHOTO)

    assert create_record(wrap(content)).digest == hashlib.sha256(content).hexdigest()
    assert np.array_equal(read_pixels(wrap(content)), PIXELS)


def test_create_record_reads_file_object_from_its_start():
    buffer = io.BytesIO()
    PHOTO.save(buffer, "PNG")
    position = buffer.tell()

    assert np.array_equal(read_pixels(buffer), PIXELS)
    assert buffer.tell() == position


@pytest.mark.parametrize(
    "array",
    [PIXELS // 2, (PIXELS // 2).astype(np.int64), PIXELS // 2 / 255, (PIXELS // 2).astype(np.float32)],
    ids=["uint8", "int64", "unit range", "float32"],
)
def test_create_record_keeps_levels_of_8_bit_array(array):
    assert create_record(array).digest == create_record(Image.fromarray(PIXELS // 2)).digest


@pytest.mark.parametrize("array", [PIXELS[..., 0], PIXELS[..., :1], PIXELS[..., 0] > 99, PIXELS[::-1, :, ::-1] * 9.0])
def test_create_record_converts_array_to_rgb(array):
    pixels = read_pixels(array)

    assert pixels.shape == PIXELS.shape
    assert (pixels.min(), pixels.max()) == (0, 255)


@pytest.mark.parametrize(
    ("image", "expected_message"),
    [
        (PIXELS.transpose(2, 0, 1), "channels last"),
        (np.zeros((0, 4, 3)), "shape"),
        (np.array([["a"]]), "numeric"),
        (io.StringIO("text"), "text mode"),
        (Image.new("RGB", (0, 0)), "size"),
        (Image.open(io.BytesIO(JPEG[:1500])), "truncated"),
    ],
)
def test_create_record_rejects_invalid_image(image, expected_message):
    with pytest.raises(UserError, match=expected_message):
        create_record(image)


@pytest.mark.parametrize("is_loaded", [True, False])
@pytest.mark.parametrize(("exif", "expected_turns"), [(b"Exif\0\0garbagegarbage", 0), (make_exif(6), -1)])
def test_create_record_orients_pil_image_without_modifying_it(exif, expected_turns, is_loaded):
    image = Image.open(io.BytesIO(encode_image(PHOTO, exif=exif)))
    if is_loaded:
        image.load()

    assert np.array_equal(read_pixels(image), np.rot90(PIXELS, expected_turns))
    assert np.array_equal(image, PIXELS)


def test_create_record_repairs_file_of_pil_image():
    assert read_pixels(Image.open(io.BytesIO(JPEG[:-2]))).shape == PIXELS.shape


def test_scan_directory_accounts_for_every_file(tmp_path):
    image_names = ["a.JPG", "b.hif", "c.jpe", "d.mpo", "e.pgm", "f.pnm", "nested/ü.png"]
    other_names = ["1.CR2", "nested/2.cr2", "3.mp4", "README", "._a.JPG", ".DS_Store"]
    for name in (*image_names, *other_names, ".hidden.jpg", ".trash/a.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "nested/cycle").symlink_to(tmp_path)
    (tmp_path / "unmounted").symlink_to(tmp_path / "missing")

    scan = scan_directory(tmp_path)

    assert scan.image_paths == find_images(tmp_path) == [tmp_path / name for name in image_names]
    assert scan.other_file_counts == {".cr2": 2, ".mp4": 1, "(no extension)": 1, "(hidden)": 2}
    assert set(scan.skip_reasons) == {
        tmp_path / name for name in (".hidden.jpg", ".trash", "nested/cycle", "unmounted")
    }


def test_unlistable_directory_is_skipped_by_scan_and_raised_by_find_images(tmp_path, monkeypatch):
    write_image(tmp_path / "private/a.png", seed=0)
    scandir = os.scandir

    def deny_private_directory(path):
        if Path(path).name == "private":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", deny_private_directory)
        assert "permission denied" in scan_directory(tmp_path).skip_reasons[tmp_path / "private"]
        with pytest.raises(PermissionError):
            find_images(tmp_path)
