"""LAME: Laplacian-adjusted maximum-likelihood estimation, applied to CLIP's logits."""

from typing import Literal, override

import torch
from torch import Tensor

from ltta.methods.base import Batch, Method, Task
from ltta.settings.option_types import Count

_MAX_ITERATIONS = 100
# The convergence check takes as long as an iteration.
_ITERATIONS_PER_CHECK = 4
_TOLERANCE = 1e-5
_LOG_EPSILON = 1e-10
_MIN_RBF_DENOMINATOR = 1e-12


class LAME(Method):
    """Corrects a batch's predictions so that similar images tend to get the same class.

    Boudiaf et al., "Parameter-free Online Test-time Adaptation", CVPR 2022.

    Args:
        task: The classification problem.
        kernel: The affinity between images: "rbf", "knn" or "linear".
        neighbours: Number of nearest neighbors, for "knn" and for the bandwidth of "rbf".
        batch_size: Number of images per batch.
    """

    looks_ahead = True
    learns = False

    def __init__(
        self, task: Task, kernel: Literal["rbf", "knn", "linear"], neighbours: Count, batch_size: Count
    ) -> None:
        super().__init__(task)
        self.kernel = kernel
        self.neighbor_count = neighbours
        self.batch_size = batch_size

    @override
    def predict(self, batch: Batch) -> Tensor:
        embeddings = batch.views[:, 0]
        probabilities = self.zero_shot(embeddings).softmax(1)
        return _optimize_assignments(probabilities, self._compute_affinity_matrix(embeddings))

    def _compute_affinity_matrix(self, embeddings: Tensor) -> Tensor:
        cosines = embeddings @ embeddings.T
        if self.kernel == "linear":
            return cosines
        squared_distances = (2 - 2 * cosines).clamp_min(0).fill_diagonal_(0)
        if self.kernel == "knn":
            return _compute_knn_affinities(squared_distances, self.neighbor_count)
        return _compute_rbf_affinities(squared_distances, self.neighbor_count)


def _compute_knn_affinities(squared_distances: Tensor, neighbor_count: int) -> Tensor:
    """Return a binary matrix whose rows mark each image's nearest neighbors, excluding the image itself."""
    count_with_self = min(neighbor_count + 1, len(squared_distances))
    neighbor_indices = squared_distances.topk(count_with_self, largest=False).indices[:, 1:]
    return torch.zeros_like(squared_distances).scatter_(1, neighbor_indices, 1)


def _compute_rbf_affinities(squared_distances: Tensor, neighbor_count: int) -> Tensor:
    """Return a Gaussian kernel matrix, with the mean distance to the k-th nearest neighbor as the bandwidth."""
    # Here an image counts as its own first neighbor.
    neighbor_rank = min(neighbor_count, len(squared_distances))
    bandwidth = squared_distances.kthvalue(neighbor_rank).values.sqrt().mean()
    return torch.exp(-squared_distances / (2 * bandwidth.square()).clamp_min(_MIN_RBF_DENOMINATOR))


def _optimize_assignments(probabilities: Tensor, affinity_matrix: Tensor) -> Tensor:
    """Iterate Y ← softmax(ln p + WY) from Y = p until no element of Y changes by more than `_TOLERANCE`.

    The official code iterates until its energy stops changing in float32. That finds the same fixed point, but the
    energy takes longer to compute than an iteration.

    Args:
        probabilities: The zero-shot probabilities p, shape (N, C).
        affinity_matrix: W, shape (N, N).

    Returns:
        The logits of the final Y, shape (N, C).
    """
    unary_terms = probabilities.add(_LOG_EPSILON).log_()
    assignments = probabilities
    for _ in range(_MAX_ITERATIONS // _ITERATIONS_PER_CHECK):
        for _ in range(_ITERATIONS_PER_CHECK):
            previous_assignments = assignments
            logits = torch.addmm(unary_terms, affinity_matrix, previous_assignments)
            assignments = logits.softmax(1)
        if (assignments - previous_assignments).abs_().amax().item() <= _TOLERANCE:
            break
    return logits
