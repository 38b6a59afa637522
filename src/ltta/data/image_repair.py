"""Recovering the pixels of files that have malformed metadata or lack their last few rows."""

import re
import struct
import zlib
from collections.abc import Iterator

from PIL import Image, ImageChops, ImageFile

JPEG_SIGNATURE = b"\xff\xd8\xff"
PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"

_MAX_MISSING_ROW_FRACTION = 0.1

_JPEG_START = b"\xff\xd8"
_JPEG_END = b"\xff\xd9"
# Matches the markers that start a segment, and the end marker, but not stuffed bytes or restart markers.
_JPEG_MARKER_PATTERN = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")
_JPEG_END_MARKER = 0xD9
# SOF0 to SOF15. The three other markers in that range define tables or are reserved.
_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN_MARKER = 0xDA
# APP0 to APP15 and comments, except APP14, which defines the color space.
_JPEG_METADATA_MARKERS = frozenset({*range(0xE0, 0xEE), 0xEF, 0xFE})
_JPEG_COEFFICIENT_COUNT = 64

_PNG_CHUNK_HEADER = struct.Struct(">I4s")
_PNG_CHECKSUM_BYTES = 4
_PNG_PIXEL_CHUNK_TYPES = frozenset({b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND"})


class TruncatedImageError(OSError):
    """A file lacks too much of its image to be used."""

    def __init__(self) -> None:
        super().__init__("it is truncated, and much of the image is missing")


def strip_metadata(content: bytes) -> bytes:
    """Return a JPEG or PNG file without the metadata that its pixels do not depend on; any other file unchanged."""
    if content.startswith(JPEG_SIGNATURE):
        return _strip_jpeg_metadata(content)
    if content.startswith(PNG_SIGNATURE):
        return _strip_png_metadata(content)
    return content


def find_jpeg_size(content: bytes) -> slice | None:
    """Return the location of the 16-bit height and width in a JPEG file, or None if it has no frame header."""
    for marker, start, _ in _iterate_jpeg_segments(content):
        if marker in _JPEG_FRAME_MARKERS:
            # They follow the marker, the segment's length and the bit depth.
            return slice(start + 5, start + 9)
    return None


def terminate_jpeg(content: bytes) -> bytes:
    """Append the end marker to a truncated JPEG file, which makes the decoder fill the missing blocks with gray.

    Raises:
        TruncatedImageError: If the file ends before the last scan of its luminance, as a progressive one may.
    """
    scan_headers = [
        content[start + 4 : end]
        for marker, start, end in _iterate_jpeg_segments(content)
        if marker == _JPEG_SCAN_MARKER
    ]
    # A header lists its components, followed by the first and last coefficient and the precision of the scan.
    scan_headers = [header for header in scan_headers if header and len(header) == 2 * header[0] + 4]
    final_coefficients: set[int] = set()
    for header in scan_headers:
        has_luminance = scan_headers[0][1] in header[1:-3:2]
        first_coefficient, last_coefficient, precision = header[-3:]
        if has_luminance and precision & 0x0F == 0:
            final_coefficients.update(range(first_coefficient, last_coefficient + 1))
    if len(final_coefficients) < _JPEG_COEFFICIENT_COUNT:
        raise TruncatedImageError
    return content + _JPEG_END


def crop_terminated_jpeg(image: Image.Image) -> Image.Image:
    """Remove the rows that the decoder filled in for a result of `terminate_jpeg`.

    Raises:
        TruncatedImageError: If they are more than a tenth of the image.
    """
    fill_level = 127 if image.mode == "CMYK" else 128
    fill = Image.new(image.mode, image.size, (fill_level,) * len(image.getbands()))
    _, _, _, bottom = ImageChops.difference(image, fill).getbbox(alpha_only=False) or (0, 0, 0, 0)
    return _crop_rows(image, top=0, bottom=bottom)


def is_decoded_row_by_row(image: ImageFile.ImageFile) -> bool:
    """Return whether a failed `load` of `image`, after `load_prepare`, leaves complete rows, followed by zeros."""
    return image.format in ("PNG", "BMP", "PPM") and not image.info.get("interlace")


def crop_partially_loaded_image(image: ImageFile.ImageFile) -> Image.Image:
    """Return the rows that a failed `load` has decoded. `is_decoded_row_by_row` must hold for `image`.

    Raises:
        TruncatedImageError: If more than a tenth of the rows is missing.
    """
    image.tile = []  # Marks the image as loaded.
    _, top, _, bottom = image.getbbox(alpha_only=False) or (0, 0, 0, 0)
    # BMP files usually start with the bottom row.
    return _crop_rows(image, top=top if image.format == "BMP" else 0, bottom=bottom)


def _crop_rows(image: Image.Image, *, top: int, bottom: int) -> Image.Image:
    if bottom - top < (1 - _MAX_MISSING_ROW_FRACTION) * image.height:
        raise TruncatedImageError
    return image.crop((0, top, image.width, bottom))


def _iterate_jpeg_segments(content: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start offset and end offset of each segment. Scan data lies between segments."""
    end = 0
    while (match := _JPEG_MARKER_PATTERN.search(content, end)) and match[0][1] != _JPEG_END_MARKER:
        end = match.end() + int.from_bytes(content[match.end() : match.end() + 2])
        yield match[0][1], match.start(), end


def _strip_jpeg_metadata(content: bytes) -> bytes:
    parts = [_JPEG_START]
    for marker, start, end in _iterate_jpeg_segments(content):
        if marker == _JPEG_SCAN_MARKER:
            parts.append(content[start:])
            break
        if marker not in _JPEG_METADATA_MARKERS:
            parts.append(content[start:end])
    return b"".join(parts)


def _strip_png_metadata(content: bytes) -> bytes:
    parts = [PNG_SIGNATURE]
    start = len(PNG_SIGNATURE)
    while start + _PNG_CHUNK_HEADER.size <= len(content):
        length, chunk_type = _PNG_CHUNK_HEADER.unpack_from(content, start)
        end = start + _PNG_CHUNK_HEADER.size + length + _PNG_CHECKSUM_BYTES
        chunk = content[start:end]
        # An intact EXIF chunk stays, because it holds the orientation.
        if chunk_type in _PNG_PIXEL_CHUNK_TYPES or (chunk_type == b"eXIf" and _has_valid_png_checksum(chunk)):
            parts.append(chunk)
        if chunk_type == b"IEND":
            break
        start = end
    return b"".join(parts)


def _has_valid_png_checksum(chunk: bytes) -> bool:
    # The checksum covers the chunk's type and data, but not its 4-byte length.
    return zlib.crc32(chunk[4:-_PNG_CHECKSUM_BYTES]) == int.from_bytes(chunk[-_PNG_CHECKSUM_BYTES:])
