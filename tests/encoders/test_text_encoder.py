import shutil

import open_clip
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.text_encoder import TextEncoder
from ltta.errors import UserError

from helpers import fixture_inputs

CPU = torch.device("cpu")


def test_text_encoder_matches_open_clip(family_backbone, tmp_path):
    class_prompts = [["a cat.", "a photo of a very small cat, asleep."], ["a dog."]]
    model = open_clip.create_model(family_backbone.name).eval()
    tokenizer = open_clip.get_tokenizer(family_backbone.name)
    with torch.no_grad():
        means = [model.encode_text(tokenizer(prompts), normalize=True).mean(0) for prompts in class_prompts]

    text_encoder = TextEncoder(family_backbone, CPU, tmp_path)

    assert_close(text_encoder.encode_classes(class_prompts), F.normalize(torch.stack(means)))
    assert text_encoder.get_logit_scale() == pytest.approx(100)


def test_encode_classes_loads_no_model_when_cached(tiny_backbone, tmp_path, monkeypatch):
    backbone = resolve_backbone(tiny_backbone)
    embeddings = TextEncoder(backbone, CPU, tmp_path).encode_classes([["a"], ["b"]])
    monkeypatch.delattr("ltta.encoders.backbones.BackboneSpec.load_model")
    monkeypatch.delattr("ltta.encoders.towers.load_tokenizer")

    actual = TextEncoder(backbone, CPU, tmp_path).encode_classes([["b"], ["a"]])

    assert torch.equal(actual, embeddings.flip(0))


def test_version_1_cache_is_reused(tmp_path, monkeypatch):
    fixture_inputs.write_backbone(tmp_path / "vit", "vit")
    cache_dir = shutil.copytree(fixture_inputs.FIXTURE_DIRECTORY / "formats/v1/cache", tmp_path / "cache")
    backbone = resolve_backbone(f"local-dir:{tmp_path / 'vit'}")
    class_prompts = [["a photo of a cat."], ["a photo of a red fox."]]
    expected = TextEncoder(backbone, CPU, tmp_path).encode_classes(class_prompts)
    monkeypatch.delattr("ltta.encoders.backbones.BackboneSpec.load_model")

    text_encoder = TextEncoder(backbone, CPU, cache_dir)

    assert_close(text_encoder.encode_classes(class_prompts), expected)
    assert text_encoder.get_logit_scale() == pytest.approx(torch.e**3)


@pytest.mark.parametrize(
    ("first_prompt", "second_prompt", "expected_message"),
    [
        ("very " * 40 + "red", "very " * 40 + "blue", "red' and .*blue' are equal after truncation to its limit of 24"),
        ("a Crane", "a crane", "'a Crane' and 'a crane' are equal to its tokenizer"),
    ],
    ids=["truncation", "case"],
)
@pytest.mark.parametrize("is_cached", [False, True])
def test_encode_classes_rejects_equal_tokens_before_loading_model(
    first_prompt, second_prompt, expected_message, is_cached, tiny_backbone, tmp_path, monkeypatch
):
    backbone = resolve_backbone(tiny_backbone)
    if is_cached:
        for prompt in (first_prompt, second_prompt):
            TextEncoder(backbone, CPU, tmp_path).encode_classes([[prompt]])
    monkeypatch.delattr("ltta.encoders.backbones.BackboneSpec.load_model")

    with pytest.raises(UserError, match=expected_message):
        TextEncoder(backbone, CPU, tmp_path).encode_classes([[first_prompt], ["a dog"], [second_prompt]])


def test_encode_classes_accepts_identical_prompts_and_distinct_truncated_prompts(tiny_backbone, tmp_path):
    class_prompts = [["a missile"], ["a missile"], ["red " * 40], ["blue " * 40]]

    embeddings = TextEncoder(resolve_backbone(tiny_backbone), CPU, tmp_path).encode_classes(class_prompts)

    assert torch.equal(embeddings[0], embeddings[1])
    assert not torch.equal(embeddings[2], embeddings[3])


def test_encode_classes_ignores_autocast_of_caller(tiny_backbone, tmp_path):
    backbone = resolve_backbone(tiny_backbone)
    expected = TextEncoder(backbone, CPU, tmp_path / "expected").encode_classes([["a cat"]])

    with torch.autocast("cpu"):
        actual = TextEncoder(backbone, CPU, tmp_path / "actual").encode_classes([["a cat"]])

    assert torch.equal(actual, expected)
