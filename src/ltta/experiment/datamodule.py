"""The `LightningDataModule` for one stream."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import override

import numpy as np
import torch
from lightning import LightningDataModule
from torch import Tensor
from torch.nn import functional as F

from ltta.callbacks.hooks import get_module
from ltta.errors import UserError
from ltta.methods.base import Batch
from ltta.utils.batching import iterate_slices, round_to_whole_batches


@dataclass(frozen=True, kw_only=True)
class _StreamLoader:
    """An iterable of batches with a length, from which Lightning knows the last batch without prefetching."""

    load_batch: Callable[[slice], Batch]
    num_images: int
    batch_size: int
    chunk_size: int
    start_index: int

    def __len__(self) -> int:
        return math.ceil((self.num_images - self.start_index) / self.batch_size)

    def __iter__(self) -> Iterator[Batch]:
        for chunk in iterate_slices(self.num_images, self.chunk_size, start=self.start_index):
            yield from self.load_batch(slice(chunk.start, min(chunk.stop, self.num_images))).split(self.batch_size)


class StreamDataModule(LightningDataModule):
    """Yields a stream's batches in order, without labels. It loads them in chunks, so that memory use stays constant.

    Args:
        source: The stream, as one of:
            image embeddings of shape (N, D) or (N, V, D), which are converted to float32 and L2-normalized;
            a `Batch` of all images, which is used as it is;
            a function that loads the `Batch` for a slice of the stream.
        num_images: The length of the stream. It is required if `source` is a function.
        batch_size: The number of images per test step. The default is the `batch_size` of the module's method.
        chunk_size: The number of images to load at a time; rounded to whole batches.
        start_index: The index of the first image to yield, which is positive after a resume.

    Raises:
        UserError: If the embeddings have another shape, or a number is out of range.
    """

    def __init__(
        self,
        source: Tensor | np.ndarray | Batch | Callable[[slice], Batch],
        *,
        num_images: int | None = None,
        batch_size: int | None = None,
        chunk_size: int = 256,
        start_index: int = 0,
    ) -> None:
        super().__init__()
        self._load_batch, source_length = _open_source(source)
        if num_images is None:
            num_images = source_length
        if num_images is None:
            raise UserError("StreamDataModule needs num_images if source is a function.")
        if source_length is not None and num_images > source_length:
            raise UserError(f"num_images={num_images} exceeds the {source_length} images of source.")
        if not 0 <= start_index < num_images:
            raise UserError(f"start_index={start_index} is outside the stream, which has {num_images} images.")
        if batch_size is not None and batch_size < 1:
            raise UserError(f"batch_size={batch_size} must be at least 1.")
        self.num_images = num_images
        self.start_index = start_index
        self._batch_size = batch_size
        self._chunk_size = chunk_size

    @override
    def test_dataloader(self) -> _StreamLoader:
        batch_size = self._get_batch_size()
        return _StreamLoader(
            load_batch=self._load_batch,
            num_images=self.num_images,
            batch_size=batch_size,
            chunk_size=round_to_whole_batches(self._chunk_size, batch_size),
            start_index=self.start_index,
        )

    @override
    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        assert self.trainer is not None
        # No hook of the module precedes the callbacks' `on_test_batch_start`, in which they may log.
        get_module(self.trainer.lightning_module).begin_batch(batch)
        # Pixels stay on the CPU.
        partner = None if batch.partner is None else batch.partner.to(device)
        return batch._replace(views=batch.views.to(device), partner=partner)

    def _get_batch_size(self) -> int:
        if self._batch_size is not None:
            return self._batch_size
        if self.trainer is None:
            raise UserError("StreamDataModule needs batch_size, unless it is passed to Trainer.test as datamodule.")
        return get_module(self.trainer.lightning_module).method.batch_size


def _open_source(
    source: Tensor | np.ndarray | Batch | Callable[[slice], Batch],
) -> tuple[Callable[[slice], Batch], int | None]:
    """Return the function that loads a slice of `source`, and its number of images if that is known."""
    if isinstance(source, Batch):
        if source.views.ndim != 3:
            raise UserError(f"Batch.views must have shape (N, V, D), but has {tuple(source.views.shape)}.")
        return source.select, len(source.views)
    if callable(source):
        return source, None
    if not isinstance(source, Tensor | np.ndarray) or source.ndim not in (2, 3):
        description = f"shape {tuple(source.shape)}" if hasattr(source, "shape") else f"type {type(source).__name__}"
        raise UserError(f"source must be embeddings of shape (N, D) or (N, V, D), or a Batch, but has {description}.")

    def load_embeddings(chunk: slice) -> Batch:
        # An array may be a read-only memory map, which `torch.tensor` copies.
        views = source[chunk].detach() if isinstance(source, Tensor) else torch.tensor(source[chunk])
        if views.ndim == 2:
            views = views[:, None]
        return Batch(F.normalize(views.float(), dim=-1))

    return load_embeddings, len(source)
