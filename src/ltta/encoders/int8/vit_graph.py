"""The OpenVINO graph of a vision transformer, from normalized pixels to embeddings.

Token nodes have shape (batch, tokens, channels). In `ops.reshape` with `special_zero=True`, 0 keeps a dimension.
"""

from collections.abc import Sequence

import numpy as np
from openvino import Node
from openvino import opset13 as ops

from ltta.encoders.int8.layers import QuantizedLinearBuilder, attend_with_one_query, linear_fp32, make_constant
from ltta.encoders.int8.weights import (
    QUICK_GELU_BETA,
    Activation,
    Affine,
    AttentionPooling,
    AveragePooling,
    BlockWeights,
    ClassTokenPooling,
    VitWeights,
)
from ltta.encoders.preprocessing import NUM_CHANNELS

_SWAP_MIDDLE_AXES = [0, 2, 1, 3]
_TOKEN_AXIS = 1


def build_vit_graph(images: Node, vit: VitWeights, builders: Sequence[QuantizedLinearBuilder]) -> Node:
    """Map normalized images of shape (batch, H, W, 3) to unnormalized embeddings of shape (batch, 1, embed_dim).

    Only the linear layers inside the transformer blocks are quantized. `builders` has one entry per block.
    """
    tokens = _embed_patches(images, vit)
    if vit.has_pre_norm:
        tokens = _standardize(tokens, vit)
    tokens = linear_fp32(tokens, vit.input_projection)

    for block, builder in zip(vit.blocks, builders, strict=True):
        # If the head reads only the class token, the last block skips the other tokens' outputs.
        class_token_only = block is vit.blocks[-1] and isinstance(vit.pooling, ClassTokenPooling)
        tokens = _add_attention(tokens, block, vit, builder, class_token_only=class_token_only)
        tokens = _add_mlp(tokens, block, vit, builder)

    return linear_fp32(_pool_tokens(tokens, vit), vit.head)


def _embed_patches(images: Node, vit: VitWeights) -> Node:
    """Convert images of shape (batch, H, W, 3) to the prefix tokens and the patch tokens, with position embeddings."""
    patch_size = vit.patch_embed_weight.shape[-1]
    grid_size, margin = divmod(images.get_output_shape(0)[1], patch_size)
    if margin:
        # The convolution ignores the pixels after the last whole patch, as in SigLIP SO400M/14 at 384 pixels.
        images = ops.slice(images, start=[0, 0], stop=[-margin, -margin], step=[1, 1], axes=[1, 2])

    # The patch convolution is a matrix product with the flattened patches.
    patch_rows = ops.reshape(images, [-1, patch_size, grid_size, patch_size * NUM_CHANNELS], special_zero=False)
    patches = ops.transpose(patch_rows, _SWAP_MIDDLE_AXES)
    patches = ops.reshape(patches, [-1, grid_size**2, patch_size**2 * NUM_CHANNELS], special_zero=False)
    weight = vit.patch_embed_weight.permute(0, 2, 3, 1).flatten(1)
    tokens = ops.matmul(patches, make_constant(weight), transpose_a=False, transpose_b=True)

    # Prepend zero tokens, which become the class and register tokens when the offsets are added.
    prefix_token_count = len(vit.token_offsets) - grid_size**2
    if prefix_token_count:
        tokens = ops.pad(tokens, pads_begin=[0, prefix_token_count, 0], pads_end=[0, 0, 0], pad_mode="constant")
    return tokens + make_constant(vit.token_offsets[None])


def _add_attention(
    tokens: Node, block: BlockWeights, vit: VitWeights, builder: QuantizedLinearBuilder, *, class_token_only: bool
) -> Node:
    """Apply a block's residual attention branch. With `class_token_only`, the result has only that token."""
    key_value_inputs = builder.quantize(_standardize(tokens, vit))
    query_inputs = key_value_inputs
    if class_token_only:
        tokens = _slice_tokens(tokens, start=0, stop=1)
        query_inputs = builder.quantize(_standardize(tokens, vit))

    def project_to_heads(inputs: Node, projection: Affine) -> Node:
        projected = builder.linear_static(inputs, projection)
        heads = ops.reshape(projected, [0, 0, block.num_heads, -1], special_zero=True)
        return ops.transpose(heads, _SWAP_MIDDLE_AXES)  # (batch, heads, tokens, head_dim)

    query_projection, key_projection, value_projection = block.qkv.split_outputs(3)
    queries = project_to_heads(query_inputs, query_projection)
    keys = project_to_heads(key_value_inputs, key_projection)
    values = project_to_heads(key_value_inputs, value_projection)

    head_outputs = ops.scaled_dot_product_attention(queries, keys, values)
    merged_heads = ops.reshape(ops.transpose(head_outputs, _SWAP_MIDDLE_AXES), [0, 0, -1], special_zero=True)
    return tokens + builder.linear_dynamic(merged_heads, block.out_proj)


def _add_mlp(tokens: Node, block: BlockWeights, vit: VitWeights, builder: QuantizedLinearBuilder) -> Node:
    """Apply a block's residual MLP branch."""
    hidden = builder.linear_static(builder.quantize(_standardize(tokens, vit)), block.fc1)
    return tokens + builder.linear_dynamic(_activate(hidden, block.activation), block.fc2)


def _pool_tokens(tokens: Node, vit: VitWeights) -> Node:
    """Reduce the output of the last block to the input of the head, shape (batch, 1, channels)."""
    pooling = vit.pooling
    if isinstance(pooling, ClassTokenPooling):
        return _standardize(tokens, vit)
    tokens = _slice_tokens(tokens, start=pooling.first_token_index, stop=len(vit.token_offsets))
    if isinstance(pooling, AveragePooling):
        return _pool_by_average(tokens, pooling, vit)
    return _pool_by_attention(tokens, pooling, vit)


def _pool_by_average(tokens: Node, pooling: AveragePooling, vit: VitWeights) -> Node:
    if pooling.standardizes_first:
        return ops.reduce_mean(_standardize(tokens, vit), [_TOKEN_AXIS], keep_dims=True)
    return _standardize(ops.reduce_mean(tokens, [_TOKEN_AXIS], keep_dims=True), vit)


def _pool_by_attention(tokens: Node, pooling: AttentionPooling, vit: VitWeights) -> Node:
    query = make_constant(pooling.query.view(1, 1, -1))
    pooled = attend_with_one_query(query, _standardize(tokens, vit), pooling.attention)
    hidden = _activate(linear_fp32(_standardize(pooled, vit), pooling.fc1), pooling.activation)
    return pooled + linear_fp32(hidden, pooling.fc2)


def _activate(hidden: Node, activation: Activation) -> Node:
    if activation == "quick_gelu":
        return ops.swish(hidden, ops.constant(np.float32(QUICK_GELU_BETA)))
    return ops.gelu(hidden, "tanh" if activation == "gelu_tanh" else "erf")


def _slice_tokens(tokens: Node, *, start: int, stop: int) -> Node:
    return ops.slice(tokens, start=[start], stop=[stop], step=[1], axes=[_TOKEN_AXIS])


def _standardize(tokens: Node, vit: VitWeights) -> Node:
    """Apply layer normalization without gain or bias, which are folded into the next linear layer."""
    channel_axis = ops.constant(np.array([2]))
    return ops.mvn(tokens, channel_axis, normalize_variance=True, eps=vit.layer_norm_eps, eps_mode="inside_sqrt")
