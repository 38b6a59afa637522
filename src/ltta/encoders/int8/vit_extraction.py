"""Reading the vision transformers of open_clip and timm into `VitWeights`."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer as TimmVit
from torch import Tensor, nn
from torch.nn import functional as F
lazy from open_clip.timm_model import TimmModel
lazy from open_clip.transformer import VisionTransformer as OpenClipVit

from ltta.encoders.int8.weights import (
    QUICK_GELU_BETA,
    Activation,
    Affine,
    AttentionPooling,
    AttentionWeights,
    AveragePooling,
    BlockWeights,
    ClassTokenPooling,
    Pooling,
    VitWeights,
    fold_layer_norm,
    fold_output_projection,
    fold_pre_norm,
    make_rotation,
)
from ltta.encoders.int8_support import UnsupportedArchitectureError

_ACTIVATION_FUNCTIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "quick_gelu": lambda inputs: inputs * torch.sigmoid(QUICK_GELU_BETA * inputs),
}
# The exact and the tanh form of GELU differ by up to 5e-4.
_ACTIVATION_TOLERANCE = 1e-5

# The parameters that the extraction reads. Any other one belongs to a feature that the graph would omit.
_OPEN_CLIP_PARAMETER_PATTERN = re.compile(
    r"class_embedding|positional_embedding|proj|(conv1|ln_pre|ln_post)\.\w+"
    r"|transformer\.resblocks\.\d+\.(attn\.in_proj_\w+|(ln_[12]|ls_[12]|attn\.out_proj|mlp\.c_fc|mlp\.c_proj)\.\w+)"
)
_TIMM_PARAMETER_PATTERN = re.compile(
    r"cls_token|reg_token|pos_embed|(patch_embed\.proj|norm_pre|norm|fc_norm|head)\.\w+"
    r"|blocks\.\d+\.(norm[12]|ls[12]|attn\.qkv|attn\.proj|mlp\.fc[12])\.\w+"
    r"|attn_pool\.(latent|(q|kv|proj|norm|mlp\.fc[12])\.\w+)"
)


def extract_vit_weights(tower: nn.Module) -> VitWeights:
    """Reparameterize a vision transformer of open_clip or timm.

    Raises:
        UnsupportedArchitectureError: If `tower` is another architecture, or has a feature that `VitWeights` lacks.
    """
    if type(tower) is TimmVit:
        return _extract_timm_weights(tower, head_layers=[])
    if isinstance(tower, OpenClipVit):
        return _extract_open_clip_weights(tower)
    if isinstance(tower, TimmModel):
        _check_class(tower.trunk, TimmVit.__name__)
        return _extract_timm_weights(tower.trunk, head_layers=list(tower.head))
    raise UnsupportedArchitectureError(f"it is a {type(tower).__name__}")


def _extract_open_clip_weights(tower: OpenClipVit) -> VitWeights:
    _check_parameters(tower, _OPEN_CLIP_PARAMETER_PATTERN)
    layer_norm_eps = _find_layer_norm_eps(tower)
    rotation = make_rotation(tower.conv1.out_channels)
    positions = tower.positional_embedding
    return VitWeights(
        patch_embed_weight=tower.conv1.weight,
        token_offsets=torch.cat([positions[:1] + tower.class_embedding, positions[1:]]),
        has_pre_norm=isinstance(tower.ln_pre, nn.LayerNorm),
        input_projection=fold_pre_norm(tower.ln_pre, rotation),
        blocks=[_extract_open_clip_block(block, rotation) for block in tower.transformer.resblocks],
        pooling=_extract_open_clip_pooling(tower),
        head=Affine.from_weight(tower.proj.T).compose(fold_layer_norm(tower.ln_post, rotation)),
        layer_norm_eps=layer_norm_eps,
    )


def _extract_open_clip_block(block: Any, rotation: Tensor) -> BlockWeights:
    _check_class(block, "ResidualAttentionBlock")
    qkv = Affine(weight=block.attn.in_proj_weight, bias=block.attn.in_proj_bias)
    return BlockWeights(
        qkv=qkv.compose(fold_layer_norm(block.ln_1, rotation)),
        out_proj=fold_output_projection(block.attn.out_proj, block.ls_1, rotation),
        fc1=Affine.from_linear(block.mlp.c_fc).compose(fold_layer_norm(block.ln_2, rotation)),
        fc2=fold_output_projection(block.mlp.c_proj, block.ls_2, rotation),
        num_heads=block.attn.num_heads,
        activation=_identify_activation(block.mlp.gelu),
    )


def _extract_open_clip_pooling(tower: OpenClipVit) -> Pooling:
    if tower.pool_type == "tok":
        return ClassTokenPooling()
    if tower.pool_type in ("avg", "avg_all"):
        first_token_index = 1 if tower.pool_type == "avg" else 0
        return AveragePooling(first_token_index=first_token_index, standardizes_first=not tower.final_ln_after_pool)
    raise UnsupportedArchitectureError(f"it has pool_type={tower.pool_type!r}")


def _extract_timm_weights(tower: Any, *, head_layers: Sequence[nn.Module]) -> VitWeights:
    """Extract timm's `VisionTransformer`. `head_layers` are those that open_clip applies to its output."""
    _check_parameters(tower, _TIMM_PARAMETER_PATTERN)
    _check_class(tower.patch_embed, "PatchEmbed")
    if tower.pos_embed is None or tower.dynamic_img_size or tower.patch_embed.dynamic_img_pad:
        raise UnsupportedArchitectureError("it has no position embeddings for a fixed image size")
    layer_norm_eps = _find_layer_norm_eps(tower)

    rotation = make_rotation(tower.embed_dim)
    pooling, head = _extract_timm_pooling(tower, rotation)
    for layer in (tower.head, *head_layers):
        _check_class(layer, "Linear", "Identity", "Dropout")
        if isinstance(layer, nn.Linear):
            head = Affine.from_linear(layer).compose(head)
    return VitWeights(
        patch_embed_weight=tower.patch_embed.proj.weight,
        token_offsets=_compute_timm_token_offsets(tower),
        has_pre_norm=isinstance(tower.norm_pre, nn.LayerNorm),
        input_projection=fold_pre_norm(tower.norm_pre, rotation),
        blocks=[_extract_timm_block(block, rotation) for block in tower.blocks],
        pooling=pooling,
        head=head,
        layer_norm_eps=layer_norm_eps,
    )


def _compute_timm_token_offsets(tower: Any) -> Tensor:
    patch_bias = Affine.from_linear(tower.patch_embed.proj).bias
    prefix_tokens = [token[0] for token in (tower.cls_token, tower.reg_token) if token is not None]
    tokens = torch.cat([*prefix_tokens, patch_bias.expand(tower.patch_embed.num_patches, -1)])
    # With `no_embed_class`, only the patches have position embeddings.
    positions = tower.pos_embed[0]
    return tokens + F.pad(positions, (0, 0, len(tokens) - len(positions), 0))


def _extract_timm_block(block: Any, rotation: Tensor) -> BlockWeights:
    _check_class(block, "Block")
    _check_class(block.attn, "Attention")
    _check_class(block.mlp, "Mlp")
    return BlockWeights(
        qkv=Affine.from_linear(block.attn.qkv).compose(fold_layer_norm(block.norm1, rotation)),
        out_proj=fold_output_projection(block.attn.proj, block.ls1, rotation),
        fc1=Affine.from_linear(block.mlp.fc1).compose(fold_layer_norm(block.norm2, rotation)),
        fc2=fold_output_projection(block.mlp.fc2, block.ls2, rotation),
        num_heads=block.attn.num_heads,
        activation=_identify_activation(block.mlp.act),
    )


def _extract_timm_pooling(tower: Any, rotation: Tensor) -> tuple[Pooling, Affine]:
    """Return the pooling, and the map from its output to the input of `tower.head`."""
    standardizes_first = isinstance(tower.norm, nn.LayerNorm)
    if standardizes_first == isinstance(tower.fc_norm, nn.LayerNorm):
        raise UnsupportedArchitectureError("it does not have exactly one final layer norm")
    final_norm = fold_layer_norm(tower.norm if standardizes_first else tower.fc_norm, rotation)
    first_token_index = 0 if tower.pool_include_prefix else tower.num_prefix_tokens

    if tower.global_pool == "token":
        return ClassTokenPooling(), final_norm
    if tower.global_pool == "avg":
        return AveragePooling(first_token_index=first_token_index, standardizes_first=standardizes_first), final_norm
    if tower.global_pool == "map" and standardizes_first:
        pooling = _extract_timm_attention_pooling(tower.attn_pool, final_norm, first_token_index)
        return pooling, Affine.from_weight(torch.eye(tower.embed_dim, dtype=torch.float32))
    raise UnsupportedArchitectureError(f"it has global_pool={tower.global_pool!r}")


def _extract_timm_attention_pooling(pool: Any, final_norm: Affine, first_token_index: int) -> AttentionPooling:
    key, value = Affine.from_linear(pool.kv).compose(final_norm).split_outputs(2)
    mlp_norm = Affine(weight=pool.norm.weight.diag(), bias=pool.norm.bias)
    return AttentionPooling(
        first_token_index=first_token_index,
        query=pool.q(pool.latent)[0, 0],
        attention=AttentionWeights(
            key=key, value=value, out_proj=Affine.from_linear(pool.proj), num_heads=pool.num_heads
        ),
        fc1=Affine.from_linear(pool.mlp.fc1).compose(mlp_norm),
        fc2=Affine.from_linear(pool.mlp.fc2),
        activation=_identify_activation(pool.mlp.act),
    )


def _identify_activation(activation: nn.Module) -> Activation:
    """Identify an activation by its values, because both libraries have several classes for each."""
    inputs = torch.linspace(-4, 4, steps=33, dtype=torch.float32)
    outputs = activation(inputs.clone())
    for name, function in _ACTIVATION_FUNCTIONS.items():
        if torch.allclose(outputs, function(inputs), atol=_ACTIVATION_TOLERANCE):
            return name
    raise UnsupportedArchitectureError(f"its activation is {type(activation).__name__}")


def _find_layer_norm_eps(tower: nn.Module) -> float:
    """Return the epsilon of the normalization layers, which must all be layer norms with gain and bias."""
    epsilons = set()
    for module in tower.modules():
        if "Norm" not in type(module).__name__:
            continue
        if not isinstance(module, nn.LayerNorm) or module.bias is None:
            raise UnsupportedArchitectureError(f"it has the normalization {module}")
        epsilons.add(module.eps)
    if len(epsilons) != 1:
        raise UnsupportedArchitectureError(f"its layer norms have the epsilons {sorted(epsilons)}")
    return epsilons.pop()


def _check_parameters(tower: nn.Module, pattern: re.Pattern[str]) -> None:
    for name, _ in tower.named_parameters():
        if not pattern.fullmatch(name):
            raise UnsupportedArchitectureError(f"it has the parameter {name}")


def _check_class(module: nn.Module, *class_names: str) -> None:
    """Compare names instead of using `isinstance`, because a subclass may compute something else."""
    if type(module).__name__ not in class_names:
        raise UnsupportedArchitectureError(f"it contains a {type(module).__name__}")
