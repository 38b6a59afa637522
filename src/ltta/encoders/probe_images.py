"""Fixed, generated images on which a model is calibrated and checked, so that neither depends on the user's data."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

_SHAPE_COUNT = 1500
_SUPERSAMPLING_FACTOR = 2
_PALETTE_SIZE = 5
# Radii are fractions of the image size.
_MIN_RADIUS_RANGE = (0.008, 0.06)
_MAX_RADIUS = 0.5
_MAX_BLUR_PIXELS = 2.0
_MAX_NOISE_STD = 6.0
_MAX_VALUE = 255


def generate_probe_images(count: int, *, image_size: int, seed: int) -> np.ndarray:
    """Generate uint8 images of shape (count, image_size, image_size, 3).

    They follow the dead leaves model: overlapping shapes whose radii have a power-law distribution, which gives them
    the edges and the spectrum of photos.
    """
    # Unlike `Generator`, `RandomState` yields the same values in every release of NumPy.
    random_state = np.random.RandomState(seed)
    return np.stack([_generate_image(random_state, image_size) for _ in range(count)])


def _generate_image(random_state: np.random.RandomState, image_size: int) -> np.ndarray:
    canvas_size = _SUPERSAMPLING_FACTOR * image_size
    min_radius = random_state.uniform(*_MIN_RADIUS_RANGE)
    radii = canvas_size * (min_radius * (1 + random_state.pareto(2, _SHAPE_COUNT))).clip(max=_MAX_RADIUS)
    centers = random_state.uniform(0, canvas_size, (_SHAPE_COUNT, 2))
    colors = _sample_colors(random_state, _SHAPE_COUNT)

    canvas = Image.new("RGB", (canvas_size, canvas_size), colors[0])
    draw = ImageDraw.Draw(canvas)
    for (x, y), radius, color in zip(centers, radii, colors, strict=True):
        side_count = int(random_state.choice([3, 4, 24]))
        draw.regular_polygon((x, y, float(radius)), side_count, rotation=random_state.uniform(0, 360), fill=color)

    blurred = canvas.filter(ImageFilter.GaussianBlur(random_state.uniform(0, _MAX_BLUR_PIXELS)))
    pixels = np.asarray(blurred.reduce(_SUPERSAMPLING_FACTOR))
    noise = random_state.normal(0, random_state.uniform(0, _MAX_NOISE_STD), pixels.shape)
    return (pixels + noise).clip(0, _MAX_VALUE).astype(np.uint8)


def _sample_colors(random_state: np.random.RandomState, count: int) -> list[tuple[int, ...]]:
    """Sample lighter and darker variants of a small palette, whose saturation differs between images."""
    saturation = random_state.uniform(0.1, 0.8)
    gray_levels = random_state.uniform(size=(_PALETTE_SIZE, 1))
    palette = (1 - saturation) * gray_levels + saturation * random_state.uniform(size=(_PALETTE_SIZE, 3))
    colors = palette[random_state.randint(_PALETTE_SIZE, size=count)] + random_state.normal(0, 0.1, (count, 1))
    return [tuple(color) for color in (_MAX_VALUE * colors.clip(0, 1)).astype(int).tolist()]
