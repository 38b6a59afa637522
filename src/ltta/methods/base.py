"""The base class of all methods, and its inputs.

Tensor shapes in this package use N for images, V for views per image, C for classes and D for the embedding dimension.
"""

import inspect
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, override

import torch
from torch import Tensor, nn

from ltta.errors import UserError
from ltta.settings.lightning import STAGES_BY_CALLBACK_NAME, Stage
from ltta.utils.ops import linear
lazy from ltta.encoders.towers import ClipTowers
lazy from ltta.methods.attribute_state import preserve_attributes, register_attribute_hooks

FULL_DATASET_BATCH_SIZE = 2**31
"""The `batch_size` of a method that takes all images in one batch."""

# These attributes define the task, and the zero-shot baseline that is reported beside the method.
TASK_ATTRIBUTES = frozenset({"text_embeddings", "prior_logit_bias", "logit_scale", "classes", "embed_dim"})


def _raise_missing_towers(backbone_name: str | None) -> ClipTowers:
    raise TypeError("This method backpropagates through an encoder, but Task.towers is not set.")


@dataclass(frozen=True)
class Task:
    """The classification problem that a method is built for.

    Attributes:
        text_embeddings: One L2-normalized embedding per class, shape (C, D).
        logit_scale: The backbone's factor from cosine similarities to logits.
        seed: Seed for all of the method's random numbers.
        logit_bias: Added to the zero-shot logits if the user supplied a label prior, shape (C,).
        auxiliary_embed_dim: Embedding dimension of the auxiliary encoder, or 0 if there is none.
        prompts: The prompts of each class.
        class_names: The name of each class, as it appears in the prompts.
        towers: Loads a new copy of the named backbone, or of the task's backbone if called with None.
        true_class_counts: The number of images of each class in the whole stream, shape (C,). It comes from the
            labels, so only a method with the option `class_counts="oracle"` receives it.
        open_set: Whether some images may belong to no listed class. A method may ignore this.
        encode_prompts: Maps one sequence of prompts per concept to L2-normalized embeddings on the CPU, shape (B, D).
            It is None if the task was built from text embeddings alone.
    """

    text_embeddings: Tensor
    logit_scale: float
    seed: int = 0
    logit_bias: Tensor | None = None
    auxiliary_embed_dim: int = 0
    prompts: Sequence[Sequence[str]] = ()
    class_names: Sequence[str] = ()
    towers: Callable[[str | None], ClipTowers] = _raise_missing_towers
    true_class_counts: Tensor | None = None
    open_set: bool = False
    encode_prompts: Callable[[Sequence[Sequence[str]]], Tensor] | None = None

    def with_true_class_counts(self, labels: Tensor) -> Task:
        """Return a copy with the counts of `labels`, shape (N,). Labels outside [0, C) are not counted."""
        num_classes = len(self.text_embeddings)
        listed_labels = labels[(labels >= 0) & (labels < num_classes)]
        return replace(self, true_class_counts=listed_labels.bincount(minlength=num_classes))


class Batch(NamedTuple):
    """A batch of unlabelled images.

    Attributes:
        views: L2-normalized embeddings, shape (N, V, D). View 0 is the unaugmented image.
        partner: The auxiliary encoder's L2-normalized embeddings of the unaugmented images, shape
            (N, auxiliary_embed_dim).
        pixels: uint8 views on the CPU, shape (N, V, height, width, 3), if the method's `needs` include them.
    """

    views: Tensor
    partner: Tensor | None = None
    pixels: Tensor | None = None

    def select(self, indices: slice | Tensor) -> Batch:
        """Return the batch of the images at `indices`."""
        return Batch(
            views=self.views[indices],
            partner=None if self.partner is None else self.partner[indices],
            pixels=None if self.pixels is None else self.pixels[indices],
        )

    def split(self, batch_size: int) -> Iterator[Batch]:
        """Yield consecutive batches of at most `batch_size` images."""
        for start in range(0, len(self.views), batch_size):
            yield self.select(slice(start, start + batch_size))


class Method(nn.Module):
    """Base class of test-time adaptation methods.

    Each batch goes through `observe`, `predict` and `conclude`, with gradients disabled. Only `predict` is required.
    The constructor's parameters after `task` are the method's options.

    Everything that a method learns is in its `state_dict()`, so that a run can resume, and must not be in half
    precision. The built-in methods keep it in buffers. For any other subclass, the state dict also covers plain
    attributes, optimizers, schedulers and random generators, and `to` moves them.

    Attributes:
        text_embeddings: One L2-normalized embedding per class, shape (C, D).
        prior_logit_bias: Added to the zero-shot logits, shape (C,). Zero without a label prior.
        logit_scale: The backbone's factor from cosine similarities to logits.
        classes: Number of classes, C.
        embed_dim: Embedding dimension, D.
        batch_size: Number of images per step.
        looks_ahead: Whether an image's prediction may depend on later images of its batch.
        revision: Increased when a release changes the algorithm. Results of different revisions are never averaged.
        learns: Whether any state carries over from one batch to the next.
        needs_float64: Whether the method computes in float64, which not every device supports.
        ablatable_stages: The stages that can be removed as an ablation: `observe` if it only updates prototypes or
            caches, and `conclude` if it only updates a class prior. A class that defines a stage adds it by default.
        transient_attributes: Attributes that are left out of the state, because they are constant or recomputed.
    """

    text_embeddings: Tensor
    prior_logit_bias: Tensor
    batch_size = 1
    looks_ahead = False
    revision = 1
    learns = True
    needs_float64 = False
    ablatable_stages: frozenset[Stage] = frozenset()
    transient_attributes: Collection[str] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        defined_stages = {stage for stage in STAGES_BY_CALLBACK_NAME.values() if stage in vars(cls)}
        cls.ablatable_stages = frozenset(vars(cls).get("ablatable_stages", cls.ablatable_stages | defined_stages))

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.classes, self.embed_dim = task.text_embeddings.shape
        self.logit_scale = task.logit_scale
        logit_bias = torch.zeros(self.classes) if task.logit_bias is None else task.logit_bias.clone()
        self.register_buffer("text_embeddings", task.text_embeddings.clone())
        self.register_buffer("prior_logit_bias", logit_bias)
        if not is_built_in(type(self)):
            register_attribute_hooks(self)

    @override
    def __setattr__(self, name: str, value: Any) -> None:
        if name in _RESERVED_NAMES:
            self._check_assignment(name, value)
        super().__setattr__(name, value)

    @override
    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        if name in _RESERVED_NAMES:
            self._check_assignment(name, tensor)
        super().register_buffer(name, tensor, persistent)

    @property
    def device(self) -> torch.device:
        """The device of the method's buffers."""
        return self.text_embeddings.device

    @property
    def can_reject(self) -> bool:
        """Whether the class overrides `compute_probabilities`, to reject images in an open-set task."""
        return type(self).compute_probabilities is not Method.compute_probabilities

    def observe(self, batch: Batch) -> None:
        """Update prototypes or caches, before the prediction."""

    def predict(self, batch: Batch) -> Tensor:
        """Adapt to the batch and return its logits, shape (N, C)."""
        raise NotImplementedError

    def conclude(self, batch: Batch, logits: Tensor) -> None:
        """Update priors or statistics, given the `logits` that `predict` returned."""

    @torch.no_grad()
    def step(self, batch: Batch) -> Tensor:
        """Run `observe`, `predict` and `conclude` without a Trainer, and return the logits, shape (N, C)."""
        self.observe(batch)
        logits = self.predict(batch)
        self.conclude(batch, logits)
        return logits

    def partial_fit(self, batch: Batch) -> None:
        """Learn from a batch whose predictions are not needed yet. Call `finalize_fit` after the last batch."""
        self.step(batch)

    def finalize_fit(self) -> None:
        """Complete any work that `partial_fit` deferred."""

    @torch.no_grad()
    def predict_fitted(self, batch: Batch) -> Tensor:
        """Return logits, shape (N, C), for images that were passed to `partial_fit` or must not be learned from.

        The default calls `predict`, which may change the state. Use `preserve_state` to undo that.
        """
        return self.predict(batch)

    def preserve_state(self) -> AbstractContextManager:
        """Return a context manager that undoes, on exit, any state change made by `predict_fitted`."""
        saved_state = deepcopy(self.state_dict())
        stack = ExitStack()
        stack.callback(self.load_state_dict, saved_state)
        return stack

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Convert this method's logits to class probabilities, both of shape (N, C).

        In a method that rejects images, a row may sum to less than 1. The remainder is the probability that the image
        belongs to no listed class. The softmax of `logits` is always the distribution given that it belongs to one.
        """
        return logits.softmax(1)

    def class_frequencies(self) -> Tensor | None:
        """Return the estimated class frequencies of the stream, shape (C,), or None if the method has no estimate."""
        return None

    def diagnostics(self) -> dict[str, float]:
        """Return named values to plot over the stream."""
        return {}

    def compute_clip_logits(self, batch: Batch) -> Tensor:
        """Return the zero-shot logits of the unaugmented images without the label prior, shape (N, C)."""
        return self.zero_shot(batch.views[:, 0]) - self.prior_logit_bias

    def zero_shot(self, embeddings: Tensor, text_embeddings: Tensor | None = None) -> Tensor:
        """Compute zero-shot logits, including the label prior.

        Args:
            embeddings: Image embeddings, shape (..., D).
            text_embeddings: L2-normalized class embeddings, shape (C, D). Defaults to the task's.

        Returns:
            Shape (..., C).
        """
        if text_embeddings is None:
            text_embeddings = self.text_embeddings
        return torch.add(self.prior_logit_bias, linear(embeddings, text_embeddings), alpha=self.logit_scale)

    @override
    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Extend `to`, `cuda` and the like, which all call this, to the tensors in plain attributes."""
        if is_built_in(type(self)):
            return super()._apply(fn, recurse)
        with preserve_attributes(self, convert=fn):
            return super()._apply(fn, recurse)

    def _check_assignment(self, name: str, value: object) -> None:
        """Reject a value that would replace an attribute of the task, or hide a function of this class."""
        if name in TASK_ATTRIBUTES:
            current = getattr(self, name, None)
            is_allowed = current is None or (isinstance(value, int | float) and (value == current) is True)
        else:
            is_allowed = callable(value) and not isinstance(value, nn.Module)
        if not is_allowed:
            raise UserError(
                f"{type(self).__name__} assigns self.{name}, which belongs to the base class Method. "
                f"Use another name, such as self.adapted_{name}."
            )


_RESERVED_NAMES = TASK_ATTRIBUTES | {name for name, member in vars(Method).items() if inspect.isfunction(member)}


def is_built_in(method_class: type) -> bool:
    """Return whether this package defines `method_class`."""
    return method_class.__module__.startswith("ltta.methods.")
