"""ADAPT: backpropagation-free adaptation by Gaussian alignment, in its online variant."""

from typing import override

import torch
from torch import Tensor

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.cache import PriorityCache
from ltta.methods.components.entropy import ViewAggregate, aggregate_confident_views
from ltta.methods.components.gaussian import GaussianDiscriminant, RunningScatterMatrix, compute_ridge_precision
from ltta.settings.option_types import Positive

_CACHE_CAPACITY = 16
_TEXT_WEIGHT = 0.1


class ADAPT(Method):
    """Rescales the zero-shot logits by Gaussians fitted to an entropy-ranked cache, and by similarity to that cache.

    Zhang et al., "Backpropagation-Free Test-Time Adaptation via Probabilistic Gaussian Alignment", NeurIPS 2025.

    Args:
        task: The classification problem.
        softness: Temperature of the rescaling. Higher values keep the logits closer to zero-shot.
        stale_vote: Query the cache with the last inserted image instead of the current one. The official code does so,
            because it recomputes the similarities only after an insertion.

    Attributes:
        means: Class means, which start as the text embeddings, shape (C, D).
        confidences: Each cache entry's probability for its pseudo-label, shape (C, capacity).
        weighted_sums: Confidence-weighted sum of each class's cache entries, shape (C, D).
        last_inserted_embedding: Shape (D,).
    """

    needs_float64 = True
    means: Tensor
    confidences: Tensor
    weighted_sums: Tensor
    last_inserted_embedding: Tensor

    def __init__(self, task: Task, softness: Positive, stale_vote: bool) -> None:
        super().__init__(task)
        self.temperature = softness
        self.stale_vote = stale_vote
        self.cache = PriorityCache(self.classes, _CACHE_CAPACITY, self.embed_dim)
        self.scatter = RunningScatterMatrix(self.embed_dim)
        self.discriminant = GaussianDiscriminant(self.text_embeddings)
        self.register_buffer("means", self.text_embeddings.clone())
        self.register_buffer("confidences", torch.zeros_like(self.cache.scores))
        self.register_buffer("weighted_sums", torch.zeros_like(self.text_embeddings))
        self.register_buffer("last_inserted_embedding", torch.zeros(self.embed_dim))

    @override
    def observe(self, batch: Batch) -> None:
        image = self._aggregate_views(batch)
        previous_residuals = self._compute_residuals(image.label)
        slot = self.cache.try_insert(image.label, image.embedding, score=image.entropy)
        if slot is None:
            return
        self.last_inserted_embedding = image.embedding.clone()
        self._update_class_statistics(image, slot)
        self.scatter.replace(removed=previous_residuals, added=self._compute_residuals(image.label))
        self.discriminant.fit(self.means, self._estimate_precision())

    @override
    def predict(self, batch: Batch) -> Tensor:
        image = self._aggregate_views(batch)
        query = self.last_inserted_embedding if self.stale_vote else image.embedding
        cache_weight = self.temperature / (2 * self.scatter.count.clamp_min(1))
        cache_logits = cache_weight * (self.weighted_sums @ query)
        scores = self.discriminant(image.embedding) + cache_logits
        logit_weights = ((scores - scores.max()) / self.temperature).exp()
        return (image.logits * logit_weights)[None]

    def _aggregate_views(self, batch: Batch) -> ViewAggregate:
        views = batch.views[0]
        return aggregate_confident_views(views, self.zero_shot(views))

    def _compute_residuals(self, label: int) -> Tensor:
        return self.cache.get_entries(label) - self.means[label]

    def _update_class_statistics(self, image: ViewAggregate, slot: int) -> None:
        """Update the confidences, weighted sum and mean of the class in whose `slot` the image was inserted."""
        label = image.label
        confidence = image.probabilities[label]
        self.confidences[label, slot] = confidence
        self.weighted_sums[label] = self.confidences[label] @ self.cache.embeddings[label]
        # The image is already in the cache, so it counts twice, as in the official code.
        embedding_sum = self.weighted_sums[label] + confidence * image.embedding
        weight_sum = self.confidences[label].sum() + confidence
        self.means[label] = (embedding_sum / weight_sum).lerp(self.text_embeddings[label], _TEXT_WEIGHT)

    def _estimate_precision(self) -> Tensor:
        sample_count = int(self.scatter.count)
        if sample_count <= 1:
            return torch.eye(self.embed_dim).to(self.means)
        return compute_ridge_precision(self.scatter.compute_centered_scatter(), sample_count)
