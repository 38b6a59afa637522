"""The inputs from which the files in tests/fixtures were produced.

Stored files contain hashes of their images and weights, so these inputs must be identical, byte for byte, on every
platform and library version. They use NumPy's frozen `RandomState` stream and uncompressed file formats. Do not change
them.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import open_clip
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.nn import functional as F

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
CLASS_NAMES = ["cat", "dog", "red fox", "owl", "sea lion", "ant"]
EMBED_DIM = 32
AUXILIARY_EMBED_DIM = 20

_TEXT_CONFIG = {"context_length": 24, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1}
_VISION_CONFIGS = {
    "vit": {"image_size": 32, "layers": 2, "width": 16, "head_width": 8, "patch_size": 8},
    "resnet": {"image_size": 32, "layers": [1, 1, 1, 1], "width": 2},
}


def sample_uniform(name, *shape):
    """Return float32 values with mean 0 and variance 1 that depend only on `name` and `shape`."""
    values = np.random.RandomState(zlib.crc32(name.encode())).random_sample(shape)
    return torch.from_numpy(np.asarray((values - 0.5) * 3.464, dtype=np.float32))


def make_state_dict(model):
    state_dict = {}
    for name, tensor in model.state_dict().items():
        noise = sample_uniform(name, *tensor.shape)
        if not tensor.is_floating_point():
            state_dict[name] = torch.zeros_like(tensor)
        elif name == "logit_scale":
            state_dict[name] = torch.tensor(3.0)
        elif tensor.ndim > 1:
            state_dict[name] = noise / 2 ** (tensor[0].numel().bit_length() // 2)
        elif name.endswith(("weight", "running_var", "gamma")):
            state_dict[name] = 1 + noise / 8
        else:
            state_dict[name] = noise / 64
    return state_dict


def write_backbone(directory, architecture):
    """Write a tiny open_clip model, where `architecture` is "vit" or "resnet"."""
    directory.mkdir(parents=True)
    model_config = {"embed_dim": EMBED_DIM, "vision_cfg": _VISION_CONFIGS[architecture], "text_cfg": _TEXT_CONFIG}
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": model_config}))
    model = open_clip.create_model(f"local-dir:{directory}", load_weights=False)
    save_file(make_state_dict(model), directory / "open_clip_model.safetensors")


def write_auxiliary_encoder(directory):
    directory.mkdir(parents=True)
    model_args = {"embed_dim": AUXILIARY_EMBED_DIM, "depth": 1, "num_heads": 1}
    config = {
        "architecture": "vit_small_patch14_dinov2",
        "model_args": model_args,
        "pretrained_cfg": {"input_size": [3, 28, 28], "mean": [0.5] * 3, "std": [0.25] * 3},
    }
    (directory / "config.json").write_text(json.dumps(config))
    model = timm.create_model(config["architecture"], img_size=28, init_values=1, **model_args)
    save_file(make_state_dict(model), directory / "model.safetensors")


def write_images(directory, images_per_class, seed):
    """Write a dataset of three classes, with one subdirectory per class."""
    random_state = np.random.RandomState(seed)
    for label, class_name in enumerate(["cat", "dog", "red_fox"]):
        (directory / class_name).mkdir(parents=True)
        for index in range(images_per_class):
            blocks = np.roll([160, 40, 40], label) + random_state.randint(-40, 90, (4, 4, 3))
            pixels = blocks.repeat(10, axis=0).repeat(12, axis=1).astype(np.uint8)
            Image.fromarray(pixels).save(directory / class_name / f"{index}.ppm")


def write_inputs(directory):
    """Write the models and images that the stored files refer to by relative path."""
    write_backbone(directory / "vit", "vit")
    write_backbone(directory / "resnet", "resnet")
    write_auxiliary_encoder(directory / "dinov2")
    write_images(directory / "animals", images_per_class=12, seed=0)
    write_images(directory / "new_animals", images_per_class=2, seed=1)


def make_text_embeddings():
    num_classes = len(CLASS_NAMES)
    return F.normalize(5 * sample_uniform("mean", EMBED_DIM) + sample_uniform("classes", num_classes, EMBED_DIM))


def make_stream_tensors(num_images, num_views, sort_by_class=False):
    """Return the labels, view embeddings, auxiliary embeddings and pixels of a long-tailed stream."""
    num_classes = len(CLASS_NAMES)
    random_state = np.random.RandomState(0)
    labels = torch.from_numpy(random_state.choice(num_classes, num_images, p=[0.35, 0.25, 0.15, 0.1, 0.1, 0.05]))
    if sort_by_class:
        labels = labels.sort().values

    class_means = 4 * sample_uniform("mean", EMBED_DIM) + 0.5 * sample_uniform("classes", num_classes, EMBED_DIM)
    image_noise = sample_uniform("images", num_images, 1, EMBED_DIM)
    view_noise = 0.5 * sample_uniform("views", num_images, num_views, EMBED_DIM)
    views = F.normalize(class_means[labels, None] + image_noise + view_noise, dim=-1)

    auxiliary_means = sample_uniform("auxiliary classes", num_classes, AUXILIARY_EMBED_DIM)
    auxiliary_noise = sample_uniform("auxiliary images", num_images, AUXILIARY_EMBED_DIM)
    auxiliary_embeddings = F.normalize(auxiliary_means[labels] + auxiliary_noise)

    blocks = random_state.randint(0, 256, (num_images, num_views, 4, 4, 3))
    pixels = torch.from_numpy(blocks.repeat(8, axis=2).repeat(8, axis=3).astype(np.uint8))
    return labels, views, auxiliary_embeddings, pixels
