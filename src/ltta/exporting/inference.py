"""The parts of an export that need the state's encoders. None of them changes the state."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ltta.data.image_io import ImageRecord
from ltta.labelling.label import Label
from ltta.labelling.session import LabellingSession
from ltta.utils.batching import iterate_slices

# A batch may include pixels and many views, depending on the method.
_CHUNK_SIZE = 256


def predict_labels(session: LabellingSession, records: Sequence[ImageRecord]) -> dict[str, Label]:
    """Return the label of each readable image by content hash, without learning from them."""
    unique_records = list({record.digest: record for record in records}.values())
    unreadable_paths: set[Path] = set()
    session.encode_images(unique_records, on_error=lambda error: unreadable_paths.add(error.path))
    predictor, source = session.prepare([record for record in unique_records if record.path not in unreadable_paths])
    return dict(zip(source.digests, session.predict(predictor, source, online=False, learn=False), strict=True))


def load_embeddings(session: LabellingSession, records: Sequence[ImageRecord]) -> tuple[Tensor, int]:
    """Read the embeddings of one or more images from the cache, encoding those that are missing.

    Returns:
        One unit embedding per encoder, concatenated to shape (N, D), and the number of encoders.
    """
    _, source = session.prepare(records)
    chunks = []
    for rows in iterate_slices(len(source), _CHUNK_SIZE):
        batch = source.load_batch(range(len(source))[rows])
        parts = [batch.views[:, 0]] if batch.partner is None else [batch.views[:, 0], batch.partner]
        chunks.append(torch.cat(parts, dim=1))
    return torch.cat(chunks), len(parts)
