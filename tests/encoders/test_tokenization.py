import json

import open_clip
import pytest
import tokenizers
import torch
import transformers

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.tokenization import load_tokenizer
from ltta.errors import UserError

PROMPTS = ["A photo of a CAT.", "sea_lion &amp; 猫", "", "a " * 100]


@pytest.fixture
def weights_path(tmp_path):
    path = tmp_path / "weights"
    path.touch()
    return path


def write_tokenizer(directory, pad_token):
    tokens = ["<pad>", "</s>", "<unk>", "a", "photo", "of", "cat", "sea", "lion"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=pad_token).save_pretrained(directory)


@pytest.mark.usefixtures("forbid_hub_requests")
@pytest.mark.parametrize(
    ("name", "repository", "pad_token"),
    [("siglip_b16", "timm/ViT-B-16-SigLIP", "</s>"), ("siglip2_b16", "timm/ViT-B-16-SigLIP2", "<pad>")],
)
def test_siglip_tokenizer_matches_transformers(
    name, repository, pad_token, weights_path, create_hub_snapshot, monkeypatch
):
    directory = create_hub_snapshot(repository)
    write_tokenizer(directory, pad_token)
    expected = open_clip.tokenizer.HFTokenizer(directory, context_length=64, clean="canonicalize")(PROMPTS)
    monkeypatch.delattr("ltta.encoders.tokenization.HFTokenizer")
    monkeypatch.delattr("open_clip.get_tokenizer")

    actual = load_tokenizer(resolve_backbone(name, weights_path))(PROMPTS)

    assert torch.equal(actual, expected)
    assert actual[0, :6].tolist() == [3, 4, 5, 3, 6, 1]


@pytest.mark.usefixtures("forbid_hub_requests")
def test_local_siglip_uses_tokenizer_in_its_directory(weights_path, tmp_path):
    config = {"model_cfg": open_clip.get_model_config("ViT-B-16-SigLIP2")}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(config))
    write_tokenizer(tmp_path, "<pad>")

    token_ids = load_tokenizer(resolve_backbone(f"local-dir:{tmp_path}", weights_path))(["a cat"])

    assert token_ids.tolist() == [[3, 6, 1] + [0] * 61]


def test_load_tokenizer_reports_corrupt_file(weights_path, create_hub_snapshot):
    directory = create_hub_snapshot("timm/ViT-B-16-SigLIP2")
    write_tokenizer(directory, "<pad>")
    (directory / "tokenizer.json").write_text("{")

    with pytest.raises(UserError, match="Cannot load the tokenizer of backbone=siglip2_b16"):
        load_tokenizer(resolve_backbone("siglip2_b16", weights_path))
