"""Builds a method, and synthetic streams with the inputs that it needs."""

from dataclasses import replace
from functools import cached_property

from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.settings.method import MethodSettings
from ltta.testing.synthetic import (
    AUXILIARY_EMBED_DIM,
    CLASS_NAMES,
    DEFAULT_TEMPLATES,
    load_tiny_towers,
    make_labelled_stream,
    make_synthetic_pixels,
    make_task_with_towers,
)
lazy from ltta.encoders.prompts import format_templates

NUM_CLASSES = len(CLASS_NAMES)

_EMBEDDING_STREAM_LENGTH = 70
_PIXEL_STREAM_LENGTH = 20
# A method with a larger batch size gets the whole stream as one batch.
_MAX_BATCH_SIZE = 1024


class MethodHarness:
    """Builds instances of the method that `settings` describes, and streams for them."""

    def __init__(self, settings: MethodSettings) -> None:
        self.settings = settings
        self._has_auxiliary_encoder = settings.partner != "none"

    @cached_property
    def stream_length(self) -> int:
        """The default number of images, which fill at least two batches and part of a third."""
        min_length = _PIXEL_STREAM_LENGTH if self.settings.runs_encoder else _EMBEDDING_STREAM_LENGTH
        batch_size = self.build_method().batch_size
        return min_length if batch_size > _MAX_BATCH_SIZE else max(min_length, 2 * batch_size + batch_size // 2)

    def make_task(self, num_classes: int = NUM_CLASSES, logit_bias: Tensor | None = None) -> Task:
        """Return a task with at most `NUM_CLASSES` classes, and with the label prior `logit_bias`, shape (C,)."""
        if self.settings.runs_encoder:
            task = make_task_with_towers(load_tiny_towers, self.settings.templates, num_classes)
        else:
            task, _, _ = make_labelled_stream(num_images=1, num_classes=num_classes)
            class_names = CLASS_NAMES[:num_classes]
            prompts = format_templates(class_names, DEFAULT_TEMPLATES)
            task = replace(task, prompts=prompts, class_names=class_names, towers=load_tiny_towers)
        auxiliary_embed_dim = AUXILIARY_EMBED_DIM if self._has_auxiliary_encoder else 0
        return replace(task, auxiliary_embed_dim=auxiliary_embed_dim, logit_bias=logit_bias)

    def build_method(self, num_classes: int = NUM_CLASSES, logit_bias: Tensor | None = None) -> Method:
        """Return a new instance for `make_task`'s task, after the move to a device that every run makes."""
        # An oracle gets the same counts for every stream, because the checks compare runs on different streams.
        _, _, labels = make_labelled_stream(_EMBEDDING_STREAM_LENGTH, num_classes)
        return self.settings.build(self.make_task(num_classes, logit_bias), true_labels=labels).to("cpu")

    def make_stream(
        self, num_images: int | None = None, num_classes: int = NUM_CLASSES, num_views: int = 4, seed: int = 0
    ) -> Batch:
        """Return `num_images` images, or `stream_length` of them, in the forms that the method needs."""
        if num_images is None:
            num_images = self.stream_length
        _, views, _ = make_labelled_stream(num_images, num_classes, num_views, seed)
        return Batch(
            views=views,
            partner=F.normalize(views[:, 0, :AUXILIARY_EMBED_DIM]) if self._has_auxiliary_encoder else None,
            pixels=make_synthetic_pixels(num_images, num_views, seed) if "pixels" in self.settings.needs else None,
        )
