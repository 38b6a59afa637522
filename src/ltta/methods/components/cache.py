"""The entropy-ranked cache of TDA and its successors."""

import math

import torch
from torch import Tensor, nn


class PriorityCache(nn.Module):
    """Keeps, for each class, the `capacity` embeddings with the lowest scores so far.

    Attributes:
        embeddings: Shape (C, capacity, D). Empty slots hold zeros.
        scores: Shape (C, capacity). Empty slots hold zeros.
        filled: Mask of the occupied slots, shape (C, capacity).
    """

    embeddings: Tensor
    scores: Tensor
    filled: Tensor

    def __init__(self, num_classes: int, capacity: int, embed_dim: int) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(num_classes, capacity, embed_dim))
        self.register_buffer("scores", torch.zeros(num_classes, capacity))
        self.register_buffer("filled", torch.zeros(num_classes, capacity, dtype=torch.bool))

    def try_insert(self, label: int, embedding: Tensor, score: float) -> int | None:
        """Store `embedding` in an empty slot of class `label`, or else replace the entry with the highest score.

        Returns:
            The slot's index, or None if the class is full and no entry has a strictly higher score.
        """
        highest_score, highest_index = self.scores[label].where(self.filled[label], math.inf).max(0)
        if score >= highest_score.item():
            return None
        slot = int(highest_index)
        self.embeddings[label, slot] = embedding
        self.scores[label, slot] = score
        self.filled[label, slot] = True
        return slot

    def get_entries(self, label: int) -> Tensor:
        """Return the cached embeddings of class `label`, shape (entries, D)."""
        return self.embeddings[label][self.filled[label]]
