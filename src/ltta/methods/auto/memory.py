"""The memory bank of `auto`: past embeddings, with near-duplicate merging and class-balanced eviction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ltta.utils.ops import linear, segment_sum

UNLABELLED = -1
"""The true label of an image that is not a labelled example."""

OUTLIER = -2
"""The true label of a labelled example that belongs to no listed class."""

NO_DUPLICATE = -1
"""The index that `find_near_duplicates` returns for an embedding without a near-duplicate."""

# Above this cosine similarity, averaged over the encoders, two images are copies or frames of one burst.
_DUPLICATE_COSINE_THRESHOLD = 0.98
# Without this limit, a long burst would inflate its class's prior and attract other images.
_MAX_DUPLICATE_WEIGHT = 20
_MIN_CLASS_WEIGHT = 1e-9
# The fraction of the capacity from which labelled examples cannot evict unlabelled images.
_RESERVED_UNLABELLED_FRACTION = 0.25
_CHUNK_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class MemoryBank:
    """Stored images, one row per image, oldest first.

    Attributes:
        embeddings: Shape (N, D). Each row concatenates one unit embedding per encoder.
        true_labels: The class of each labelled example, or `OUTLIER`, and `UNLABELLED` elsewhere, shape (N,).
        pseudo_labels: The latest predicted class, which groups the rows for eviction, shape (N,). It is C for an
            outlier, and the true class for a labelled example.
        weights: Number of stream images that each row represents, shape (N,).
    """

    embeddings: Tensor
    true_labels: Tensor
    pseudo_labels: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def is_labelled(self) -> Tensor:
        """Boolean mask of the labelled examples, shape (N,)."""
        return self.true_labels != UNLABELLED

    def select(self, rows: Tensor) -> MemoryBank:
        """Return the rows given by a tensor of indices or a Boolean mask."""
        return MemoryBank(
            embeddings=self.embeddings[rows],
            true_labels=self.true_labels[rows],
            pseudo_labels=self.pseudo_labels[rows],
            weights=self.weights[rows],
        )


def concatenate_memory_banks(banks: Sequence[MemoryBank]) -> MemoryBank:
    """Concatenate the rows of one or more memory banks, in order."""
    return MemoryBank(
        embeddings=torch.cat([bank.embeddings for bank in banks]),
        true_labels=torch.cat([bank.true_labels for bank in banks]),
        pseudo_labels=torch.cat([bank.pseudo_labels for bank in banks]),
        weights=torch.cat([bank.weights for bank in banks]),
    )


def find_near_duplicates(
    embeddings: Tensor, references: Tensor, num_encoders: int, query_offset: int | None = None
) -> Tensor:
    """Find the most similar near-duplicate of each embedding in `references`.

    Args:
        embeddings: Shape (N, D). Each row concatenates one unit embedding per encoder.
        references: Shape (M, D), in the same layout.
        num_encoders: Number of embeddings concatenated in each row.
        query_offset: Index of `embeddings[0]` in `references`. If set, each row matches only earlier rows.

    Returns:
        Indices into `references`, shape (N,); `NO_DUPLICATE` where no cosine similarity, averaged over the encoders,
        exceeds `_DUPLICATE_COSINE_THRESHOLD`.
    """
    index_chunks = []
    for start in range(0, len(embeddings), _CHUNK_SIZE):
        summed_cosines = linear(embeddings[start : start + _CHUNK_SIZE], references)
        if query_offset is not None:
            summed_cosines.tril_(diagonal=query_offset + start - 1)
        max_cosines, nearest_indices = summed_cosines.max(1)
        is_duplicate = max_cosines > _DUPLICATE_COSINE_THRESHOLD * num_encoders
        index_chunks.append(torch.where(is_duplicate, nearest_indices, NO_DUPLICATE))
    return torch.cat(index_chunks)


def find_stored_rows(embeddings: Tensor, references: Tensor, num_encoders: int) -> Tensor:
    """Compute `find_near_duplicates`, without a search for the embeddings that are rows of `references`."""
    sorted_keys, order = references[:, 0].sort(stable=True)
    positions = torch.searchsorted(sorted_keys, embeddings[:, 0].contiguous())
    indices = order[positions.clamp_max(len(references) - 1)]
    is_missing = (references[indices] != embeddings).any(1)
    if is_missing.any():
        indices[is_missing] = find_near_duplicates(embeddings[is_missing], references, num_encoders)
    return indices


def merge_near_duplicates(memory: MemoryBank, new_count: int, num_encoders: int) -> MemoryBank:
    """Merge each new row into its nearest earlier near-duplicate, which receives its weight.

    Near-duplicates would otherwise reinforce each other's soft labels. Labelled examples are never removed.

    Args:
        memory: The memory bank, with the new rows last.
        new_count: Number of new rows.
        num_encoders: Number of embeddings concatenated in each row.
    """
    first_new_index = len(memory) - new_count
    duplicate_indices = find_near_duplicates(
        memory.embeddings[first_new_index:], memory.embeddings, num_encoders, query_offset=first_new_index
    )

    # Each row points to the row that it merges into, or to itself if it is retained.
    row_indices = torch.arange(len(memory), device=memory.embeddings.device)
    parent_indices = torch.cat([row_indices[:first_new_index], duplicate_indices])
    is_retained = (parent_indices == NO_DUPLICATE) | memory.is_labelled
    root_indices = _find_roots(torch.where(is_retained, row_indices, parent_indices))

    merged_weights = segment_sum(memory.weights, root_indices, len(memory))
    # The limit applies to merging only: a larger weight that results from eviction is preserved.
    max_weights = memory.weights.clamp_min(_MAX_DUPLICATE_WEIGHT)
    merged = replace(memory, weights=merged_weights.minimum(max_weights))
    return merged.select(root_indices == row_indices)


def _find_roots(parent_indices: Tensor) -> Tensor:
    """Return the root of each node of a forest, by pointer jumping. A root is its own parent."""
    while not torch.equal(parent_indices[parent_indices], parent_indices):
        parent_indices = parent_indices[parent_indices]
    return parent_indices


def evict_to_capacity(memory: MemoryBank, capacity: int) -> MemoryBank:
    """Evict the oldest rows of the largest classes until at most `capacity` rows remain.

    Labelled examples are evicted last, unless they would leave too few rows to estimate the class frequencies from.
    The retained rows of each class are reweighted to preserve its total weight.
    """
    if len(memory) <= capacity:
        return memory

    retained = memory.select(_find_retained_indices(memory, capacity))

    num_classes = int(memory.pseudo_labels.max()) + 1
    original_class_weights = segment_sum(memory.weights, memory.pseudo_labels, num_classes)
    retained_class_weights = segment_sum(retained.weights, retained.pseudo_labels, num_classes)
    class_scales = original_class_weights / retained_class_weights.clamp_min(_MIN_CLASS_WEIGHT)
    return replace(retained, weights=retained.weights * class_scales[retained.pseudo_labels])


def _find_retained_indices(memory: MemoryBank, capacity: int) -> Tensor:
    """Return the indices of the `capacity` rows to retain, in ascending order."""
    labelled_indices = memory.is_labelled.nonzero().squeeze(1)
    unlabelled_indices = (~memory.is_labelled).nonzero().squeeze(1)
    reserved_count = min(len(unlabelled_indices), int(_RESERVED_UNLABELLED_FRACTION * capacity))
    labelled_count = min(len(labelled_indices), capacity - reserved_count)

    # Each group is ranked separately, so that a class with many examples retains unlabelled rows to carry its weight.
    retained_indices = []
    for indices, count in [(labelled_indices, labelled_count), (unlabelled_indices, capacity - labelled_count)]:
        ranks = _compute_recency_ranks(memory.pseudo_labels[indices])
        retained_indices.append(indices[ranks.argsort(stable=True)[:count]])
    return torch.cat(retained_indices).sort().values


def _compute_recency_ranks(labels: Tensor) -> Tensor:
    """Return each row's rank within its class, shape (N,): 1 for the newest row, 2 for the one before, and so on."""
    sorted_positions = labels.argsort(stable=True).argsort()
    class_end_positions = labels.bincount().cumsum(0)
    return class_end_positions[labels] - sorted_positions
