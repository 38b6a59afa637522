"""Compact image features, and an order of the images in which similar ones are adjacent."""

import numpy as np
from scipy.cluster.hierarchy import leaves_list, linkage
from torch import Tensor

from ltta.labelling.inputs import BatchSource
from ltta.methods.base import Batch
from ltta.utils.batching import iterate_slices

_FEATURE_DIM = 128
_MAX_PCA_SAMPLES = 4096
_CHUNK_SIZE = 4096
# Agglomerative clustering is quadratic in the number of images, so larger groups are first bisected.
_MAX_LINKAGE_SIZE = 1000
_MIN_NORM = 1e-9


def compute_features(source: BatchSource) -> np.ndarray:
    """Return the leading principal components of the encoders' concatenated embeddings.

    Returns:
        L2-normalized float32 rows, shape (N, at most 128). Their dot products are the images' similarities.
    """
    sample_indices = np.linspace(0, len(source) - 1, min(len(source), _MAX_PCA_SAMPLES)).astype(int)
    samples = _list_embeddings(source.load_batch(sample_indices.tolist()))
    means = [embeddings.mean(0) for embeddings in samples]

    def center(embeddings_by_encoder: list[Tensor]) -> np.ndarray:
        # Normalizing after centering gives the encoders equal weight, however narrow the cone of their embeddings is.
        pairs = zip(embeddings_by_encoder, means, strict=True)
        return np.hstack([_normalize((embeddings - mean).numpy()) for embeddings, mean in pairs])

    components = _compute_principal_axes(center(samples))[:, :_FEATURE_DIM]
    indices = range(len(source))
    chunks = [
        center(_list_embeddings(source.load_batch(indices[chunk_slice]))) @ components
        for chunk_slice in iterate_slices(len(source), _CHUNK_SIZE)
    ]
    return _normalize(np.vstack(chunks))


def rank_by_similarity(features: np.ndarray) -> np.ndarray:
    """Return each image's position among the leaves of a hierarchical clustering of `features`, shape (N,)."""
    return _order_leaves(features, np.arange(len(features))).argsort()


def _order_leaves(features: np.ndarray, indices: np.ndarray) -> np.ndarray:
    group = features[indices]
    if len(indices) <= 2:
        return indices
    if len(indices) <= _MAX_LINKAGE_SIZE:
        return indices[leaves_list(linkage(group, method="ward"))]

    centered_group = group - group.mean(0)
    projections = centered_group @ _compute_principal_axes(centered_group)[:, 0]
    # The split is at the mean, but each side gets at least a tenth, which bounds the depth of the recursion.
    min_size = len(indices) // 10
    split_position = np.clip((projections < 0).sum(), min_size, len(indices) - min_size)
    halves = np.split(indices[projections.argsort(kind="stable")], [split_position])
    return np.concatenate([_order_leaves(features, half) for half in halves])


def _list_embeddings(batch: Batch) -> list[Tensor]:
    return [embeddings.cpu() for embeddings in (batch.views[:, 0], batch.partner) if embeddings is not None]


def _compute_principal_axes(centered_rows: np.ndarray) -> np.ndarray:
    """Return the axes as columns, in descending order of variance."""
    return np.ascontiguousarray(np.linalg.eigh(centered_rows.T @ centered_rows).eigenvectors[:, ::-1])


def _normalize(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=_MIN_NORM)
