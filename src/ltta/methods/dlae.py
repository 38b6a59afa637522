"""DLAE: DPE with dynamic logit adjustment and cache exploration."""

import math
from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Task
from ltta.methods.components.entropy import ViewAggregate, aggregate_confident_views
from ltta.methods.dpe import DPE
from ltta.settings.option_types import NonNegative

# Aging is exponential, so the scores would otherwise overflow on a long stream.
_MAX_SCORE = 1e6


class DLAE(DPE):
    """DPE that scales down the logits of frequently predicted classes, and ages stale cache entries.

    Wu et al., "Dynamic Logits Adjustment and Exploration for Test-Time Adaptation in Vision Language Models",
    CVPR 2026.

    Args:
        task: The classification problem.
        damping: Strength of the scaling of frequently predicted classes.
        switch_bonus: How much to lower the cache score of an image whose pseudo-label the scaling changed.
        ageing: Exponential growth rate, per image, of the scores of stale cache entries.
        alpha: As in `DPE`.
        beta: As in `DPE`.
        lr: As in `DPE`.
        align: As in `DPE`.
        evolve_below: As in `DPE`.
        pool_output: As in `DPE`.

    Attributes:
        label_counts: One plus the number of images with each pseudo-label, shape (C,).
        mean_confidences: Mean probability of each pseudo-label over its images, shape (C,).
        timestamps: Stream index at which each cache entry was inserted or last aged, shape (C, capacity).
        logit_weights: The factors on the latest image's logits, shape (C,).
    """

    # `observe` updates the class statistics as well as the cache.
    ablatable_stages = frozenset()
    label_counts: Tensor
    mean_confidences: Tensor
    timestamps: Tensor
    logit_weights: Tensor

    def __init__(
        self,
        task: Task,
        damping: NonNegative,
        switch_bonus: NonNegative,
        ageing: NonNegative,
        *,
        alpha: NonNegative,
        beta: NonNegative,
        lr: NonNegative,
        align: NonNegative,
        evolve_below: NonNegative,
        pool_output: bool,
    ) -> None:
        super().__init__(
            task,
            alpha=alpha,
            beta=beta,
            lr=lr,
            align=align,
            evolve_below=evolve_below,
            pool_output=pool_output,
            balance="none",
        )
        self.damping = damping
        self.switch_bonus = switch_bonus
        self.aging_rate = ageing
        self.register_buffer("label_counts", torch.ones(self.classes))
        self.register_buffer("mean_confidences", torch.zeros(self.classes))
        self.register_buffer("timestamps", torch.zeros_like(self.cache.scores))
        self.register_buffer("logit_weights", torch.ones(self.classes))

    @override
    def observe(self, batch: Batch) -> None:
        views = batch.views[0]
        logits = self._compute_text_logits(views)
        unweighted_image = aggregate_confident_views(views, logits)
        self.logit_weights = self._compute_logit_weights(unweighted_image)
        image = aggregate_confident_views(views, logits * self.logit_weights)

        stream_index = self.label_counts.sum() - self.classes
        self._update_class_statistics(image)
        if self.cache.filled[image.label].all():
            self._apply_aging(image.label, stream_index)
        score = self._compute_cache_score(image, unweighted_label=unweighted_image.label)
        slot = self._update_cache(image, score)
        if slot is not None:
            self.timestamps[image.label, slot] = stream_index

    def _compute_logit_weights(self, image: ViewAggregate) -> Tensor:
        """Return the per-class factors on the logits, shape (C,).

        They multiply the logits, so their effect depends on the logits' absolute level. They also scale down classes
        that are predicted often because they really are frequent.
        """
        confidence_gap = image.probabilities[image.label] - self.mean_confidences[image.label]
        return torch.exp(-self.damping * (1 - confidence_gap) * self.label_counts / self.label_counts.sum())

    def _update_class_statistics(self, image: ViewAggregate) -> None:
        label = image.label
        confidence_gap = image.probabilities[label] - self.mean_confidences[label]
        self.mean_confidences[label] += confidence_gap / self.label_counts[label]
        self.label_counts[label] += 1

    def _compute_cache_score(self, image: ViewAggregate, unweighted_label: int) -> float:
        """Return the image's entropy, lowered if the logit weights changed its pseudo-label to a similar class."""
        if image.label == unweighted_label:
            return image.entropy
        prototypes = self.text_prototypes
        similarity = F.cosine_similarity(prototypes[image.label], prototypes[unweighted_label], dim=0).item()
        return image.entropy * math.exp(-self.switch_bonus * similarity)

    def _apply_aging(self, label: int, stream_index: Tensor) -> None:
        """Raise the scores of the entries that the text prototype has moved away from, so they are replaced sooner."""
        entries = self.cache.embeddings[label]
        current_cosines = entries @ F.normalize(self.text_prototypes[label], dim=0)
        initial_cosines = entries @ self.text_embeddings[label]
        is_stale = current_cosines < initial_cosines

        scores = self.cache.scores[label]
        timestamps = self.timestamps[label]
        ages = stream_index - timestamps[is_stale]
        growth_factors = (self.aging_rate * ages).exp().clamp(max=_MAX_SCORE)
        scores[is_stale] = (scores[is_stale] * growth_factors).clamp(max=_MAX_SCORE)
        timestamps[is_stale] = stream_index

    @override
    def _get_training_logit_weights(self) -> Tensor:
        return self.logit_weights

    @override
    def _compute_output_logit_weights(self, views: Tensor, logits: Tensor) -> Tensor:
        return self._compute_logit_weights(aggregate_confident_views(views, logits))
