"""Generating and encoding images in memory."""

import io

import numpy as np
from PIL import ExifTags, Image


def make_photo():
    """Return a 200 × 160 RGB image of smooth noise in which each channel spans all 256 levels."""
    noise = np.random.default_rng(0).integers(0, 256, (16, 20, 3), dtype=np.uint8)
    return Image.fromarray(noise).resize((200, 160))


def make_exif(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    return exif


def encode_image(image, image_format="PNG", **save_options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **save_options)
    return buffer.getvalue()
