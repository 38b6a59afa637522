"""Decoding image files into the pixels of their views."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ltta.data.corruptions import apply_corruption
from ltta.data.image_conversion import is_blank
from ltta.data.image_io import BlankImageError, ImageReadError, ImageRecord, read_image
from ltta.data.transforms import ResizeConfig, TransformConfig, apply_framing, make_views

NUM_CHANNELS = 3


class ViewRequest(NamedTuple):
    """The views to generate from one image.

    Attributes:
        image: The source image.
        view_indices: One list of view indices per encoder.
    """

    image: ImageRecord
    view_indices: list[list[int]]


class PreprocessedGroup(NamedTuple):
    """The result of a group of `ViewRequest`s.

    Attributes:
        pixels: One uint8 tensor per encoder, shape (total_views, H, W, 3), with the views of all readable images.
        errors: The error of each unreadable image, keyed by its index in the group.
    """

    pixels: list[Tensor]
    errors: dict[int, ImageReadError]


def load_image(image: ImageRecord, transform_config: TransformConfig) -> Image.Image:
    """Decode an image and apply the configured corruption.

    Raises:
        ImageReadError: If the file cannot be read or decoded, or is blank and `transform_config` rejects that.
    """
    pil_image = read_image(image, transform_config.is_custom)
    if transform_config.reject_blank and is_blank(pil_image):
        raise BlankImageError(image.path)
    return apply_corruption(pil_image, image.digest, transform_config.corruption)


def preprocess_group(
    group: Sequence[ViewRequest], resize_configs: Sequence[ResizeConfig], transform_config: TransformConfig
) -> PreprocessedGroup:
    """Generate the requested views, decoding each image once for all views and encoders.

    Args:
        group: One request per image. Read errors are returned instead of raised.
        resize_configs: One per encoder.
        transform_config: Shared by all encoders.
    """
    resize_configs = [apply_framing(resize_config, transform_config.framing) for resize_config in resize_configs]
    views_per_encoder: list[list[np.ndarray]] = [[] for _ in resize_configs]
    errors = {}
    for index, request in enumerate(group):
        try:
            pil_image = load_image(request.image, transform_config)
        except ImageReadError as error:
            errors[index] = error
            continue
        for views, indices, resize_config in zip(views_per_encoder, request.view_indices, resize_configs, strict=True):
            views.extend(make_views(pil_image, request.image.digest, indices, resize_config, transform_config.augment))
    pixels = [torch.from_numpy(np.array(views)) for views in views_per_encoder]
    return PreprocessedGroup(pixels=pixels, errors=errors)


def read_pixels(
    images: Sequence[ImageRecord],
    view_indices: Sequence[int],
    transform_config: TransformConfig,
    resize_config: ResizeConfig,
) -> Tensor:
    """Generate the same views of each image, as a uint8 tensor of shape (num_images, num_views, H, W, 3).

    Raises:
        ImageReadError: If a file cannot be read or decoded.
    """
    resize_config = apply_framing(resize_config, transform_config.framing)
    shape = (len(images), len(view_indices), resize_config.size, resize_config.size, NUM_CHANNELS)
    pixels = np.empty(shape, dtype=np.uint8)

    def write_views(index: int) -> None:
        image = images[index]
        pil_image = load_image(image, transform_config)
        pixels[index] = make_views(pil_image, image.digest, view_indices, resize_config, transform_config.augment)

    with ThreadPoolExecutor(max_workers=torch.get_num_threads()) as executor:
        # Consuming the results re-raises the workers' exceptions.
        list(executor.map(write_views, range(len(images))))
    return torch.from_numpy(pixels)
