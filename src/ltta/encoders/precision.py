"""Resolving the `precision` setting, which for an unmeasured model includes a comparison of int8 with float32."""

import json
import logging

import torch

from ltta.cache.sqlite import SqliteCache
from ltta.encoders.backbones import BackboneSpec
from ltta.encoders.backends import TorchBackend
from ltta.encoders.int8_support import UnsupportedArchitectureError, has_cpu_feature, supports_int8
from ltta.errors import UserError
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.paths import get_cache_directory
lazy from ltta.encoders.int8.backend import OpenVinoInt8Backend, compile_backbone
lazy from ltta.encoders.int8.model_cache import CompiledModelCache
lazy from ltta.encoders.probe_images import generate_probe_images

logger = logging.getLogger(__name__)

# A smaller model encodes about as fast as images are decoded, so converting it would not pay off.
_MIN_CHECKED_WEIGHTS_BYTES = 20 * 10**6
_CHECK_IMAGE_COUNT = 8
# Differs from the seed of the calibration images.
_CHECK_SEED = 1
# The validated models reach this on the same images (docs/speed.md).
_MIN_MEAN_COSINE = 0.997


def choose_precision(
    requested_precision: str, backbone: BackboneSpec, device: torch.device, recorded_precision: str | None = None
) -> str:
    """Resolve the `precision` setting to "fp32", "fp16", "bf16" or "int8".

    "auto" selects "fp16" on a GPU. On a CPU, it selects the fastest precision that the hardware supports and that is
    validated for `backbone`. A backbone that has not been measured gets "int8" if it passes a check against float32.

    Args:
        requested_precision: The value of the setting.
        backbone: The model to run.
        device: Where it runs.
        recorded_precision: What "auto" resolved to in the run that is being resumed. On a CPU, "auto" keeps "fp32",
            and "int8" if the CPU supports it.

    Raises:
        UserError: If "int8" is requested and `device` does not support it.
    """
    if requested_precision == "int8" and not supports_int8(device):
        raise UserError("precision=int8 requires device=cpu and an x86 processor with AVX2. Set precision=auto.")
    if requested_precision != "auto":
        return requested_precision
    if device.type != "cpu":
        return "fp16"
    if recorded_precision == "fp32" or (recorded_precision == "int8" and supports_int8(device)):
        return recorded_precision
    return _choose_cpu_precision(backbone, device)


def _choose_cpu_precision(backbone: BackboneSpec, device: torch.device) -> str:
    if backbone.validated_precisions is None:
        is_large = backbone.weights_path.stat().st_size >= _MIN_CHECKED_WEIGHTS_BYTES
        return "int8" if is_large and supports_int8(device) and _passes_int8_check(backbone) else "fp32"
    if "int8" in backbone.validated_precisions and supports_int8(device):
        return "int8"
    if "bf16" in backbone.validated_precisions and has_cpu_feature("avx512_bf16"):
        return "bf16"
    return "fp32"


def _passes_int8_check(backbone: BackboneSpec) -> bool:
    """Return the verdict of `_run_int8_check`, from the cache if possible.

    The check's images are fixed, so the verdict depends only on the model and the CPU, and not on any earlier run.
    """
    model_cache = CompiledModelCache(backbone)
    verdict_cache = SqliteCache(get_cache_directory() / "models" / "checks.sqlite")
    key = compute_fingerprint(model_cache.fingerprint, _CHECK_IMAGE_COUNT, _CHECK_SEED, _MIN_MEAN_COSINE)
    verdict = verdict_cache.get([key]).get(key)
    if verdict is None:
        verdict = json.dumps(_run_int8_check(backbone, model_cache)).encode()
        verdict_cache.try_put({key: verdict})
    return json.loads(verdict)


def _run_int8_check(backbone: BackboneSpec, model_cache: CompiledModelCache) -> bool:
    """Return whether the int8 embeddings are close to the float32 ones. If they are, cache the compiled model."""
    logger.info("Checking whether %s is accurate in int8 (once).", backbone.name)
    try:
        exported_model = model_cache.load() or compile_backbone(backbone)
    except UnsupportedArchitectureError as error:
        logger.info("%s runs in fp32. It has no int8 form, because %s.", backbone.name, error.reason)
        return False

    views = generate_probe_images(_CHECK_IMAGE_COUNT, image_size=backbone.resize_config.size, seed=_CHECK_SEED)
    expected = torch.from_numpy(TorchBackend(backbone, "fp32", torch.device("cpu"))(views))
    actual = torch.from_numpy(OpenVinoInt8Backend(exported_model)(views))
    mean_cosine = torch.cosine_similarity(actual, expected).mean().item()

    is_accurate = mean_cosine >= _MIN_MEAN_COSINE
    logger.info(
        f"{backbone.name} runs in {'int8' if is_accurate else 'fp32'}. The cosine similarity of int8 to fp32 is "
        f"{mean_cosine:.4f}, and {_MIN_MEAN_COSINE} is required."
    )
    if is_accurate:
        model_cache.save(exported_model)
    return is_accurate
