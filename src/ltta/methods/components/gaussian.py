"""Gaussian discriminant analysis with one covariance shared by all classes."""

import torch
from torch import Tensor, nn

from ltta.utils.ops import linear


class GaussianDiscriminant(nn.Module):
    """Computes fᵀPμ − ½ μᵀPμ, the log density of embedding f under each class, up to a term shared by all classes.

    Args:
        means: Initial class means μ, shape (C, D). The initial precision P is D·I.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, means: Tensor) -> None:
        super().__init__()
        num_classes, embed_dim = means.shape
        self.register_buffer("weight", torch.zeros_like(means))
        self.register_buffer("bias", torch.zeros(num_classes))
        self.fit(means, embed_dim * torch.eye(embed_dim))

    def fit(self, means: Tensor, precision: Tensor) -> None:
        """Set the class `means`, shape (C, D), and the shared `precision`, shape (D, D)."""
        self.weight = linear(means, precision)
        self.bias = -0.5 * (self.weight * means).sum(1)

    def forward(self, embeddings: Tensor) -> Tensor:
        """Map embeddings of shape (..., D) to logits of shape (..., C)."""
        return embeddings @ self.weight.T + self.bias


def invert_covariance(covariance: Tensor) -> Tensor:
    """Invert a covariance matrix, or return its pseudo-inverse if it is not positive definite."""
    # A Cholesky factorization is several times faster than the pseudo-inverse.
    cholesky_factor, error_code = torch.linalg.cholesky_ex(covariance)
    if error_code:
        return torch.linalg.pinv(covariance, hermitian=True)
    identity = torch.eye(len(covariance), device=covariance.device)
    inverse_factor = torch.linalg.solve_triangular(cholesky_factor.T, identity, upper=True)
    return linear(inverse_factor, inverse_factor)


def compute_ridge_precision(scatter: Tensor, sample_count: int) -> Tensor:
    """Compute the ridge estimate of the precision, D·((n − 1)Σ + tr(Σ)·I)⁻¹.

    Args:
        scatter: The centered scatter matrix (n − 1)Σ, shape (D, D).
        sample_count: n, at least 2.
    """
    embed_dim = len(scatter)
    covariance_trace = scatter.diagonal().sum() / (sample_count - 1)
    regularized_scatter = scatter.clone()
    regularized_scatter.diagonal().add_(covariance_trace)
    return embed_dim * invert_covariance(regularized_scatter)


class RunningScatterMatrix(nn.Module):
    """The scatter matrix of a set of vectors that supports insertion and removal.

    The sums are float64, so that rounding errors from removed vectors do not accumulate.

    Attributes:
        outer_product_sum: Shape (D, D).
        vector_sum: Shape (D,).
        count: Number of vectors in the set.
    """

    outer_product_sum: Tensor
    vector_sum: Tensor
    count: Tensor

    def __init__(self, embed_dim: int) -> None:
        super().__init__()
        self.register_buffer("outer_product_sum", torch.zeros(embed_dim, embed_dim, dtype=torch.float64))
        self.register_buffer("vector_sum", torch.zeros(embed_dim, dtype=torch.float64))
        self.register_buffer("count", torch.zeros((), dtype=torch.long))

    def replace(self, removed: Tensor, added: Tensor) -> None:
        """Remove the rows of `removed` from the set, and insert the rows of `added`."""
        vectors = torch.cat([removed, added]).double()
        signed_vectors = torch.cat([-removed, added]).double()
        self.outer_product_sum.addmm_(signed_vectors.T, vectors)
        self.vector_sum += signed_vectors.sum(0)
        self.count += len(added) - len(removed)

    def compute_centered_scatter(self) -> Tensor:
        """Return the float32 scatter matrix about the mean of the set, shape (D, D)."""
        scatter = torch.addr(self.outer_product_sum, self.vector_sum, self.vector_sum, alpha=-1 / int(self.count))
        return scatter.float()
