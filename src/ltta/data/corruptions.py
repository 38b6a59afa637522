"""Image corruptions: Gaussian noise with a given standard deviation, and those of ImageNet-C."""

import threading

import numpy as np
from PIL import Image

from ltta.data.transforms import CORRUPTION_RNG_KEY, ResizeConfig, create_image_rng, resize_and_center_crop
from ltta.settings.validators import parse_kind_and_level

# ImageNet-C's severities are defined on images of this size.
_RESIZE_CONFIG = ResizeConfig(size=224)
# imagecorruptions takes a `seed` argument for these, and draws from NumPy's global RNG for the others.
_SEEDED_CORRUPTIONS = ("impulse_noise", "glass_blur")
# The decoding threads share NumPy's global RNG.
_NUMPY_RNG_LOCK = threading.Lock()


def apply_corruption(image: Image.Image, digest: str, corruption: str) -> Image.Image:
    """Corrupt an image deterministically.

    Args:
        image: An RGB image.
        digest: The content hash of the image, which seeds the noise.
        corruption: `none`; `gaussian:LEVEL`, where LEVEL is the standard deviation for pixels in [0, 1]; or
            `KIND:SEVERITY` for an ImageNet-C corruption.

    Returns:
        `image` itself for `none`; otherwise its corrupted 224 × 224 center crop.
    """
    if corruption == "none":
        return image
    kind, level = parse_kind_and_level(corruption)
    rng = create_image_rng(digest, CORRUPTION_RNG_KEY)
    pixels = np.array(resize_and_center_crop(image, _RESIZE_CONFIG))
    if kind == "gaussian":
        corrupted = _add_gaussian_noise(pixels, std=float(level), rng=rng)
    else:
        seed = int(rng.integers(2**31))
        corrupted = _apply_imagenet_c(pixels, kind=kind, severity=int(level), seed=seed)
    return Image.fromarray(corrupted)


def _add_gaussian_noise(pixels: np.ndarray, *, std: float, rng: np.random.Generator) -> np.ndarray:
    noisy_pixels = pixels + rng.standard_normal(pixels.shape, dtype=np.float32) * (255 * std)
    return noisy_pixels.clip(0, 255).round().astype(np.uint8)


def _apply_imagenet_c(pixels: np.ndarray, *, kind: str, severity: int, seed: int) -> np.ndarray:
    seed_kwargs = {"seed": seed} if kind in _SEEDED_CORRUPTIONS else {}
    with _NUMPY_RNG_LOCK:
        import imagecorruptions  # An optional dependency.

        previous_state = np.random.get_state()
        np.random.seed(seed)
        try:
            return imagecorruptions.corrupt(pixels, corruption_name=kind, severity=severity, **seed_kwargs)
        finally:
            np.random.set_state(previous_state)
