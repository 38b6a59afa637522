from functools import cache
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch

from ltta.cache.file_hashes import hash_image_files
from ltta.data.image_io import find_images
from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.image_encoder import ImageEncoder

from helpers.models import TINY_TEXT_CONFIG, TINY_VIT_CONFIG, write_tiny_backbone

# One tiny model per supported family, with the features that distinguish that family.
MODEL_CONFIGS = {
    "openai_vit": TINY_VIT_CONFIG,
    "laion_vit": {
        **TINY_VIT_CONFIG,
        "quick_gelu": False,
        "vision_cfg": {"image_size": 28, "layers": 2, "width": 160, "head_width": 80, "patch_size": 14},
    },
    "metaclip_bigg": {
        **TINY_VIT_CONFIG,
        "vision_cfg": {
            "image_size": 28,
            "layers": 2,
            "width": 208,
            "head_width": 104,
            "mlp_ratio": 4.9231,
            "patch_size": 14,
        },
    },
    "resnet": {
        **TINY_VIT_CONFIG,
        "vision_cfg": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
    },
    "coca": {
        "embed_dim": 32,
        "custom_text": True,
        "vision_cfg": {**TINY_VIT_CONFIG["vision_cfg"], "attentional_pool": True, "output_tokens": True},
        "text_cfg": {**TINY_TEXT_CONFIG, "embed_cls": True, "output_tokens": True},
        "multimodal_cfg": {**TINY_TEXT_CONFIG, "width": 32},
    },
    "mammut": {
        "embed_dim": 32,
        "vision_cfg": {**TINY_VIT_CONFIG["vision_cfg"], "output_tokens": True},
        "multimodal_cfg": {**TINY_TEXT_CONFIG, "width": 32},
    },
    "siglip": {
        "embed_dim": 32,
        "init_logit_bias": -10,
        "custom_text": True,
        "vision_cfg": {"image_size": 160, "timm_model_name": "test_vit3", "timm_pool": "map", "timm_proj": "linear"},
        "text_cfg": {**TINY_TEXT_CONFIG, "no_causal_mask": True, "proj_bias": True, "pool_type": "last"},
    },
}
PREPROCESS_CONFIGS = {"siglip": {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"}}


@pytest.fixture(scope="session")
def get_family_backbone(tmp_path_factory):
    """A function that returns the `BackboneSpec` of a key of `MODEL_CONFIGS`, writing each model once."""

    @cache
    def get_backbone(family):
        directory = tmp_path_factory.mktemp(family)
        return resolve_backbone(write_tiny_backbone(directory, MODEL_CONFIGS[family], PREPROCESS_CONFIGS.get(family)))

    return get_backbone


@pytest.fixture(params=MODEL_CONFIGS)
def family_backbone(request, get_family_backbone):
    """The `BackboneSpec` of each model family in turn."""
    return get_family_backbone(request.param)


@pytest.fixture
def images(animal_dataset, tmp_path):
    """Nine `ImageRecord`s, which is not a multiple of any batch size."""
    return hash_image_files(find_images(animal_dataset)[:9], tmp_path)


@pytest.fixture
def encoder(tiny_backbone, tmp_path):
    """A float32 `ImageEncoder` of the tiny backbone, with an empty cache in `tmp_path`."""
    return ImageEncoder(resolve_backbone(tiny_backbone), "fp32", torch.device("cpu"), tmp_path)


@pytest.fixture
def create_hub_snapshot(tmp_path, monkeypatch):
    """A function that returns the empty snapshot directory of a repository, in a new Hugging Face cache."""
    hub_cache = tmp_path / "hub"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))

    def create_snapshot(repository):
        repository_directory = hub_cache / f"models--{repository.replace('/', '--')}"
        revision = "0" * 40
        snapshot_directory = repository_directory / "snapshots" / revision
        snapshot_directory.mkdir(parents=True)
        (repository_directory / "refs").mkdir()
        (repository_directory / "refs/main").write_text(revision)
        return snapshot_directory

    return create_snapshot


@pytest.fixture
def forbid_hub_requests(monkeypatch):
    """Leave offline mode, which would hide requests, and fail the test if the Hub's client is asked to send one."""
    send = Mock(side_effect=RuntimeError("unexpected request"))
    monkeypatch.setattr(type(huggingface_hub.get_session()), "send", send)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    yield
    send.assert_not_called()
