"""Converting an image tower to an OpenVINO model with int8 layers."""

import numpy as np
import openvino
import torch
from openvino import Node
from openvino import opset13 as ops
from torch import nn

from ltta.encoders.backbones import MAX_PIXEL_VALUE, BackboneSpec
from ltta.encoders.int8.layers import (
    Conv1x1Builder,
    Float32Builder,
    MatMulBuilder,
    QuantizedLinearBuilder,
    make_constant,
)
from ltta.encoders.int8.resnet_graph import build_resnet_graph, calibrate_resnet
from ltta.encoders.int8.vit_extraction import extract_vit_weights
from ltta.encoders.int8.vit_graph import build_vit_graph
from ltta.encoders.int8.weights import ClassTokenPooling, VitWeights
from ltta.encoders.int8_support import has_vnni
from ltta.encoders.preprocessing import NUM_CHANNELS
from ltta.encoders.probe_images import generate_probe_images
from ltta.utils.ops import use_full_float32

_CALIBRATION_IMAGE_COUNT = 16
_CALIBRATION_SEED = 0


def convert_backbone(backbone: BackboneSpec) -> openvino.Model:
    """Build a model that maps uint8 pixels of shape (1, H, W, 3) to an unnormalized embedding of shape (1, embed_dim).

    Raises:
        UnsupportedArchitectureError: If the image tower has no int8 form.
    """
    image_size = backbone.resize_config.size
    pixels = ops.parameter([1, image_size, image_size, NUM_CHANNELS], np.uint8)
    with torch.no_grad(), use_full_float32(torch.device("cpu")):
        embeddings = _build_tower_graph(_normalize_pixels(pixels, backbone), backbone.load_image_tower(), backbone)
    return openvino.Model([ops.reshape(embeddings, [0, -1], special_zero=True)], [pixels])


def _normalize_pixels(pixels: Node, backbone: BackboneSpec) -> Node:
    mean = MAX_PIXEL_VALUE * torch.tensor(backbone.mean, dtype=torch.float32)
    std = MAX_PIXEL_VALUE * torch.tensor(backbone.std, dtype=torch.float32)
    return (ops.convert(pixels, np.float32) - make_constant(mean)) * make_constant(1 / std)


def _build_tower_graph(images: Node, tower: nn.Module, backbone: BackboneSpec) -> Node:
    # Comparing the name avoids importing open_clip for a timm model.
    if type(tower).__name__ == "ModifiedResNet":
        image_size = backbone.resize_config.size
        probe_images = generate_probe_images(_CALIBRATION_IMAGE_COUNT, image_size=image_size, seed=_CALIBRATION_SEED)
        calibration = calibrate_resnet(tower, backbone.normalize_pixels(torch.from_numpy(probe_images)))
        return build_resnet_graph(images, tower, calibration)
    vit = extract_vit_weights(tower)
    return build_vit_graph(images, vit, _select_block_builders(vit))


def _select_block_builders(vit: VitWeights) -> list[QuantizedLinearBuilder]:
    """Return one builder per transformer block, in the form that is fastest on this CPU.

    SigLIP's error is ten times smaller with a float32 first block and weights that cannot saturate. Class-token models
    are accurate without either, and their cached embeddings were computed that way.
    """
    is_sensitive = not isinstance(vit.pooling, ClassTokenPooling)
    builder = MatMulBuilder() if has_vnni() else Conv1x1Builder(excludes_saturation=is_sensitive)
    first_builder = Float32Builder() if is_sensitive else builder
    return [first_builder, *[builder] * (len(vit.blocks) - 1)]
