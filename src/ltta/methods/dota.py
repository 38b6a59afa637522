"""DOTA: online Gaussian discriminant analysis with zero-shot soft labels."""

from typing import override

import psutil
import torch
from torch import Tensor

from ltta.errors import UserError
from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import select_confident_views
from ltta.settings.option_types import Fraction, NonNegative

_INITIAL_MEAN = 0.001
_INITIAL_VARIANCE = 0.002
_MAX_MEMORY_FRACTION = 0.8


class DOTA(Method):
    """Fits one Gaussian per class to the stream, and adds their discriminant to the zero-shot logits.

    Each image is predicted before it updates the Gaussians.

    Han et al., "DOTA: Distributional Test-Time Adaptation of Vision-Language Models", NeurIPS 2025.

    Args:
        task: The classification problem.
        rho: Growth rate of the discriminant's weight with the number of images per class.
        eta: Maximum of that weight.
        epsilon: Shrinkage of the covariance toward the identity.

    Attributes:
        means: Class means, shape (C, D).
        soft_counts: One plus the sum of each class's soft labels, shape (C,).
        scatters: Scatter matrices, shape (C, D, D). Only the class mean of `scatters / soft_counts` is used, but each
            image changes every count, so that mean cannot be updated without them.

    Raises:
        UserError: If the scatter matrices do not fit in memory.
    """

    # `conclude` updates the Gaussians, which is all that DOTA learns. It has no class prior.
    ablatable_stages = frozenset()
    means: Tensor
    soft_counts: Tensor
    scatters: Tensor

    def __init__(self, task: Task, rho: NonNegative, eta: NonNegative, epsilon: Fraction) -> None:
        super().__init__(task)
        _check_memory(self.classes, self.embed_dim)
        self.rho = rho
        self.eta = eta
        self.epsilon = epsilon
        initial_scatter = _INITIAL_VARIANCE * torch.eye(self.embed_dim)
        self.register_buffer("means", torch.full_like(self.text_embeddings, _INITIAL_MEAN))
        self.register_buffer("soft_counts", torch.ones(self.classes))
        self.register_buffer("scatters", initial_scatter.repeat(self.classes, 1, 1))

    @override
    def predict(self, batch: Batch) -> Tensor:
        views = self._get_confident_views(batch)
        embedding = views.mean(0)
        discriminant_weight = (self.rho * self.soft_counts.mean() / len(views)).clamp(max=self.eta)
        logits = self.zero_shot(embedding) + discriminant_weight * self._compute_discriminant(embedding)
        return logits[None]

    @override
    def conclude(self, batch: Batch, logits: Tensor) -> None:
        views = self._get_confident_views(batch)
        soft_labels = self.zero_shot(views).softmax(1).T  # (C, confident views)
        residuals = views - self.means[:, None]  # (C, confident views, D)
        weighted_residuals = soft_labels[..., None] * residuals
        self.scatters.baddbmm_(weighted_residuals.transpose(1, 2), residuals)
        self.soft_counts += soft_labels.sum(1)
        self.means += weighted_residuals.sum(1) / self.soft_counts[:, None]

    def _get_confident_views(self, batch: Batch) -> Tensor:
        views = batch.views[0]
        return views[select_confident_views(self.zero_shot(views))]

    def _compute_shared_covariance(self) -> Tensor:
        """Return the unweighted mean of the class covariances, shrunk toward the identity."""
        scatter_weights = (1 - self.epsilon) / self.classes / self.soft_counts
        covariance = (scatter_weights @ self.scatters.flatten(1)).view(self.embed_dim, self.embed_dim)
        covariance.diagonal().add_(self.epsilon)
        return covariance

    def _compute_discriminant(self, embedding: Tensor) -> Tensor:
        """Return fᵀΣ⁻¹μ − ½ μᵀΣ⁻¹μ for embedding f and each class mean μ, shape (C,)."""
        # With Σ = LLᵀ, both terms are dot products of the whitened vectors L⁻¹f and L⁻¹μ.
        cholesky_factor = torch.linalg.cholesky(self._compute_shared_covariance())
        columns = torch.cat([embedding[None], self.means]).T
        whitened = torch.linalg.solve_triangular(cholesky_factor, columns, upper=False)
        whitened_embedding = whitened[:, 0]
        whitened_means = whitened[:, 1:]
        return whitened_embedding @ whitened_means - 0.5 * whitened_means.square().sum(0)


def _check_memory(num_classes: int, embed_dim: int) -> None:
    scatter_bytes = torch.float32.itemsize * num_classes * embed_dim**2
    # Saving a checkpoint makes a second copy.
    required_bytes = 2 * scatter_bytes
    if required_bytes > _MAX_MEMORY_FRACTION * psutil.virtual_memory().total:
        raise UserError(f"DOTA needs {required_bytes / 1e9:.0f} GB for {num_classes:,} classes. Use another method.")
