"""Soft assignments of images to classes, and the class statistics that they weight."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.utils.ops import linear

# Smaller probabilities lead to subnormal numbers, which are slow, and to classes with a total weight of zero.
_MIN_LOG_PROBABILITY = -60.0
_CONFIDENT_IMAGE_COUNT = 8


def compute_assignments(logits: Tensor) -> Tensor:
    """Return the softmax of `logits`, shape (N, C), with every probability strictly positive."""
    return (logits - logits.amax(1, keepdim=True)).clamp_min_(_MIN_LOG_PROBABILITY).softmax(1)


def count_predictions(assignments: Tensor) -> Tensor:
    """Count the rows of `assignments`, shape (N, C), whose maximum is at each class. Returns shape (C,)."""
    return assignments.max(1).indices.bincount(minlength=assignments.shape[1]).to(assignments.dtype)


def compute_class_means(embeddings: Tensor, weights: Tensor) -> Tensor:
    """Average `embeddings`, shape (N, D), with each column of the positive `weights`, shape (N, C), to shape (C, D)."""
    return linear(weights.T, embeddings.T).div_(weights.sum(0)[:, None])


def compute_confident_means(embeddings: Tensor, probabilities: Tensor) -> Tensor:
    """Compute the probability-weighted mean of the 8 most probable images of each class.

    Args:
        embeddings: Shape (N, D).
        probabilities: Positive, shape (N, C).

    Returns:
        The L2-normalized means, shape (C, D).
    """
    weights, indices = torch.topk(probabilities.T, min(_CONFIDENT_IMAGE_COUNT, len(embeddings)))
    return F.normalize(F.embedding_bag(indices, embeddings, mode="sum", per_sample_weights=weights / weights[:, :1]))
