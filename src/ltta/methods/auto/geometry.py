"""Step 1: the whitened feature spaces and the nearest neighbors. Labelled examples do not change them."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ltta.methods.auto.whitening import fit_whitening
from ltta.methods.components.knn_graph import find_neighbors
from ltta.utils.batching import iterate_slices

# By feature space. Without an auxiliary encoder, the second space is the backbone's too.
_SHRINKAGES = (12, 4)
_NEIGHBOR_COUNT = 10
# The (rows, C) tensors of a chunk fit in a CPU's cache, and its neighbors' features take a few megabytes.
_MAX_CHUNK_LOGIT_ELEMENTS = 2**18
_MAX_CHUNK_SIZE = 1024


@dataclass(frozen=True, kw_only=True)
class Neighborhood:
    """The position of M images relative to the memory bank.

    Attributes:
        memory_rows: The images' rows in the memory bank, or None for new images.
        embeddings: One (M, D_e) tensor per feature space, before whitening.
        features: One (M, D_e) tensor of whitened unit vectors per feature space.
        neighbor_indices: The rows of the k nearest neighbors in the first space and then the second, shape (M, 2k).
        neighbor_similarities: The cosine similarities to those rows in both spaces, shape (M, 2k, 2).
        is_self: Whether a neighbor is the image itself, and must be ignored, shape (M, 2k).
    """

    memory_rows: slice | None
    embeddings: list[Tensor]
    features: list[Tensor]
    neighbor_indices: Tensor
    neighbor_similarities: Tensor
    is_self: Tensor


class Geometry:
    """The N images of the memory bank in two feature spaces. Its cost is quadratic in N, and dominates a large fit.

    Args:
        embeddings_by_encoder: One (N, D_e) tensor of unit embeddings per encoder, starting with the backbone.
        zero_shot_logits: Shape (N, C).

    Attributes:
        embeddings: One (N, D_e) tensor per feature space, before whitening.
        whitenings: The whitening of each feature space.
        features: One (N, D_e) tensor of whitened unit vectors per feature space.
        transposed_features: The same, contiguous with shape (D_e, N), which `linear` needs for sums over images.
        neighborhoods: Those of the N images, in chunks of `chunk_size`.
    """

    def __init__(self, embeddings_by_encoder: Sequence[Tensor], zero_shot_logits: Tensor) -> None:
        self.has_auxiliary_encoder = len(embeddings_by_encoder) > 1
        self.chunk_size = min(_MAX_CHUNK_SIZE, max(1, _MAX_CHUNK_LOGIT_ELEMENTS // zero_shot_logits.shape[1]))
        self.embeddings = _select_spaces(embeddings_by_encoder)
        labels = zero_shot_logits.argmax(1)
        self.whitenings = [
            fit_whitening(embeddings, labels, shrinkage)
            for embeddings, shrinkage in zip(self.embeddings, _SHRINKAGES, strict=True)
        ]
        self.features = self._whiten(self.embeddings)
        self.transposed_features = [features.T.contiguous() for features in self.features]
        self.neighborhoods = self._find_neighborhoods(self.embeddings, self.features, is_memory=True)

    def locate(self, embeddings_by_encoder: Sequence[Tensor]) -> list[Neighborhood]:
        """Return the neighborhoods of new images, given one (M, D_e) tensor per encoder, in chunks of `chunk_size`."""
        embeddings_by_space = _select_spaces(embeddings_by_encoder)
        return self._find_neighborhoods(embeddings_by_space, self._whiten(embeddings_by_space), is_memory=False)

    def _whiten(self, embeddings_by_space: Sequence[Tensor]) -> list[Tensor]:
        return [whiten(embeddings) for whiten, embeddings in zip(self.whitenings, embeddings_by_space, strict=True)]

    def _find_neighborhoods(
        self, embeddings_by_space: list[Tensor], features_by_space: list[Tensor], is_memory: bool
    ) -> list[Neighborhood]:
        return [
            self._find_neighborhood(
                embeddings=[embeddings[rows] for embeddings in embeddings_by_space],
                features=[features[rows] for features in features_by_space],
                memory_rows=rows if is_memory else None,
            )
            for rows in iterate_slices(len(embeddings_by_space[0]), self.chunk_size)
        ]

    def _find_neighborhood(
        self, *, embeddings: list[Tensor], features: list[Tensor], memory_rows: slice | None
    ) -> Neighborhood:
        spaces = list(zip(features, self.features, strict=True))
        # An image of the memory bank finds itself too, so that even a bank of one image has a neighbor to ignore.
        neighbor_count = _NEIGHBOR_COUNT + (memory_rows is not None)
        neighbor_indices = torch.cat([find_neighbors(*space, neighbor_count).indices for space in spaces], dim=1)
        if memory_rows is None:
            is_self = torch.zeros_like(neighbor_indices, dtype=torch.bool)
        else:
            own_indices = torch.arange(len(self.features[0]), device=neighbor_indices.device)[memory_rows]
            is_self = neighbor_indices == own_indices[:, None]

        similarities = [compute_neighbor_similarities(*space, neighbor_indices) for space in spaces]
        return Neighborhood(
            memory_rows=memory_rows,
            embeddings=embeddings,
            features=features,
            neighbor_indices=neighbor_indices,
            neighbor_similarities=torch.stack(similarities, dim=2),
            is_self=is_self,
        )


def compute_neighbor_similarities(queries: Tensor, references: Tensor, neighbor_indices: Tensor) -> Tensor:
    """Return the dot products, shape (M, k), of `queries` (M, D) with the rows `neighbor_indices` of `references`."""
    return torch.stack([torch.linalg.vecdot(queries, references[indices]) for indices in neighbor_indices.T], dim=1)


def _select_spaces(embeddings_by_encoder: Sequence[Tensor]) -> list[Tensor]:
    return [embeddings_by_encoder[0], embeddings_by_encoder[-1]]
