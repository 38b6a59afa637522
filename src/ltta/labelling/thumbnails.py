"""Downscaled JPEG copies of images, which any browser can show."""

import io
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from PIL import Image

from ltta.cache.sqlite import SqliteCache
from ltta.data.image_io import ImageReadError, ImageRecord, read_image

_THUMBNAIL_JPEG_QUALITY = 75
_THREAD_COUNT = 4


def load_or_create_thumbnails(images: Sequence[ImageRecord], max_side: int, cache_dir: Path) -> list[bytes | None]:
    """Return the cached JPEG thumbnail of each image, or None for an image that is no longer readable."""

    def create_thumbnail(record: ImageRecord) -> bytes | None:
        try:
            return encode_downscaled_jpeg(record, max_side, _THUMBNAIL_JPEG_QUALITY)
        except ImageReadError:
            return None

    cache = SqliteCache(cache_dir / "thumbnails.sqlite")
    keys = [f"{image.pixel_key} {max_side}" for image in images]
    cached_jpegs = cache.get(keys)
    uncached_images = {key: image for key, image in zip(keys, images, strict=True) if key not in cached_jpegs}

    with ThreadPoolExecutor(_THREAD_COUNT) as executor:
        jpegs = executor.map(create_thumbnail, uncached_images.values())
        new_jpegs = {key: jpeg for key, jpeg in zip(uncached_images, jpegs, strict=True) if jpeg is not None}
    cache.try_put(new_jpegs)
    return list(map((cached_jpegs | new_jpegs).get, keys))


def encode_downscaled_jpeg(record: ImageRecord, max_side: int, quality: int) -> bytes:
    """Return the upright image without its metadata, with no side longer than `max_side` pixels.

    Raises:
        ImageReadError: If the file cannot be read, or has changed since it was hashed.
    """
    image = read_image(record, auto_orient_and_downscale=True, min_side=max_side)

    # `Image.thumbnail` can round the short side of a very thin image to zero, so round up instead.
    scale = min(1, max_side / max(image.size))
    size = (math.ceil(image.width * scale), math.ceil(image.height * scale))
    resized_image = image.resize(size, Image.Resampling.BILINEAR)

    buffer = io.BytesIO()
    # The empty comment keeps the source file's comment out of the copy.
    resized_image.save(buffer, "JPEG", quality=quality, comment=b"")
    return buffer.getvalue()
