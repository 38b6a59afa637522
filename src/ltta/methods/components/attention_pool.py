"""The attention pooling of CLIP's ResNets, without the work whose result open_clip discards."""

import torch
from torch import Tensor, nn
lazy from open_clip.modified_resnet import AttentionPool2d


class SingleQueryAttentionPool(nn.Module):
    """Computes the output of `pool`, whose only used query is the mean token, in about 2% of its multiplications.

    With one query, the key projection can be applied to the query, and the value projection to the pooled tokens.

    Args:
        pool: The layer to replace, whose parameters are shared.
    """

    def __init__(self, pool: AttentionPool2d) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, features: Tensor) -> Tensor:
        """Pool `features`, shape (N, channels, height, width), to shape (N, output_dim)."""
        pool = self.pool
        tokens = features.flatten(2).mT
        tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], dim=1) + pool.positional_embedding
        head_shape = (pool.num_heads, -1)
        queries = pool.q_proj(tokens[:, 0]).unflatten(1, head_shape)  # (N, heads, head_dim)

        # The key bias adds the same number to all logits of a head, so the softmax cancels it.
        token_queries = torch.einsum("nhd,hdc->nhc", queries, pool.k_proj.weight.unflatten(0, head_shape))
        attention = (token_queries @ tokens.mT * queries.shape[2] ** -0.5).softmax(2)  # (N, heads, tokens)
        values = torch.einsum("nhc,hdc->nhd", attention @ tokens, pool.v_proj.weight.unflatten(0, head_shape))
        return pool.c_proj(values.flatten(1) + pool.v_proj.bias)


def replace_attention_pool(image_tower: nn.Module) -> None:
    """Give a ResNet tower a `SingleQueryAttentionPool`, in place. Other towers are unchanged."""
    pool = getattr(image_tower, "attnpool", None)
    if isinstance(pool, AttentionPool2d):
        image_tower.attnpool = SingleQueryAttentionPool(pool)
