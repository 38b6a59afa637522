import open_clip
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from torch.testing import assert_close

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.loading import SkipParameterInitialization
from ltta.encoders.towers import ClipTowers


def test_skip_parameter_initialization_affects_only_parameters():
    rng_state = torch.get_rng_state()

    with SkipParameterInitialization():
        nn.Embedding(8, 4)
        nn.init.normal_(nn.Linear(4, 4).weight)
        mask = torch.ones(2, 2).triu_(1)

    assert torch.equal(torch.get_rng_state(), rng_state)
    assert mask.tolist() == [[0, 1], [0, 0]]


def test_load_model_matches_open_clip_including_unsaved_buffers(family_backbone):
    expected = open_clip.create_model(family_backbone.name)

    actual = family_backbone.load_model()

    assert_close(actual.state_dict(), expected.state_dict(), atol=0, rtol=0)
    assert_close(dict(actual.named_buffers()), dict(expected.named_buffers()), atol=0, rtol=0)


def test_loaded_tower_survives_overwriting_weights_file(tiny_backbone, tmp_path):
    state_dict = load_file(resolve_backbone(tiny_backbone).weights_path)
    weights_path = tmp_path / "weights.safetensors"
    save_file(state_dict, weights_path)
    tower = ClipTowers(resolve_backbone(tiny_backbone, weights_path), torch.device("cpu")).visual

    with weights_path.open("r+b") as weights_file:
        weights_file.write(bytes(weights_path.stat().st_size))

    assert torch.equal(tower.proj, state_dict["visual.proj"])


def test_load_model_converts_half_precision_file_to_float32(tiny_backbone, tmp_path):
    state_dict = load_file(resolve_backbone(tiny_backbone).weights_path)
    weights_path = tmp_path / "weights.safetensors"
    save_file({name: tensor.half() for name, tensor in state_dict.items()}, weights_path)

    model = resolve_backbone(tiny_backbone, weights_path).load_model()

    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
