"""OGA: online Gaussian adaptation."""

from typing import override

import torch
from torch import Tensor

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.cache import PriorityCache
from ltta.methods.components.entropy import entropy
from ltta.methods.components.gaussian import (
    GaussianDiscriminant,
    RunningScatterMatrix,
    compute_ridge_precision,
    invert_covariance,
)
from ltta.settings.option_types import Count, NonNegative

_MIN_ENTRIES_FOR_MEAN = 2
_MIN_ENTRIES_FOR_COVARIANCE = 3
_MAX_RIDGE_ENTRIES_PER_DIMENSION = 4


class OGA(Method):
    """Fits class Gaussians to an entropy-ranked cache, and uses the zero-shot prediction as their prior.

    The cache is updated with the full batch before the prediction.

    Fuchs, Zanella and De Vleeschouwer, "Online Gaussian Test-Time Adaptation of Vision-Language Models",
    arXiv:2501.04352, 2025.

    Args:
        task: The classification problem.
        tau: Weight of the Gaussian log-likelihood.
        capacity: Cache entries per class.
        batch_size: Number of images per batch.

    Attributes:
        means: Class means, which start as the text embeddings, shape (C, D).
    """

    looks_ahead = True
    needs_float64 = True
    means: Tensor

    def __init__(self, task: Task, tau: NonNegative, capacity: Count, batch_size: Count) -> None:
        super().__init__(task)
        self.tau = tau
        self.capacity = capacity
        self.batch_size = batch_size
        self.cache = PriorityCache(self.classes, capacity, self.embed_dim)
        self.scatter = RunningScatterMatrix(self.embed_dim)
        self.discriminant = GaussianDiscriminant(self.text_embeddings)
        self.register_buffer("means", self.text_embeddings.clone())

    @override
    def observe(self, batch: Batch) -> None:
        embeddings = batch.views[:, 0]
        logits = self.zero_shot(embeddings)
        pseudo_labels = logits.argmax(1)
        affected_classes = pseudo_labels.unique()
        previous_residuals = self._compute_residuals(affected_classes)
        cache_changed = self._update_cache(embeddings, pseudo_labels, entropy(logits))
        if not cache_changed:
            return
        entry_counts = self.cache.filled.sum(1)
        self._update_means(affected_classes, entry_counts)
        self.scatter.replace(removed=previous_residuals, added=self._compute_residuals(affected_classes))
        self.discriminant.fit(self.means, self._estimate_precision(entry_counts))

    @override
    def predict(self, batch: Batch) -> Tensor:
        embeddings = batch.views[:, 0]
        return self.zero_shot(embeddings) + self.tau * self.discriminant(embeddings)

    def _update_cache(self, embeddings: Tensor, pseudo_labels: Tensor, entropies: Tensor) -> bool:
        """Try to insert each image, and return whether any was inserted."""
        cache_changed = False
        for label, embedding, score in zip(pseudo_labels.tolist(), embeddings, entropies.tolist(), strict=True):
            if self.cache.try_insert(label, embedding, score) is not None:
                cache_changed = True
        return cache_changed

    def _update_means(self, class_indices: Tensor, entry_counts: Tensor) -> None:
        class_indices = class_indices[entry_counts[class_indices] >= _MIN_ENTRIES_FOR_MEAN]
        # The official code divides by the capacity, not the count, which shrinks the means of partly filled classes.
        self.means[class_indices] = self.cache.embeddings[class_indices].sum(1) / self.capacity

    def _compute_residuals(self, class_indices: Tensor) -> Tensor:
        """Return the cached embeddings of these classes minus their class means, shape (entries, D)."""
        residuals = self.cache.embeddings[class_indices] - self.means[class_indices, None]
        return residuals[self.cache.filled[class_indices]]

    def _estimate_precision(self, entry_counts: Tensor) -> Tensor:
        if int(entry_counts.max()) < _MIN_ENTRIES_FOR_COVARIANCE:
            return self.embed_dim * torch.eye(self.embed_dim, device=self.device)
        scatter = self.scatter.compute_centered_scatter()
        sample_count = int(entry_counts.sum())
        if sample_count <= _MAX_RIDGE_ENTRIES_PER_DIMENSION * self.embed_dim:
            return compute_ridge_precision(scatter, sample_count)
        return invert_covariance(scatter / (sample_count - 1))
