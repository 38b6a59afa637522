import io
import struct
import sys
from pathlib import Path
from subprocess import run

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageOps, PngImagePlugin

from ltta.data.image_conversion import is_blank
from ltta.data.image_decoding import detect_decoder_version
from ltta.data.image_io import ImageReadError, decode_image

from helpers.images import encode_image, make_exif, make_photo

PHOTO = make_photo()
COLOR = np.asarray(PHOTO)
GRAY = COLOR[..., 0]
GRAY_AS_RGB = np.dstack([GRAY] * 3)
BLACK = Image.new("RGB", PHOTO.size)
ROTATE_90_CLOCKWISE = 6


def decode(content, is_custom=True):
    return decode_image(content, Path("image"), auto_orient_and_downscale=is_custom)


def encode_tiff(samples, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, samples, **options)
    return buffer.getvalue()


def encode_frames(frames, image_format):
    # Saving leaves encoder options on an image, which would break the next format.
    first_frame, *other_frames = (frame.copy() for frame in frames)
    return encode_image(first_frame, image_format, save_all=True, append_images=other_frames)


def encode_ppm_16_bit(samples):
    return f"P6 {PHOTO.width} {PHOTO.height} 65535\n".encode() + samples.astype(">u2").tobytes()


def encode_heif(image):
    buffer = io.BytesIO()
    pillow_heif.from_pillow(image).save(buffer, quality=90)
    return buffer.getvalue()


def replace_values(samples, index, value):
    samples = samples.copy()
    samples[index] = value
    return samples


def assert_similar(image, expected, max_mean_error=6):
    assert np.abs(np.asarray(image).astype(int) - expected).mean() < max_mean_error


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param(GRAY.astype(np.uint16) * 2 + 29_000, id="thermal"),
        pytest.param(replace_values(GRAY.astype(np.uint16) * 4, (3, 3), 65_535), id="hot pixel"),
        pytest.param(replace_values(GRAY.astype(np.uint16), np.s_[:, 3], np.arange(160) + 60_000), id="hot column"),
        pytest.param(GRAY.astype(np.int16) - 2000, id="signed"),
        pytest.param(GRAY.astype(np.uint32) + 4_000_000_000, id="large offset"),
        pytest.param(replace_values(GRAY * 1e-9, np.s_[0, :3], [np.nan, np.inf, -np.inf]), id="float64"),
        pytest.param((GRAY / 255).astype(np.float16), id="float16"),
    ],
)
def test_deep_gray_image_has_contrast_of_8_bit_image(samples):
    assert_similar(decode(encode_tiff(samples)), GRAY_AS_RGB)


@pytest.mark.parametrize("no_data_value", [-9999, 1e30, np.nan])
def test_large_no_data_region_does_not_reduce_contrast(no_data_value):
    samples = np.pad(GRAY.astype(np.float32), ((0, 400), (0, 0)), constant_values=no_data_value)

    assert_similar(np.asarray(decode(encode_tiff(samples)))[: PHOTO.height], GRAY_AS_RGB)


def test_sparse_deep_image_keeps_its_content():
    samples = replace_values(np.full((100, 100), 500, dtype=np.uint16), np.s_[:3, :3], 510)

    assert decode(encode_tiff(samples)).getbbox() == (0, 0, 3, 3)


@pytest.mark.parametrize(
    "encode",
    [
        pytest.param(encode_tiff, id="tiff"),
        pytest.param(lambda samples: encode_tiff(samples, compression="lzw", byteorder=">"), id="lzw"),
        pytest.param(lambda samples: encode_tiff(np.moveaxis(samples, 2, 0), photometric="rgb"), id="planar"),
        pytest.param(lambda samples: encode_tiff(samples.astype(np.float32), photometric="rgb"), id="float"),
        pytest.param(
            lambda samples: encode_tiff(np.dstack([samples] * 2), photometric="minisblack", planarconfig="contig"),
            id="six bands",
        ),
        pytest.param(imagecodecs.png_encode, id="png"),
        pytest.param(encode_ppm_16_bit, id="ppm"),
    ],
)
def test_12_bit_color_image_has_contrast_of_8_bit_image(encode):
    assert_similar(decode(encode(COLOR.astype(np.uint16) * 16)), COLOR)


@pytest.mark.parametrize("image_format", ["PNG", "PPM"])
def test_16_bit_gray_image_is_stretched_in_other_formats(image_format):
    assert_similar(decode(encode_image(Image.fromarray(GRAY.astype(np.uint16) + 9000), image_format)), GRAY_AS_RGB)


def test_deep_tiff_applies_orientation_and_photometric_interpretation():
    orientation_tag = (ExifTags.Base.Orientation, "H", 1, ROTATE_90_CLOCKWISE)
    content = encode_tiff(GRAY.astype(np.uint16), photometric="miniswhite", extratags=[orientation_tag])

    assert_similar(decode(content), 255 - np.rot90(GRAY_AS_RGB, -1))


def test_fourth_band_is_transparency_only_if_declared():
    samples = np.dstack([COLOR, replace_values(np.full_like(GRAY, 255), np.s_[:80], 0)])
    unspecified = encode_tiff(samples, photometric="rgb", extrasamples=["unspecified"])
    extra_samples_entry = struct.pack("<HHI", ExifTags.Base.ExtraSamples, 3, 1)
    undeclared = unspecified.replace(extra_samples_entry, struct.pack("<HHI", 65_000, 3, 1))
    declared = encode_tiff(samples, photometric="rgb", extrasamples=["unassalpha"])

    assert undeclared != unspecified
    assert np.array_equal(decode(unspecified), COLOR)
    assert np.array_equal(decode(undeclared), COLOR)
    assert is_blank(decode(declared).crop((0, 0, PHOTO.width, 80)))


@pytest.mark.parametrize(("levels", "expected_background"), [([0], 255), ([255], 0), ([240], 0), ([0, 255], 128)])
@pytest.mark.parametrize(("mode", "opacity"), [("RGBA", 255), ("LA", 255), ("P", 255), ("RGBA", 3)])
def test_background_contrasts_with_transparent_artwork(levels, expected_background, mode, opacity):
    artwork = Image.new("RGBA", (8, 8), (levels[0],) * 3 + (0,))
    for index, level in enumerate(levels):
        artwork.putpixel((index, 0), (level, level, level, opacity))

    pixels = np.asarray(decode(encode_image(artwork.convert(mode))))[..., 0]

    assert pixels[-1, -1] == expected_background
    assert pixels[0, : len(levels)].tolist() == levels


def test_unused_alpha_channel_is_ignored():
    assert np.array_equal(decode(encode_image(Image.fromarray(np.dstack([COLOR, 0 * GRAY])))), COLOR)


@pytest.mark.parametrize("image_format", ["GIF", "PNG", "WEBP", "TIFF"])
def test_blank_first_frame_is_not_used(image_format):
    frames = [BLACK, PHOTO, ImageOps.mirror(PHOTO)]

    assert_similar(decode(encode_frames(frames, image_format)), COLOR, max_mean_error=15)


def test_faded_frame_of_animation_is_not_used():
    assert np.array_equal(decode(encode_frames([Image.blend(BLACK, PHOTO, 0.1), PHOTO], "PNG")), COLOR)


def test_blank_first_page_of_deep_tiff_is_not_used():
    pages = np.stack([0 * GRAY, GRAY]).astype(np.uint16)

    assert_similar(decode(encode_tiff(pages, photometric="minisblack")), GRAY_AS_RGB)


def test_animation_with_truncated_later_frame_is_decoded():
    content = encode_frames([PHOTO, ImageOps.mirror(PHOTO)], "GIF")

    assert_similar(decode(content[: len(content) * 3 // 4]), COLOR, max_mean_error=15)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(orientation):
    content = encode_image(PHOTO, "JPEG", exif=make_exif(orientation))

    assert np.array_equal(decode(content), ImageOps.exif_transpose(Image.open(io.BytesIO(content))))


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP"])
def test_malformed_exif_is_ignored(image_format):
    assert_similar(decode(encode_image(PHOTO, image_format, exif=b"Exif\0\0garbagegarbage", dpi=(72, 72))), COLOR, 10)


def test_orientation_is_applied_despite_exif_value_that_cannot_be_written():
    entries = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, ROTATE_90_CLOCKWISE)
    entries += struct.pack("<HHII", ExifTags.Base.XResolution, 10, 1, 38)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + struct.pack("<Iii", 0, -72, 1)

    assert_similar(decode(encode_image(PHOTO, "JPEG", exif=exif)), np.rot90(COLOR, -1), max_mean_error=10)


def test_malformed_jpeg_segment_is_ignored():
    content = encode_image(PHOTO, "JPEG")
    short_jfif_segment = b"\xff\xe0\x00\x06JFIF"

    assert np.array_equal(decode(content[:2] + short_jfif_segment + content[2:]), decode(content))


def test_png_with_large_xmp_is_decoded_upright():
    metadata = PngImagePlugin.PngInfo()
    metadata.add_itxt("XML:com.adobe.xmp", "x" * 3_000_000, zip=True)
    content = encode_image(PHOTO, pnginfo=metadata, exif=make_exif(ROTATE_90_CLOCKWISE))

    assert np.array_equal(decode(content), np.rot90(COLOR, -1))


TRUNCATION_CASES = [
    pytest.param(encode_image(PHOTO, "JPEG"), id="jpeg"),
    pytest.param(encode_image(PHOTO, "JPEG", progressive=True), id="progressive"),
    pytest.param(encode_image(PHOTO.convert("L"), "JPEG"), id="gray jpeg"),
    pytest.param(encode_image(PHOTO.convert("CMYK"), "JPEG"), id="cmyk jpeg"),
    pytest.param(encode_image(PHOTO.convert("P")), id="palette"),
    *(pytest.param(encode_image(PHOTO, image_format), id=image_format) for image_format in ("PNG", "BMP", "PPM")),
]


@pytest.mark.parametrize("content", TRUNCATION_CASES)
def test_nearly_complete_file_is_decoded(content):
    expected = np.asarray(decode(content))

    for length in (len(content) - 2, len(content) * 99 // 100):
        image = decode(content[:length])

        assert image.height >= 0.9 * PHOTO.height
        assert_similar(image, expected[-image.height :] if content.startswith(b"BM") else expected[: image.height])


@pytest.mark.parametrize("content", TRUNCATION_CASES)
@pytest.mark.parametrize("percentage", [20, 50])
def test_file_that_lacks_much_of_its_image_is_rejected(content, percentage):
    with pytest.raises(ImageReadError, match="truncated"):
        decode(content[: len(content) * percentage // 100])


def make_large_jpeg(width, height):
    """Return a gray JPEG file without allocating its pixels: the decoder fills in the blocks that a scan lacks."""
    content = encode_image(Image.new("L", (24, 8), 128), "JPEG")
    return content.replace(struct.pack(">BHH", 8, 8, 24), struct.pack(">BHH", 8, height, width))


@pytest.mark.filterwarnings("error")
def test_200_megapixel_jpeg_is_decoded():
    assert decode(make_large_jpeg(16_320, 12_240)).size == (1020, 765)


def test_too_many_pixels_are_rejected():
    with pytest.raises(ImageReadError, match="more than 300 million pixels"):
        decode(make_large_jpeg(20_000, 20_000))
    with pytest.raises(ImageReadError, match="more than 179 million pixels"):
        decode(b"P5 14000 14000 255\n")


@pytest.mark.parametrize(
    "encode",
    [encode_heif, lambda image: encode_image(image, "AVIF"), lambda image: encode_frames([image, BLACK], "MPO")],
    ids=["heif", "avif", "mpo"],
)
def test_camera_formats_are_decoded(encode):
    assert_similar(decode(encode(PHOTO)), COLOR, max_mean_error=10)


def test_decoding_changes_no_global_setting(tmp_path):
    (tmp_path / "a.hif").write_bytes(encode_heif(PHOTO))
    script = """
import pathlib, warnings, numpy
from PIL import Image, ImageFile
get_settings = lambda: (list(warnings.filters), Image.MAX_IMAGE_PIXELS, ImageFile.LOAD_TRUNCATED_IMAGES)
expected = get_settings()
from ltta.data.image_io import decode_image
decode_image(pathlib.Path("a.hif").read_bytes(), pathlib.Path("a.hif"), True)
assert get_settings() == expected and "HEIF" not in Image.OPEN
"""
    run([sys.executable, "-c", script], cwd=tmp_path, check=True)


UNCHANGED_FILES = {
    "jpeg": encode_image(PHOTO, "JPEG", exif=make_exif(ROTATE_90_CLOCKWISE)),
    "palette": encode_image(PHOTO.convert("P"), "GIF"),
    **{image_format: encode_image(PHOTO, image_format) for image_format in ("PNG", "PPM", "BMP", "TIFF", "WEBP")},
}
CHANGED_FILES = {
    "alpha": encode_image(Image.fromarray(np.dstack([COLOR, GRAY]))),
    "color key": encode_image(PHOTO, transparency=(0, 0, 0)),
    "deep gray": encode_image(Image.fromarray(GRAY.astype(np.uint16) * 4)),
    "deep png": imagecodecs.png_encode(COLOR.astype(np.uint16) * 16),
    "deep ppm": encode_ppm_16_bit(COLOR.astype(np.uint16) * 16),
    "deep tiff": encode_tiff(COLOR.astype(np.uint16) * 16),
    "animation": encode_frames([BLACK, PHOTO], "GIF"),
}
ALL_FILES = UNCHANGED_FILES | CHANGED_FILES


@pytest.mark.parametrize("name", ALL_FILES)
def test_benchmark_image_matches_pillow_convert(name):
    expected = Image.open(io.BytesIO(ALL_FILES[name])).convert("RGB")

    assert np.array_equal(decode(ALL_FILES[name], is_custom=False), expected)


@pytest.mark.parametrize("name", ALL_FILES)
def test_decoder_version_is_1_only_if_pixels_are_unchanged(name, tmp_path):
    # The name must not matter: ImageNet has a PNG file with this extension.
    path = tmp_path / "image.JPEG"
    path.write_bytes(ALL_FILES[name])

    assert detect_decoder_version(path) == (1 if name in UNCHANGED_FILES else 2)
    if name in UNCHANGED_FILES:
        assert np.array_equal(decode(ALL_FILES[name]), ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


@pytest.mark.filterwarnings("ignore:::PIL")
@given(name=st.sampled_from(list(ALL_FILES)), offset=st.integers(0, 200), value=st.integers(0, 255))
def test_corrupt_header_gives_image_or_read_error(name, offset, value):
    content = bytearray(ALL_FILES[name])
    content[offset] = value

    try:
        assert decode(bytes(content)).mode == "RGB"
    except ImageReadError as error:
        assert error.reason
