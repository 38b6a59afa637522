"""Conversion of the inputs that a labeller accepts (images in any form, and embedding arrays) to batches."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ltta.cache.file_hashes import hash_image_files
from ltta.data.image_io import ImageData, ImageRecord, create_record, scan_directory
from ltta.errors import UserError
from ltta.labelling.arguments import convert_path
from ltta.methods.base import Batch
from ltta.pipeline.batch_loader import BatchLoader
from ltta.utils.batching import iterate_slices
from ltta.utils.paths import StrPath

type Array = Tensor | np.ndarray
type ImageInput = StrPath | ImageData | Tensor
type Inputs = ImageInput | Iterable[ImageInput] | Embeddings
"""What a caller may pass: one image or embedding, a collection of them, or a directory."""
type ParsedInputs = Sequence[ImageRecord] | Embeddings

_NUMERIC_DTYPE_KINDS = "biuf"
_PIXEL_DTYPE_KINDS = "bu"
_MAX_CHANNELS = 4
# Arrays may be memory-mapped and larger than memory, so they are validated and hashed this many rows at a time.
_VALIDATION_CHUNK_SIZE = 4096


class Embeddings(NamedTuple):
    """Precomputed image embeddings, with one row per image. They need not be normalized.

    Attributes:
        backbone: The backbone's embeddings, shape (N, D), or (D,) for a single image.
        partner: The auxiliary encoder's embeddings of the same images, shape (N, D_aux) or (D_aux,).
    """

    backbone: Array
    partner: Array | None = None


@dataclass(frozen=True, kw_only=True)
class BatchSource:
    """Random access to a sequence of images, whichever form they were given in.

    Attributes:
        digests: The content hash of each image.
        load_batch: Returns the images at the given indices as one batch.
    """

    digests: list[str]
    load_batch: Callable[[Sequence[int]], Batch]

    def __len__(self) -> int:
        return len(self.digests)

    def load_digests(self, digests: Sequence[str]) -> Batch:
        """Return the images with the given content hashes as one batch."""
        index_by_digest = {digest: index for index, digest in enumerate(self.digests)}
        return self.load_batch([index_by_digest[digest] for digest in digests])


def parse_inputs(inputs: Any, cache_dir: Path) -> tuple[ParsedInputs, bool]:
    """Convert a caller's images to records, or their embeddings to matrices.

    Returns:
        The converted inputs, and whether `inputs` is one image or embedding instead of a collection.

    Raises:
        UserError: If `inputs` has an unsupported type, or if a file cannot be read.
    """
    if isinstance(inputs, Embeddings):
        return _parse_embeddings(inputs)
    if isinstance(inputs, str | PathLike) and _is_directory(inputs):
        return _create_image_records(list_images(inputs), cache_dir), False
    if _is_single_image(inputs):
        return _create_image_records([inputs], cache_dir), True

    if hasattr(inputs, "columns"):
        inputs = _convert_data_frame(inputs)
    if _is_numeric_array(inputs) and inputs.ndim <= 2:
        return _parse_embeddings(Embeddings(backbone=inputs))
    if not isinstance(inputs, Iterable):
        raise _make_input_type_error(inputs)

    elements = list(inputs)
    if elements and all(map(_is_vector, elements)):
        return _parse_embeddings(Embeddings(backbone=_convert_to_array(elements)))
    return _create_image_records(elements, cache_dir), False


def list_images(directory: StrPath) -> list[Path]:
    """Return the image files under `directory`, in sorted order.

    Raises:
        UserError: If `directory` is not a directory, or contains no images.
    """
    if not _is_directory(directory):
        raise UserError(f"{directory} is not a directory. Pass the directory that contains the images.")
    paths = scan_directory(convert_path(directory, "directory")).image_paths
    if not paths:
        raise UserError(f"Found no images under {directory}. Pass the directory that contains the images.")
    return paths


def create_image_source(records: Sequence[ImageRecord], batch_loader: BatchLoader) -> BatchSource:
    """Encode the images that are not yet in the embedding cache, and return a source that reads from the cache.

    Raises:
        UserError: If an image cannot be read.
    """
    batch_loader.fill_cache(records)

    def load_batch(indices: Sequence[int]) -> Batch:
        return batch_loader.load_batch([records[index] for index in indices])

    return BatchSource(digests=[record.digest for record in records], load_batch=load_batch)


def create_embedding_source(
    embeddings: Embeddings, *, embed_dim: int, auxiliary_embed_dim: int | None, device: torch.device
) -> BatchSource:
    """Validate precomputed embeddings, and return a source of their L2-normalized rows.

    Args:
        embeddings: The caller's matrices, which are never modified.
        embed_dim: The dimension of the backbone's embeddings.
        auxiliary_embed_dim: The dimension of the auxiliary encoder's embeddings. If None, `embeddings.partner` is
            ignored.
        device: The device of the batches.

    Raises:
        UserError: If an array is missing, has the wrong shape, or contains NaN or infinity.
    """
    arrays = [embeddings.backbone]
    num_images = len(arrays[0])
    expected_shapes = [(num_images, embed_dim)]
    if auxiliary_embed_dim is not None:
        expected_shapes.append((num_images, auxiliary_embed_dim))
        if embeddings.partner is not None:
            arrays.append(embeddings.partner)

    actual_shapes = [tuple(array.shape) for array in arrays]
    if actual_shapes != expected_shapes:
        raise UserError(
            f"Expected embeddings of shapes {expected_shapes}, got {actual_shapes}. "
            "Pass Embeddings(backbone, partner) computed with this labeller's encoders."
        )

    def load_batch(indices: Sequence[int]) -> Batch:
        normalized = [F.normalize(_read_rows(array, list(indices)).to(device)) for array in arrays]
        auxiliary_embeddings = None if auxiliary_embed_dim is None else normalized[1]
        return Batch(views=normalized[0].unsqueeze(1), partner=auxiliary_embeddings)

    return BatchSource(digests=_validate_and_hash_rows(arrays), load_batch=load_batch)


def _is_directory(path: StrPath) -> bool:
    return convert_path(path, "An image path").is_dir()


def _is_numeric_array(value: object) -> bool:
    if isinstance(value, Tensor):
        return not value.is_complex()
    return isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_DTYPE_KINDS


def _is_single_image(value: Any) -> bool:
    """Return whether `value` is one image. A matrix is a grayscale image only if its dtype is unsigned or Boolean."""
    if _is_numeric_array(value):
        is_grayscale = value.ndim == 2 and isinstance(value, np.ndarray) and value.dtype.kind in _PIXEL_DTYPE_KINDS
        return value.ndim == 3 or is_grayscale
    is_file_object = callable(getattr(value, "read", None))
    return is_file_object or isinstance(value, str | PathLike | bytes | bytearray | memoryview | Image.Image)


def _is_vector(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(isinstance(element, int | float | np.number) for element in value)
    return _is_numeric_array(value) and value.ndim == 1


def _convert_data_frame(frame: Any) -> np.ndarray:
    """Return the values of a data frame of embeddings. Iterating over one would yield its column names."""
    array = np.asarray(frame)
    if not _is_numeric_array(array):
        raise UserError(f"images is a data frame with the columns {list(frame.columns)}. Pass its column of paths.")
    return array


def _convert_to_array(value: Any) -> Array:
    """Convert embeddings to a numeric array, without copying one that already is."""
    try:
        if isinstance(value, list) and value and isinstance(value[0], Tensor):
            value = torch.stack(value)
        array = value if isinstance(value, Tensor | np.ndarray) else np.asarray(value)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UserError(f"Cannot convert the embeddings to one array: {error}") from error
    if not _is_numeric_array(array) or array.ndim not in (1, 2):
        raise UserError(
            f"Embeddings must be real numbers of shape (N, D) or (D,), got {array.dtype} of shape {tuple(array.shape)}."
        )
    return array


def _parse_embeddings(embeddings: Embeddings) -> tuple[Embeddings, bool]:
    backbone = _convert_to_array(embeddings.backbone)
    partner = None if embeddings.partner is None else _ensure_matrix(_convert_to_array(embeddings.partner))
    return Embeddings(backbone=_ensure_matrix(backbone), partner=partner), backbone.ndim == 1


def _ensure_matrix(array: Array) -> Array:
    """Add a leading dimension to a single embedding."""
    return array[None] if array.ndim == 1 else array


def _create_image_records(images: Sequence[Any], cache_dir: Path) -> list[ImageRecord]:
    """Return a record with the content hash of each image, in the same order."""
    # One call hashes all files, so that it needs a single cache query.
    paths = [convert_path(image, "An image path") for image in images if isinstance(image, str | PathLike)]
    file_records = iter(hash_image_files(paths, cache_dir))
    return [next(file_records) if isinstance(image, str | PathLike) else _create_data_record(image) for image in images]


def _create_data_record(image: Any) -> ImageRecord:
    if isinstance(image, Tensor) and image.ndim == 3:
        # torchvision puts the channels first.
        is_channels_first = image.shape[0] <= _MAX_CHANNELS < image.shape[2]
        pixels = image.detach().cpu().movedim(0, 2 if is_channels_first else 0)
        return create_record((pixels.float() if pixels.is_floating_point() else pixels).numpy())
    if isinstance(image, Tensor) or not (_is_single_image(image) or _is_numeric_array(image)):
        raise _make_input_type_error(image)
    return create_record(image)


def _make_input_type_error(value: object) -> UserError:
    return UserError(
        f"Expected a path, a PIL image, bytes, a binary file or an array, got {type(value).__name__}: {value!r:.40}."
    )


def _read_rows(array: Array, indices: slice | list[int]) -> Tensor:
    """Return the selected rows as a float32 tensor without gradient."""
    if isinstance(array, Tensor):
        return array[indices].detach().float()
    # Copy the rows, because torch supports neither read-only arrays nor negative strides.
    return torch.from_numpy(np.array(array[indices], dtype=np.float32))


def _validate_and_hash_rows(arrays: Sequence[Array]) -> list[str]:
    """Return the SHA-256 of each image's concatenated embeddings, raising `UserError` if any row is invalid."""
    digests: list[str] = []
    for chunk_slice in iterate_slices(len(arrays[0]), _VALIDATION_CHUNK_SIZE):
        parts = [_read_rows(array, chunk_slice).cpu() for array in arrays]
        chunk = torch.cat(parts, dim=1)
        if not chunk.isfinite().all():
            raise UserError("Some embeddings are not finite. Remove the rows that contain NaN or infinity.")
        if not all(part.any(dim=1).all() for part in parts):
            raise UserError("Some embeddings are all zeros, and cannot be normalized. Remove those rows.")
        digests.extend(hashlib.sha256(row).hexdigest() for row in chunk.numpy())
    return digests
