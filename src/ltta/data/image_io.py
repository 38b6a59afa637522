"""Finding image files, identifying images by their content, and reading them as RGB."""

import hashlib
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

import numpy as np
from PIL import Image, ImageFile, UnidentifiedImageError

from ltta.data.image_conversion import apply_orientation, convert_samples_to_rgb, convert_to_rgb, read_orientation
from ltta.data.image_decoding import DECODER_VERSION, decode_benchmark_image, decode_custom_image
from ltta.errors import UserError, is_out_of_memory_error, raise_error

type ImageData = bytes | bytearray | memoryview | BinaryIO | np.ndarray | Image.Image
"""An image in memory: the content of a file, a binary file object, an array of pixels or a PIL image."""

IMAGE_EXTENSIONS = frozenset(
    {
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo"),
        *(".heic", ".heif", ".hif", ".avif"),
        *(".pbm", ".pgm", ".pnm", ".ppm"),
        *(".png", ".apng", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    }
)
MAX_IMAGE_BYTES = 2**30
# Created by the macOS archiver and by Synology file servers.
_METADATA_DIRECTORY_NAMES = ("__MACOSX", "@eaDir")
# macOS stores the attributes of `a.jpg` in `._a.jpg` on other file systems.
_APPLE_DOUBLE_PREFIX = "._"
# Large images are downscaled by an integer factor, which the JPEG decoder does at no cost, but not below this size.
_MIN_DECODED_SIDE = 512
_IN_MEMORY_PATH = Path("(in memory)")
# An array within [0, 1] or [0, 255] keeps that scale if it spans at least this fraction of it.
_MIN_NOMINAL_RANGE_FRACTION = 0.25


class ImageRecord(NamedTuple):
    """An image, identified by its content.

    Attributes:
        path: The image file, or a placeholder for an in-memory image.
        digest: The SHA-256 of the content in hexadecimal. Cache keys and random views derive from it.
        data: The encoded content or the RGB pixels of an in-memory image; None for a file.
        decoder_version: The earliest decoder version known to give this content its current pixels.
    """

    path: Path
    digest: str
    data: bytes | Image.Image | None = None
    decoder_version: int = DECODER_VERSION

    @property
    def pixel_key(self) -> str:
        """The key of the decoded pixels in a cache. Unlike `digest`, it changes when a new decoder changes them."""
        return self.digest if self.decoder_version == 1 else f"{self.digest} v{self.decoder_version}"


class ImageReadError(UserError):
    """An image file is missing, inaccessible or cannot be decoded.

    Attributes:
        path: The image file.
        reason: The cause, as a lowercase clause.
    """

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"Cannot read the image {path}: {reason}. Restore or replace the file.")
        self.path = path
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[Path, str]]:
        # Worker processes return this error, and default pickling would pass the message as the only argument.
        return type(self), (self.path, self.reason)


class BlankImageError(ImageReadError):
    """An image has a single color, so that any class would be arbitrary."""

    def __init__(self, path: Path, reason: str = "it is blank: all its pixels have the same color") -> None:
        super().__init__(path, reason)


@dataclass(frozen=True, kw_only=True)
class DirectoryScan:
    """Every file under a directory, in exactly one of three groups.

    Attributes:
        image_paths: The files that have an image extension, in sorted order.
        skip_reasons: The reason for each directory that was not searched, each hidden image and each broken link.
        other_file_counts: The number of other files by lowercase extension, such as ".cr2", "(no extension)" or
            "(hidden)".
    """

    image_paths: list[Path] = field(default_factory=list)
    skip_reasons: dict[Path, str] = field(default_factory=dict)
    other_file_counts: Counter[str] = field(default_factory=Counter)


def is_hidden(name: str) -> bool:
    """Return whether a file or directory name is a dotfile or operating system metadata."""
    return name.startswith(".") or name in _METADATA_DIRECTORY_NAMES


def has_image_name(path: Path) -> bool:
    """Return whether `path` has a supported image extension and is not hidden."""
    return path.suffix.lower() in IMAGE_EXTENSIONS and not is_hidden(path.name)


def list_subdirectories(directory: Path) -> list[Path]:
    """List the direct subdirectories of `directory` that are not hidden, in sorted order."""
    return sorted(child for child in directory.iterdir() if child.is_dir() and not is_hidden(child.name))


def find_images(directory: Path) -> list[Path]:
    """List the images that `scan_directory` finds, raising `OSError` if a directory cannot be listed."""
    return scan_directory(directory, strict=True).image_paths


def scan_directory(directory: Path, *, strict: bool = False, max_image_count: int | None = None) -> DirectoryScan:
    """Classify the files under `directory` by name, recursively.

    Symbolic links are followed, except to an ancestor of `directory` or to a directory that was already visited.

    Args:
        directory: The directory to search.
        strict: Whether a directory that cannot be listed raises `OSError` instead of being skipped.
        max_image_count: If set, the search stops at the first image beyond this number.
    """
    scan = DirectoryScan()

    def record_error(error: OSError) -> None:
        scan.skip_reasons[Path(error.filename)] = f"the directory cannot be listed: {str(error.strerror).lower()}"

    on_error: Callable[[OSError], None] = raise_error if strict else record_error
    visited_directories = set(directory.resolve().parents)
    for parent_name, subdirectory_names, file_names in os.walk(directory, onerror=on_error, followlinks=True):
        parent = Path(parent_name)
        resolved_parent = parent.resolve()
        if resolved_parent in visited_directories:
            scan.skip_reasons[parent] = "it is a parent directory, or one that was searched under another name"
            subdirectory_names.clear()
            continue
        visited_directories.add(resolved_parent)
        for name in filter(is_hidden, subdirectory_names):
            scan.skip_reasons[parent / name] = "it is a hidden directory"
        subdirectory_names[:] = sorted(name for name in subdirectory_names if not is_hidden(name))
        for name in sorted(file_names):
            _classify_file(parent / name, scan)
            if max_image_count is not None and len(scan.image_paths) > max_image_count:
                return scan
    return scan


def _classify_file(path: Path, scan: DirectoryScan) -> None:
    extension = path.suffix.lower()
    if has_image_name(path):
        scan.image_paths.append(path)
    elif extension in IMAGE_EXTENSIONS and not path.name.startswith(_APPLE_DOUBLE_PREFIX):
        scan.skip_reasons[path] = "it is a hidden file"
    elif is_hidden(path.name):
        scan.other_file_counts["(hidden)"] += 1
    elif path.is_symlink() and not path.exists():
        # The target may be a directory of images on a drive that is not mounted.
        scan.skip_reasons[path] = "it is a broken link"
    else:
        scan.other_file_counts[extension or "(no extension)"] += 1


def create_record(image: ImageData) -> ImageRecord:
    """Create the record of an in-memory image, which is not modified.

    Encoded content gets the digest that its file has, and is decoded by `read_image`. Pixels are converted at once.

    Args:
        image: An array must have the shape (H, W) or (H, W, C), where C is 1 (gray), 2 (gray and alpha), 3 (RGB) or
            4 (RGBA). A file object is read from its start if it is seekable.

    Raises:
        UserError: If `image` cannot be read, is too large, or is an array that is not an image.
    """
    if isinstance(image, np.ndarray):
        return _create_pixel_record(_convert_array(image))
    if isinstance(image, Image.Image):
        with _translate_decoding_errors(Path(getattr(image, "filename", "") or _IN_MEMORY_PATH)):
            return _create_pixel_record(_convert_pil_image(image))

    with _translate_decoding_errors(_IN_MEMORY_PATH):
        content = bytes(image) if isinstance(image, bytes | bytearray | memoryview) else _read_file_object(image)
    if len(content) > MAX_IMAGE_BYTES:
        raise ImageReadError(_IN_MEMORY_PATH, "it is larger than a gigabyte")
    return ImageRecord(path=_IN_MEMORY_PATH, digest=hashlib.sha256(content).hexdigest(), data=content)


def read_image(record: ImageRecord, auto_orient_and_downscale: bool, min_side: int = _MIN_DECODED_SIDE) -> Image.Image:
    """Return the RGB image of `record`. See `decode_image` for the other arguments.

    Raises:
        ImageReadError: If the file cannot be read or decoded, or no longer matches `record.digest`.
    """
    if isinstance(record.data, Image.Image):
        return record.data
    content = _read_unchanged_file(record) if record.data is None else record.data
    return decode_image(content, record.path, auto_orient_and_downscale, min_side)


def decode_image(
    content: bytes, path: Path, auto_orient_and_downscale: bool, min_side: int = _MIN_DECODED_SIDE
) -> Image.Image:
    """Decode the content of an image file to RGB.

    Args:
        content: The encoded image.
        path: The file that `content` came from, for error messages.
        auto_orient_and_downscale: True for a user's image, which `decode_custom_image` decodes. False for benchmark
            datasets, whose published evaluations only convert the mode.
        min_side: Downscaling keeps the shorter side at or above this many pixels.

    Raises:
        ImageReadError: If the content is corrupt, has an unsupported format or has too many pixels.
    """
    with _translate_decoding_errors(path):
        return decode_custom_image(content, min_side) if auto_orient_and_downscale else decode_benchmark_image(content)


@contextmanager
def _translate_decoding_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each decoder raises its own exception types.
        if is_out_of_memory_error(error):
            raise
        single_line_message = " ".join(str(error).split()).rstrip(".")
        raise ImageReadError(path, single_line_message or repr(error)) from error


def _read_unchanged_file(record: ImageRecord) -> bytes:
    try:
        content = record.path.read_bytes()
    except OSError as error:
        raise ImageReadError(record.path, str(error.strerror).lower()) from error
    # Without this check, embeddings of the new content would be cached under the digest of the old content.
    if hashlib.sha256(content).hexdigest() != record.digest:
        raise ImageReadError(record.path, "it changed while the run was in progress")
    return content


def _read_file_object(file: BinaryIO) -> bytes:
    """Read one byte more than `MAX_IMAGE_BYTES` at most. A seekable file keeps its position."""
    if not isinstance(file.read(0), bytes):
        raise TypeError("the file is open in text mode instead of 'rb'")
    position = file.tell() if hasattr(file, "seekable") and file.seekable() else None
    if position is not None:
        file.seek(0)
    content = bytearray()
    while len(content) <= MAX_IMAGE_BYTES and (chunk := file.read(2**20)):
        content += chunk
    if position is not None:
        file.seek(position)
    return bytes(content)


def _create_pixel_record(image: Image.Image) -> ImageRecord:
    digest = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()
    # This digest identifies the pixels themselves, whichever decoder produced them.
    return ImageRecord(path=_IN_MEMORY_PATH, digest=digest, data=image, decoder_version=1)


def _convert_pil_image(image: Image.Image) -> Image.Image:
    if 0 in image.size:
        raise ValueError(f"its size is {image.size}")
    # The file of an image that is not loaded yet can be repaired, and has all its bits and frames.
    if isinstance(image, ImageFile.ImageFile) and image.tile and image.fp is not None and image.tell() == 0:
        with suppress(UnidentifiedImageError):
            return decode_custom_image(_read_file_object(cast(BinaryIO, image.fp)), min_side=sys.maxsize)
    image.load()
    return apply_orientation(convert_to_rgb(image.copy()), read_orientation(image))


def _convert_array(array: np.ndarray) -> Image.Image:
    has_image_shape = array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4)
    if not has_image_shape or array.size == 0 or array.dtype.kind not in "biuf":
        raise UserError(
            "Expected a numeric image array of shape (H, W) or (H, W, C) with 1 to 4 channels, "
            f"got {array.dtype} of shape {array.shape}. Put the channels last."
        )
    # An 8-bit image that was cast to another type, or divided by 255, keeps its levels.
    if array.dtype != np.uint8:
        minimum, maximum = float(array.min()), float(array.max())
        for nominal_maximum in (1, 255):
            is_in_range = minimum >= 0 and maximum <= nominal_maximum
            if is_in_range and maximum - minimum >= _MIN_NOMINAL_RANGE_FRACTION * nominal_maximum:
                return convert_samples_to_rgb((array * (255 / nominal_maximum)).round().astype(np.uint8))
    return convert_samples_to_rgb(array.copy())
