"""SAR: sharpness-aware and reliable entropy minimization, applied to CLIP's logits."""

import math
from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import entropy
from ltta.methods.components.norm_tuning import NormParameters
from ltta.methods.components.optimizers import SGD
from ltta.settings.option_types import Count, Fraction, NonNegative

_SAM_RHO = 0.05
_LOSS_EMA_MOMENTUM = 0.1


class SAR(Method):
    """Tunes the image tower's normalization layers by sharpness-aware minimization (SAM) of the entropy.

    Only reliable images, those with a low entropy, enter the loss. The logits are computed before the update.

    Niu et al., "Towards Stable Test-Time Adaptation in Dynamic Wild World", ICLR 2023.

    Args:
        task: The classification problem, with `towers`.
        lr: SGD learning rate.
        margin: Entropy below which an image is reliable, as a fraction of ln C.
        reset_below: The pretrained parameters are restored when `loss_ema` is below this value.
        batch_size: Number of images per batch.

    Attributes:
        loss_ema: Exponential moving average of the loss. Negative until the first loss is recorded.
    """

    looks_ahead = True
    loss_ema: Tensor

    def __init__(
        self, task: Task, lr: NonNegative, margin: Fraction, reset_below: NonNegative, batch_size: Count
    ) -> None:
        super().__init__(task)
        self.entropy_threshold = margin * math.log(self.classes)
        self.reset_threshold = reset_below
        self.batch_size = batch_size
        self.norms = NormParameters(task.towers(None), freeze_last_stage=True)
        self.optimizer = SGD(self.norms.values, lr=lr)
        self.register_buffer("loss_ema", torch.tensor(-1.0))

    @override
    def predict(self, batch: Batch) -> Tensor:
        assert batch.pixels is not None
        pixels = batch.pixels[:, 0]
        with torch.enable_grad():
            parameters = self.norms.values.detach().requires_grad_()
            logits = self.zero_shot(self.norms.embed(pixels, parameters))
            is_reliable = entropy(logits) < self.entropy_threshold
            loss = entropy(logits[is_reliable]).mean()
            (ascent_gradient,) = torch.autograd.grad(loss, parameters)

        if is_reliable.any():
            gradient = self._compute_sam_gradient(pixels, is_reliable, ascent_gradient)
        else:
            gradient = torch.zeros_like(self.norms.values)
        self.optimizer.step(self.norms.values, gradient)

        # As in the official code, a reset keeps `loss_ema` and the momentum, so it can repeat on the next batch.
        if 0 <= self.loss_ema < self.reset_threshold:
            self.norms.values.copy_(self.norms.initial_values)
        return logits.detach()

    def _compute_sam_gradient(self, pixels: Tensor, is_reliable: Tensor, ascent_gradient: Tensor) -> Tensor:
        """Return the gradient after a step along `ascent_gradient`, over the images that are still reliable there."""

        def compute_loss(embeddings: Tensor) -> Tensor:
            if self.norms.uses_batch_statistics:
                embeddings = embeddings[is_reliable]
            entropies = entropy(self.zero_shot(embeddings))
            loss = entropies[entropies < self.entropy_threshold].mean()
            self._update_loss_ema(loss.detach())
            return loss

        # Batch statistics need the full batch. Without them, the unreliable images need not be encoded again.
        if not self.norms.uses_batch_statistics:
            pixels = pixels[is_reliable.cpu()]
        perturbed_values = self.norms.values + _SAM_RHO * F.normalize(ascent_gradient, dim=0)
        return self.norms.compute_gradient(pixels, compute_loss, values=perturbed_values)

    def _update_loss_ema(self, loss: Tensor) -> None:
        # The loss is NaN if no image is reliable under the perturbed parameters.
        if loss.isnan():
            return
        is_first_loss = self.loss_ema < 0
        self.loss_ema.lerp_(loss, 1 if is_first_loss else _LOSS_EMA_MOMENTUM)
