"""Decoding the content of an image file to RGB: as published evaluations do, or as a person would see it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageStat

from ltta.data.image_conversion import apply_orientation, convert_to_rgb, is_blank, read_orientation
from ltta.data.image_formats import (
    MAX_JPEG_PIXELS,
    MAX_PIXELS,
    check_pixel_count,
    decode_deep_color,
    decode_tiff_page,
    has_deep_color,
    open_image,
    open_scientific_tiff,
)
from ltta.data.image_repair import (
    JPEG_SIGNATURE,
    TruncatedImageError,
    crop_partially_loaded_image,
    crop_terminated_jpeg,
    is_decoded_row_by_row,
    strip_metadata,
    terminate_jpeg,
)
from ltta.errors import is_out_of_memory_error

# Increment whenever a file that was readable gets different pixels, and update `detect_decoder_version`.
DECODER_VERSION = 2

# Larger images take gigabytes to decode, so only one thread at a time decodes them.
_MAX_CONCURRENT_DECODE_PIXELS = 30_000_000
_LARGE_IMAGE_LOCK = threading.Lock()

_MULTI_FRAME_FORMATS = ("GIF", "PNG", "WEBP", "AVIF", "TIFF")
_MAX_CANDIDATE_FRAMES = 8
# A later frame of an animation replaces an earlier one if its contrast is this many times higher.
_MIN_CONTRAST_GAIN = 1.5
_OPAQUE_8_BIT_MODES = ("1", "L", "P", "RGB", "CMYK")


def decode_benchmark_image(content: bytes) -> Image.Image:
    """Decode as the papers' code does, with `Image.open(file).convert("RGB")`."""
    image = open_image(content)
    check_pixel_count(image.size)
    with _limit_concurrency(image.size):
        image.load()
        return image if image.mode == "RGB" else image.convert("RGB")


def decode_custom_image(content: bytes, min_side: int) -> Image.Image:
    """Decode a user's image to upright RGB, keeping its content visible. docs/data.md lists the rules.

    Args:
        content: The encoded image.
        min_side: A larger image is downscaled by an integer factor that keeps its shorter side at or above this.

    Raises:
        Exception: If the content cannot be decoded. The type depends on the format.
    """
    try:
        image = _decode_upright(content, min_side)
    except TruncatedImageError, Image.DecompressionBombError:
        raise
    except Exception as error:
        stripped_content = strip_metadata(content)
        if is_out_of_memory_error(error) or stripped_content == content:
            raise
        image = _decode_upright(stripped_content, min_side)
    downscale_factor = min(image.size) // min_side
    return image.reduce(downscale_factor) if downscale_factor > 1 else image


def detect_decoder_version(path: Path) -> int:
    """Return the earliest decoder version that gave a file its current pixels, without decoding them.

    Version 2 changed only images with transparency, extra bands, several frames or more than 8 bits per sample.

    Raises:
        OSError: If the file cannot be read.
    """
    with path.open("rb") as file:
        if file.read(len(JPEG_SIGNATURE)) == JPEG_SIGNATURE:
            return 1
    content = path.read_bytes()
    with suppress(Exception):  # The error of a malformed file is reported when it is decoded.
        if open_scientific_tiff(content) is not None:
            return DECODER_VERSION
        image = open_image(content)
        # Pillow also accepts a transparency chunk after the pixels, which the header does not show.
        has_transparency = image.has_transparency_data or (image.format == "PNG" and b"tRNS" in content)
        is_8_bit = image.mode in _OPAQUE_8_BIT_MODES and not has_deep_color(image, content)
        if is_8_bit and not has_transparency and not _has_multiple_frames(image):
            return 1
    return DECODER_VERSION


def _decode_upright(content: bytes, min_side: int) -> Image.Image:
    tiff = open_scientific_tiff(content)
    if tiff is not None:
        size = (tiff.pages.first.imagewidth, tiff.pages.first.imagelength)
        with _limit_concurrency(size):
            indices = _sample_frame_indices(len(tiff.pages), size)
            return _select_frame((decode_tiff_page(tiff.pages.get(index).aspage()) for index in indices), is_paged=True)

    image = open_image(content)
    check_pixel_count(image.size, MAX_JPEG_PIXELS if image.format == "JPEG" else MAX_PIXELS)
    with _limit_concurrency(image.size):
        if has_deep_color(image, content):
            return apply_orientation(decode_deep_color(image, content), read_orientation(image))
        if _has_multiple_frames(image):
            return _select_frame(_iterate_frames(image), is_paged=image.format == "TIFF")
        return _convert_upright(_load_pixels(image, content, min_side))


def _limit_concurrency(size: tuple[int, int]) -> AbstractContextManager[object]:
    return _LARGE_IMAGE_LOCK if size[0] * size[1] > _MAX_CONCURRENT_DECODE_PIXELS else nullcontext()


def _convert_upright(image: Image.Image) -> Image.Image:
    return apply_orientation(convert_to_rgb(image), read_orientation(image))


def _load_pixels(image: ImageFile.ImageFile, content: bytes, min_side: int) -> Image.Image:
    """Load `image`, which was opened from `content`. If a few rows are missing, return the others."""
    if is_decoded_row_by_row(image):
        image.load_prepare()  # Otherwise, a failed `load` discards the rows that it has decoded.
    try:
        _load_downscaled(image, min_side)
    except OSError as error:
        if "truncated" not in str(error):
            raise
        if image.format == "JPEG":
            terminated_image = open_image(terminate_jpeg(content))
            _load_downscaled(terminated_image, min_side)
            return crop_terminated_jpeg(terminated_image)
        if is_decoded_row_by_row(image):
            return crop_partially_loaded_image(image)
        raise
    return image


def _load_downscaled(image: ImageFile.ImageFile, min_side: int) -> None:
    """Load `image`, at a reduced size if its format offers one at no cost."""
    image.draft(None, (min_side, min_side))
    check_pixel_count(image.size)
    image.load()


def _has_multiple_frames(image: ImageFile.ImageFile) -> bool:
    return image.format in _MULTI_FRAME_FORMATS and getattr(image, "is_animated", False)


def _sample_frame_indices(frame_count: int, size: tuple[int, int]) -> list[int]:
    """Return evenly spaced indices from 0, among the frames that fit in the pixel limit together."""
    reachable_count = max(1, min(frame_count, MAX_PIXELS // max(1, size[0] * size[1])))
    return np.linspace(0, reachable_count - 1, min(reachable_count, _MAX_CANDIDATE_FRAMES), dtype=int).tolist()


def _iterate_frames(image: ImageFile.ImageFile) -> Iterator[Image.Image]:
    # Counting the frames fails if a later one is corrupt, so the first is decoded before that.
    image.load()
    yield _convert_upright(image.copy())
    for index in _sample_frame_indices(getattr(image, "n_frames", 1), image.size)[1:]:
        image.seek(index)
        check_pixel_count(image.size)
        yield _convert_upright(image.copy())


def _select_frame(frames: Iterator[Image.Image], *, is_paged: bool) -> Image.Image:
    """Return the first page that is not blank, or the first frame of an animation that is not faded out.

    The search ends at the first corrupt frame, which is an error only if no earlier frame has content.
    """
    selected_frame = next(frames)
    try:
        while not is_paged or is_blank(selected_frame):
            frame = next(frames, None)
            if frame is None:
                break
            if _measure_contrast(frame) > _MIN_CONTRAST_GAIN * _measure_contrast(selected_frame):
                selected_frame = frame
    except Exception as error:  # Each decoder raises its own exception types.
        if is_out_of_memory_error(error) or is_blank(selected_frame):
            raise
    return selected_frame


def _measure_contrast(image: Image.Image) -> float:
    return sum(ImageStat.Stat(image).stddev)
