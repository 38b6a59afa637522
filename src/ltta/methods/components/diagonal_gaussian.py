"""Class-conditional Gaussians with diagonal covariances.

Squared distances are expanded into matrix products, so no tensor has shape (N, C, D).
"""

from dataclasses import dataclass
from typing import Self

from torch import Tensor
from torch.nn import functional as F

from ltta.methods.components.assignments import compute_class_means
from ltta.utils.ops import linear

# The variance is zero if each class has only one distinct image.
_MIN_VARIANCE = 1e-7


@dataclass(frozen=True)
class DiagonalGaussians:
    """One Gaussian per class.

    Attributes:
        means: Shape (C, D).
        variances: Shape (C, D), or (D,) if all classes share them.
    """

    means: Tensor
    variances: Tensor

    @classmethod
    def create_isotropic(cls, means: Tensor) -> Self:
        """Return Gaussians around `means`, shape (C, D), with a variance of 1/D in every dimension."""
        embed_dim = means.shape[1]
        return cls(means, means.new_full((embed_dim,), 1 / embed_dim))

    def compute_log_likelihoods(self, embeddings: Tensor) -> Tensor:
        """Map `embeddings`, shape (N, D), to log densities of shape (N, C), up to a term shared by all classes."""
        variances = self.variances.clamp_min(_MIN_VARIANCE)
        weight = self.means / variances
        log_likelihoods = linear(embeddings, weight).sub_((weight * self.means).sum(1), alpha=0.5)
        if variances.ndim == 2:
            quadratic_terms = linear(embeddings.square(), variances.reciprocal())
            log_likelihoods.sub_(quadratic_terms.add_(variances.log().sum(1)), alpha=0.5)
        return log_likelihoods


class SharedVarianceEstimator:
    """Fits Gaussians with one diagonal covariance for all classes to fixed `embeddings`, shape (N, D)."""

    def __init__(self, embeddings: Tensor) -> None:
        self._embeddings = embeddings
        self._second_moments = embeddings.square().mean(0)

    def fit(self, assignments: Tensor, means: Tensor | None = None) -> DiagonalGaussians:
        """Estimate the variances about the class means.

        Args:
            assignments: Positive, shape (N, C). Each row sums to 1.
            means: Shape (C, D). Defaults to the L2-normalized weighted means of the embeddings.
        """
        sample_means = compute_class_means(self._embeddings, assignments)
        if means is None:
            means = F.normalize(sample_means)
        variances = self._second_moments + assignments.mean(0) @ (means * (means - 2 * sample_means))
        return DiagonalGaussians(means, variances)
