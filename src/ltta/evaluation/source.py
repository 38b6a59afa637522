"""The interface between `evaluate` and each kind of labelled data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from ltta.methods.base import Batch, Task
from ltta.settings.method import MethodSettings


@dataclass(frozen=True, kw_only=True)
class MethodInputs:
    """What one method receives from a source, and the result columns that describe it.

    Attributes:
        task: The task, with the default seed.
        load_batch: Loads the images at the given indices of the source.
        chunk_size: The number of images to load at a time.
        backbone: The backbone's name, or None if the user computed all embeddings.
        prompts: The kind of prompts, or None if the user computed the text embeddings.
        num_views: The number of views per image.
        partner: The auxiliary encoder's name, "precomputed" or "none".
        precision: The precision of the image encoder, or None if the user computed the image embeddings.
    """

    task: Task
    load_batch: Callable[[Sequence[int]], Batch]
    chunk_size: int
    backbone: str | None
    prompts: str | None
    num_views: int
    partner: str
    precision: str | None


class Source(Protocol):
    """Labelled images or embeddings, from which streams are sampled.

    Attributes:
        name: The value of the `dataset` column.
        labels: The class index of each image. They never reach a method.
        num_classes: The number of classes.
    """

    name: str
    labels: Sequence[int]
    num_classes: int

    def prepare(self, method: MethodSettings, num_views: int | None, indices: Sequence[int]) -> MethodInputs:
        """Encode what `method` needs of the images at `indices`. If `num_views` is None, use the method's own."""
