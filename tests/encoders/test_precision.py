from dataclasses import replace

import pytest
import torch

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.int8_support import supports_int8
from ltta.encoders.precision import choose_precision
from ltta.errors import UserError
lazy from ltta.encoders.int8.model_cache import CompiledModelCache

CPU = torch.device("cpu")
pytestmark = pytest.mark.skipif(not supports_int8(CPU), reason="requires OpenVINO and a CPU with AVX2")


@pytest.fixture
def check_tiny_models(monkeypatch, tmp_path):
    """Apply the int8 check to models of any size, with an empty cache."""
    monkeypatch.setattr("ltta.encoders.precision._MIN_CHECKED_WEIGHTS_BYTES", 0)
    monkeypatch.setattr("ltta.encoders.precision._CHECK_IMAGE_COUNT", 2)
    monkeypatch.setattr("ltta.utils.paths.user_cache_path", lambda *_, **__: tmp_path)


@pytest.mark.parametrize(
    ("device", "cpu_features", "validated_precisions", "expected"),
    [
        ("cpu", ["avx2"], ("int8",), "int8"),
        ("cpu", ["avx2"], (), "fp32"),
        ("cpu", [], ("int8",), "fp32"),
        ("cpu", ["avx2", "avx512_bf16"], ("bf16",), "bf16"),
        ("cpu", ["avx2", "avx512_bf16"], ("bf16", "int8"), "int8"),
        ("cuda", ["avx2"], ("int8",), "fp16"),
    ],
)
def test_auto_precision_selects_validated_supported_type(
    device, cpu_features, validated_precisions, expected, tiny_backbone, monkeypatch
):
    monkeypatch.setattr("ltta.encoders.int8_support.find_spec", lambda _: True)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(cpu_features, True))
    backbone = replace(resolve_backbone(tiny_backbone), validated_precisions=validated_precisions)

    assert choose_precision("auto", backbone, torch.device(device)) == expected


def test_choose_precision_rejects_int8_on_gpu(tiny_backbone):
    with pytest.raises(UserError, match="precision=int8 requires device=cpu"):
        choose_precision("int8", resolve_backbone(tiny_backbone), torch.device("cuda"))


@pytest.mark.parametrize(
    ("requested", "recorded", "validated_precisions", "expected"),
    [
        ("auto", "fp32", ("int8",), "fp32"),
        ("auto", "int8", (), "int8"),
        ("auto", "fp16", ("int8",), "int8"),
        ("bf16", "fp32", ("int8",), "bf16"),
    ],
)
def test_auto_keeps_recorded_cpu_precision(requested, recorded, validated_precisions, expected, tiny_backbone):
    backbone = replace(resolve_backbone(tiny_backbone), validated_precisions=validated_precisions)

    assert choose_precision(requested, backbone, CPU, recorded) == expected


def test_auto_does_not_check_small_model(tiny_backbone, monkeypatch):
    monkeypatch.delattr("ltta.encoders.precision._run_int8_check")

    assert choose_precision("auto", resolve_backbone(tiny_backbone), CPU) == "fp32"


@pytest.mark.usefixtures("check_tiny_models")
@pytest.mark.parametrize(
    ("family", "activation_limit", "expected"),
    [("openai_vit", 4.0, "int8"), ("openai_vit", 0.1, "fp32"), ("coca", 4.0, "fp32")],
    ids=["accurate", "inaccurate", "unsupported"],
)
def test_auto_checks_unmeasured_model_once(family, activation_limit, expected, get_family_backbone, monkeypatch):
    backbone = get_family_backbone(family)
    monkeypatch.setattr("ltta.encoders.int8.layers._STATIC_ACTIVATION_LIMIT", activation_limit)

    assert choose_precision("auto", backbone, CPU) == expected

    monkeypatch.delattr("ltta.encoders.precision._run_int8_check")
    assert choose_precision("auto", backbone, CPU) == expected
    assert (CompiledModelCache(backbone).load() is not None) == (expected == "int8")
