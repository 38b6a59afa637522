"""Copying, linking or converting an image, so that torchvision's `ImageFolder` finds and decodes it."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image

from ltta.data.image_io import ImageRecord, read_image
from ltta.errors import UserError, is_out_of_memory_error
from ltta.exporting.output_directory import PlannedFile
from ltta.utils.file_io import atomic_write, translate_write_errors

type TransferMode = Literal["copy", "symlink", "hardlink"]

# The extensions that `ImageFolder` accepts. Importing them from torchvision would take seconds.
IMAGE_FOLDER_EXTENSIONS = frozenset({".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp"})
_EXTENSIONS_BY_FORMAT = {"JPEG": ".jpg", "PNG": ".png", "PPM": ".ppm", "BMP": ".bmp", "TIFF": ".tif", "WEBP": ".webp"}
# ltta reads truncated files of these formats, and `ImageFolder` does not.
_TRUNCATABLE_FORMATS = ("JPEG", "MPO", "PNG", "PPM", "BMP")
_END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")
_MAX_END_MARKER_BYTES = 8
# A converted image is downscaled only if its shorter side has at least twice this many pixels.
_MIN_CONVERTED_SIDE = 4096
_JPEG_QUALITY = 95


class OutputFormat(NamedTuple):
    """The extension of an exported image, and whether its content must be converted."""

    extension: str
    needs_conversion: bool


def select_output_format(path: Path) -> OutputFormat:
    """Determine from its content how an image must be exported. Most files are not decoded for that."""
    image_format = _find_loadable_format(path)
    if image_format is not None:
        is_accepted = path.suffix.lower() in IMAGE_FOLDER_EXTENSIONS
        extension = path.suffix if is_accepted else _EXTENSIONS_BY_FORMAT.get(image_format, ".jpg")
        return OutputFormat(extension, needs_conversion=False)
    with path.open("rb") as file:
        signature = file.read(8)
    is_lossy = signature.startswith(b"\xff\xd8") or signature.endswith(b"ftyp")
    return OutputFormat(".jpg" if is_lossy else ".png", needs_conversion=True)


def plan_image_file(record: ImageRecord, output_format: OutputFormat, mode: TransferMode) -> PlannedFile:
    """Plan the exported file of an image. An image that needs conversion is never linked."""
    digest = record.digest
    if output_format.needs_conversion:
        return PlannedFile(fingerprint=f"{digest} converted", sha256=None, write=partial(_convert_image, record))
    if mode == "copy":
        return PlannedFile(fingerprint=f"{digest} copy", sha256=digest, write=partial(_copy_file, record.path))
    if mode == "hardlink":
        return PlannedFile(fingerprint=f"{digest} hardlink", sha256=digest, write=partial(_link_file, record.path))
    target_path = record.path.resolve()
    create_link = partial(_link_file, target_path, is_symbolic=True)
    return PlannedFile(fingerprint=f"{digest} symlink {target_path}", sha256=digest, write=create_link)


def get_source_digest(fingerprint: str) -> str:
    """Return the content hash of the source image, given a fingerprint of `plan_image_file`."""
    return fingerprint.partition(" ")[0]


def _find_loadable_format(path: Path) -> str | None:
    """Return the format of a file that `Image.open(path).convert("RGB")` decodes without clipping, or else None."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=list(_EXTENSIONS_BY_FORMAT)) as image,
        ):
            if image.mode.startswith(("I", "F")):
                return None
            if image.format in _TRUNCATABLE_FORMATS and not _has_end_marker(path):
                image.draft(None, (1, 1))
                image.load()
            return image.format
    except Exception as error:  # Each decoder raises its own exception types.
        if is_out_of_memory_error(error):
            raise
        return None


def _has_end_marker(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(-_MAX_END_MARKER_BYTES, os.SEEK_END)
        return file.read().endswith(_END_MARKERS)


def _convert_image(record: ImageRecord, output_path: Path) -> None:
    image = read_image(record, auto_orient_and_downscale=True, min_side=_MIN_CONVERTED_SIDE)
    with atomic_write(output_path) as temporary_path:
        if output_path.suffix == ".jpg":
            image.save(temporary_path, "JPEG", quality=_JPEG_QUALITY)
        else:
            image.save(temporary_path, "PNG")


def _copy_file(source_path: Path, output_path: Path) -> None:
    with atomic_write(output_path) as temporary_path:
        source_path.copy(temporary_path)


def _link_file(source_path: Path, output_path: Path, *, is_symbolic: bool = False) -> None:
    with translate_write_errors(output_path):
        try:
            if is_symbolic:
                output_path.symlink_to(source_path)
            else:
                output_path.hardlink_to(source_path.resolve())
        except OSError as error:
            raise UserError(
                f"Cannot link {output_path} to {source_path}: {error.strerror}. "
                "Choose another --mode, or an --out on the same file system."
            ) from error
