"""Reading the metadata inside an image file, which a new sidecar would otherwise hide from a photo manager."""

import warnings
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image, ImageFile, IptcImagePlugin

from ltta.data.image_formats import open_image
from ltta.exporting.text import convert_to_xml_text
from ltta.exporting.xmp import MalformedXmpError, XmpDocument

# Pillow parses the header of these formats without reading the whole file.
_STREAMED_FORMATS = ("JPEG", "PNG", "TIFF")
_IPTC_KEYWORDS_TAG = (2, 25)


def read_embedded_metadata(path: Path) -> XmpDocument:
    """Return the XMP of an image, with its IPTC and Windows keywords added. Malformed metadata is ignored."""
    try:
        image = _open_header(path)
    except Exception:  # Each decoder raises its own exception types.
        return XmpDocument()

    with image:
        packet = image.info.get("xmp") or b""
        try:
            document = XmpDocument.from_template(packet.encode() if isinstance(packet, str) else bytes(packet))
        except MalformedXmpError:
            document = XmpDocument()
        for read_keywords in (_read_iptc_keywords, _read_windows_keywords):
            with suppress(Exception):  # Pillow raises many exception types for malformed tags.
                keywords = [convert_to_xml_text(keyword.strip("\0 ")) for keyword in read_keywords(image)]
                document.add_flat_keywords(filter(None, keywords))
    return document


def _open_header(path: Path) -> ImageFile.ImageFile:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(path, formats=_STREAMED_FORMATS)
    except Image.UnidentifiedImageError, Image.DecompressionBombError:
        return open_image(path.read_bytes())


def _read_iptc_keywords(image: ImageFile.ImageFile) -> list[str]:
    values = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS_TAG, [])
    return [_decode_iptc_text(value) for value in ([values] if isinstance(values, bytes) else values)]


def _decode_iptc_text(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", errors="replace")


def _read_windows_keywords(image: ImageFile.ImageFile) -> list[str]:
    # To look for EXIF data after its pixels, Pillow would decode a PNG file.
    if image.format == "PNG" and "exif" not in image.info:
        return []
    return bytes(image.getexif().get(ExifTags.Base.XPKeywords, b"")).decode("utf-16-le").split(";")
