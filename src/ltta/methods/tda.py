"""TDA: a training-free dynamic adapter with a positive and a negative cache."""

from typing import override

import torch
from torch import Tensor, nn

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.cache import PriorityCache
from ltta.methods.components.entropy import (
    ViewAggregate,
    aggregate_confident_views,
    compute_affinity,
    normalize_entropy,
)
from ltta.settings.option_types import NonNegative
from ltta.utils.ops import segment_sum

_POSITIVE_CAPACITY = 3
_NEGATIVE_CAPACITY = 2
_NEGATIVE_ENTROPY_RANGE = (0.2, 0.5)
_NEGATIVE_MASK_THRESHOLD = 0.03
_NEGATIVE_ALPHA = 0.117
_NEGATIVE_BETA = 1.0
_UNASSIGNED_ROW = -1


class KeyValueCache(nn.Module):
    """An entropy-ranked cache whose keys are embeddings and whose values are sets of classes.

    Entries are stored contiguously in order of arrival, so a lookup spends no time on empty slots.

    Args:
        num_classes: Number of classes.
        capacity: Maximum number of entries per pseudo-label.
        embed_dim: Dimension of the keys.
        max_targets: Maximum number of classes in a value.

    Attributes:
        ranking: Assigns the slots by entropy. It stores no embeddings.
        row_by_slot: Each slot's row in `embeddings` and `targets`, or -1, shape (C, capacity).
        row_count: Number of rows in use.
        embeddings: The keys, shape (C * capacity, D).
        targets: The values, padded with the index C, shape (C * capacity, max_targets).
    """

    row_by_slot: Tensor
    row_count: Tensor
    embeddings: Tensor
    targets: Tensor

    def __init__(self, num_classes: int, capacity: int, embed_dim: int, max_targets: int) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.padding_index = num_classes
        self.ranking = PriorityCache(num_classes, capacity, embed_dim=0)
        self.register_buffer("row_by_slot", torch.full((num_classes, capacity), _UNASSIGNED_ROW))
        self.register_buffer("row_count", torch.tensor(0))
        self.register_buffer("embeddings", torch.zeros(num_classes * capacity, embed_dim))
        self.register_buffer("targets", torch.full((num_classes * capacity, max_targets), self.padding_index))

    def try_insert(self, image: ViewAggregate, targets: Tensor) -> None:
        """Store `image` with the class indices `targets`, if its entropy is among the lowest of its pseudo-label."""
        empty_embedding = image.embedding[:0]
        slot = self.ranking.try_insert(image.label, empty_embedding, score=image.entropy)
        if slot is None:
            return
        row = int(self.row_by_slot[image.label, slot])
        if row == _UNASSIGNED_ROW:
            row = int(self.row_count)
            self.row_by_slot[image.label, slot] = row
            self.row_count += 1
        self.embeddings[row] = image.embedding
        self.targets[row] = self.padding_index
        self.targets[row, : len(targets)] = targets

    def forward(self, embedding: Tensor, alpha: float, beta: float) -> Tensor:
        """Sum, for each class, the affinities of `embedding` with the entries that target the class.

        Args:
            embedding: The query, shape (D,).
            alpha: Weight of the affinity.
            beta: Sharpness of the affinity.

        Returns:
            Shape (C,).
        """
        row_count = int(self.row_count)
        targets = self.targets[:row_count]
        affinities = compute_affinity(self.embeddings[:row_count] @ embedding, weight=alpha, sharpness=beta)
        target_affinities = affinities[:, None].expand_as(targets)
        padded_sums = segment_sum(target_affinities.flatten(), targets.flatten(), num_segments=self.num_classes + 1)
        return padded_sums[: self.num_classes]


class TDA(Method):
    """Adds the affinity with cached confident images to the logits, and subtracts that with cached uncertain ones.

    The caches are updated before the prediction, so an image that is inserted matches itself.

    Karmanov et al., "Efficient Test-Time Adaptation of Vision-Language Models", CVPR 2024.

    Args:
        task: The classification problem.
        alpha: Weight of the positive cache's affinity.
        beta: Sharpness of the positive cache's affinity.
    """

    def __init__(self, task: Task, alpha: NonNegative, beta: NonNegative) -> None:
        super().__init__(task)
        self.alpha = alpha
        self.beta = beta
        self.positive_cache = KeyValueCache(self.classes, _POSITIVE_CAPACITY, self.embed_dim, max_targets=1)
        # Probabilities sum to 1, which bounds how many can exceed the threshold.
        max_negative_targets = min(self.classes, int(1 / _NEGATIVE_MASK_THRESHOLD))
        self.negative_cache = KeyValueCache(
            self.classes, _NEGATIVE_CAPACITY, self.embed_dim, max_targets=max_negative_targets
        )
        self._last_batch: Batch | None = None
        self._last_aggregate: ViewAggregate | None = None

    @override
    def observe(self, batch: Batch) -> None:
        image = self._aggregate_views(batch)
        self.positive_cache.try_insert(image, targets=torch.tensor([image.label]))
        min_entropy, max_entropy = _NEGATIVE_ENTROPY_RANGE
        if min_entropy < normalize_entropy(image.entropy, self.classes) < max_entropy:
            # The mask includes the image's own top class.
            negative_mask = (image.probabilities > _NEGATIVE_MASK_THRESHOLD) & (image.probabilities < 1)
            self.negative_cache.try_insert(image, targets=negative_mask.nonzero()[:, 0])

    @override
    def predict(self, batch: Batch) -> Tensor:
        image = self._aggregate_views(batch)
        positive_logits = self.positive_cache(image.embedding, alpha=self.alpha, beta=self.beta)
        negative_logits = self.negative_cache(image.embedding, alpha=_NEGATIVE_ALPHA, beta=_NEGATIVE_BETA)
        return (image.logits + positive_logits - negative_logits)[None]

    def _aggregate_views(self, batch: Batch) -> ViewAggregate:
        """Aggregate the image's confident views, memoized so that `observe` and `predict` share the work."""
        if self._last_aggregate is None or batch is not self._last_batch:
            views = batch.views[0]
            self._last_aggregate = aggregate_confident_views(views, self.zero_shot(views))
            self._last_batch = batch
        return self._last_aggregate
