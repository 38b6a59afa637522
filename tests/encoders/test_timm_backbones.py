import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from ltta.encoders.backends import create_backend
from ltta.encoders.timm_backbones import resolve_auxiliary_encoder
from ltta.errors import UserError


def write_timm_config(directory, architecture):
    pretrained_config = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = {"architecture": architecture, "pretrained_cfg": pretrained_config}
    (directory / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("architecture", ["test_resnet", "test_convnext"])
def test_convolutional_auxiliary_encoder_matches_timm(architecture, tmp_path):
    model = timm.create_model(architecture).eval()
    write_timm_config(tmp_path, architecture)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    views = np.random.default_rng(0).integers(256, size=(2, 32, 32, 3), dtype=np.uint8)

    backbone = resolve_auxiliary_encoder(f"timm:{tmp_path}")
    actual = create_backend(backbone, "fp32", torch.device("cpu"))(views)

    features = model.forward_features(backbone.normalize_pixels(torch.from_numpy(views)))
    assert_close(torch.from_numpy(actual), model.forward_head(features, pre_logits=True))


def test_unknown_architecture_is_named(tmp_path):
    write_timm_config(tmp_path, "future_net")
    (tmp_path / "model.safetensors").touch()

    with pytest.raises(UserError, match="architecture 'future_net'"):
        resolve_auxiliary_encoder(f"timm:{tmp_path}").load_image_tower()


def test_missing_weights_file_is_named(tmp_path):
    write_timm_config(tmp_path, "test_resnet")

    with pytest.raises(UserError, match=r"contains no model\.safetensors"):
        resolve_auxiliary_encoder(f"timm:{tmp_path}")
