"""The OpenVINO graph of CLIP's ResNet, from normalized pixels to embeddings.

Only the second and third convolution of each bottleneck block are quantized. Quantizing the stem, or the convolutions
that read the residual stream, multiplies the error by ten and saves little time. Feature maps have shape
(batch, channels, H, W).
"""

from typing import Any, NamedTuple

import numpy as np
from openvino import Node
from openvino import opset13 as ops
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from ltta.encoders.int8.layers import (
    attend_with_one_query,
    compute_weight_scales,
    linear_fp32,
    make_constant,
    quantize_weights,
)
from ltta.encoders.int8.weights import Affine, AttentionWeights

_UINT8_LEVELS = 256
# Photos can exceed the calibrated maximum. The margin also keeps 16-bit sums from saturating without VNNI.
_RANGE_MARGIN_FACTOR = 1.5


class InputStatistics(NamedTuple):
    """The largest value of a convolution's input, and the mean of each channel, shape (channels,)."""

    max_value: float
    channel_means: Tensor


type Calibration = dict[nn.Module, InputStatistics]


def calibrate_resnet(tower: Any, images: Tensor) -> Calibration:
    """Measure the input of each convolution to quantize, on normalized images of shape (N, 3, H, W)."""
    calibration: Calibration = {}

    def record_input(conv: nn.Module, inputs: tuple[Tensor]) -> None:
        (features,) = inputs
        calibration[conv] = InputStatistics(max_value=features.max().item(), channel_means=features.mean((0, 2, 3)))

    convs = [conv for block in _list_blocks(tower) for conv in (block.conv2, block.conv3)]
    hooks = [conv.register_forward_pre_hook(record_input) for conv in convs]
    tower(images)
    for hook in hooks:
        hook.remove()
    return calibration


def build_resnet_graph(images: Node, tower: Any, calibration: Calibration) -> Node:
    """Map normalized images of shape (batch, H, W, 3) to unnormalized embeddings of shape (batch, 1, embed_dim).

    Args:
        images: The graph's input.
        tower: open_clip's `ModifiedResNet`.
        calibration: The convolutions to quantize. The others, and the attention pooling, run in float32.
    """
    features = ops.transpose(images, [0, 3, 1, 2])
    for conv, batch_norm in [(tower.conv1, tower.bn1), (tower.conv2, tower.bn2), (tower.conv3, tower.bn3)]:
        features = ops.relu(_convolve(features, conv, batch_norm, calibration))
    features = _downsample(features, stride=2)
    for block in _list_blocks(tower):
        features = _apply_bottleneck(features, block, calibration)
    return _pool_by_attention(features, tower.attnpool)


def _list_blocks(tower: Any) -> list[Any]:
    return [*tower.layer1, *tower.layer2, *tower.layer3, *tower.layer4]


def _apply_bottleneck(features: Node, block: Any, calibration: Calibration) -> Node:
    hidden = ops.relu(_convolve(features, block.conv1, block.bn1, calibration))
    hidden = ops.relu(_convolve(hidden, block.conv2, block.bn2, calibration))
    hidden = _convolve(_downsample(hidden, block.stride), block.conv3, block.bn3, calibration)
    if block.downsample is not None:
        _, conv, batch_norm = block.downsample
        features = _convolve(_downsample(features, block.stride), conv, batch_norm, calibration)
    return ops.relu(hidden + features)


def _convolve(features: Node, conv: Any, batch_norm: Any, calibration: Calibration) -> Node:
    """Apply a convolution and its batch normalization, in int8 if `calibration` has an entry for it."""
    weight: Tensor
    bias: Tensor
    weight, bias = fuse_conv_bn_weights(
        conv.weight,
        conv_b=None,
        bn_rm=batch_norm.running_mean,
        bn_rv=batch_norm.running_var,
        bn_eps=batch_norm.eps,
        bn_w=batch_norm.weight,
        bn_b=batch_norm.bias,
    )
    statistics = calibration.get(conv)
    if statistics is None:
        kernel = make_constant(weight)
    else:
        features = _fake_quantize_unsigned(features, limit=_RANGE_MARGIN_FACTOR * statistics.max_value)
        scales = compute_weight_scales(weight)
        kernel = quantize_weights(weight, scales)
        # The inputs are not centered, so rounding the weights shifts each output channel's mean.
        rounding_errors = weight - (weight / scales).round() * scales
        bias = bias + rounding_errors.sum((2, 3)) @ statistics.channel_means
    output = ops.convolution(
        features, kernel, strides=conv.stride, pads_begin=conv.padding, pads_end=conv.padding, dilations=[1, 1]
    )
    return output + make_constant(bias.view(1, -1, 1, 1))


def _fake_quantize_unsigned(features: Node, *, limit: float) -> Node:
    low = ops.constant(np.float32(0))
    high = ops.constant(np.float32(limit))
    return ops.fake_quantize(
        features, input_low=low, input_high=high, output_low=low, output_high=high, levels=_UINT8_LEVELS
    )


def _downsample(features: Node, stride: int) -> Node:
    if stride == 1:
        return features
    window = [stride, stride]
    return ops.avg_pool(
        features, strides=window, pads_begin=[0, 0], pads_end=[0, 0], kernel_shape=window, exclude_pad=True
    )


def _pool_by_attention(features: Node, pool: Any) -> Node:
    """Apply CLIP's attention pooling, whose only used query is that of the mean over all positions."""
    tokens = ops.reshape(ops.transpose(features, [0, 2, 3, 1]), [0, -1, pool.k_proj.in_features], special_zero=True)
    mean_token = ops.reduce_mean(tokens, [1], keep_dims=True)
    tokens = ops.concat([mean_token, tokens], axis=1) + make_constant(pool.positional_embedding[None])
    first_token = ops.slice(tokens, start=[0], stop=[1], step=[1], axes=[1])
    attention = AttentionWeights(
        key=Affine.from_linear(pool.k_proj),
        value=Affine.from_linear(pool.v_proj),
        out_proj=Affine.from_linear(pool.c_proj),
        num_heads=pool.num_heads,
    )
    return attend_with_one_query(linear_fp32(first_token, Affine.from_linear(pool.q_proj)), tokens, attention)
