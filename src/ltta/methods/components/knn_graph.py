"""Nearest-neighbor search and a sparse affinity graph, without an N × N matrix."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.utils.batching import iterate_slices
from ltta.utils.ops import linear

# Limits the size of one block of the similarity matrix.
_MAX_SIMILARITY_ELEMENTS = 2**23


class Neighbors(NamedTuple):
    """The nearest references of each query, most similar first.

    Attributes:
        similarities: Dot products, shape (N, k).
        indices: Indices into the references, shape (N, k).
    """

    similarities: Tensor
    indices: Tensor


def find_neighbors(queries: Tensor, references: Tensor, neighbor_count: int, exclude_self: bool = False) -> Neighbors:
    """Find the references that have the largest dot products with each query.

    Args:
        queries: Shape (N, D), with N at least 1.
        references: Shape (M, D), with M at least 1.
        neighbor_count: The maximum k. It is reduced to the number of candidates.
        exclude_self: Whether `queries` and `references` are the same rows, and a row must not match itself.
    """
    neighbor_count = min(neighbor_count, len(references) - exclude_self)
    similarity_blocks = []
    index_blocks = []
    for rows in iterate_slices(len(queries), max(1, _MAX_SIMILARITY_ELEMENTS // len(references))):
        similarities = linear(queries[rows], references)
        if exclude_self:
            similarities.diagonal(offset=rows.start).fill_(-torch.inf)
        top_similarities, top_indices = similarities.topk(neighbor_count)
        similarity_blocks.append(top_similarities)
        index_blocks.append(top_indices)
    return Neighbors(torch.cat(similarity_blocks), torch.cat(index_blocks))


class KnnGraph:
    """The affinity matrix (W + Wᵀ) / 2k, where row i of W has the cosines between image i and its k nearest neighbors.

    Args:
        embeddings: L2-normalized, shape (N, D).
        neighbor_count: k. It is reduced to N − 1 if there are too few images.
    """

    def __init__(self, embeddings: Tensor, neighbor_count: int) -> None:
        self._embeddings = embeddings
        self._neighbor_count = neighbor_count
        similarities, neighbor_indices = find_neighbors(embeddings, embeddings, neighbor_count, exclude_self=True)
        image_count, edges_per_image = neighbor_indices.shape
        image_indices = torch.arange(image_count, device=embeddings.device)
        sources = image_indices.repeat_interleave(edges_per_image)
        targets = neighbor_indices.flatten()

        # The edges in both directions, in compressed sparse row layout.
        rows, edge_order = torch.cat([sources, targets]).sort(stable=True)
        self._row_offsets = torch.searchsorted(rows, image_indices)
        self._columns = torch.cat([targets, sources])[edge_order]
        self._weights = similarities.flatten().repeat(2)[edge_order] / (2 * max(1, edges_per_image))

    def propagate(self, values: Tensor) -> Tensor:
        """Multiply the affinity matrix by `values`, shape (N, C)."""
        return F.embedding_bag(self._columns, values, self._row_offsets, mode="sum", per_sample_weights=self._weights)

    def propagate_to(self, queries: Tensor, values: Tensor) -> Tensor:
        """Average the cosine-weighted `values`, shape (N, C), over the neighbors of images that are not in the graph.

        Args:
            queries: L2-normalized embeddings, shape (M, D).
            values: One row per image of the graph.

        Returns:
            Shape (M, C).
        """
        similarities, indices = find_neighbors(queries, self._embeddings, self._neighbor_count)
        return F.embedding_bag(indices, values, mode="sum", per_sample_weights=similarities / indices.shape[1])
