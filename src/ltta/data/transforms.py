"""The views of an image. View 0 is not augmented; the others are random crops.

The RNG of a view is seeded by the image digest and the view index, so a view is identical in every stream.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ltta.data.augmix import apply_augmix

type Framing = Literal["standard", "whole"]
"""What view 0 shows: the encoder's own preprocessing, which may crop the center, or the whole frame."""

# The first key of `create_image_rng`, which keeps the draws for views and for corruptions independent.
VIEW_RNG_KEY = 0
CORRUPTION_RNG_KEY = 1

_FLIP_PROBABILITY = 0.5
# The defaults of torchvision's RandomResizedCrop.
_MIN_CROP_AREA_FRACTION = 0.08
_MAX_CROP_ASPECT_RATIO = 4 / 3
_MAX_CROP_ATTEMPTS = 10
# SCAP resizes the shorter side to 410 pixels and crops 224.
_FIXED_SCALE_CROP_SIZE = 224
_FIXED_SCALE_RESIZE_SIZE = 410


@dataclass(frozen=True)
class ResizeConfig:
    """The resizing that a backbone was trained with, in open_clip's terms.

    Attributes:
        size: The side of the square input, in pixels.
        interpolation: The name of a Pillow resampling filter.
        resize_mode: `shortest` crops the center, `longest` pads, and `squash` changes the aspect ratio.
    """

    size: int
    interpolation: str = "bicubic"
    resize_mode: str = "shortest"


@dataclass(frozen=True)
class TransformConfig:
    """The backbone-independent settings that turn an image file into views.

    Attributes:
        is_custom: Whether the images are the user's own, which `decode_custom_image` decodes.
        corruption: `none`, `gaussian:LEVEL` or `KIND:SEVERITY`. Applied before the views are cropped.
        augment: The augmentation of views other than view 0: `crop`, `augmix` or `window`.
        framing: What view 0 shows. See `apply_framing`.
        reject_blank: Whether an image of a single color raises `BlankImageError`.
    """

    is_custom: bool = False
    corruption: str = "none"
    augment: str = "crop"
    framing: Framing = "standard"
    reject_blank: bool = False


class _CropBox(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def create_image_rng(digest: str, *keys: int) -> np.random.Generator:
    """Create an RNG seeded by the first 64 bits of an image digest and by `keys`."""
    return np.random.default_rng([int(digest[:16], 16), *keys])


def apply_framing(resize_config: ResizeConfig, framing: Framing) -> ResizeConfig:
    """Return the resizing of view 0. For the whole frame, squashing replaces a center crop."""
    if framing == "whole" and resize_config.resize_mode == "shortest":
        return replace(resize_config, resize_mode="squash")
    return resize_config


def make_views(
    image: Image.Image, digest: str, view_indices: Iterable[int], resize_config: ResizeConfig, augment: str
) -> list[np.ndarray]:
    """Make the requested views of an image.

    Args:
        image: An RGB image.
        digest: The content hash of the image, which seeds the random views.
        view_indices: The views to make. Index 0 is the unaugmented view.
        resize_config: The backbone's input size and resizing.
        augment: See `make_augmented_view`.

    Returns:
        One uint8 array of shape (size, size, 3) per view index.
    """
    views = []
    for view_index in view_indices:
        if view_index == 0:
            view = resize_and_center_crop(image, resize_config)
        else:
            rng = create_image_rng(digest, VIEW_RNG_KEY, view_index)
            view = make_augmented_view(image, resize_config.size, augment, rng)
        views.append(np.asarray(view))
    return views


def resize_and_center_crop(image: Image.Image, resize_config: ResizeConfig) -> Image.Image:
    """Make the unaugmented view, as open_clip's evaluation transform does for `resize_config.resize_mode`."""
    size = resize_config.size
    resample = Image.Resampling[resize_config.interpolation.upper()]
    if resize_config.resize_mode == "squash":
        return image.resize((size, size), resample)
    if resize_config.resize_mode == "longest":
        return ImageOps.pad(image, (size, size), resample)
    # Passing the crop as `box` resizes and crops in one pass, and skips the discarded pixels.
    left, right = _compute_center_crop_interval(image.width, shorter_side=min(image.size), size=size)
    top, bottom = _compute_center_crop_interval(image.height, shorter_side=min(image.size), size=size)
    return image.resize((size, size), resample, box=(left, top, right, bottom))


def _compute_center_crop_interval(side: int, shorter_side: int, size: int) -> tuple[float, float]:
    """Return the center crop along one axis in source pixels, rounded as by torchvision's Resize and CenterCrop."""
    resized_side = int(size * side / shorter_side)
    start = round((resized_side - size) / 2)
    return start * side / resized_side, (start + size) * side / resized_side


def make_augmented_view(image: Image.Image, size: int, augment: str, rng: np.random.Generator) -> Image.Image:
    """Crop `image` at random, resize the crop to `size` × `size`, and flip it horizontally at random.

    Args:
        image: An RGB image.
        size: The side of the view, in pixels.
        augment: `crop` for a random resized crop, `augmix` for that crop followed by AugMix, or `window` for
            SCAP's fixed-scale crop.
        rng: The source of all random draws.
    """
    sample_crop = _sample_fixed_scale_crop if augment == "window" else _sample_resized_crop
    box = sample_crop(image.size, rng)
    view = image.crop(box).resize((size, size), Image.Resampling.BILINEAR)
    if rng.random() < _FLIP_PROBABILITY:
        view = ImageOps.mirror(view)
    if augment == "augmix":
        view = apply_augmix(view, rng)
    return view


def _sample_fixed_scale_crop(image_size: tuple[int, int], rng: np.random.Generator) -> _CropBox:
    """Sample a square whose side is a fixed fraction of the shorter image side, as SCAP does."""
    side = max(1, round(min(image_size) * _FIXED_SCALE_CROP_SIZE / _FIXED_SCALE_RESIZE_SIZE))
    return _sample_crop_position(image_size, crop_width=side, crop_height=side, rng=rng)


def _sample_resized_crop(image_size: tuple[int, int], rng: np.random.Generator) -> _CropBox:
    """Sample the area and aspect ratio as RandomResizedCrop does. Fall back to the largest square."""
    width, height = image_size
    for _ in range(_MAX_CROP_ATTEMPTS):
        area = width * height * rng.uniform(_MIN_CROP_AREA_FRACTION, 1)
        aspect_ratio = _MAX_CROP_ASPECT_RATIO ** rng.uniform(-1, 1)
        crop_width = round(math.sqrt(area * aspect_ratio))
        crop_height = round(math.sqrt(area / aspect_ratio))
        if 0 < crop_width <= width and 0 < crop_height <= height:
            return _sample_crop_position(image_size, crop_width=crop_width, crop_height=crop_height, rng=rng)
    side = min(image_size)
    return _sample_crop_position(image_size, crop_width=side, crop_height=side, rng=rng)


def _sample_crop_position(
    image_size: tuple[int, int], *, crop_width: int, crop_height: int, rng: np.random.Generator
) -> _CropBox:
    width, height = image_size
    left = int(rng.integers(width - crop_width + 1))
    top = int(rng.integers(height - crop_height + 1))
    return _CropBox(left=left, top=top, right=left + crop_width, bottom=top + crop_height)
