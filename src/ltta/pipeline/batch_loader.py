"""Loading the batches that a method takes from image files."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ltta.data.image_io import ImageReadError, ImageRecord
from ltta.data.transforms import TransformConfig
from ltta.encoders.image_encoder import EncodingRequest, ImageEncoder, precompute_embeddings
from ltta.encoders.preprocessing import read_pixels
from ltta.errors import raise_error
from ltta.methods.base import Batch

_EMBEDDING_VIEWS_PER_CHUNK = 4096
_PIXEL_VIEWS_PER_CHUNK = 256


@dataclass(frozen=True)
class BatchLoader:
    """Converts images to a `Batch` of cached embeddings and, if the method needs them, pixels.

    Attributes:
        encoder: The backbone's image encoder.
        auxiliary_encoder: An optional second encoder, which encodes only the unaugmented view.
        transform_config: How views are generated.
        num_views: Views per image, including the unaugmented one.
        needs: What the method takes of each view: "embeddings", "pixels" or both. The embedding of the unaugmented
            view is always loaded.
    """

    encoder: ImageEncoder
    auxiliary_encoder: ImageEncoder | None
    transform_config: TransformConfig
    num_views: int = 1
    needs: Sequence[str] = ("embeddings",)

    @property
    def chunk_size(self) -> int:
        """The number of images to pass to `load_batch` at a time, to bound memory use."""
        views_per_chunk = _PIXEL_VIEWS_PER_CHUNK if "pixels" in self.needs else _EMBEDDING_VIEWS_PER_CHUNK
        return max(1, views_per_chunk // self.num_views)

    def fill_cache(
        self, images: Sequence[ImageRecord], on_error: Callable[[ImageReadError], None] = raise_error
    ) -> int:
        """Compute all embeddings that `load_batch` needs for `images`, decoding each image once for both encoders.

        Args:
            images: The images to encode.
            on_error: Called for each unreadable image. If it returns, the image is skipped.

        Returns:
            The number of images that had a cache miss.
        """
        requests = [EncodingRequest(encoder=self.encoder, num_views=self._num_embedded_views)]
        if self.auxiliary_encoder is not None:
            requests.append(EncodingRequest(encoder=self.auxiliary_encoder, num_views=1))
        return precompute_embeddings(requests, images, self.transform_config, on_error)

    def load_batch(self, images: Sequence[ImageRecord]) -> Batch:
        """Load one batch, with its embeddings on the encoder's device and its pixels on the CPU.

        Raises:
            ImageReadError: If an image must be decoded and cannot be read.
        """
        embeddings = self.encoder.get_embeddings(images, self._num_embedded_views, self.transform_config)
        return Batch(
            views=embeddings.to(self.encoder.device),
            partner=self._load_auxiliary_embeddings(images),
            pixels=self._load_pixels(images),
        )

    def fill_mixed_cache(self, images: Sequence[ImageRecord], transform_configs: Sequence[TransformConfig]) -> int:
        """Like `fill_cache`, with one transform config per image instead of `transform_config`."""
        return sum(
            loader.fill_cache([images[index] for index in indices])
            for loader, indices in self._group_by_transform(transform_configs)
        )

    def load_mixed_batch(self, images: Sequence[ImageRecord], transform_configs: Sequence[TransformConfig]) -> Batch:
        """Like `load_batch`, with one transform config per image instead of `transform_config`."""
        groups = self._group_by_transform(transform_configs)
        batches = [loader.load_batch([images[index] for index in indices]) for loader, indices in groups]
        if len(batches) == 1:
            return batches[0]
        grouped_batch = Batch._make(
            None if fields[0] is None else torch.cat(fields) for fields in zip(*batches, strict=True)
        )
        grouped_indices = torch.tensor([index for _, indices in groups for index in indices])
        return grouped_batch.select(grouped_indices.argsort())

    def _group_by_transform(self, transform_configs: Sequence[TransformConfig]) -> list[tuple[Self, list[int]]]:
        """Return a loader for each distinct config, with the indices at which that config occurs."""
        indices_by_config: dict[TransformConfig, list[int]] = {}
        for index, transform_config in enumerate(transform_configs):
            indices_by_config.setdefault(transform_config, []).append(index)
        return [(replace(self, transform_config=config), indices) for config, indices in indices_by_config.items()]

    @property
    def _num_embedded_views(self) -> int:
        return self.num_views if "embeddings" in self.needs else 1

    def _load_auxiliary_embeddings(self, images: Sequence[ImageRecord]) -> Tensor | None:
        if self.auxiliary_encoder is None:
            return None
        embeddings = self.auxiliary_encoder.get_embeddings(images, num_views=1, transform_config=self.transform_config)
        return embeddings[:, 0].to(self.encoder.device)

    def _load_pixels(self, images: Sequence[ImageRecord]) -> Tensor | None:
        if "pixels" not in self.needs:
            return None
        return read_pixels(images, range(self.num_views), self.transform_config, self.encoder.backbone.resize_config)
