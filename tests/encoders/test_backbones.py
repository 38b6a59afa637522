import json
import pickle
import shutil
from pathlib import Path

import open_clip
import pytest
import torch
import transformers
from torch.testing import assert_close

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.towers import ClipTowers
from ltta.errors import UserError
from ltta.settings.validators import load_backbone_registry
from ltta.utils.hashing import hash_file

from helpers.models import TINY_VIT_CONFIG, write_tiny_backbone

CPU = torch.device("cpu")


@pytest.fixture
def empty_weights_path(tmp_path):
    path = tmp_path / "weights"
    path.touch()
    return path


@pytest.mark.parametrize("name", load_backbone_registry())
def test_resolve_backbone_uses_pretrained_preprocessing(name, empty_weights_path):
    is_siglip = name.startswith("siglip")

    backbone = resolve_backbone(name, empty_weights_path)

    assert backbone.mean[0] == (0.5 if is_siglip else 0.48145466)
    assert backbone.resize_config.resize_mode == ("squash" if is_siglip else "shortest")


def test_resolve_backbone_validates_precisions_only_for_published_weights(empty_weights_path, monkeypatch):
    monkeypatch.setattr("ltta.encoders.backbones.download_from_hub", lambda *_: empty_weights_path)

    assert resolve_backbone("vit_b16").validated_precisions == ("int8",)
    assert resolve_backbone("vit_b16", empty_weights_path).validated_precisions is None


def test_resolve_backbone_rejects_activation_mismatch():
    with pytest.raises(UserError, match="ViT-B-16-quickgelu:openai"):
        resolve_backbone("ViT-B-16:openai")


def test_load_model_preserves_global_rng_state(tiny_backbone):
    expected = torch.get_rng_state()

    resolve_backbone(tiny_backbone).load_model()

    assert torch.equal(torch.get_rng_state(), expected)


def test_load_model_does_not_execute_pickled_code(tiny_backbone, tmp_path):
    marker_path = tmp_path / "executed"

    class CreatesFileWhenUnpickled:
        def __reduce__(self):
            return Path.touch, (marker_path,)

    weights_path = tmp_path / "weights.pt"
    weights_path.write_bytes(pickle.dumps(CreatesFileWhenUnpickled(), protocol=2))

    with pytest.raises(UserError, match="does not contain weights"):
        resolve_backbone(tiny_backbone, weights_path).load_model()
    assert not marker_path.exists()


def get_weights_path(backbone_name):
    return resolve_backbone(backbone_name).weights_path


@pytest.mark.parametrize("is_xet_layout", [False, True])
def test_fingerprint_verifies_hub_checksum(is_xet_layout, tiny_backbone, create_hub_snapshot, tmp_path):
    original_path = get_weights_path(tiny_backbone)
    snapshot_directory = create_hub_snapshot("owner/model")
    shutil.copy(original_path.with_name("open_clip_config.json"), snapshot_directory)
    sha256 = hash_file(original_path)
    blob_path = snapshot_directory.parent.parent / "blobs" / sha256
    content_path = tmp_path / "hub/blobs/ab" / ("ab" * 32) if is_xet_layout else blob_path
    for path in (blob_path, content_path):
        path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(original_path, content_path)
    if is_xet_layout:
        blob_path.symlink_to(f"../../blobs/ab/{content_path.name}")
    (snapshot_directory / original_path.name).symlink_to(f"../../blobs/{sha256}")
    assert resolve_backbone("hf-hub:owner/model").weights_sha256 == sha256

    content_path.write_bytes(b"corrupt")

    with pytest.raises(UserError, match=f"{content_path.name} is corrupt"):
        _ = resolve_backbone("hf-hub:owner/model").fingerprint


@pytest.mark.usefixtures("forbid_hub_requests")
@pytest.mark.parametrize("has_own_weights", [False, True])
def test_cached_hub_backbone_sends_no_request(has_own_weights, tiny_backbone, create_hub_snapshot):
    weights_path = get_weights_path(tiny_backbone)
    snapshot_directory = create_hub_snapshot("owner/model")
    shutil.copy(weights_path.with_name("open_clip_config.json"), snapshot_directory)
    if not has_own_weights:
        shutil.copy(weights_path, snapshot_directory)

    backbone = resolve_backbone("hf-hub:owner/model", weights_path if has_own_weights else None)
    actual = ClipTowers(backbone, CPU).encode_text(["a cat"])

    assert torch.equal(actual, ClipTowers(resolve_backbone(tiny_backbone), CPU).encode_text(["a cat"]))
    assert backbone.model_name == "hf-hub:owner/model"


@pytest.mark.usefixtures("forbid_hub_requests")
def test_cached_transformers_text_tower_sends_no_request(create_hub_snapshot):
    text_directory = create_hub_snapshot("owner/bert")
    vocabulary = {token: index for index, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "a", "cat"])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(text_directory)
    bert_sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertConfig(vocab_size=8, **bert_sizes).save_pretrained(text_directory)
    text_config = {"hf_model_name": str(text_directory), "hf_tokenizer_name": "owner/bert", "context_length": 6}
    model_directory = create_hub_snapshot("owner/model")
    config_path = model_directory / "open_clip_config.json"
    config_path.write_text(json.dumps({"model_cfg": TINY_VIT_CONFIG | {"text_cfg": text_config}}))
    model = open_clip.create_model(f"local-dir:{model_directory}", pretrained_text=False).eval()
    torch.save(model.state_dict(), model_directory / "open_clip_pytorch_model.bin")
    config_path.write_text(config_path.read_text().replace(json.dumps(str(text_directory)), '"owner/bert"'))

    actual = ClipTowers(resolve_backbone("hf-hub:owner/model"), CPU).encode_text(["a cat"])

    assert_close(actual, model.encode_text(torch.tensor([[2, 4, 5, 3, 0, 0]])))


@pytest.mark.usefixtures("forbid_hub_requests")
@pytest.mark.parametrize(
    ("name", "expected_message"),
    [
        ("hf-hub:https://huggingface.co/timm/ViT-B-16-SigLIP/tree/main", "Write it as timm/ViT-B-16-SigLIP, without"),
        ("hf-hub:", "Write it as OWNER/NAME"),
        ("CLAP-HTSAT-tiny-Roberta-base:laion", "CLAP.* has no image tower"),
        ("roberta-ViT-B-32:laion2b_s12b_b32k", "roberta-ViT-B-32.* pip install transformers"),
        ("ViT-L-14-CLIPA:datacomp1b", "CLIPA.* pip install transformers"),
    ],
)
def test_resolve_backbone_rejects_model_before_download(name, expected_message, monkeypatch):
    monkeypatch.setattr("ltta.encoders.architectures.find_spec", lambda _: None)

    with pytest.raises(UserError, match=expected_message):
        resolve_backbone(name)


@pytest.mark.parametrize(
    ("name", "needs_tokenizer"), [("siglip_b16", True), ("siglip2_b16", True), ("ViT-L-14-CLIPA:datacomp1b", False)]
)
def test_resolve_backbone_does_not_need_transformers(name, needs_tokenizer, empty_weights_path, monkeypatch):
    monkeypatch.setattr("ltta.encoders.architectures.find_spec", lambda _: None)

    backbone = resolve_backbone(name, empty_weights_path, needs_tokenizer=needs_tokenizer)

    assert backbone.resize_config.size == 224


def test_resolve_backbone_accepts_model_that_always_uses_quick_gelu(empty_weights_path):
    assert resolve_backbone("roberta-ViT-B-32:laion2b_s12b_b32k", empty_weights_path).architecture["quick_gelu"]


@pytest.mark.parametrize(
    ("model_config", "expected_message"),
    [
        (TINY_VIT_CONFIG | {"vision_cfg": {"image_size": [32, 64]}}, "its image_size is 32×64"),
        (TINY_VIT_CONFIG | {"vision_cfg": {"timm_model_name": "test_vit", "output_tokens": True}}, "patch tokens"),
        ({"vision_cfg": {}, "genlip_cfg": {}}, "no contrastive text tower"),
        (TINY_VIT_CONFIG | {"vision_cfg": 3}, "config of the model .* is invalid"),
        (TINY_VIT_CONFIG | {"vision_cfg": {"future_option": 1}}, "cannot build the model .*future_option"),
    ],
)
def test_unsupported_config_is_rejected_by_name(model_config, expected_message, empty_weights_path, tmp_path):
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": model_config}))

    with pytest.raises(UserError, match=expected_message) as error_info:
        resolve_backbone(f"local-dir:{tmp_path}", empty_weights_path).load_model()
    assert f"local-dir:{tmp_path}" in str(error_info.value)


def test_resolve_backbone_accepts_square_size_as_list(tmp_path):
    vision_config = TINY_VIT_CONFIG["vision_cfg"] | {"image_size": [32, 32]}

    backbone = resolve_backbone(write_tiny_backbone(tmp_path, TINY_VIT_CONFIG | {"vision_cfg": vision_config}))

    assert backbone.resize_config.size == 32
