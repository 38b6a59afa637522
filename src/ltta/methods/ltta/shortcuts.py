"""The rebalancing shortcuts (Eq. 6) and the class re-allocation loss (Eq. 7), with their gradients in closed form.

Autograd would take more passes over the (N, K) matrices, and its overhead alone exceeds a step with 100 classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ltta.methods.components.products import multiply_matrices

_MIN_NORM = 1e-3


class RebalancingShortcuts:
    """Compares an image f with the rebalanced prototypes of Eq. 6: v′ = v + a·q, where a = softmax(scale · q v).

    Eq. 8 needs only f·v′ = f·v + a·(q f), so the vectors v′ are materialized only to normalize them.

    Args:
        embedding: The unit image embedding f, shape (D,).
        prototypes: The prototypes v, shape (N, D).
        hyper_classes: The hyper-class vectors q, shape (K, D).
        attention_logits: The products q v, shape (N, K).
        attention_scale: Factor on the attention logits.
        normalize: Divide each dot product by the norm of v′.

    Attributes:
        attention: a, shape (N, K).
        similarities: f·v′, clamped to at most 1, shape (N,).
    """

    def __init__(
        self,
        *,
        embedding: Tensor,
        prototypes: Tensor,
        hyper_classes: Tensor,
        attention_logits: Tensor,
        attention_scale: float,
        normalize: bool,
    ) -> None:
        self._embedding = embedding
        self._prototypes = prototypes
        self._hyper_classes = hyper_classes
        self._attention_scale = attention_scale
        self._normalize = normalize

        scaled_logits = attention_logits if attention_scale == 1 else attention_scale * attention_logits
        self.attention = scaled_logits.softmax(1)
        self._hyper_class_products = hyper_classes.mv(embedding)  # q f, shape (K,)
        self._unclamped_similarities = prototypes.mv(embedding).addmv_(self.attention, self._hyper_class_products)
        if normalize:
            self._rebalanced = multiply_matrices(self.attention, hyper_classes).add_(prototypes)
            self._norms = torch.linalg.vector_norm(self._rebalanced, dim=1).clamp_min_(_MIN_NORM)
            self._unclamped_similarities.div_(self._norms)
        # The affinity in Eq. 8 is exponential, so a cosine's upper bound is enforced even if v′ is not a unit vector.
        self.similarities = self._unclamped_similarities.clamp_max(1)

    def backpropagate(self, similarity_gradient: Tensor, attention_gradient: Tensor) -> Tensor:
        """Compute the gradient of a loss with respect to the hyper-class vectors, shape (K, D).

        Args:
            similarity_gradient: The loss's gradient with respect to `similarities`, shape (N,).
            attention_gradient: The gradient of its terms that read `attention` directly, shape (N, K). It is
                overwritten.
        """
        product_gradient = similarity_gradient.masked_fill(self._unclamped_similarities > 1, 0)
        if self._normalize:
            # The gradient of s = f·v′ / |v′| with respect to v′ is f / |v′| − s·v′ / |v′|².
            product_gradient.div_(self._norms)
            radial_gradient = self._rebalanced * (product_gradient * self.similarities / self._norms).unsqueeze(1)
            attention_gradient.sub_(multiply_matrices(radial_gradient, self._hyper_classes.T))
        attention_gradient.addr_(product_gradient, self._hyper_class_products)

        # Through the softmax, a gradient g becomes a∘g − a·Σ(a∘g).
        logit_gradient = attention_gradient.mul_(self.attention)
        logit_gradient.addcmul_(self.attention, logit_gradient.sum(1, keepdim=True), value=-1)
        gradient = multiply_matrices(logit_gradient.T, self._prototypes)

        # The vectors q also enter v′ as the values of the attention.
        gradient.addr_(self.attention.T.mv(product_gradient), self._embedding, beta=self._attention_scale)
        if self._normalize:
            gradient.addmm_(self.attention.T, radial_gradient, alpha=-1)
        return gradient


def differentiate_reallocation_loss(attention: Tensor, bank_sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Compute the class re-allocation (CRA) loss of Eq. 7, a load-balancing loss as in mixtures of experts.

    For each bank and hyper-class vector, the fraction of prototypes that attend most to that vector is multiplied by
    the mean attention on it. The loss is the sum of these products.

    Args:
        attention: Shape (N, K), with the prototypes ordered by bank.
        bank_sizes: The number of prototypes in each bank.

    Returns:
        The loss, a scalar, and its gradient with respect to `attention`, shape (N, K).
    """
    # The fractions are piecewise constant, so the loss is linear in the attention. In a bank of n prototypes, each has
    # the same coefficients: the top-1 counts, divided by n².
    coefficient_blocks = []
    for top1_indices in _find_row_maxima(attention).split_with_sizes(bank_sizes):
        bank_size = top1_indices.numel()
        top1_counts = top1_indices.bincount(minlength=attention.shape[1]).to(attention.dtype)
        coefficient_blocks.append(top1_counts.div_(max(1, bank_size) ** 2).expand(bank_size, -1))
    gradient = torch.cat(coefficient_blocks)
    return gradient.flatten().dot(attention.flatten()), gradient


def _find_row_maxima(matrix: Tensor) -> Tensor:
    """Return the index of the first maximum of each row. NumPy's kernel is vectorized, and 8 times as fast."""
    if matrix.is_cpu:
        return torch.from_numpy(matrix.numpy(force=True).argmax(1))
    return matrix.argmax(1)
