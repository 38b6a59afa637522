"""Cached image embeddings. Cache misses are decoded in parallel and encoded in batches."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ltta.cache.sqlite import MemoizedSqliteCache, SqliteCache
from ltta.data.image_io import ImageReadError, ImageRecord
from ltta.data.transforms import TransformConfig
from ltta.encoders.backbones import BackboneSpec
from ltta.encoders.backends import InferenceBackend, create_backend
from ltta.encoders.precision import choose_precision
from ltta.encoders.preprocessing import NUM_CHANNELS, PreprocessedGroup, ViewRequest, preprocess_group
from ltta.encoders.workers import choose_worker_count, map_in_processes, map_in_threads
from ltta.errors import UserError, raise_error
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.logging import create_progress_bar

# Increment whenever the same decoded image and `TransformConfig` would produce different views or embeddings.
_PREPROCESSING_VERSION = 1
_BLANK_IMAGE_KEY = "blank"
_MIN_NORM = 1e-12
_CACHE_WRITE_INTERVAL_SECONDS = 1.0
# Bounds the memory used by lists of cache keys, however long the stream is.
_MAX_KEYS_PER_CHUNK = 200_000


class ImageEncoder:
    """A frozen image tower with a persistent embedding cache. The model is loaded on the first cache miss.

    Args:
        backbone: The pretrained model.
        precision: "auto", "fp32", "fp16", "bf16" or "int8".
        device: Where the model runs.
        cache_dir: The directory of the cache files.
        cache_in_memory: Whether to also keep embeddings in memory once they have been read.
        recorded_precision: What "auto" resolved to in the run that is being resumed.

    Attributes:
        precision: The precision in use, never "auto".
        fingerprint: A hash of the backbone, the precision and the preprocessing version.
        cache: The embeddings of this encoder, as float32 bytes keyed by `make_cache_key`.
    """

    def __init__(
        self,
        backbone: BackboneSpec,
        precision: str,
        device: torch.device,
        cache_dir: Path,
        cache_in_memory: bool = False,
        recorded_precision: str | None = None,
    ) -> None:
        self.backbone = backbone
        self.device = device
        self.cache_dir = cache_dir
        self.precision = choose_precision(precision, backbone, device, recorded_precision)
        self.fingerprint = compute_fingerprint(backbone.fingerprint, self.precision, _PREPROCESSING_VERSION)
        cache_class = MemoizedSqliteCache if cache_in_memory else SqliteCache
        self.cache = cache_class(cache_dir / f"images-{self.fingerprint[:24]}.sqlite")

    @cached_property
    def embed_dim(self) -> int:
        """The embedding dimension, read from the cached embedding of a blank image."""
        embedding_bytes = self.cache.get([_BLANK_IMAGE_KEY]).get(_BLANK_IMAGE_KEY)
        if embedding_bytes is None:
            image_size = self.backbone.resize_config.size
            blank_image = np.zeros((1, image_size, image_size, NUM_CHANNELS), dtype=np.uint8)
            embedding_bytes = self.encode(blank_image).tobytes()
            self.cache.try_put({_BLANK_IMAGE_KEY: embedding_bytes})
        return len(np.frombuffer(embedding_bytes, dtype=np.float32))

    @cached_property
    def backend(self) -> InferenceBackend:
        """The loaded model. The first access loads it."""
        return create_backend(self.backbone, self.precision, self.device)

    def unload_model(self) -> None:
        """Free the model's memory. The next cache miss loads it again."""
        vars(self).pop("backend", None)

    def get_metadata(self) -> dict[str, str]:
        """Return the description of this encoder that is stored in a run's `config.yaml`."""
        return {
            "model": self.backbone.model_name,
            "weights_sha256": self.backbone.weights_sha256,
            "precision": self.precision,
            "device": str(self.device),
        }

    def encode(self, views: np.ndarray, *, is_concurrent: bool = False) -> np.ndarray:
        """Encode uint8 views of shape (N, H, W, 3) as normalized embeddings of shape (N, embed_dim), without caching.

        `is_concurrent` says that other threads are encoding too. Otherwise this call may use all cores.

        Raises:
            UserError: If an embedding is not finite.
        """
        embeddings = self.backend(views, is_concurrent=is_concurrent)
        if not np.isfinite(embeddings).all():
            raise UserError(f"{self.backbone.name} overflows with precision={self.precision}. Set precision=fp32.")
        norms = np.linalg.norm(embeddings, axis=1, keepdims=True)
        return embeddings / norms.clip(min=_MIN_NORM)

    def get_embeddings(
        self, images: Sequence[ImageRecord], num_views: int, transform_config: TransformConfig
    ) -> Tensor:
        """Read the embeddings of each image's first `num_views` views from the cache, encoding any that are missing.

        Returns:
            Normalized float32 embeddings on the CPU, shape (num_images, num_views, embed_dim).

        Raises:
            ImageReadError: If an image must be encoded and cannot be read.
        """
        keys = _list_cache_keys(images, num_views, transform_config)
        unique_key_count = len(set(keys))
        entries = self.cache.get(keys)
        while len(entries) < unique_key_count:
            request = EncodingRequest(encoder=self, num_views=num_views)
            _encode_missing_views([request], images, transform_config, cached_keys=[set(entries)])
            entries = self.cache.get(keys)
            if len(entries) < unique_key_count:
                # Entries that were just written cannot be read back, so the file is corrupt.
                self.cache.delete_corrupt_file()
                entries = {}
        buffer = bytearray().join(entries[key] for key in keys)
        return torch.frombuffer(buffer, dtype=torch.float32).view(len(images), num_views, -1)


class EncodingRequest(NamedTuple):
    """An encoder, and the number of views per image that it must encode."""

    encoder: ImageEncoder
    num_views: int


class _EncodedGroup(NamedTuple):
    image_count: int
    entries_per_encoder: list[dict[str, bytes]]
    errors: list[ImageReadError]


class _CacheWriteBuffer:
    """Collects new embeddings of several encoders, and writes them in one transaction per encoder and interval."""

    def __init__(self, caches: Sequence[SqliteCache]) -> None:
        self._caches = caches
        self._pending_entries: list[dict[str, bytes]] = [{} for _ in caches]
        self._last_flush_time = time.monotonic()

    def add(self, entries_per_encoder: Sequence[dict[str, bytes]]) -> None:
        for pending_entries, new_entries in zip(self._pending_entries, entries_per_encoder, strict=True):
            pending_entries.update(new_entries)

    def flush_if_due(self) -> None:
        if time.monotonic() - self._last_flush_time > _CACHE_WRITE_INTERVAL_SECONDS:
            self.flush()

    def flush(self) -> None:
        for cache, pending_entries in zip(self._caches, self._pending_entries, strict=True):
            cache.put(pending_entries)
            pending_entries.clear()
        self._last_flush_time = time.monotonic()


def make_cache_key(image: ImageRecord, view_index: int, transform_config: TransformConfig) -> str:
    """Return the cache key of one view. Changing its format invalidates existing caches."""
    # View 0 is not augmented, so all augmentations share its embedding.
    augment = transform_config.augment if view_index > 0 else ""
    key = f"{image.digest[:32]} {transform_config.is_custom:d} {transform_config.corruption} {view_index}{augment}"
    # The other fields are omitted at their defaults, so that entries from before they existed stay valid.
    if image.decoder_version > 1:
        key += f" v{image.decoder_version}"
    if view_index == 0 and transform_config.framing != "standard":
        key += f" {transform_config.framing}"
    # A cache hit skips decoding, so the key must show that the image passed the check. View 0 is always requested.
    if view_index == 0 and transform_config.reject_blank:
        key += " nonblank"
    return key


def precompute_embeddings(
    requests: Sequence[EncodingRequest],
    images: Sequence[ImageRecord],
    transform_config: TransformConfig,
    on_error: Callable[[ImageReadError], None] = raise_error,
) -> int:
    """Add all missing embeddings to the encoders' caches. Completed work is saved even if this is interrupted.

    Args:
        requests: One per encoder. Each image is decoded once for all of them.
        images: The images to encode.
        transform_config: How views are generated.
        on_error: Called for each unreadable image. If it returns, the image is skipped.

    Returns:
        The number of images that had a cache miss.
    """
    max_num_views = max(request.num_views for request in requests)
    chunk_size = max(1, _MAX_KEYS_PER_CHUNK // max_num_views)
    remaining_count = len(images)
    miss_count = 0
    for chunk in batched(images, chunk_size, strict=False):
        remaining_count -= len(chunk)
        cached_keys = [
            request.encoder.cache.find_existing_keys(_list_cache_keys(chunk, request.num_views, transform_config))
            for request in requests
        ]
        miss_count += _encode_missing_views(
            requests,
            chunk,
            transform_config,
            cached_keys=cached_keys,
            on_error=on_error,
            remaining_count=remaining_count,
        )
    return miss_count


def _list_cache_keys(images: Sequence[ImageRecord], num_views: int, transform_config: TransformConfig) -> list[str]:
    return [make_cache_key(image, view_index, transform_config) for image in images for view_index in range(num_views)]


def _encode_missing_views(
    requests: Sequence[EncodingRequest],
    images: Sequence[ImageRecord],
    transform_config: TransformConfig,
    *,
    cached_keys: Sequence[set[str]],
    on_error: Callable[[ImageReadError], None] = raise_error,
    remaining_count: int = 0,
) -> int:
    """Encode and cache the views that are not in `cached_keys`, and return the number of images that had any.

    `cached_keys` has one set per request. `remaining_count` is the number of images in later chunks, which is added
    to the progress bar's total.
    """
    view_requests = _find_missing_views(requests, images, transform_config, cached_keys)
    if not view_requests:
        return 0

    backends = _load_required_backends(requests, view_requests)
    write_buffer = _CacheWriteBuffer([request.encoder.cache for request in requests])
    try:
        with create_progress_bar("Encoding", total=len(view_requests) + remaining_count) as progress_bar:
            for group in _encode_in_groups(view_requests, requests, transform_config, backend=backends[0]):
                write_buffer.add(group.entries_per_encoder)
                for error in group.errors:
                    on_error(error)
                write_buffer.flush_if_due()
                progress_bar.update(group.image_count)
    finally:
        write_buffer.flush()
    return len(view_requests)


def _find_missing_views(
    requests: Sequence[EncodingRequest],
    images: Sequence[ImageRecord],
    transform_config: TransformConfig,
    cached_keys: Sequence[set[str]],
) -> list[ViewRequest]:
    """Return one `ViewRequest` per distinct image that has a cache miss."""
    images_by_digest = {image.digest: image for image in images}
    view_requests = []
    for image in images_by_digest.values():
        indices_per_encoder = []
        for request, encoder_keys in zip(requests, cached_keys, strict=True):
            image_keys = _list_cache_keys([image], request.num_views, transform_config)
            indices_per_encoder.append([index for index, key in enumerate(image_keys) if key not in encoder_keys])
        if any(indices_per_encoder):
            view_requests.append(ViewRequest(image=image, view_indices=indices_per_encoder))
    return view_requests


def _load_required_backends(
    requests: Sequence[EncodingRequest], view_requests: Sequence[ViewRequest]
) -> list[InferenceBackend]:
    """Load the model of each encoder that has a cache miss, before concurrent threads can race to do so."""
    backends = []
    for encoder_index, request in enumerate(requests):
        if any(view_request.view_indices[encoder_index] for view_request in view_requests):
            backends.append(request.encoder.backend)
    return backends


def _encode_in_groups(
    view_requests: Sequence[ViewRequest],
    requests: Sequence[EncodingRequest],
    transform_config: TransformConfig,
    backend: InferenceBackend,
) -> Iterator[_EncodedGroup]:
    """Preprocess and encode the images concurrently, in groups of about one batch of `backend`."""
    views_per_image = max(len(view_indices) for view_indices in view_requests[0].view_indices)
    group_size = max(backend.batch_size // views_per_image, 1)
    groups = list(batched(view_requests, group_size, strict=False))

    resize_configs = [request.encoder.backbone.resize_config for request in requests]
    preprocess = partial(preprocess_group, resize_configs=resize_configs, transform_config=transform_config)
    encode = partial(_encode_group, requests=requests, transform_config=transform_config, is_concurrent=len(groups) > 1)
    if len(groups) == 1:
        return (encode(group, preprocess(group)) for group in groups)

    device = requests[0].encoder.device
    bytes_per_image = sum(
        request.num_views * NUM_CHANNELS * request.encoder.backbone.resize_config.size**2 for request in requests
    )
    worker_count = choose_worker_count(device, group_count=len(groups), bytes_per_group=group_size * bytes_per_image)
    if worker_count > 0:
        preprocessed_groups = map_in_processes(preprocess, groups, worker_count, device)
        return map(encode, groups, preprocessed_groups, strict=True)

    # The additional thread lets decoding overlap with encoding.
    thread_count = backend.thread_count + 1
    return map_in_threads(lambda group: encode(group, preprocess(group)), groups, thread_count)


def _encode_group(
    group: Sequence[ViewRequest],
    preprocessed: PreprocessedGroup,
    *,
    requests: Sequence[EncodingRequest],
    transform_config: TransformConfig,
    is_concurrent: bool,
) -> _EncodedGroup:
    readable_requests = [view_request for index, view_request in enumerate(group) if index not in preprocessed.errors]

    def compute_entries(encoder_index: int) -> dict[str, bytes]:
        keys = [
            make_cache_key(view_request.image, view_index, transform_config)
            for view_request in readable_requests
            for view_index in view_request.view_indices[encoder_index]
        ]
        if not keys:
            return {}
        views = preprocessed.pixels[encoder_index].numpy()
        embeddings = requests[encoder_index].encoder.encode(views, is_concurrent=is_concurrent)
        return {key: embedding.tobytes() for key, embedding in zip(keys, embeddings, strict=True)}

    encoder_indices = range(len(requests))
    if is_concurrent or len(requests) == 1:
        entries_per_encoder = [compute_entries(encoder_index) for encoder_index in encoder_indices]
    else:
        # The first call of a model prepares its kernels on one core, so a short command starts sooner this way.
        entries_per_encoder = list(map_in_threads(compute_entries, encoder_indices, thread_count=len(requests)))
    return _EncodedGroup(
        image_count=len(group), entries_per_encoder=entries_per_encoder, errors=list(preprocessed.errors.values())
    )
