"""A stratified split into training and validation images that keeps near-duplicates on one side."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ltta.exporting.selection import LabelledImage
from ltta.utils.batching import iterate_slices
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.logging import create_progress_bar
from ltta.utils.ops import linear

TRAIN = "train"
VALIDATION = "val"
# Images are near-duplicates above this cosine similarity, averaged over the encoders. It is lower than that of `auto`,
# which misses most resized copies: with SigLIP 2 and DINOv2, those were measured at 0.95 to 0.98.
MULTI_ENCODER_THRESHOLD = 0.94
# With a backbone alone, a lower value joins many distinct images of a homogeneous dataset into one group.
SINGLE_ENCODER_THRESHOLD = 0.98
_CHUNK_SIZE = 512


def split_images(
    images: Sequence[LabelledImage], embeddings: Tensor, *, num_encoders: int, validation_fraction: float, seed: int
) -> list[str]:
    """Assign each image to `TRAIN` or `VALIDATION`, so that no two near-duplicates are in different splits.

    The images are ordered by a hash of their content, so a few changed labels move only a few other images.

    Args:
        images: Images with distinct content.
        embeddings: Shape (N, D). Each row concatenates one unit embedding per encoder.
        num_encoders: Number of embeddings concatenated in each row.
        validation_fraction: The fraction of each class to assign to `VALIDATION`.
        seed: Selects the order of the images.

    Returns:
        The split of each image. A class is in both splits unless near-duplicates or its size prevent that.
    """
    group_indices = _group_near_duplicates(embeddings, num_encoders)
    keys_by_group: dict[int, str] = {}
    for image, group_index in zip(images, group_indices, strict=True):
        sort_key = compute_fingerprint(seed, image.record.digest)
        keys_by_group[group_index] = min(sort_key, keys_by_group.get(group_index, sort_key))
    group_keys = [keys_by_group[group_index] for group_index in group_indices]
    return _assign_splits([image.class_name for image in images], group_keys, validation_fraction)


def _group_near_duplicates(embeddings: Tensor, num_encoders: int) -> list[int]:
    """Return each row's connected component in the graph that joins all pairs of near-duplicates."""
    threshold = SINGLE_ENCODER_THRESHOLD if num_encoders == 1 else MULTI_ENCODER_THRESHOLD
    image_count = len(embeddings)
    group_indices = np.arange(image_count)
    with create_progress_bar("Finding near-duplicates", image_count) as progress_bar:
        for rows in iterate_slices(image_count, _CHUNK_SIZE):
            summed_cosines = linear(embeddings[rows], embeddings[: rows.stop])
            row_offsets, column_indices = (summed_cosines > threshold * num_encoders).cpu().numpy().nonzero()
            # Merging the groups after each chunk bounds the number of edges in memory.
            edges = (group_indices[rows.start + row_offsets], group_indices[column_indices])
            graph = coo_array((np.ones(len(row_offsets), dtype=bool), edges), shape=(image_count, image_count))
            _, merged_indices = connected_components(graph, directed=False)
            group_indices = merged_indices[group_indices]
            progress_bar.update(len(summed_cosines))
    return group_indices.tolist()


def _assign_splits(class_names: Sequence[str], group_keys: Sequence[str], validation_fraction: float) -> list[str]:
    """Return the split of each image, given its class and the sort key of its group. A group may span classes."""
    group_sizes_by_class: dict[str, Counter[str]] = defaultdict(Counter)
    for group_key, class_name in sorted(zip(group_keys, class_names, strict=True)):
        group_sizes_by_class[class_name][group_key] += 1
    # Classes with few groups choose first, and every class gets both splits before any gets its full fraction.
    group_sizes_per_class = sorted(group_sizes_by_class.values(), key=len)

    splits_by_group: dict[str, str] = {}
    for group_sizes in group_sizes_per_class:
        _reserve_both_splits(group_sizes, splits_by_group, validation_fraction)
    for group_sizes in group_sizes_per_class:
        _fill_validation_split(group_sizes, splits_by_group, validation_fraction)
    return [splits_by_group[group_key] for group_key in group_keys]


def _reserve_both_splits(group_sizes: Counter[str], splits_by_group: dict[str, str], fraction: float) -> None:
    """Assign up to two groups of one class, so that it is in both splits."""
    present_splits = {splits_by_group.get(key) for key in group_sizes}
    free_keys = [key for key in group_sizes if key not in splits_by_group]
    if TRAIN not in present_splits and free_keys:
        largest_key = max(reversed(free_keys), key=group_sizes.__getitem__)
        splits_by_group[largest_key] = TRAIN
        free_keys.remove(largest_key)
    if VALIDATION not in present_splits and free_keys:
        # This is the first group that does not exceed the target, or else the smallest.
        target_count = fraction * group_sizes.total()
        splits_by_group[min(free_keys, key=lambda key: max(group_sizes[key], target_count))] = VALIDATION


def _fill_validation_split(group_sizes: Counter[str], splits_by_group: dict[str, str], fraction: float) -> None:
    """Assign the remaining groups of one class: to `VALIDATION` if that brings its size closer to the target."""
    validation_count = sum(size for key, size in group_sizes.items() if splits_by_group.get(key) == VALIDATION)
    missing_count = fraction * group_sizes.total() - validation_count
    for key, size in group_sizes.items():
        if key in splits_by_group:
            continue
        if size < 2 * missing_count:
            splits_by_group[key] = VALIDATION
            missing_count -= size
        else:
            splits_by_group[key] = TRAIN
