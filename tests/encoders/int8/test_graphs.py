"""Without quantization, each graph computes the same function as the tower that it was built from."""

from functools import partial

import numpy as np
import pytest
import torch
from open_clip.modified_resnet import ModifiedResNet
from open_clip.transformer import VisionTransformer as OpenClipVit
from timm.layers import SwiGLU
from timm.models.vision_transformer import ResPostBlock
from timm.models.vision_transformer import VisionTransformer as TimmVit
from torch import nn
from torch.testing import assert_close

from ltta.encoders.int8_support import UnsupportedArchitectureError, supports_int8
lazy from ltta.encoders.int8.backend import get_core, openvino
lazy from ltta.encoders.int8.layers import Conv1x1Builder, Float32Builder
lazy from ltta.encoders.int8.resnet_graph import build_resnet_graph
lazy from ltta.encoders.int8.vit_extraction import extract_vit_weights
lazy from ltta.encoders.int8.vit_graph import build_vit_graph
lazy from ltta.encoders.int8.weights import Affine

pytestmark = pytest.mark.skipif(not supports_int8(torch.device("cpu")), reason="requires OpenVINO and AVX2")

# 34 is not a multiple of the patch size.
IMAGE_SIZE = 34
create_timm_vit = partial(TimmVit, img_size=IMAGE_SIZE, patch_size=8, embed_dim=32, depth=2, num_heads=2, num_classes=0)
create_open_clip_vit = partial(OpenClipVit, IMAGE_SIZE, patch_size=8, width=32, layers=2, heads=2, mlp_ratio=2)

VIT_FACTORIES = {
    "open_clip_layer_scale": partial(create_open_clip_vit, ls_init_value=0.5),
    "open_clip_average": partial(create_open_clip_vit, pool_type="avg"),
    "clipa": partial(create_open_clip_vit, pool_type="avg", no_ln_pre=True, final_ln_after_pool=True),
    "registers": partial(create_timm_vit, reg_tokens=4, no_embed_class=True, init_values=0.5),
    "timm_clip": partial(create_timm_vit, pre_norm=True, act_layer="quick_gelu", num_classes=8, qkv_bias=False),
    "timm_average": partial(create_timm_vit, global_pool="avg", reg_tokens=2),
    "siglip": partial(create_timm_vit, global_pool="map", class_token=False, act_layer="gelu_tanh"),
    "attention_with_prefix": partial(create_timm_vit, global_pool="map", reg_tokens=1),
}


def create_random_tower(create_tower):
    """Perturb all weights, because constant gains, biases and statistics would hide mistakes in folding them."""
    torch.manual_seed(0)
    tower = create_tower().eval().requires_grad_(False)
    for tensor in tower.state_dict().values():
        if tensor.is_floating_point():
            tensor.add_(0.1 * torch.randn_like(tensor))
    return tower


def run_graph(build_graph, inputs):
    parameter = openvino.opset13.parameter(list(inputs.shape), np.float32)
    model = openvino.Model([build_graph(parameter)], [parameter])
    compiled_model = get_core().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return torch.from_numpy(compiled_model(inputs.numpy())[0])


@pytest.mark.parametrize("variant", VIT_FACTORIES)
def test_vit_graph_matches_tower(variant):
    tower = create_random_tower(VIT_FACTORIES[variant])
    images = torch.randn(1, IMAGE_SIZE, IMAGE_SIZE, 3)
    build_graph = partial(build_vit_graph, vit=extract_vit_weights(tower), builders=[Float32Builder()] * 2)

    assert_close(run_graph(build_graph, images)[:, 0], tower(images.permute(0, 3, 1, 2)), atol=2e-5, rtol=0)


def test_resnet_graph_matches_tower():
    tower = create_random_tower(partial(ModifiedResNet, [1, 2, 1, 1], output_dim=8, heads=2, image_size=64, width=2))
    images = torch.randn(1, 64, 64, 3)

    actual = run_graph(partial(build_resnet_graph, tower=tower, calibration={}), images)

    assert_close(actual[:, 0], tower(images.permute(0, 3, 1, 2)), atol=1e-4, rtol=1e-4)


def test_convolution_with_largest_inputs_and_weights_does_not_saturate():
    builder = Conv1x1Builder(excludes_saturation=True)
    layer = Affine.from_weight(torch.ones(16, 64))

    actual = run_graph(
        lambda inputs: builder.linear_static(builder.quantize(inputs), layer), torch.full((1, 8, 64), 4.0)
    )

    assert_close(actual, torch.full((1, 8, 16), 256.0), atol=0, rtol=0.01)


@pytest.mark.parametrize(
    ("create_tower", "reason"),
    [
        (partial(nn.Linear, 2, 2), "it is a Linear"),
        (partial(create_timm_vit, qk_norm=True), "parameter blocks.0.attn.q_norm"),
        (partial(create_timm_vit, mlp_layer=SwiGLU), "parameter blocks.0.mlp.fc1_g"),
        (partial(create_timm_vit, block_fn=ResPostBlock), "contains a ResPostBlock"),
        (partial(create_timm_vit, norm_layer="rmsnorm"), "normalization RmsNorm"),
        (partial(create_timm_vit, act_layer="relu"), "activation is ReLU"),
        (partial(create_timm_vit, global_pool="max"), "global_pool='max'"),
    ],
)
def test_extract_vit_weights_names_unsupported_feature(create_tower, reason):
    with pytest.raises(UnsupportedArchitectureError, match=reason):
        extract_vit_weights(create_tower())
