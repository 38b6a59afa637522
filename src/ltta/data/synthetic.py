"""The synthetic datasets: shapes with random color, size, position and rotation on noisy backgrounds."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from ltta.utils.file_io import atomic_write
from ltta.utils.logging import create_progress_bar

_IMAGE_SIZE = 224
_JPEG_QUALITY = 90
_CURVE_VERTEX_COUNT = 60
# Shapes are drawn at this multiple of the image size and downscaled, which antialiases their edges.
_SUPERSAMPLING_FACTOR = 2
# The ranges are disjoint, so that a shape always contrasts with its background.
_DARK_CHANNEL_RANGE = (0, 110)
_LIGHT_CHANNEL_RANGE = (145, 256)
_RADIUS_FRACTION_RANGE = (0.2, 0.4)
_MAX_ROTATION_RADIANS = 0.5
_NOISE_STD = 12


def generate_shapes_dataset(directory: Path, images_per_class: int) -> Path:
    """Write the images that `directory` lacks, one subdirectory per shape, and return `directory`."""
    polygons = _make_shape_polygons()
    with create_progress_bar(f"Generating {directory.name}", len(polygons) * images_per_class) as progress_bar:
        for label, (class_name, polygon) in enumerate(polygons.items()):
            for image_index in range(images_per_class):
                path = directory / class_name / f"{image_index:03}.jpg"
                if not path.exists():
                    image = _render_shape(polygon, np.random.default_rng([label, image_index]))
                    with atomic_write(path) as temporary_path:
                        image.save(temporary_path, "JPEG", quality=_JPEG_QUALITY)
                progress_bar.update()
    return directory


def _make_shape_polygons() -> dict[str, np.ndarray]:
    """Return the vertices of each shape, shape (V, 2), centered on the origin with a radius of about 1."""
    return {
        "arrow": np.array([(-1, -0.25), (0.2, -0.25), (0.2, -0.7), (1, 0), (0.2, 0.7), (0.2, 0.25), (-1, 0.25)]),
        "circle": _make_regular_polygon(_CURVE_VERTEX_COUNT),
        "crescent": _make_crescent(),
        "cross": _make_cross(),
        "heart": _make_heart(),
        "hexagon": _make_regular_polygon(6),
        "pentagon": _make_regular_polygon(5),
        "square": np.array([(-0.7, -0.7), (0.7, -0.7), (0.7, 0.7), (-0.7, 0.7)]),
        "star": _make_regular_polygon(10, radii=(1, 0.42)),
        "triangle": _make_regular_polygon(3),
    }


def _make_regular_polygon(vertex_count: int, radii: tuple[float, ...] = (1,)) -> np.ndarray:
    """Space vertices at equal angles, starting at the top. Their distances from the origin cycle through `radii`."""
    angles = np.arange(vertex_count) * 2 * math.pi / vertex_count
    directions = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    return np.resize(radii, vertex_count)[:, None] * directions


def _make_crescent() -> np.ndarray:
    outer_arc = _make_regular_polygon(_CURVE_VERTEX_COUNT)[_CURVE_VERTEX_COUNT // 2 :]
    inner_arc = outer_arc[::-1] * (0.4, 1)
    return np.concatenate([outer_arc, inner_arc])


def _make_cross() -> np.ndarray:
    arm = np.array([(-0.3, -0.3), (-0.3, -1), (0.3, -1)])
    right_angle_rotation = np.array([(0, 1), (-1, 0)])
    return np.concatenate([arm @ np.linalg.matrix_power(right_angle_rotation, power) for power in range(4)])


def _make_heart() -> np.ndarray:
    angles = np.linspace(0, 2 * math.pi, _CURVE_VERTEX_COUNT)
    x = 16 * np.sin(angles) ** 3
    y = -13 * np.cos(angles) + 5 * np.cos(2 * angles) + 2 * np.cos(3 * angles) + np.cos(4 * angles)
    return np.stack([x, y], axis=1) / 16


def _render_shape(polygon: np.ndarray, rng: np.random.Generator) -> Image.Image:
    dark_color = rng.integers(*_DARK_CHANNEL_RANGE, size=3)
    light_color = rng.integers(*_LIGHT_CHANNEL_RANGE, size=3)
    background_color, foreground_color = rng.permutation([dark_color, light_color])
    vertices = _apply_random_transform(polygon, rng)

    canvas_size = _SUPERSAMPLING_FACTOR * _IMAGE_SIZE
    canvas = Image.new("RGB", (canvas_size, canvas_size), tuple(background_color))
    ImageDraw.Draw(canvas).polygon((_SUPERSAMPLING_FACTOR * vertices).ravel().tolist(), fill=tuple(foreground_color))

    pixels = np.asarray(canvas.reduce(_SUPERSAMPLING_FACTOR))
    noisy_pixels = pixels + rng.normal(0, _NOISE_STD, pixels.shape)
    return Image.fromarray(noisy_pixels.clip(0, 255).astype(np.uint8))


def _apply_random_transform(polygon: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Rotate, scale and translate a unit polygon to pixel coordinates inside the image."""
    angle = rng.uniform(-_MAX_ROTATION_RADIANS, _MAX_ROTATION_RADIANS)
    radius = rng.uniform(*_RADIUS_FRACTION_RANGE) * _IMAGE_SIZE
    center = rng.uniform(radius, _IMAGE_SIZE - radius, size=2)
    rotation = np.array([(math.cos(angle), math.sin(angle)), (-math.sin(angle), math.cos(angle))])
    return polygon @ rotation * radius + center
