"""The `auto` method: when to refit, what to store, and how to predict."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, override

import torch
from torch import Tensor

from ltta.methods.auto.classifier import AutoClassifier, Logits, predict_without_memory
from ltta.methods.auto.examples import insert_examples, remap_examples, remove_examples
from ltta.methods.auto.geometry import Geometry
from ltta.methods.auto.markov_filter import MarkovLabelFilter
from ltta.methods.auto.memory import (
    NO_DUPLICATE,
    OUTLIER,
    UNLABELLED,
    MemoryBank,
    concatenate_memory_banks,
    evict_to_capacity,
    find_stored_rows,
    merge_near_duplicates,
)
from ltta.methods.auto.network import Network, load_network
from ltta.methods.auto.outliers import Background, list_background_prompts
from ltta.methods.auto.state import AutoState
from ltta.methods.base import FULL_DATASET_BATCH_SIZE, Batch, Method, Task
from ltta.settings.option_types import Count

_MIN_REFIT_INTERVAL = 8
_REFIT_GROWTH_FRACTION = 0.15
# From this size on, a fit takes seconds, so it is repeated half as often.
_LARGE_MEMORY_SIZE = 2000
# Limits the largest tensors of a fit, which have shape (N, C).
_MAX_LOGIT_ELEMENTS = 2**25
_PREDICTION_CHUNK_SIZE = 4096
_COUNT_EPSILON = 1e-9


class Auto(Method):
    """Predicts with a classifier that is periodically refitted on a memory bank of past images.

    On a stream the method is causal. It takes batches only for speed: each image is predicted by a fit to earlier
    images, and the refit schedule does not depend on batch boundaries.

    Args:
        task: The classification task. The auxiliary encoder is used if `task.auxiliary_embed_dim` is positive. If
            `task.open_set` is true, the logits are log-probabilities that leave a remainder for no listed class.
        memory: Maximum number of images in the memory bank. The capacity is lower if there are very many classes.
        whole_set: Fit on all images before predicting any. This is not causal.
        follow_runs: Apply `MarkovLabelFilter` to the predictions on a stream.

    Attributes:
        network: The perceptrons that weigh the evidence.
        background: The generic concepts that outliers are scored against, or None for a closed-set task.
    """

    batch_size = 64
    revision = 3

    # `AutoState` describes these attributes.
    _memory: MemoryBank | None
    _pending_chunks: list[MemoryBank]
    _pending_count: int
    _soft_class_counts: Tensor
    # Derived from `_memory` on first use.
    _classifier: AutoClassifier | None

    def __init__(self, task: Task, memory: Count, whole_set: bool, follow_runs: bool) -> None:
        super().__init__(task)
        self.capacity = min(memory, _MAX_LOGIT_ELEMENTS // self.classes)
        self.whole_set = whole_set
        if whole_set:
            self.batch_size = FULL_DATASET_BATCH_SIZE
            self.looks_ahead = True

        self.network = load_network()
        self.background = _create_background(task) if task.open_set else None

        self.embed_dims = [self.embed_dim]
        if task.auxiliary_embed_dim > 0:
            self.embed_dims.append(task.auxiliary_embed_dim)
        self.num_encoders = len(self.embed_dims)
        self.markov_filter = MarkovLabelFilter(self.classes) if follow_runs else None
        self._clear_memory()

    @override
    def predict(self, batch: Batch) -> Tensor:
        if self.whole_set:
            return self._predict_full_dataset(batch)
        return self._predict_stream(batch)

    @override
    @torch.no_grad()
    def partial_fit(self, batch: Batch) -> None:
        """Store the images, and refit only when `capacity` of them are pending."""
        for embeddings in self._split_at_refits(batch, get_interval=lambda: self.capacity):
            self._append_to_pending(embeddings, self._predict_new(embeddings))

    @override
    @torch.no_grad()
    def finalize_fit(self) -> None:
        """Move the pending images, if there are any, to the memory bank and refit."""
        if self._pending_count > 0:
            self._refit(self._merge_pending())

    @override
    @torch.no_grad()
    def predict_fitted(self, batch: Batch) -> Tensor:
        """Predict without learning. An image in the memory bank is predicted from the other images."""
        embeddings = _concatenate_embeddings(batch)
        if self._memory is None:
            return self._format_output(self._predict_new(embeddings))
        memory_indices = find_stored_rows(embeddings, self._memory.embeddings, self.num_encoders)
        outputs = self._format_output(self._get_classifier().memory_logits.select(memory_indices))
        is_new = memory_indices == NO_DUPLICATE
        if is_new.any():
            outputs[is_new] = self._format_output(self._predict_new(embeddings[is_new]))
        return outputs

    @override
    def compute_probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(1) if self.background is None else logits.exp()

    @torch.no_grad()
    def add_labelled_examples(self, batch: Batch, labels: Tensor) -> None:
        """Store labelled examples and refit. They replace their unlabelled near-duplicates in the memory bank.

        Args:
            batch: N images.
            labels: Their class indices, or -1 for no listed class, shape (N,).
        """
        memory = insert_examples(
            self._collect_memory(),
            _concatenate_embeddings(batch),
            torch.where(labels < 0, OUTLIER, labels),
            num_encoders=self.num_encoders,
            num_classes=self.classes,
        )
        self._refit(memory)

    @torch.no_grad()
    def remove_labelled_examples(self, batch: Batch) -> None:
        """Discard the labels of the examples in `batch`, and refit. Those that were in the stream stay in memory."""
        memory = self._collect_memory()
        if memory is not None:
            self._refit_with_zero_shot_labels(
                remove_examples(memory, _concatenate_embeddings(batch), self.num_encoders)
            )

    @torch.no_grad()
    def inherit_memory(self, previous: Auto, new_class_indices: Sequence[int | None]) -> None:
        """Refit on the images of a method that was built for other classes. That method is not modified.

        Args:
            previous: A method with the same encoders.
            new_class_indices: The index in this method of each class of `previous`, or None for a removed class.
        """
        memory = previous._collect_memory()
        if memory is not None:
            indices = [UNLABELLED if index is None else index for index in new_class_indices]
            self._refit_with_zero_shot_labels(remap_examples(memory, torch.tensor(indices, device=self.device)))

    @override
    def preserve_state(self) -> AbstractContextManager[None]:
        """Return a no-op context, because `predict_fitted` does not change the state."""
        return nullcontext()

    @override
    def class_frequencies(self) -> Tensor | None:
        if not self._soft_class_counts.any():
            return None
        counts = self._soft_class_counts + _COUNT_EPSILON
        return counts / counts.sum()

    @override
    def diagnostics(self) -> dict[str, float]:
        return {"remembered_images": self._get_memory_size()}

    @override
    def get_extra_state(self) -> dict[str, Any]:
        state = AutoState(
            memory=self._memory,
            pending=concatenate_memory_banks(self._pending_chunks) if self._pending_count > 0 else None,
            soft_class_counts=self._soft_class_counts,
        )
        return state.to_dict()

    @override
    def set_extra_state(self, state: dict[str, Any]) -> None:
        restored = AutoState.from_dict(state, self.device)
        self._memory = restored.memory
        self._pending_chunks = [] if restored.pending is None else [restored.pending]
        self._pending_count = sum(len(chunk) for chunk in self._pending_chunks)
        self._classifier = None
        self._soft_class_counts = restored.soft_class_counts

    def _predict_stream(self, batch: Batch) -> Tensor:
        """Predict each image with the latest fit, and then store it."""
        logit_chunks = []
        for embeddings in self._split_at_refits(batch, get_interval=self._get_refit_interval):
            logits = self._predict_new(embeddings)
            if self.markov_filter is not None:
                logits = self.markov_filter(logits, self._predict_without_memory(embeddings))
            self._append_to_pending(embeddings, logits)
            logit_chunks.append(self._format_output(logits))
        return torch.cat(logit_chunks)

    def _predict_full_dataset(self, batch: Batch) -> Tensor:
        """Fit on all images, and then predict them."""
        self.partial_fit(batch.select(_compute_canonical_order(batch)))
        self.finalize_fit()
        return torch.cat([self.predict_fitted(chunk) for chunk in batch.split(_PREDICTION_CHUNK_SIZE)])

    def _split_at_refits(self, batch: Batch, get_interval: Callable[[], int]) -> Iterator[Tensor]:
        """Yield the batch's embeddings in chunks, and refit whenever `get_interval()` images are pending.

        The caller must pass each chunk to `_append_to_pending` before it requests the next.
        """
        remaining = _concatenate_embeddings(batch)
        while len(remaining) > 0:
            if self._pending_count >= get_interval():
                self.finalize_fit()
            chunk_size = get_interval() - self._pending_count
            yield remaining[:chunk_size]
            remaining = remaining[chunk_size:]

    def _get_refit_interval(self) -> int:
        memory_size = self._get_memory_size()
        interval = max(_MIN_REFIT_INTERVAL, int(_REFIT_GROWTH_FRACTION * memory_size))
        return 2 * interval if memory_size >= _LARGE_MEMORY_SIZE else interval

    def _get_memory_size(self) -> int:
        return 0 if self._memory is None else len(self._memory)

    def _append_to_pending(self, embeddings: Tensor, logits: Logits) -> None:
        pseudo_labels = logits.to_pseudo_labels()
        chunk = MemoryBank(
            embeddings=embeddings.clone(),  # A view would keep the storage of the entire batch alive.
            true_labels=torch.full_like(pseudo_labels, UNLABELLED),
            pseudo_labels=pseudo_labels,
            weights=embeddings.new_ones(len(embeddings)),
        )
        self._pending_chunks.append(chunk)
        self._pending_count += len(chunk)
        self._soft_class_counts = self._soft_class_counts.to(self.device) + logits.to_log_probabilities().exp().sum(0)

    def _collect_memory(self) -> MemoryBank | None:
        """Return the memory bank with the pending images merged in, or None if there are no images."""
        if self._pending_count == 0:
            return self._memory
        return self._merge_pending()

    def _merge_pending(self) -> MemoryBank:
        banks = self._pending_chunks if self._memory is None else [self._memory, *self._pending_chunks]
        return merge_near_duplicates(concatenate_memory_banks(banks), self._pending_count, self.num_encoders)

    def _clear_memory(self) -> None:
        self._memory = None
        self._pending_chunks = []
        self._pending_count = 0
        self._classifier = None
        self._soft_class_counts = torch.zeros(self.classes)

    def _refit_with_zero_shot_labels(self, memory: MemoryBank) -> None:
        """Refit on a memory bank whose pseudo-labels are outdated, and which may be empty."""
        if len(memory) == 0:
            self._clear_memory()
            return
        zero_shot_labels = self._compute_zero_shot_logits(memory.embeddings).argmax(1)
        self._refit(
            replace(memory, pseudo_labels=torch.where(memory.true_labels >= 0, memory.true_labels, zero_shot_labels))
        )

    def _refit(self, memory: MemoryBank) -> None:
        """Reduce `memory`, which includes the pending images, to the capacity, and fit a classifier on it."""
        memory = evict_to_capacity(memory, self.capacity)
        geometry = self._find_reusable_geometry(memory)
        self._clear_memory()
        self._memory = memory
        logits = self._get_classifier(geometry).memory_logits
        self._memory = replace(memory, pseudo_labels=logits.to_pseudo_labels())
        self._soft_class_counts = memory.weights @ logits.to_log_probabilities().exp_()

    def _find_reusable_geometry(self, memory: MemoryBank) -> Geometry | None:
        """Return the current fit's geometry if `memory` has the same images, as it does after a correction."""
        if self._memory is None or self._classifier is None or not self._memory.embeddings.equal(memory.embeddings):
            return None
        return self._classifier.geometry

    def _get_classifier(self, geometry: Geometry | None = None) -> AutoClassifier:
        """Return the fit to the memory bank, which must not be empty. A new fit reuses `geometry`."""
        assert self._memory is not None
        if self._classifier is None:
            self._classifier = AutoClassifier(
                self._get_network(),
                self.background,
                memory=self._memory,
                embed_dims=self.embed_dims,
                zero_shot_logits=self._compute_zero_shot_logits(self._memory.embeddings),
                text_embeddings=self.text_embeddings,
                geometry=geometry,
            )
        return self._classifier

    def _predict_new(self, embeddings: Tensor) -> Logits:
        """Predict images that are not in the memory bank, given their concatenated embeddings, shape (M, D)."""
        if self._memory is None:
            return self._predict_without_memory(embeddings)
        return self._get_classifier().predict(embeddings, self._compute_zero_shot_logits(embeddings))

    def _predict_without_memory(self, embeddings: Tensor) -> Logits:
        zero_shot_logits = self._compute_zero_shot_logits(embeddings)
        backbone_embeddings = embeddings[:, : self.embed_dim]
        return predict_without_memory(self._get_network(), self.background, backbone_embeddings, zero_shot_logits)

    def _get_network(self) -> Network:
        self.network = self.network.to(self.device)
        return self.network

    def _compute_zero_shot_logits(self, embeddings: Tensor) -> Tensor:
        return self.zero_shot(embeddings[:, : self.embed_dim])

    def _format_output(self, logits: Logits) -> Tensor:
        return logits.classes if self.background is None else logits.to_log_probabilities()


def _create_background(task: Task) -> Background:
    if task.encode_prompts is None:
        concept_embeddings = task.text_embeddings[:0]
    else:
        concept_embeddings = task.encode_prompts(list_background_prompts())
    return Background(concept_embeddings, task.text_embeddings, task.logit_scale)


def _concatenate_embeddings(batch: Batch) -> Tensor:
    """Return each unaugmented image's backbone embedding, followed by its auxiliary embedding: shape (N, D)."""
    backbone_embeddings = batch.views[:, 0]
    if batch.partner is None:
        return backbone_embeddings
    return torch.cat([backbone_embeddings, batch.partner], dim=1)


def _compute_canonical_order(batch: Batch) -> Tensor:
    """Return a pseudorandom permutation of the images that depends on their embeddings, not on their input order."""
    # The hash of an image is the low-order digits of the sum of its first coordinates.
    coordinate_sums = _concatenate_embeddings(batch)[:, :4].cpu().double().sum(1)
    hashes = coordinate_sums.mul(1e6).frac()
    return hashes.argsort(stable=True)
