"""Insertion, removal and relabelling of the labelled examples in a memory bank."""

from dataclasses import replace

import torch
from torch import Tensor

from ltta.methods.auto.memory import (
    NO_DUPLICATE,
    OUTLIER,
    UNLABELLED,
    MemoryBank,
    concatenate_memory_banks,
    find_near_duplicates,
)
from ltta.utils.ops import segment_sum

# Above this cosine similarity, averaged over the encoders, two embeddings are of one image instead of one burst.
_SAME_IMAGE_COSINE_THRESHOLD = 0.9999


def insert_examples(
    memory: MemoryBank | None, embeddings: Tensor, labels: Tensor, *, num_encoders: int, num_classes: int
) -> MemoryBank:
    """Add labelled examples, which replace their unlabelled near-duplicates and earlier examples of the same image.

    An example is not a sample of the stream, so its weight is only that of the rows that it replaces. It takes
    the position of the first of them, so that labelling a stored image leaves the order of the embeddings unchanged.

    Args:
        memory: The memory bank, or None if it is empty.
        embeddings: The examples, shape (N, D).
        labels: Their class indices or `OUTLIER`, shape (N,).
        num_encoders: Number of embeddings concatenated in each row.
        num_classes: C, which is the pseudo-label of an outlier.
    """
    weights = embeddings.new_zeros(len(labels))
    pseudo_labels = torch.where(labels == OUTLIER, num_classes, labels)
    examples = MemoryBank(embeddings=embeddings, true_labels=labels, pseudo_labels=pseudo_labels, weights=weights)
    if memory is None:
        return examples

    example_indices = find_near_duplicates(memory.embeddings, embeddings, num_encoders)
    summed_cosines = torch.linalg.vecdot(memory.embeddings, embeddings[example_indices])
    is_same_image = summed_cosines > _SAME_IMAGE_COSINE_THRESHOLD * num_encoders
    is_replaced = (example_indices != NO_DUPLICATE) & (is_same_image | ~memory.is_labelled)

    inherited_weights = segment_sum(memory.weights[is_replaced], example_indices[is_replaced], len(examples))
    combined = concatenate_memory_banks([memory.select(~is_replaced), replace(examples, weights=inherited_weights)])

    positions = torch.arange(len(memory) + len(examples), device=embeddings.device)
    row_positions, example_positions = positions.split([len(memory), len(examples)])
    example_positions = example_positions.scatter_reduce(
        0, example_indices[is_replaced], row_positions[is_replaced], "amin"
    )
    return combined.select(torch.cat([row_positions[~is_replaced], example_positions]).argsort())


def remove_examples(memory: MemoryBank, embeddings: Tensor, num_encoders: int) -> MemoryBank:
    """Remove the label of the nearest labelled near-duplicate, if any, of each row of `embeddings`, shape (N, D)."""
    labelled_indices = memory.is_labelled.nonzero().squeeze(1)
    if len(labelled_indices) == 0:
        return memory
    nearest_indices = find_near_duplicates(embeddings, memory.embeddings[labelled_indices], num_encoders)
    removed_indices = labelled_indices[nearest_indices[nearest_indices != NO_DUPLICATE]]
    return _replace_true_labels(memory, memory.true_labels.index_fill(0, removed_indices, UNLABELLED))


def remap_examples(memory: MemoryBank, new_class_indices: Tensor) -> MemoryBank:
    """Translate the true labels to another class list. The caller must recompute the pseudo-labels.

    Args:
        memory: The memory bank.
        new_class_indices: The new index of each of its C classes, or `UNLABELLED` for a removed class, shape (C,).
    """
    has_class = memory.true_labels >= 0
    true_labels = torch.where(has_class, new_class_indices[memory.true_labels.clamp_min(0)], memory.true_labels)
    return _replace_true_labels(memory, true_labels)


def _replace_true_labels(memory: MemoryBank, true_labels: Tensor) -> MemoryBank:
    """Set `true_labels`, and drop the former examples that represent no image of the stream."""
    relabelled = replace(memory, true_labels=true_labels)
    return relabelled.select(relabelled.is_labelled | (relabelled.weights > 0))
