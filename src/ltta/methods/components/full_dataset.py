"""The base class of methods that classify a whole set of images jointly."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, override

import torch
from torch import Tensor

from ltta.methods.base import FULL_DATASET_BATCH_SIZE, Batch, Method, Task
from ltta.methods.components.knn_graph import find_neighbors

# Above this cosine similarity, averaged over the encoders, two embeddings are of the same image.
_SAME_IMAGE_COSINE = 1 - 1e-5


class Solution(NamedTuple):
    """The result of a fit to N images.

    Attributes:
        logits: The logits of those images, shape (N, C).
        predict_unseen: Maps the concatenated embeddings of M other images to logits of shape (M, C).
    """

    logits: Tensor
    predict_unseen: Callable[[Tensor], Tensor]


class FullDatasetMethod(Method):
    """A non-causal method. A subclass implements `solve`.

    `predict` takes the whole stream as one batch, and neither reads nor changes the state. `partial_fit` stores
    images, and `predict_fitted` uses the solution for the stored images. Only their embeddings are saved: the solution
    is recomputed from them.

    Args:
        task: The classification problem. The auxiliary encoder is used if `task.auxiliary_embed_dim` is positive.
        memory: Maximum number of images that `partial_fit` stores. The oldest are evicted first.

    Attributes:
        embed_dims: The embedding dimension of the backbone, followed by that of the auxiliary encoder if it is used.
    """

    batch_size = FULL_DATASET_BATCH_SIZE
    looks_ahead = True

    stored_embeddings: Tensor

    def __init__(self, task: Task, memory: int) -> None:
        super().__init__(task)
        self.capacity = memory
        self.embed_dims = [self.embed_dim]
        if task.auxiliary_embed_dim > 0:
            self.embed_dims.append(task.auxiliary_embed_dim)
        # `load_state_dict` cannot resize a buffer, so this one is saved as extra state.
        self.register_buffer("stored_embeddings", torch.zeros(0, sum(self.embed_dims)), persistent=False)
        self._solution: Solution | None = None

    def solve(self, embeddings: Tensor) -> Solution:
        """Fit to `embeddings`, shape (N, sum(embed_dims)), with one L2-normalized embedding per encoder in each row."""
        raise NotImplementedError

    @override
    def predict(self, batch: Batch) -> Tensor:
        return self.solve(self._concatenate_embeddings(batch)).logits

    @override
    @torch.no_grad()
    def partial_fit(self, batch: Batch) -> None:
        """Store the images that are not stored yet."""
        embeddings = self._concatenate_embeddings(batch)
        if len(self.stored_embeddings) > 0:
            is_stored, _ = self._find_stored_images(embeddings)
            embeddings = embeddings[~is_stored]
        if len(embeddings) > 0:
            self.stored_embeddings = torch.cat([self.stored_embeddings, embeddings])[-self.capacity :]
            self._solution = None

    @override
    @torch.no_grad()
    def finalize_fit(self) -> None:
        """Solve for the stored images, unless the solution is up to date."""
        is_outdated = self._solution is None or self._solution.logits.device != self.device
        if is_outdated and len(self.stored_embeddings) > 0:
            self._solution = self.solve(self.stored_embeddings)

    @override
    @torch.no_grad()
    def predict_fitted(self, batch: Batch) -> Tensor:
        """Predict without learning. The logits are the zero-shot logits if no image is stored."""
        self.finalize_fit()
        if self._solution is None:
            return self.zero_shot(batch.views[:, 0])
        embeddings = self._concatenate_embeddings(batch)
        is_stored, stored_indices = self._find_stored_images(embeddings)
        logits = self._solution.logits[stored_indices]
        if not is_stored.all():
            logits[~is_stored] = self._solution.predict_unseen(embeddings[~is_stored])
        return logits

    @override
    def preserve_state(self) -> AbstractContextManager[None]:
        """Return a no-op context, because `predict_fitted` does not change the state."""
        return nullcontext()

    @override
    def get_extra_state(self) -> dict[str, Tensor]:
        return {"stored_embeddings": self.stored_embeddings}

    @override
    def set_extra_state(self, state: dict[str, Tensor]) -> None:
        self.stored_embeddings = state["stored_embeddings"].to(self.device)
        self._solution = None

    def _compute_zero_shot_logits(self, embeddings: Tensor) -> Tensor:
        """Map concatenated embeddings to zero-shot logits of shape (N, C)."""
        return self.zero_shot(embeddings[:, : self.embed_dim])

    def _concatenate_embeddings(self, batch: Batch) -> Tensor:
        if len(self.embed_dims) == 1:
            return batch.views[:, 0]
        if batch.partner is None:
            raise ValueError(f"batch.partner is None, but the task has auxiliary_embed_dim={self.embed_dims[1]}.")
        return torch.cat([batch.views[:, 0], batch.partner], dim=1)

    def _find_stored_images(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each image is stored, and the index of the nearest stored image. Both have shape (N,)."""
        similarities, indices = find_neighbors(embeddings, self.stored_embeddings, neighbor_count=1)
        return similarities[:, 0] > _SAME_IMAGE_COSINE * len(self.embed_dims), indices[:, 0]
