import json
import subprocess
import sys

import numpy as np
import pytest
import torch

from ltta.data.transforms import TransformConfig
from ltta.encoders.image_encoder import ImageEncoder
from ltta.encoders.int8_support import supports_int8
from ltta.encoders.timm_backbones import resolve_auxiliary_encoder
from ltta.errors import UserError
from ltta.utils.paths import get_cache_directory
lazy from ltta.encoders.int8.backend import OpenVinoInt8Backend
lazy from ltta.encoders.int8.model_cache import CompiledModelCache

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not supports_int8(CPU), reason="requires OpenVINO and a CPU with AVX2")


def encode_images(backbone, precision, cache_dir, images, num_views=2):
    return ImageEncoder(backbone, precision, CPU, cache_dir).get_embeddings(images, num_views, TransformConfig())


@pytest.fixture(params=[False, True], ids=["avx2", "vnni"])
def has_vnni(request, monkeypatch):
    """Select each linear builder in turn by faking the CPU's capabilities."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True, "avx_vnni": request.param})
    return request.param


@pytest.mark.usefixtures("has_vnni")
@pytest.mark.parametrize(
    ("family", "min_cosine"),
    [
        ("openai_vit", 0.999),
        ("laion_vit", 0.999),
        ("metaclip_bigg", 0.999),
        ("dinov2", 0.997),
        ("siglip", 0.999),
        ("resnet", 0.999),
    ],
)
def test_int8_is_close_to_fp32_and_independent_of_batch(
    family, min_cosine, get_family_backbone, images, tmp_path, monkeypatch
):
    monkeypatch.setattr("ltta.encoders.int8.conversion._CALIBRATION_IMAGE_COUNT", 2)
    backbone = resolve_auxiliary_encoder("dinov2_s") if family == "dinov2" else get_family_backbone(family)
    expected = encode_images(backbone, "fp32", tmp_path, images)

    actual = encode_images(backbone, "int8", tmp_path, images)
    actual_single = encode_images(backbone, "int8", tmp_path / "single", images[5:6], num_views=1)

    assert torch.linalg.vecdot(actual, expected).min() > min_cosine
    assert not torch.equal(actual, expected)
    assert torch.equal(actual_single, actual[5:6, :1])


def test_int8_rejects_unsupported_architecture(get_family_backbone, images, tmp_path):
    with pytest.raises(UserError, match=r"requires a standard vision transformer.*parameter attn_pool"):
        encode_images(get_family_backbone("coca"), "int8", tmp_path, images)


def test_model_cache_stores_chunks(get_family_backbone, monkeypatch, tmp_path):
    monkeypatch.setattr("ltta.utils.paths.user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr("ltta.encoders.int8.model_cache._CHUNK_BYTES", 3)
    cache = CompiledModelCache(get_family_backbone("openai_vit"))
    assert cache.load() is None

    cache.save(b"abcxyzabcd")

    assert cache.load() == b"abcxyzabcd"


def test_model_cache_depends_on_cpu_features(get_family_backbone, monkeypatch):
    backbone = get_family_backbone("openai_vit")
    fingerprint = CompiledModelCache(backbone).fingerprint

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})

    assert CompiledModelCache(backbone).fingerprint != fingerprint


def test_cached_model_in_new_process_imports_no_model_library_and_keeps_signals_working(get_family_backbone):
    backbone = get_family_backbone("openai_vit")
    expected = OpenVinoInt8Backend.from_backbone(backbone)(np.zeros((1, 32, 32, 3), dtype=np.uint8))
    script = f"""
import gc, json, pathlib, signal, sys, numpy, torch
import ltta.utils.paths
ltta.utils.paths.user_cache_path = lambda *_, **__: pathlib.Path({str(get_cache_directory())!r})
from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.backends import create_backend
backends = [create_backend(resolve_backbone({backbone.name!r}), "int8", torch.device("cpu")) for _ in range(2)]
embeddings, _ = [backend(numpy.zeros((1, 32, 32, 3), dtype=numpy.uint8)) for backend in backends]
# With one OpenVINO core per backend, a signal after this order of destruction is a segmentation fault.
while backends:
    del backends[0]
    gc.collect()
signal.signal(signal.SIGTERM, lambda *_: None)
signal.raise_signal(signal.SIGTERM)
print(json.dumps([embeddings.tolist(), [name.partition(".")[0] for name, module in sys.modules.items() if module]]))
"""

    actual, packages = json.loads(subprocess.check_output([sys.executable, "-c", script], text=True))

    assert actual == expected.tolist()
    assert not {"open_clip", "timm", "scipy", "openvino_telemetry"} & set(packages)
