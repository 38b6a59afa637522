"""A description of a vision transformer whose output survives int8 quantization, independent of its library.

A few channels of the residual stream are far larger than the rest, which makes naive quantization inaccurate.
Rotating the stream spreads these outliers over all channels. The rotation fixes the all-ones vector, so it commutes
with layer normalization without gain or bias. Each layer norm's gain and bias are folded into the next linear layer.
The reparameterization is exact up to floating-point rounding.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from ltta.utils.ops import linear

type Activation = Literal["gelu", "gelu_tanh", "quick_gelu"]

# QuickGELU is x * sigmoid(1.702 * x).
QUICK_GELU_BETA = 1.702
_ROTATION_SEED = 0


class Affine(NamedTuple):
    """The map `x @ weight.T + bias`, where `weight` has shape (out_features, in_features)."""

    weight: Tensor
    bias: Tensor

    @classmethod
    def from_weight(cls, weight: Tensor, bias: Tensor | None = None) -> Self:
        """Create a map whose bias is zero unless it is given."""
        return cls(weight=weight, bias=weight.new_zeros(len(weight)) if bias is None else bias)

    @classmethod
    def from_linear(cls, layer: nn.Linear) -> Self:
        """Create the map of a linear layer, with or without bias."""
        return cls.from_weight(layer.weight, layer.bias)

    def compose(self, inner: Affine) -> Affine:
        """Return the map that applies `inner` and then this one."""
        return Affine(weight=linear(self.weight, inner.weight.T), bias=self.weight @ inner.bias + self.bias)

    def split_outputs(self, chunk_count: int) -> list[Affine]:
        """Split the output features into `chunk_count` maps of equal size."""
        weights = self.weight.chunk(chunk_count)
        biases = self.bias.chunk(chunk_count)
        return [Affine(weight=weight, bias=bias) for weight, bias in zip(weights, biases, strict=True)]


class BlockWeights(NamedTuple):
    """One transformer block.

    `qkv` and `fc1` read the standardized, rotated residual stream. `out_proj` and `fc2` write to the rotated stream.
    """

    qkv: Affine
    out_proj: Affine
    fc1: Affine
    fc2: Affine
    num_heads: int
    activation: Activation


class ClassTokenPooling(NamedTuple):
    """The standardized first token."""


class AveragePooling(NamedTuple):
    """The mean of the tokens from `first_token_index` on, standardized before or after averaging."""

    first_token_index: int
    standardizes_first: bool


class AttentionWeights(NamedTuple):
    """The projections of multi-head attention, except that of the queries."""

    key: Affine
    value: Affine
    out_proj: Affine
    num_heads: int


class AttentionPooling(NamedTuple):
    """Attention of one learned query to the standardized tokens, followed by a residual MLP, as in SigLIP.

    Attributes:
        first_token_index: Earlier tokens are ignored.
        query: The projected query, shape (width,).
        attention: Its keys and values read the rotated stream. Its output is not rotated.
        fc1: Reads the standardized output of `attention`.
        fc2: Its output is added to that of `attention`.
        activation: The function between `fc1` and `fc2`.
    """

    first_token_index: int
    query: Tensor
    attention: AttentionWeights
    fc1: Affine
    fc2: Affine
    activation: Activation


type Pooling = ClassTokenPooling | AveragePooling | AttentionPooling


@dataclass(frozen=True, kw_only=True)
class VitWeights:
    """A vision transformer with a rotated residual stream.

    Attributes:
        patch_embed_weight: The patch convolution's kernel, shape (width, 3, patch_size, patch_size).
        token_offsets: The tokens of an all-zero input, shape (num_tokens, width): the class and register tokens, if
            any, and then the patch convolution's bias, each with its position embedding.
        has_pre_norm: Whether the tokens are standardized before `input_projection`.
        input_projection: Maps the tokens into the rotated stream.
        blocks: The transformer blocks, in order.
        pooling: Reduces the tokens to one vector.
        head: Maps the pooled vector to the embedding.
        layer_norm_eps: The epsilon of all layer norms.
    """

    patch_embed_weight: Tensor
    token_offsets: Tensor
    has_pre_norm: bool
    input_projection: Affine
    blocks: list[BlockWeights]
    pooling: Pooling
    head: Affine
    layer_norm_eps: float


def make_rotation(width: int) -> Tensor:
    """Return a fixed random orthogonal matrix of shape (width, width) that maps the all-ones vector to itself."""
    # Build two random orthonormal bases whose first vector is the all-ones direction, and map one onto the other.
    generator = torch.Generator().manual_seed(_ROTATION_SEED)
    matrices = torch.randn(2, width, width, dtype=torch.float64, generator=generator)
    matrices[:, :, 0] = 1
    bases, triangular_factors = torch.linalg.qr(matrices)
    # QR determines each basis vector only up to its sign.
    signs = triangular_factors.diagonal(dim1=1, dim2=2).sign()
    target_basis, source_basis = bases * signs[:, None]
    return (target_basis @ source_basis.T).float()


def fold_pre_norm(norm: nn.Module, rotation: Tensor) -> Affine:
    """Return the map that applies the gain and bias of `norm` (which may be an identity), and then `rotation`."""
    if not isinstance(norm, nn.LayerNorm):
        return Affine.from_weight(rotation)
    return Affine(weight=rotation * norm.weight, bias=rotation @ norm.bias)


def fold_layer_norm(norm: nn.LayerNorm, rotation: Tensor) -> Affine:
    """Return the map from the standardized, rotated stream to the output of the original layer norm."""
    return Affine(weight=norm.weight[:, None] * rotation.T, bias=norm.bias)


def fold_output_projection(projection: nn.Linear, layer_scale: nn.Module, rotation: Tensor) -> Affine:
    """Return the map that applies `projection`, then `layer_scale` (which may be an identity), then `rotation`."""
    channel_scales = getattr(layer_scale, "gamma", 1)
    return Affine.from_weight(rotation * channel_scales).compose(Affine.from_linear(projection))
