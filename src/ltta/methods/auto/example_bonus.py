"""The bonus by which labelled examples override zero-shot logits that contradict them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.components.knn_graph import find_neighbors
from ltta.utils.ops import linear

_MIN_SIMILARITY_SCALE = 0.1


class ExampleBonus:
    """Raises the logit of an example's class for similar images, by the amount that zero-shot lacks for the example.

    The weights of the fit are bounded, so without this no number of examples could overturn a confident zero-shot.

    Args:
        embeddings: The memory bank's concatenated embeddings, shape (N, D).
        zero_shot_logits: Shape (N, C).
        true_labels: As in `MemoryBank`, shape (N,).
    """

    def __init__(self, embeddings: Tensor, zero_shot_logits: Tensor, true_labels: Tensor) -> None:
        label_logits = zero_shot_logits.gather(1, true_labels.clamp_min(0)[:, None])[:, 0]
        deficits = zero_shot_logits.amax(1) - label_logits
        is_contradicted = (true_labels >= 0) & (deficits > 0)
        self._labels = true_labels[is_contradicted]
        self._deficits = deficits[is_contradicted]
        self._center = embeddings.mean(0)
        self._directions = F.normalize(embeddings[is_contradicted] - self._center)
        if len(self._labels) > 0:
            # An image that is as similar as the example's nearest other image gets the whole bonus.
            nearest = find_neighbors(self._directions, F.normalize(embeddings - self._center), neighbor_count=2)
            self._directions /= nearest.similarities[:, -1:].clamp_min(_MIN_SIMILARITY_SCALE)

    def add_to_logits(self, embeddings: Tensor, zero_shot_logits: Tensor) -> Tensor:
        """Return the logits, shape (M, C), of images with concatenated `embeddings`, shape (M, D), plus the bonus."""
        if len(self._labels) == 0:
            return zero_shot_logits
        bonuses = self._deficits * linear(F.normalize(embeddings - self._center), self._directions).clamp(0, 1)
        labels = self._labels.expand_as(bonuses)
        return zero_shot_logits + torch.zeros_like(zero_shot_logits).scatter_reduce(1, labels, bonuses, "amax")
