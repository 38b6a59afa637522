"""Step 1: whitening of embeddings by their within-class covariance."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.utils.ops import linear, segment_sum

# Shrinks each class mean toward the center, so that a class with few images explains little of the variance.
_MEAN_PSEUDO_COUNT = 6
_MIN_VARIANCE = 1e-8
_MIN_NORM = 1e-4


@dataclass(frozen=True, kw_only=True)
class Whitening:
    """An affine map of one encoder's embeddings that suppresses within-class variation.

    Attributes:
        center: Shape (D_e,).
        matrix: Inverse Cholesky factor of the shrunk within-class covariance, shape (D_e, D_e).
    """

    center: Tensor
    matrix: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Center, whiten and L2-normalize `embeddings` of shape (N, D_e)."""
        return F.normalize(linear(embeddings - self.center, self.matrix), eps=_MIN_NORM)


def fit_whitening(embeddings: Tensor, labels: Tensor, shrinkage: float) -> Whitening:
    """Fit a whitening to one encoder's embeddings.

    Args:
        embeddings: Shape (N, D_e).
        labels: Class indices, shape (N,).
        shrinkage: Weight of the identity that is added to the covariance, which is scaled to a mean variance of 1.
            The weight increases further when there are few images per dimension.
    """
    num_images, embed_dim = embeddings.shape
    class_counts = labels.bincount()

    # Classes contribute about equally to the center, whatever their size.
    image_weights = F.normalize(1 / (class_counts[labels] + 1), p=1, dim=0)
    center = image_weights @ embeddings

    scatter = _compute_within_class_scatter(embeddings - center, labels, class_counts)
    mean_variance = scatter.diagonal().mean().clamp_min(_MIN_VARIANCE)
    identity = torch.eye(embed_dim, device=embeddings.device)
    covariance = scatter / mean_variance + shrinkage * (1 + embed_dim / num_images) * identity

    cholesky_factor = torch.linalg.cholesky(covariance)
    return Whitening(center=center, matrix=torch.linalg.solve_triangular(cholesky_factor, identity, upper=False))


def _compute_within_class_scatter(centered_embeddings: Tensor, labels: Tensor, class_counts: Tensor) -> Tensor:
    """Return the total scatter minus the between-class scatter, shape (D_e, D_e)."""
    class_sums = segment_sum(centered_embeddings, labels, len(class_counts))
    scaled_class_sums = class_sums / (class_counts[:, None] + _MEAN_PSEUDO_COUNT).sqrt()
    return _compute_scatter(centered_embeddings) - _compute_scatter(scaled_class_sums)


def _compute_scatter(rows: Tensor) -> Tensor:
    """Return `rows.T @ rows`."""
    columns = rows.T.contiguous()
    return linear(columns, columns)
