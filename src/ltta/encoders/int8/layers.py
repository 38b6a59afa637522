"""Layers as OpenVINO nodes. Int8 linear layers have one form for CPUs with VNNI, and one for those without."""

import math
from typing import Protocol, override

import numpy as np
import torch
from openvino import Node
from openvino import opset13 as ops
from scipy.linalg import hadamard
from torch import Tensor

from ltta.encoders.int8.weights import Affine, AttentionWeights

_INT8_MIN = -128
_INT8_MAX = 127
_INT8_LEVELS = 256
# After the rotation, each standardized channel is close to a unit Gaussian, so one fixed range suits every image.
_STATIC_ACTIVATION_LIMIT = 4.0
_HADAMARD_BLOCK_SIZE = 16
# Without VNNI, the products of each pair of adjacent channels are summed in 16 bits, with saturation. Weights up to
# this value seldom saturate.
_MAX_WEIGHT_WITHOUT_VNNI = 100
_MIN_SCALE = 1e-12


class QuantizedLinearBuilder(Protocol):
    """Creates int8 linear layers for activations of shape (batch, tokens, channels)."""

    def quantize(self, standardized: Node) -> Node:
        """Quantize standardized activations with a fixed range, in the layout that `linear_static` takes."""

    def linear_static(self, quantized: Node, layer: Affine) -> Node:
        """Apply `layer` to the output of `quantize`."""

    def linear_dynamic(self, inputs: Node, layer: Affine) -> Node:
        """Apply `layer` to float activations of any range, which are quantized with scales computed at run time."""


class MatMulBuilder(QuantizedLinearBuilder):
    """Linear layers as matrix products, for CPUs with VNNI."""

    @override
    def quantize(self, standardized: Node) -> Node:
        return _fake_quantize_activations(standardized, limit=_STATIC_ACTIVATION_LIMIT)

    @override
    def linear_static(self, quantized: Node, layer: Affine) -> Node:
        weight = quantize_weights(layer.weight, compute_weight_scales(layer.weight))
        product = ops.matmul(quantized, weight, transpose_a=False, transpose_b=True)
        return _add_bias(product, layer.bias)

    @override
    def linear_dynamic(self, inputs: Node, layer: Affine) -> Node:
        # OpenVINO itself quantizes the float inputs of such a product at run time, in groups of 64 channels.
        return self.linear_static(inputs, layer)


class Conv1x1Builder(QuantizedLinearBuilder):
    """Linear layers as 1×1 convolutions, for CPUs without VNNI.

    On those, an int8 matrix product is no faster than a float one, but an int8 convolution is twice as fast.

    Args:
        excludes_saturation: Whether to scale the weights so that no input can saturate a 16-bit sum. Otherwise they
            are limited to a fixed value, with which tokens that have very large outliers can saturate.
    """

    def __init__(self, *, excludes_saturation: bool) -> None:
        self._excludes_saturation = excludes_saturation

    @override
    def quantize(self, standardized: Node) -> Node:
        return self._quantize_as_feature_map(standardized, limit=_STATIC_ACTIVATION_LIMIT)

    @override
    def linear_static(self, quantized: Node, layer: Affine) -> Node:
        return _add_bias(self._convolve(quantized, layer.weight), layer.bias)

    @override
    def linear_dynamic(self, inputs: Node, layer: Affine) -> Node:
        # Each token is scaled by its largest magnitude. A block-wise Hadamard rotation first spreads outliers over
        # neighboring channels. The weight gets the same rotation, so the product is unchanged.
        block_size = math.gcd(_HADAMARD_BLOCK_SIZE, layer.weight.shape[1])
        rotation = torch.from_numpy(hadamard(block_size)).float() / math.sqrt(block_size)
        rotated_weight = (layer.weight.unflatten(1, (-1, block_size)) @ rotation.T).flatten(1)

        blocks = ops.reshape(inputs, [-1, block_size], special_zero=False)
        rotated_blocks = ops.matmul(blocks, make_constant(rotation), transpose_a=False, transpose_b=True)
        rotated_inputs = ops.reshape(rotated_blocks, list(inputs.get_output_shape(0)), special_zero=False)

        max_magnitudes = ops.reduce_max(ops.abs(rotated_inputs), [2], keep_dims=True)
        token_scales = ops.maximum(max_magnitudes, np.float32(_MIN_SCALE))
        quantized = self._quantize_as_feature_map(rotated_inputs / token_scales, limit=1.0)
        return _add_bias(self._convolve(quantized, rotated_weight) * token_scales, layer.bias)

    def _quantize_as_feature_map(self, activations: Node, *, limit: float) -> Node:
        """Quantize activations of shape (batch, tokens, channels) as a map of shape (1, channels, batch, tokens)."""
        feature_map = ops.transpose(ops.unsqueeze(activations, 0), [0, 3, 1, 2])
        return _fake_quantize_activations(feature_map, limit=limit)

    def _convolve(self, feature_map: Node, weight: Tensor) -> Node:
        """Multiply a quantized feature map by `weight`, and restore the shape (batch, tokens, channels)."""
        if self._excludes_saturation:
            # Activations are shifted to [0, 255], so a pair is safe if its weights and their sum are in the int8 range.
            pair_sums = weight[:, :-1:2] + weight[:, 1::2]
            scales = compute_weight_scales(torch.cat([weight, pair_sums], dim=1))
        else:
            scales = compute_weight_scales(weight, max_value=_MAX_WEIGHT_WITHOUT_VNNI)
        kernel = quantize_weights(weight[..., None, None], scales[..., None, None])
        output = ops.convolution(
            feature_map, kernel, strides=[1, 1], pads_begin=[0, 0], pads_end=[0, 0], dilations=[1, 1]
        )
        return ops.squeeze(ops.transpose(output, [0, 2, 3, 1]), 0)


class Float32Builder(QuantizedLinearBuilder):
    """Linear layers without quantization, for a block that is too sensitive to it."""

    @override
    def quantize(self, standardized: Node) -> Node:
        return standardized

    @override
    def linear_static(self, quantized: Node, layer: Affine) -> Node:
        return linear_fp32(quantized, layer)

    @override
    def linear_dynamic(self, inputs: Node, layer: Affine) -> Node:
        return linear_fp32(inputs, layer)


def linear_fp32(inputs: Node, layer: Affine) -> Node:
    """Apply `layer` without quantization to activations of shape (batch, tokens, channels)."""
    product = ops.matmul(inputs, make_constant(layer.weight), transpose_a=False, transpose_b=True)
    return _add_bias(product, layer.bias)


def attend_with_one_query(query: Node, tokens: Node, attention: AttentionWeights) -> Node:
    """Compute multi-head attention in float32, without projecting each token to a key and a value.

    The key projection is applied to the query instead, and the value projection to each head's weighted mean of the
    tokens. The key's bias cancels in the softmax.

    Args:
        query: The projected query, shape (batch, 1, channels) or (1, 1, channels).
        tokens: Shape (batch, tokens, channels).
        attention: The remaining projections.

    Returns:
        Shape (batch, 1, out_features).
    """
    # Both have shape (1, heads, head_dim, channels).
    key_weight = attention.key.weight.unflatten(0, (attention.num_heads, -1))[None]
    value_weight = attention.value.weight.unflatten(0, (attention.num_heads, -1))[None]
    head_dim = key_weight.shape[2]

    head_queries = ops.reshape(query, [0, attention.num_heads, 1, head_dim], special_zero=True)
    scaled_key_weight = make_constant(key_weight / math.sqrt(head_dim))
    token_queries = ops.matmul(head_queries, scaled_key_weight, transpose_a=False, transpose_b=False)
    scores = ops.matmul(ops.squeeze(token_queries, 2), tokens, transpose_a=False, transpose_b=True)
    mean_tokens = ops.matmul(ops.softmax(scores, axis=2), tokens, transpose_a=False, transpose_b=False)

    values = ops.matmul(ops.unsqueeze(mean_tokens, 2), make_constant(value_weight), transpose_a=False, transpose_b=True)
    merged_heads = _add_bias(ops.reshape(values, [0, 1, -1], special_zero=True), attention.value.bias)
    return linear_fp32(merged_heads, attention.out_proj)


def make_constant(tensor: Tensor) -> Node:
    """Convert a CPU tensor to a constant node."""
    return ops.constant(tensor.detach().contiguous().numpy())


def compute_weight_scales(weight: Tensor, max_value: int = _INT8_MAX) -> Tensor:
    """Return the scales that map each output channel's largest magnitude to `max_value`, shape (channels, 1, ...)."""
    return weight.abs().amax(dim=tuple(range(1, weight.ndim)), keepdim=True).clamp_min(_MIN_SCALE) / max_value


def quantize_weights(weight: Tensor, scales: Tensor) -> Node:
    """Store `weight` as int8 multiples of `scales`, and dequantize it."""
    integers = (weight / scales).round().to(torch.int8)
    return ops.convert(make_constant(integers), np.float32) * make_constant(scales)


def _add_bias(activations: Node, bias: Tensor) -> Node:
    return activations + make_constant(bias.view(1, 1, -1))


def _fake_quantize_activations(activations: Node, *, limit: float) -> Node:
    """Round activations to the int8 grid on which 127 represents `limit`. OpenVINO runs their consumer in int8."""
    low = ops.constant(np.float32(limit * _INT8_MIN / _INT8_MAX))
    high = ops.constant(np.float32(limit))
    return ops.fake_quantize(
        activations, input_low=low, input_high=high, output_low=low, output_high=high, levels=_INT8_LEVELS
    )
