"""DELTA: class-reweighted entropy minimization with batch renormalization, applied to CLIP's logits."""

import math
from typing import override

import torch
from torch import Tensor

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import entropy
from ltta.methods.components.norm_tuning import NormParameters
from ltta.methods.components.optimizers import SGD
from ltta.settings.option_types import Count, NonNegative

_FREQUENCY_MOMENTUM = 0.05
_MIN_FREQUENCY = 1e-30


class DELTA(Method):
    """Tunes the image tower's normalization layers to minimize the entropy, weighted by inverse class frequency.

    The logits are computed before the update.

    Zhao, Chen and Xia, "DELTA: Degradation-Free Fully Test-Time Adaptation", ICLR 2023.

    Args:
        task: The classification problem, with `towers`.
        lr: SGD learning rate.
        weigh_entropy: Use the Ent-W variant, which drops images with an entropy of at least ½ ln C and weights the
            others by their confidence.
        batch_size: Number of images per batch.

    Attributes:
        frequencies: Exponential moving average of the predicted probabilities, shape (C,).
    """

    looks_ahead = True
    frequencies: Tensor

    def __init__(self, task: Task, lr: NonNegative, weigh_entropy: bool, batch_size: Count) -> None:
        super().__init__(task)
        self.weigh_entropy = weigh_entropy
        self.batch_size = batch_size
        self.norms = NormParameters(task.towers(None), renormalize=True)
        self.optimizer = SGD(self.norms.values, lr=lr)
        self.register_buffer("frequencies", torch.full((self.classes,), 1 / self.classes))

    @override
    def predict(self, batch: Batch) -> Tensor:
        assert batch.pixels is not None
        with torch.enable_grad():
            parameters = self.norms.values.detach().requires_grad_()
            logits = self.zero_shot(self.norms.embed(batch.pixels[:, 0], parameters))
            losses = self._compute_losses(logits)
            if len(losses) > 0:
                (gradient,) = torch.autograd.grad(losses.mean(), parameters)
                self.optimizer.step(self.norms.values, gradient)
        return logits.detach()

    @override
    def conclude(self, batch: Batch, logits: Tensor) -> None:
        self.frequencies.lerp_(logits.softmax(1).mean(0), _FREQUENCY_MOMENTUM)

    @override
    def class_frequencies(self) -> Tensor:
        return self.frequencies

    def _compute_losses(self, logits: Tensor) -> Tensor:
        """Return the weighted entropy of each image that enters the loss."""
        entropies = entropy(logits)
        class_weights = 1 / self.frequencies[logits.argmax(1)].clamp_min(_MIN_FREQUENCY)
        losses = entropies * class_weights / class_weights.mean()
        if not self.weigh_entropy:
            return losses
        entropy_threshold = math.log(self.classes) / 2
        confidence_weights = (entropy_threshold - entropies.detach()).exp()
        is_confident = confidence_weights > 1
        return (losses * confidence_weights)[is_confident]
