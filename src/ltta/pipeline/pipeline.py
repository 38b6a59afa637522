"""The inputs of a method: its classes, their prompts, and a loader of batches."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import torch

from ltta.data.class_names import format_class_name
from ltta.encoders.image_encoder import ImageEncoder
from ltta.encoders.text_encoder import TextEncoder
from ltta.encoders.towers import load_towers
from ltta.methods.base import Method, Task
from ltta.pipeline.batch_loader import BatchLoader
from ltta.settings.method import MethodSettings


@dataclass(frozen=True)
class Pipeline:
    """A classification problem on one backbone, from which tasks, methods and batches are built.

    Attributes:
        batch_loader: Converts images to batches.
        class_names: The names of the classes, in label order.
        prompts: One sequence of prompts per class.
        logit_bias: The value that a saved label prior adds to each class's zero-shot logit, or None.
        open_set: See `Task`.
    """

    batch_loader: BatchLoader
    class_names: Sequence[str]
    prompts: Sequence[Sequence[str]]
    logit_bias: list[float] | None = None
    open_set: bool = False

    def build_task(self, seed: int = 0) -> Task:
        """Encode the prompts, or read their embeddings from the cache, and return a task with tensors on the CPU."""
        encoder = self.batch_loader.encoder
        auxiliary_encoder = self.batch_loader.auxiliary_encoder
        text_encoder = TextEncoder(encoder.backbone, encoder.device, encoder.cache_dir)
        return Task(
            text_embeddings=text_encoder.encode_classes(self.prompts),
            logit_scale=text_encoder.get_logit_scale(),
            seed=seed,
            logit_bias=None if self.logit_bias is None else torch.tensor(self.logit_bias),
            auxiliary_embed_dim=0 if auxiliary_encoder is None else auxiliary_encoder.embed_dim,
            prompts=self.prompts,
            class_names=[format_class_name(class_name) for class_name in self.class_names],
            towers=partial(load_towers, encoder.backbone, encoder.device),
            open_set=self.open_set,
            encode_prompts=partial(
                text_encoder.encode_classes, progress_description="Encoding the method's own prompts"
            ),
        )

    def build_method(self, settings: MethodSettings, seed: int = 0) -> Method:
        """Build a method in its initial state. The caller moves it to the device."""
        return settings.build(self.build_task(seed))

    def with_auxiliary_encoder(self, encoder: ImageEncoder | None) -> Self:
        """Return a copy that uses `encoder` as its auxiliary encoder, or has none if `encoder` is None."""
        return replace(self, batch_loader=replace(self.batch_loader, auxiliary_encoder=encoder))
