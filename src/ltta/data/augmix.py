"""AugMix (Hendrycks et al., 2020) at severity 1, as TPT applies it to each random crop."""

import numpy as np
from PIL import Image, ImageOps

_MIXTURE_WIDTH = 3
_MAX_CHAIN_DEPTH = 3
# Each operation draws a level from [_MIN_LEVEL, 1) and multiplies it by the magnitude at severity 1.
_MIN_LEVEL = 0.1
_MAX_SHEAR = 0.03
_MAX_ROTATION_DEGREES = 3
_MAX_SOLARIZE_OFFSET = 25.6
_WIDTH_TO_MAX_TRANSLATION_RATIO = 30
_POSTERIZE_BITS = 4


def apply_augmix(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Blend an RGB image with a random convex combination of three augmentation chains."""
    chain_weights = rng.dirichlet(np.ones(_MIXTURE_WIDTH))
    original_weight = rng.random()
    mixture = original_weight * np.asarray(image, dtype=np.float32)
    for chain_weight in chain_weights.tolist():
        augmented = _apply_random_chain(image, rng)
        mixture += (1 - original_weight) * chain_weight * np.asarray(augmented, dtype=np.float32)
    return Image.fromarray(mixture.round().astype(np.uint8))


def _apply_random_chain(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    depth = rng.integers(1, _MAX_CHAIN_DEPTH + 1)
    for _ in range(depth):
        image = _apply_random_operation(image, rng)
    return image


def _apply_random_operation(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    level = rng.uniform(_MIN_LEVEL, 1)
    sign = int(rng.choice([-1, 1]))
    solarize_threshold = 256 - int(_MAX_SOLARIZE_OFFSET * level)
    angle = sign * int(_MAX_ROTATION_DEGREES * level)
    shear = sign * _MAX_SHEAR * level
    offset = sign * int(level * image.width / _WIDTH_TO_MAX_TRANSLATION_RATIO)

    operations = (
        lambda: ImageOps.autocontrast(image),
        lambda: ImageOps.equalize(image),
        lambda: ImageOps.posterize(image, _POSTERIZE_BITS),
        lambda: ImageOps.solarize(image, solarize_threshold),
        lambda: image.rotate(angle, Image.Resampling.BILINEAR),
        lambda: _shear_image(image, shear_x=shear),
        lambda: _shear_image(image, shear_y=shear),
        lambda: _translate_image(image, offset_x=offset),
        lambda: _translate_image(image, offset_y=offset),
    )
    operation = operations[rng.integers(len(operations))]
    return operation()


def _shear_image(image: Image.Image, *, shear_x: float = 0, shear_y: float = 0) -> Image.Image:
    matrix = (1, shear_x, 0, shear_y, 1, 0)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def _translate_image(image: Image.Image, *, offset_x: int = 0, offset_y: int = 0) -> Image.Image:
    # Pillow fills the part of a crop that is outside the image with black.
    return image.crop((offset_x, offset_y, image.width + offset_x, image.height + offset_y))
