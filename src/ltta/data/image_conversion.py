"""Converting decoded pixels of any bit depth and transparency to 8-bit RGB, so that their content stays visible."""

import math
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

_MAX_LEVEL = 255
# An image is blank if no channel spans more than this many of its 256 levels.
_MAX_BLANK_RANGE = 4

# Contrast stretching
_MAX_SAMPLED_PIXELS = 2**20
# A value is an outlier if its distance to this percentile interval exceeds the interval's length.
_CORE_PERCENTILES = (2, 98)
# The percentiles of the remaining values that become black and white.
_OUTPUT_PERCENTILES = (0.1, 99.9)
_ROWS_PER_CHUNK = 256

# Compositing
# White, black and gray, in order of preference.
_BACKGROUND_LEVELS = (255, 0, 128)
# A pixel is hidden by a background whose level is this close to its luminance.
_MIN_VISIBLE_CONTRAST = 32
_MAX_HIDDEN_FRACTION = 0.02

_TRANSPOSES_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Convert an image of any mode to 8-bit RGB. An RGB image without transparency is returned itself."""
    if image.mode.startswith(("I", "F")):
        return convert_samples_to_rgb(np.asarray(image))
    if image.mode == "La":  # Pillow converts this mode only to LA.
        image = image.convert("LA")
    if image.has_transparency_data:
        return _composite_on_background(image if image.mode == "RGBA" else image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_samples_to_rgb(samples: np.ndarray) -> Image.Image:
    """Convert an array to 8-bit RGB, stretching the contrast of any type other than uint8.

    Args:
        samples: Shape (H, W) or (H, W, C), where C is 1 (gray), 2 (gray and alpha), 3 (RGB) or 4 (RGBA).
    """
    samples = np.atleast_3d(samples)
    color_count = 3 if samples.shape[2] >= 3 else 1
    colors = samples[..., :color_count]
    alpha = samples[..., color_count:]
    if samples.dtype != np.uint8:
        # Sensors seldom use their full range, so the range comes from the data. It is shared, to preserve hues.
        colors = _scale_to_8_bits(colors, *_estimate_value_range(colors))
        if alpha.size:
            alpha = _scale_to_8_bits(alpha, low=0, high=_get_finite_range(alpha)[1])

    image = Image.fromarray(colors if color_count == 3 else colors[..., 0])
    if alpha.size:
        image.putalpha(Image.fromarray(alpha[..., 0]))
    return convert_to_rgb(image)


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of a loaded image, or 1 (upright) if its metadata is missing or malformed."""
    with suppress(Exception):  # The EXIF parser raises many exception types.
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Rotate or flip `image` upright. Unlike `ImageOps.exif_transpose`, this does not rewrite the metadata."""
    transpose = _TRANSPOSES_BY_ORIENTATION.get(orientation)
    return image if transpose is None else image.transpose(transpose)


def is_blank(image: Image.Image) -> bool:
    """Return whether an RGB image has a single color, apart from imperceptible differences."""
    minima, maxima = np.transpose(image.getextrema())
    return bool((maxima - minima).max() <= _MAX_BLANK_RANGE)


def _estimate_value_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the values to map to black and white, ignoring hot pixels, no-data values, NaN and infinity."""
    stride = math.ceil(math.sqrt(samples.shape[0] * samples.shape[1] / _MAX_SAMPLED_PIXELS))
    values = samples[::stride, ::stride].astype(np.float64).ravel()
    values = values[np.isfinite(values)]

    # No-data and saturated values can cover most of an image, but they are its minimum or its maximum.
    minimum, maximum = _get_finite_range(values)
    interior_values = values[(values > minimum) & (values < maximum)]
    if interior_values.size:
        core_low, core_high = np.percentile(interior_values, _CORE_PERCENTILES)
        margin = core_high - core_low
        inliers = values[(values >= core_low - margin) & (values <= core_high + margin)]
        low, high = np.percentile(inliers, _OUTPUT_PERCENTILES)
        if high > low:
            return float(low), float(high)
    # In a mask or a sparse image, the outliers are the content.
    return _get_finite_range(samples)


def _get_finite_range(samples: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum of the finite values, or zeros if there are none."""
    values = samples[np.isfinite(samples)] if samples.dtype.kind == "f" else samples
    return (float(values.min()), float(values.max())) if values.size else (0, 0)


def _scale_to_8_bits(samples: np.ndarray, low: float, high: float) -> np.ndarray:
    """Map `low` to 0 and `high` to 255, clipping other values. NaN becomes 0."""
    levels = np.zeros(samples.shape, dtype=np.uint8)
    if high <= low:
        return levels
    # A small range at a large offset needs float64, so chunks bound the memory use.
    for start in range(0, len(samples), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        fractions = (samples[rows].astype(np.float64).clip(low, high) - low) / (high - low)
        levels[rows] = np.nan_to_num(fractions * _MAX_LEVEL).round()
    return levels


def _composite_on_background(image: Image.Image) -> Image.Image:
    """Composite an RGBA image on a background that contrasts with its visible pixels."""
    alpha = image.getchannel("A")
    min_alpha, max_alpha = _get_finite_range(np.asarray(alpha))
    # A constant alpha channel has no content. Some writers fill an unused one with zeros.
    if min_alpha == max_alpha:
        return image.convert("RGB")

    alpha = alpha.point(lambda level: min(round(level * _MAX_LEVEL / max_alpha), _MAX_LEVEL))
    background_level = _choose_background_level(image.convert("L"), alpha)
    background = Image.new("RGB", image.size, (background_level,) * 3)
    background.paste(image, mask=alpha)
    return background


def _choose_background_level(luminance: Image.Image, alpha: Image.Image) -> int:
    """Return the first background that hides almost none of the opaque pixels, or else the one that hides fewest."""
    opaque_mask = alpha.point(lambda level: _MAX_LEVEL if level > _MAX_LEVEL / 2 else 0)
    histogram = np.array(luminance.histogram(opaque_mask))
    levels = np.arange(len(histogram))

    def compute_hidden_fraction(background_level: int) -> float:
        hidden_count = histogram[abs(levels - background_level) < _MIN_VISIBLE_CONTRAST].sum()
        return max(hidden_count / histogram.sum(), _MAX_HIDDEN_FRACTION)

    return min(_BACKGROUND_LEVELS, key=compute_hidden_fraction)
