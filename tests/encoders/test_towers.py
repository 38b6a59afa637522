import pytest
import torch
from torch.testing import assert_close

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.towers import ClipTowers
from ltta.errors import UserError

CPU = torch.device("cpu")


def test_embed_tokens_rejects_non_causal_text_tower(get_family_backbone):
    towers = ClipTowers(get_family_backbone("siglip"), CPU)

    with pytest.raises(UserError, match="requires a causal text tower"):
        towers.embed_tokens(["a cat"])


def test_forward_checkpointed_matches_direct_forward_and_backward(tiny_backbone):
    towers = ClipTowers(resolve_backbone(tiny_backbone), CPU)
    inputs = torch.linspace(-1, 1, 7, requires_grad=True)

    actual = towers.forward_checkpointed(torch.sin, 3, inputs)
    actual.sum().backward()

    assert_close(actual, inputs.sin())
    assert_close(inputs.grad, inputs.cos())
