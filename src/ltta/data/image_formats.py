"""Opening image files, and reading the samples that Pillow would truncate to 8 bits or mistake for transparency.

Nothing here changes a setting of Pillow or registers a plugin, because those are shared with the host program.
"""

import io
import re
import struct
from contextlib import suppress
from typing import override

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile
lazy import imagecodecs
lazy import tifffile
lazy from PIL.AvifImagePlugin import AvifImageFile
lazy from PIL.BmpImagePlugin import BmpImageFile
lazy from PIL.GifImagePlugin import GifImageFile
lazy from PIL.PngImagePlugin import PngImageFile
lazy from PIL.PpmImagePlugin import PpmImageFile
lazy from PIL.TiffImagePlugin import TiffImageFile
lazy from PIL.WebPImagePlugin import WebPImageFile
lazy from pillow_heif import HeifImageFile

from ltta.data.image_conversion import apply_orientation, convert_samples_to_rgb
from ltta.data.image_repair import JPEG_SIGNATURE, PNG_SIGNATURE, find_jpeg_size

# Pillow's default limit.
MAX_PIXELS = 178_956_970
# A large JPEG file is decoded at an eighth of its width and height.
MAX_JPEG_PIXELS = 300_000_000
_MAX_TIFF_PAGE_BYTES = 2**30

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_BIT_DEPTH_OFFSET = 24


class _UnlimitedJpegImageFile(JpegImageFile):
    """A JPEG file to which Pillow's process-wide pixel limit does not apply.

    Pillow checks that limit while it parses the header, before `draft` can reduce the size. It therefore parses a copy
    that declares a single pixel, and then decodes the original.
    """

    def __init__(self, content: bytes) -> None:
        self._content = content
        super().__init__(io.BytesIO(content))

    @override
    def _open(self) -> None:
        location = find_jpeg_size(self._content)
        if location is None:
            raise SyntaxError("it has no JPEG frame header")
        original_file = self.fp
        self.fp = io.BytesIO(self._content[: location.start] + b"\0\1\0\1" + self._content[location.stop :])
        super()._open()
        if self.size != (1, 1):
            raise SyntaxError("it has conflicting JPEG frame headers")
        self.fp = original_file
        height, width = struct.unpack(">HH", self._content[location])
        self._size = (width, height)


def open_image(content: bytes) -> ImageFile.ImageFile:
    """Parse the header of an image file. The caller must call `check_pixel_count` before it loads the pixels.

    `Image.open` would apply the process-wide pixel limit, and decodes some other formats, such as PostScript, by
    running an external program.

    Raises:
        UnidentifiedImageError: If the format is not supported.
        Exception: If the header is malformed. The type depends on the format.
    """
    if content.startswith(JPEG_SIGNATURE):
        return _UnlimitedJpegImageFile(content)
    if content.startswith(PNG_SIGNATURE):
        return PngImageFile(io.BytesIO(content))
    if content.startswith(_TIFF_SIGNATURES):
        return TiffImageFile(io.BytesIO(content))
    if content.startswith((b"GIF87a", b"GIF89a")):
        return GifImageFile(io.BytesIO(content))
    if content.startswith(b"BM"):
        return BmpImageFile(io.BytesIO(content))
    if re.match(rb"P[1-6f]\s", content):
        return PpmImageFile(io.BytesIO(content))
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return WebPImageFile(io.BytesIO(content))
    if content[4:8] == b"ftyp":
        # AVIF and HEIF share their container format and some of its brands.
        with suppress(SyntaxError):
            return AvifImageFile(io.BytesIO(content))
        with suppress(SyntaxError):
            return HeifImageFile(io.BytesIO(content))
    raise UnidentifiedImageError("it is not in a known image format")


def check_pixel_count(size: tuple[int, int], max_pixels: int = MAX_PIXELS) -> None:
    """Raise `DecompressionBombError` if an image of `size` has more than `max_pixels`."""
    if size[0] * size[1] > max_pixels:
        raise Image.DecompressionBombError(f"it has more than {max_pixels / 1e6:.0f} million pixels")


def has_deep_color(image: ImageFile.ImageFile, content: bytes) -> bool:
    """Return whether `image`, opened from `content` and not loaded, is a color PNG or PPM file of over 8 bits."""
    if image.mode not in ("RGB", "RGBA"):
        return False
    if image.format == "PNG":
        return content[_PNG_BIT_DEPTH_OFFSET] > 8
    if image.format == "PPM" and content.startswith(b"P6"):
        # A tile's arguments are the raw mode and the maximum value, unless that value is 255.
        arguments = image.tile[0].args
        return isinstance(arguments, tuple) and image.tile[0].codec_name == "ppm" and arguments[-1] > 255
    return False


def decode_deep_color(image: ImageFile.ImageFile, content: bytes) -> Image.Image:
    """Decode a file for which `has_deep_color` holds to 8-bit RGB, without applying its orientation."""
    if image.format == "PNG":
        return convert_samples_to_rgb(imagecodecs.png_decode(content))
    sample_count = image.height * image.width * 3
    samples = np.frombuffer(content, dtype=">u2", count=sample_count, offset=image.tile[0].offset)
    return convert_samples_to_rgb(samples.reshape(image.height, image.width, 3))


def open_scientific_tiff(content: bytes) -> tifffile.TiffFile | None:
    """Open a gray or RGB TIFF file that has more than 8 bits per sample, or extra samples.

    Returns:
        None for any other file, which Pillow reads correctly. The result needs no closing.
    """
    if not content.startswith(_TIFF_SIGNATURES):
        return None
    try:
        tiff = tifffile.TiffFile(io.BytesIO(content))
        page = tiff.pages.first
    except Exception:  # Pillow may tolerate the malformed tag, and otherwise reports it.
        return None
    photometric = tifffile.PHOTOMETRIC
    color_counts = {photometric.MINISWHITE: 1, photometric.MINISBLACK: 1, photometric.RGB: 3}
    if page.photometric not in color_counts:
        return None
    is_deep = page.dtype is not None and page.dtype not in (np.uint8, np.bool_)
    has_extra_samples = page.samplesperpixel > color_counts[tifffile.PHOTOMETRIC(page.photometric)]
    return tiff if is_deep or has_extra_samples else None


def decode_tiff_page(page: tifffile.TiffPage) -> Image.Image:
    """Decode a page to upright 8-bit RGB. Of several bands, the first three are used as red, green and blue."""
    check_pixel_count((page.imagewidth, page.imagelength))
    if max(page.nbytes, np.prod(page.chunks, dtype=float)) > _MAX_TIFF_PAGE_BYTES:
        raise Image.DecompressionBombError("its samples take more than a gigabyte")

    # The axes are: separate samples, depth, height, width, interleaved samples. One of the sample axes has length 1.
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)

    # An extra sample is transparency only if the file says so. Otherwise it is a band, such as near infrared.
    alpha_kinds = (tifffile.EXTRASAMPLE.ASSOCALPHA, tifffile.EXTRASAMPLE.UNASSALPHA)
    has_alpha = samples.shape[2] > 1 and bool(page.extrasamples) and page.extrasamples[-1] in alpha_kinds
    band_count = samples.shape[2] - has_alpha
    colors = samples[..., : 3 if band_count >= 3 else 1]
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        colors = -colors if colors.dtype.kind == "f" else ~colors
    image = convert_samples_to_rgb(np.dstack([colors, samples[..., -1]]) if has_alpha else colors)
    return apply_orientation(image, page.tags.valueof(ExifTags.Base.Orientation, default=1))
