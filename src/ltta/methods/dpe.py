"""DPE: dual prototype evolving."""

from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.cache import PriorityCache
from ltta.methods.components.entropy import (
    ViewAggregate,
    aggregate_confident_views,
    compute_affinity,
    entropy,
    normalize_entropy,
)
from ltta.methods.components.logit_adjustment import BalanceKind, RunningClassPrior, adjust_logits
from ltta.settings.option_types import NonNegative
from ltta.utils.ops import linear

_CACHE_CAPACITY = 3
_ALIGNMENT_TEMPERATURE = 0.01
_ADAM_EPSILON = 1e-3


def apply_first_adam_step(unit_vectors: Tensor, norms: Tensor, gradient: Tensor, lr: float) -> Tensor:
    """Compute normalize(prototype + residual) after the first AdamW step on a zero residual, in closed form.

    The first Adam step is −lr·g / (|g| + ε), and weight decay has no effect on a zero residual.

    Args:
        unit_vectors: The L2-normalized prototypes, shape (K, D).
        norms: The prototypes' norms, shape (K, 1).
        gradient: Gradient of the loss with respect to `unit_vectors`, shape (K, D).
        lr: Learning rate.

    Returns:
        Shape (K, D).
    """
    # Backpropagate through the normalization: remove the radial component, and divide by the norm.
    radial_components = (unit_vectors * gradient).sum(1, keepdim=True)
    residual_gradient = torch.addcmul(gradient, unit_vectors, radial_components, value=-1).div_(norms)
    denominator = residual_gradient.abs().add_(_ADAM_EPSILON)
    prototypes = unit_vectors * norms
    return F.normalize(prototypes.addcdiv_(residual_gradient, denominator, value=-lr))


class DPE(Method):
    """Keeps text and visual prototypes, and refines both for each image by one gradient step on a residual.

    Zhang et al., "Dual Prototype Evolving for Test-Time Generalization of Vision-Language Models", NeurIPS 2024.

    Args:
        task: The classification problem.
        alpha: Weight of the affinity with the visual prototypes.
        beta: Sharpness of that affinity.
        lr: Learning rate of the residuals.
        align: Weight of the loss that aligns the visual and text prototypes.
        evolve_below: Normalized entropy below which an image's step is averaged into the text prototypes.
        pool_output: Predict from the confident views instead of the unaugmented image.
        balance: The `kind` of `adjust_logits`, applied inside the entropy loss.

    Attributes:
        text_prototypes: Running mean of the text embeddings and the accepted steps, not normalized, shape (C, D).
        text_update_count: Number of accepted steps.
        visual_prototypes: Mean of each class's cache entries, or zero if it has none, shape (C, D).
        stepped_text_prototypes: The L2-normalized text prototypes after the latest image's step, shape (C, D).
    """

    # `conclude` evolves the text prototypes as well as the class prior.
    ablatable_stages = frozenset({"observe"})
    text_prototypes: Tensor
    text_update_count: Tensor
    visual_prototypes: Tensor
    stepped_text_prototypes: Tensor

    def __init__(
        self,
        task: Task,
        alpha: NonNegative,
        beta: NonNegative,
        lr: NonNegative,
        align: NonNegative,
        evolve_below: NonNegative,
        pool_output: bool,
        balance: BalanceKind,
    ) -> None:
        super().__init__(task)
        self.alpha = alpha
        self.beta = beta
        self.lr = lr
        self.alignment_weight = align
        self.entropy_threshold = evolve_below
        self.pool_output = pool_output
        self.balance = balance
        self.cache = PriorityCache(self.classes, _CACHE_CAPACITY, self.embed_dim)
        self.prior = RunningClassPrior(self.classes)
        self.register_buffer("text_prototypes", self.text_embeddings.clone())
        self.register_buffer("text_update_count", torch.zeros(()))
        self.register_buffer("visual_prototypes", torch.zeros_like(self.text_embeddings))
        self.register_buffer("stepped_text_prototypes", self.text_embeddings.clone())

    @override
    def observe(self, batch: Batch) -> None:
        views = batch.views[0]
        image = aggregate_confident_views(views, self._compute_text_logits(views))
        self._update_cache(image, score=image.entropy)

    @override
    def predict(self, batch: Batch) -> Tensor:
        views = batch.views[0]
        cached_classes = self.cache.filled.any(1).nonzero()[:, 0]
        self.stepped_text_prototypes, stepped_visual_prototypes = self._step_prototypes(views, cached_classes)

        output_views = views if self.pool_output else views[:1]
        text_logits = self.zero_shot(output_views, self.stepped_text_prototypes)
        logit_weights = self._compute_output_logit_weights(output_views, text_logits)
        image = aggregate_confident_views(output_views, text_logits * logit_weights)
        visual_cosines = stepped_visual_prototypes @ image.embedding
        return self._add_visual_affinities(image.logits, visual_cosines, cached_classes)[None]

    @override
    def conclude(self, batch: Batch, logits: Tensor) -> None:
        self.prior.update(logits)
        normalized_entropy = normalize_entropy(entropy(logits[0]).item(), self.classes)
        if normalized_entropy < self.entropy_threshold:
            self.text_update_count += 1
            self.text_prototypes.lerp_(self.stepped_text_prototypes, 1 / (self.text_update_count + 1))

    def _step_prototypes(self, views: Tensor, cached_classes: Tensor) -> tuple[Tensor, Tensor]:
        """Take one step on the entropy and alignment losses.

        Args:
            views: The image's embeddings, shape (V, D).
            cached_classes: Indices of the K classes that have a visual prototype.

        Returns:
            The L2-normalized text prototypes, shape (C, D), and visual prototypes, shape (K, D), after the step.
        """
        text_norms = self.text_prototypes.norm(dim=1, keepdim=True)
        unit_text = self.text_prototypes / text_norms
        visual_prototypes = self.visual_prototypes[cached_classes]
        visual_norms = visual_prototypes.norm(dim=1, keepdim=True)
        unit_visual = visual_prototypes / visual_norms

        text_gradient, visual_gradient = self._compute_entropy_gradients(views, unit_text, unit_visual, cached_classes)
        if self.alignment_weight > 0 and len(cached_classes) > 0:
            text_term, visual_term = _compute_alignment_gradients(unit_text[cached_classes], unit_visual)
            scale = self.alignment_weight / _ALIGNMENT_TEMPERATURE / len(cached_classes)
            text_gradient.index_add_(0, cached_classes, text_term, alpha=scale)
            visual_gradient.add_(visual_term, alpha=scale)

        stepped_text = apply_first_adam_step(unit_text, text_norms, text_gradient, lr=self.lr)
        stepped_visual = apply_first_adam_step(unit_visual, visual_norms, visual_gradient, lr=self.lr)
        return stepped_text, stepped_visual

    def _compute_entropy_gradients(
        self, views: Tensor, unit_text: Tensor, unit_visual: Tensor, cached_classes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the gradients of the entropy loss with respect to `unit_text` and `unit_visual`.

        A prototype enters the loss only through its cosine with the image, so autograd differentiates with respect
        to the cosines, and the chain rule gives outer products with the image embedding.
        """
        logit_weights = self._get_training_logit_weights()
        embedding = aggregate_confident_views(views, self.zero_shot(views, unit_text) * logit_weights).embedding
        with torch.enable_grad():
            text_cosines = (unit_text @ embedding).requires_grad_()
            visual_cosines = (unit_visual @ embedding).requires_grad_()
            text_logits = logit_weights * (self.logit_scale * text_cosines + self.prior_logit_bias)
            logits = self._add_visual_affinities(text_logits, visual_cosines, cached_classes)
            loss = entropy(adjust_logits(logits, self.prior.get_frequencies(), kind=self.balance))
            text_cosine_gradient, visual_cosine_gradient = torch.autograd.grad(loss, (text_cosines, visual_cosines))
        return torch.outer(text_cosine_gradient, embedding), torch.outer(visual_cosine_gradient, embedding)

    def _add_visual_affinities(self, logits: Tensor, visual_cosines: Tensor, cached_classes: Tensor) -> Tensor:
        affinities = compute_affinity(visual_cosines, weight=self.alpha, sharpness=self.beta)
        return logits.index_add(0, cached_classes, affinities)

    def _compute_text_logits(self, views: Tensor) -> Tensor:
        """Return the logits under the current text prototypes, shape (V, C)."""
        products = views @ self.text_prototypes.T
        return self.logit_scale * products / self.text_prototypes.norm(dim=1) + self.prior_logit_bias

    def _update_cache(self, image: ViewAggregate, score: float) -> int | None:
        """Try to insert `image` and update its class's visual prototype. Return the slot, or None if rejected."""
        slot = self.cache.try_insert(image.label, image.embedding, score)
        if slot is not None:
            self.visual_prototypes[image.label] = self.cache.get_entries(image.label).mean(0)
        return slot

    def _get_training_logit_weights(self) -> Tensor | float:
        """Return the per-class factor on the text logits in the loss. DLAE overrides this."""
        return 1.0

    def _compute_output_logit_weights(self, views: Tensor, logits: Tensor) -> Tensor | float:
        """Return the per-class factor on the text logits in the output. DLAE overrides this."""
        return 1.0


def _compute_alignment_gradients(unit_text: Tensor, unit_visual: Tensor) -> tuple[Tensor, Tensor]:
    """Differentiate the InfoNCE loss from each visual prototype to the text prototype of its class.

    Args:
        unit_text: L2-normalized text prototypes of the cached classes, shape (K, D).
        unit_visual: L2-normalized visual prototypes of the same classes, shape (K, D).

    Returns:
        The gradients with respect to both arguments, without their common factor 1 / (temperature · K).
    """
    # The gradient of a cross-entropy with respect to its logits is the softmax minus the one-hot targets.
    logit_gradient = linear(unit_visual, unit_text).div_(_ALIGNMENT_TEMPERATURE).softmax(1)
    logit_gradient.diagonal().sub_(1)
    return linear(logit_gradient.T, unit_visual.T), linear(logit_gradient, unit_text.T)
