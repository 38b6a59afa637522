"""Small, randomly initialized models."""

import json
import math

import open_clip
import timm
import torch
from safetensors.torch import save_file

TINY_TEXT_CONFIG = {"context_length": 24, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1}
TINY_VIT_CONFIG = {
    "embed_dim": 32,
    "quick_gelu": True,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 128, "head_width": 64, "patch_size": 8},
    "text_cfg": TINY_TEXT_CONFIG,
}
TINY_RESNET_CONFIG = {
    "embed_dim": 32,
    "vision_cfg": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 8},
    "text_cfg": TINY_TEXT_CONFIG,
}


def write_tiny_backbone(directory, model_config=TINY_VIT_CONFIG, preprocess_config=None, seed=0):
    """Write a model in open_clip's layout, and return its backbone name."""
    directory.mkdir(parents=True, exist_ok=True)
    config = {"model_cfg": model_config, "preprocess_cfg": preprocess_config or {}}
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    backbone_name = f"local-dir:{directory}"

    torch.manual_seed(seed)
    model = open_clip.create_model(backbone_name, load_weights=False)
    with torch.no_grad():
        model.logit_scale.fill_(math.log(100))
        # Norm layers and biases start at constants, which would hide mistakes in folding them.
        for name, parameter in model.named_parameters():
            if "ln_" in name or name.endswith("bias"):
                parameter.add_(0.1 * torch.randn_like(parameter))
    save_file(model.state_dict(), directory / "open_clip_model.safetensors")
    return backbone_name


def write_tiny_dinov2(repository_directory):
    """Write a DINOv2 model in the layout of the Hugging Face cache."""
    revision = "0" * 40
    snapshot_directory = repository_directory / "snapshots" / revision
    snapshot_directory.mkdir(parents=True)
    (repository_directory / "refs").mkdir()
    (repository_directory / "refs/main").write_text(revision)

    model_args = {"embed_dim": 64, "depth": 1, "num_heads": 1}
    config = {
        "architecture": "vit_small_patch14_dinov2",
        "model_args": model_args,
        "pretrained_cfg": {"input_size": [3, 28, 28], "mean": [0.5] * 3, "std": [0.25] * 3},
    }
    (snapshot_directory / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = timm.create_model(config["architecture"], img_size=28, init_values=1, **model_args)
    save_file(model.state_dict(), snapshot_directory / "model.safetensors")
