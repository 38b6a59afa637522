"""Running a method over a batch source, and converting its logits to labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from ltta.data.class_names import NONE_LABEL
from ltta.data.sampling import UNKNOWN_LABEL
from ltta.labelling.defaults import REJECTION_THRESHOLD
from ltta.labelling.inputs import BatchSource
from ltta.labelling.label import Label
from ltta.methods.base import FULL_DATASET_BATCH_SIZE, Batch, Method
from ltta.utils.batching import iterate_slices, round_to_whole_batches
from ltta.utils.logging import create_progress_bar

_MAX_RUNNERS_UP = 2


@runtime_checkable
class SupportsLabelledExamples(Protocol):
    """A method that can learn from labelled images."""

    def add_labelled_examples(self, batch: Batch, labels: Tensor, /) -> None:
        """Learn that the images in `batch` belong to the classes `labels`, an index tensor of shape (N,).

        A method that rejects images in an open-set task also receives `UNKNOWN_LABEL`, for no listed class.
        """


@runtime_checkable
class SupportsExampleRemoval(SupportsLabelledExamples, Protocol):
    """A method that can also unlearn labelled images."""

    def remove_labelled_examples(self, batch: Batch, /) -> None:
        """Discard the labels of the images in `batch`."""


@runtime_checkable
class SupportsClassChange(Protocol):
    """A method that can take over what was learned for another class list."""

    def inherit_memory(self, previous: Self, new_class_indices: Sequence[int | None], /) -> None:
        """Continue from `previous`, given the new index of each of its classes, or None for a removed class."""


class Predictor:
    """Feeds images to a method in batches of the size that it expects.

    Args:
        method: The adaptation method, which holds all learned state.
        class_names: The class names, in the order of the method's logits.
        chunk_size: The approximate number of images to load at a time.
        open_set: Whether the method was built for an open-set task.

    Attributes:
        can_reject: Whether the method can label an image `NONE_LABEL`.
    """

    def __init__(self, method: Method, class_names: Sequence[str], chunk_size: int, *, open_set: bool) -> None:
        self.method = method
        self.can_reject = open_set and method.can_reject
        self._class_names = class_names
        # A method that asks for the full dataset receives it in chunks, to bound memory use.
        self._batch_size = chunk_size if method.batch_size == FULL_DATASET_BATCH_SIZE else method.batch_size
        self._chunk_size = round_to_whole_batches(chunk_size, self._batch_size)

    def predict_online(self, source: BatchSource, *, learn: bool) -> list[Label]:
        """Label the images in the given order. If `learn` is False, the method's state is left unchanged."""
        if learn:
            return self._predict_labels(source, range(len(source)), predict_fn=self.method.step)
        with self.method.preserve_state():
            return self._predict_labels(source, range(len(source)), predict_fn=self.method.predict_fitted)

    def predict_transductive(self, source: BatchSource, *, learn: bool) -> list[Label]:
        """Adapt to all images, then label them. The result does not depend on their order or on duplicates.

        Args:
            source: The images.
            learn: If False, skip the adaptation and leave the method's state unchanged.

        Returns:
            One label per image, in the order of `source`.
        """
        # Sorting by content hash gives a pseudo-random order that is independent of file names and positions.
        index_by_digest = {digest: index for index, digest in enumerate(source.digests)}
        unique_digests = sorted(index_by_digest)
        indices = [index_by_digest[digest] for digest in unique_digests]

        if learn and self.method.learns:
            self._fit(source, indices)
        with nullcontext() if learn else self.method.preserve_state():
            labels = self._predict_labels(source, indices, predict_fn=self.method.predict_fitted)

        label_by_digest = dict(zip(unique_digests, labels, strict=True))
        return [label_by_digest[digest] for digest in source.digests]

    def add_examples(self, source: BatchSource, class_names: Mapping[str, str]) -> None:
        """Pass images of `source` to the method as examples, given their class names by content hash."""
        digests = self._select_learnable_digests(class_names)
        if digests and isinstance(self.method, SupportsLabelledExamples):
            index_by_name = {NONE_LABEL: UNKNOWN_LABEL} | {name: index for index, name in enumerate(self._class_names)}
            labels = torch.tensor([index_by_name[class_names[digest]] for digest in digests], device=self.method.device)
            self.method.add_labelled_examples(source.load_digests(digests), labels)

    def remove_examples(self, source: BatchSource, class_names: Mapping[str, str]) -> None:
        """Make the method discard examples that were passed to `add_examples`, if it supports that."""
        digests = self._select_learnable_digests(class_names)
        if digests and isinstance(self.method, SupportsExampleRemoval):
            self.method.remove_labelled_examples(source.load_digests(digests))

    def _select_learnable_digests(self, class_names: Mapping[str, str]) -> list[str]:
        # Sorting by content hash makes the result independent of the order of the examples.
        return sorted(digest for digest, name in class_names.items() if self.can_reject or name != NONE_LABEL)

    def _fit(self, source: BatchSource, indices: Sequence[int]) -> None:
        for batch in self._iterate_batches(source, indices, progress_description="Learning"):
            self.method.partial_fit(batch)
        self.method.finalize_fit()

    def _predict_labels(
        self, source: BatchSource, indices: Sequence[int], predict_fn: Callable[[Batch], Tensor]
    ) -> list[Label]:
        labels = []
        for batch in self._iterate_batches(source, indices, progress_description="Labelling"):
            zero_shot_logits = self.method.compute_clip_logits(batch)
            probabilities = self.method.compute_probabilities(predict_fn(batch))
            labels += _create_labels(probabilities, zero_shot_logits, self._class_names)
        return labels

    def _iterate_batches(
        self, source: BatchSource, indices: Sequence[int], progress_description: str
    ) -> Iterator[Batch]:
        with create_progress_bar(progress_description, len(indices)) as progress_bar:
            for chunk_slice in iterate_slices(len(indices), self._chunk_size):
                chunk = source.load_batch(indices[chunk_slice])
                for batch in chunk.split(self._batch_size):
                    yield batch
                    progress_bar.update(len(batch.views))


def _create_labels(probabilities: Tensor, zero_shot_logits: Tensor, class_names: Sequence[str]) -> list[Label]:
    """Convert the method's probabilities and the zero-shot logits, both of shape (N, num_classes), to N labels."""
    top_k = min(1 + _MAX_RUNNERS_UP, len(class_names))
    top_probabilities, top_indices = probabilities.topk(top_k)
    none_probabilities = 1 - probabilities.sum(dim=1)
    zero_shot_indices = zero_shot_logits.argmax(dim=1)

    labels = []
    for class_probabilities, class_indices, none_probability, zero_shot_index in zip(
        top_probabilities.tolist(),
        top_indices.tolist(),
        none_probabilities.tolist(),
        zero_shot_indices.tolist(),
        strict=True,
    ):
        ranking = list(zip((class_names[index] for index in class_indices), class_probabilities, strict=True))
        if none_probability > REJECTION_THRESHOLD:
            ranking = [(NONE_LABEL, none_probability), *ranking[:_MAX_RUNNERS_UP]]
        (name, confidence), *runners_up = ranking
        labels.append(
            Label(
                name=name, confidence=confidence, runners_up=tuple(runners_up), zero_shot=class_names[zero_shot_index]
            )
        )
    return labels
