"""The L-TTA method: update the prototypes, train the shortcuts, and predict."""

from typing import Any, NamedTuple, override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import compute_affinity, differentiate_entropy, entropy, select_confident_views
from ltta.methods.components.logit_adjustment import RunningClassPrior, adjust_logits
from ltta.methods.components.optimizers import AdamW
from ltta.methods.components.products import multiply_matrices
from ltta.methods.ltta.attention_cache import AttentionLogitCache
from ltta.methods.ltta.options import LTTAOptions
from ltta.methods.ltta.prototypes import (
    DETERMINISTIC,
    EXCLUSIONARY,
    NUM_BANKS,
    EntropyThreshold,
    ExistingPrototypes,
    compute_exclusion_weights,
    update_deterministic_prototype,
    update_exclusionary_prototypes,
)
from ltta.methods.ltta.shortcuts import RebalancingShortcuts, differentiate_reallocation_loss

# The paper's optimizer settings.
_ADAMW_EPSILON = 1e-3
_WEIGHT_DECAY = 0.1

_LOSS_EMA_DECAY = 0.99


class _Prediction(NamedTuple):
    """The logits of Eq. 8, and the values that their gradient depends on.

    Attributes:
        logits: Shape (C,).
        affinities: The amount that each existing prototype adds to the logit of its class, shape (N,).
        fallback_index: The prototype whose affinity the classes without a deterministic prototype receive, if any.
    """

    logits: Tensor
    affinities: Tensor
    fallback_index: int | None


class LTTA(Method):
    """L-TTA (Wang et al., "Long-tailed Test-Time Adaptation for Vision-Language Models", ICLR 2026).

    For each image, `observe` updates two banks of class prototypes. `predict` takes one gradient step on the
    hyper-class vectors that both banks attend to, and adds the image's affinities with the banks to the zero-shot
    logits. `conclude` counts the predicted label in the class prior. No gradient reaches an encoder, and
    the gradient is computed in closed form.

    Args:
        task: The classification task. `task.seed` seeds the initial hyper-class vectors.
        **options: The fields of `LTTAOptions`.

    Attributes:
        prototypes: The deterministic bank v and the exclusionary bank u, shape (2, C, D).
        prototype_weights: The update counts N of Eq. 4 and the sums M of Eq. 5, shape (2, C). A weight of 0 means that
            the prototype does not exist yet.
        bank_signs: The sign of each bank's affinity in Eq. 8, shape (2,).
        hyper_classes: The learned vectors q of Eq. 6, shape (K, D).
        initial_hyper_classes: Their initial values, shape (K, D).
        loss_ema: Exponentially decayed sums of the BEM loss, the CRA loss and 1, shape (3,). Used for diagnostics only.
    """

    options: LTTAOptions
    prototypes: Tensor
    prototype_weights: Tensor
    bank_signs: Tensor
    hyper_classes: Tensor
    initial_hyper_classes: Tensor
    loss_ema: Tensor

    def __init__(self, task: Task, **options: Any) -> None:
        super().__init__(task)
        self.options = LTTAOptions(**options)
        if not (self.options.deterministic or self.options.exclusionary):
            self.ablatable_stages -= {"observe"}
        if self.options.balance == "none" or not self.options.shortcuts:
            self.ablatable_stages -= {"conclude"}

        self.register_buffer("prototypes", torch.zeros(NUM_BANKS, self.classes, self.embed_dim))
        self.register_buffer("prototype_weights", torch.zeros(NUM_BANKS, self.classes))
        self.register_buffer("bank_signs", torch.tensor([1.0, -1.0]))
        self.threshold = EntropyThreshold(self.classes, self.options.threshold)
        self.prior = RunningClassPrior(self.classes)

        num_hyper_classes = max(1, round(self.options.k * self.classes))
        generator = torch.Generator().manual_seed(task.seed)
        directions = F.normalize(torch.randn(num_hyper_classes, self.embed_dim, generator=generator))
        self.register_buffer("initial_hyper_classes", self.options.shortcut_start * directions)
        self.register_buffer("hyper_classes", self.initial_hyper_classes.clone())
        self.optimizer = AdamW(self.hyper_classes, lr=self.options.lr, eps=_ADAMW_EPSILON, weight_decay=_WEIGHT_DECAY)
        self.register_buffer("loss_ema", torch.zeros(3))
        self._attention_cache = AttentionLogitCache()

    # Inference mode shortens each tensor operation. With 100 classes, a step consists mostly of their overhead.
    @override
    @torch.inference_mode()
    def observe(self, batch: Batch) -> None:
        """Update the prototype banks with the batch's single image."""
        views = batch.views[0]
        view_logits = self.zero_shot(views)
        updates_cache = self.options.shortcuts and self.options.keep_shortcuts
        if updates_cache and not self._is_attention_cache_current():
            # After a resume, this reproduces the logits that the previous image left, bit for bit.
            self._compute_attention_logits(self._gather_prototypes())
        if self.options.deterministic:
            self._update_deterministic_bank(views, view_logits, updates_cache=updates_cache)
        if self.options.exclusionary:
            self._update_exclusionary_bank(views, view_logits, updates_cache=updates_cache)
        if updates_cache:
            self._attention_cache.mark_current(self.prototypes, self.hyper_classes)

    @override
    def predict(self, batch: Batch) -> Tensor:
        """Train the shortcuts on the batch's single image, and return its logits, shape (1, C)."""
        # The copy is an ordinary tensor, which a caller can modify.
        return self._train_and_predict(batch.views[0]).unsqueeze(0).clone()

    @override
    def conclude(self, batch: Batch, logits: Tensor) -> None:
        """Count the predicted label in the class prior π of Eq. 9."""
        self.prior.update(logits)

    @override
    def class_frequencies(self) -> Tensor:
        return self.prior.get_frequencies()

    @override
    def diagnostics(self) -> dict[str, float]:
        has_prototype = self.prototype_weights[DETERMINISTIC] > 0
        metrics = {"prototype_coverage": has_prototype.float().mean().item()}
        bem_sum, cra_sum, step_count = self.loss_ema.tolist()
        if step_count > 0:
            metrics["bem_loss"] = bem_sum / step_count
            metrics["cra_loss"] = cra_sum / step_count
            metrics["shortcut_movement"] = (self.hyper_classes - self.initial_hyper_classes).norm(dim=1).mean().item()
        return metrics

    def _update_deterministic_bank(self, views: Tensor, view_logits: Tensor, *, updates_cache: bool) -> None:
        """Eq. 4: add the low-entropy views to the prototype of the zero-shot prediction."""
        is_plain = self.options.combine_views == "plain"
        label = int((view_logits[0] if is_plain else self.zero_shot(self._aggregate_views(views))).argmax())
        selected_views = views[self.threshold.select_and_update(entropy(view_logits), label)]
        if len(selected_views) == 0:
            return
        prototype = self.prototypes[DETERMINISTIC, label]
        count = self.prototype_weights[DETERMINISTIC, label]
        update_deterministic_prototype(prototype=prototype, count=count, selected_views=selected_views)
        count.add_(1)
        if updates_cache:
            self._attention_cache.update_deterministic_row(label, self.hyper_classes.mv(prototype))

    def _update_exclusionary_bank(self, views: Tensor, view_logits: Tensor, *, updates_cache: bool) -> None:
        """Eq. 5: add every view to the prototypes of the classes that it rules out."""
        exclusion_weights = compute_exclusion_weights(view_logits.softmax(1))
        view_weights = exclusion_weights if self.options.weigh_exclusion else torch.ones_like(exclusion_weights)
        prototype_weights = self.prototype_weights[EXCLUSIONARY]
        norms = update_exclusionary_prototypes(
            prototypes=self.prototypes[EXCLUSIONARY],
            prototype_weights=prototype_weights,
            views=views,
            view_weights=view_weights,
        )
        if updates_cache:
            self._attention_cache.update_exclusionary_rows(
                prototype_weights=prototype_weights,
                view_products=F.linear(views, self.hyper_classes),
                view_weights=view_weights,
                norms=norms,
            )
        prototype_weights.add_(exclusion_weights.sum(0))

    @torch.inference_mode()
    def _train_and_predict(self, views: Tensor) -> Tensor:
        """Return the logits of the image with these `views`, shape (C,), after the training step."""
        embedding = self._aggregate_views(views)
        prototypes = self._gather_prototypes()
        if self.options.shortcuts:
            self._train_shortcuts(self._average_confident_views(views), prototypes)
            attention_logits = self._compute_attention_logits(prototypes)
            similarities = self._apply_shortcuts(embedding, prototypes, attention_logits).similarities
        else:
            similarities = prototypes.vectors.mv(embedding)
        return self._compute_prediction(embedding, prototypes, similarities).logits

    def _train_shortcuts(self, embedding: Tensor, prototypes: ExistingPrototypes) -> None:
        """Eq. 11: take one AdamW step on the hyper-class vectors, to minimize BEM + η·CRA."""
        options = self.options
        if not options.keep_shortcuts:
            self.hyper_classes.copy_(self.initial_hyper_classes)
            self.optimizer.reset()
        if self._is_attention_cache_current():
            attention_logits = self._attention_cache.get_rows(prototypes.row_indices)
        else:
            attention_logits = self._compute_attention_logits(prototypes)

        shortcuts = self._apply_shortcuts(embedding, prototypes, attention_logits)
        prediction = self._compute_prediction(embedding, prototypes, shortcuts.similarities)
        # The adjustment of Eq. 9 counts as a constant, so the gradient passes through it unchanged.
        balanced_logits = adjust_logits(prediction.logits, self.prior.get_frequencies(), options.balance, options.beta)
        bem_loss, scaled_logit_gradient = differentiate_entropy(balanced_logits / options.temperature)
        similarity_gradient = self._backpropagate_prediction(
            prediction, prototypes, logit_gradient=scaled_logit_gradient.div_(options.temperature)
        )
        cra_loss, attention_gradient = differentiate_reallocation_loss(shortcuts.attention, prototypes.bank_sizes)
        gradient = shortcuts.backpropagate(similarity_gradient, attention_gradient.mul_(options.eta))
        self.optimizer.step(self.hyper_classes, gradient)

        ema_increment = torch.stack([bem_loss, cra_loss, torch.ones_like(bem_loss)])
        self.loss_ema.mul_(_LOSS_EMA_DECAY).add_(ema_increment)

    def _gather_prototypes(self) -> ExistingPrototypes:
        return ExistingPrototypes(self.prototypes, self.prototype_weights, self.bank_signs)

    def _is_attention_cache_current(self) -> bool:
        return self._attention_cache.is_current(self.prototypes, self.hyper_classes)

    def _compute_attention_logits(self, prototypes: ExistingPrototypes) -> Tensor:
        """Compute v·q for each existing prototype v and hyper-class vector q, shape (N, K), and cache the result."""
        attention_logits = multiply_matrices(prototypes.vectors, self.hyper_classes.T)
        self._attention_cache.set_rows(prototypes.row_indices, attention_logits, num_classes=self.classes)
        self._attention_cache.mark_current(self.prototypes, self.hyper_classes)
        return attention_logits

    def _apply_shortcuts(
        self, embedding: Tensor, prototypes: ExistingPrototypes, attention_logits: Tensor
    ) -> RebalancingShortcuts:
        """Eq. 6, with the current hyper-class vectors."""
        return RebalancingShortcuts(
            embedding=embedding,
            prototypes=prototypes.vectors,
            hyper_classes=self.hyper_classes,
            attention_logits=attention_logits,
            attention_scale=self.options.attention_scale,
            normalize=self.options.normalise,
        )

    def _compute_prediction(
        self, embedding: Tensor, prototypes: ExistingPrototypes, similarities: Tensor
    ) -> _Prediction:
        """Eq. 8: z = zero-shot logits + A(f·v′) − A(f·u′), where A(x) = λ1·exp(−λ2·(1 − x)).

        Args:
            embedding: The unit image embedding f, shape (D,).
            prototypes: The existing prototypes.
            similarities: Their dot products f·v′ and f·u′, shape (N,).
        """
        affinities = compute_affinity(similarities, self.options.lambda1, self.options.lambda2).mul_(prototypes.signs)
        affinities_by_bank = affinities.new_zeros(NUM_BANKS, self.classes)
        fallback_index = None
        deterministic_count = prototypes.bank_sizes[DETERMINISTIC]
        if self.options.spare_unseen and 0 < deterministic_count < self.classes:
            # Without this, a class that has no deterministic prototype yet loses to the classes that have one.
            fallback_index = int(affinities[:deterministic_count].argmax())
            affinities_by_bank[DETERMINISTIC].fill_(affinities[fallback_index])
        affinities_by_bank.view(-1).index_copy_(0, prototypes.row_indices, affinities)
        return _Prediction(self.zero_shot(embedding).add_(affinities_by_bank.sum(0)), affinities, fallback_index)

    def _backpropagate_prediction(
        self, prediction: _Prediction, prototypes: ExistingPrototypes, *, logit_gradient: Tensor
    ) -> Tensor:
        """Convert a gradient with respect to the logits, shape (C,), to one for the similarities, shape (N,)."""
        affinity_gradient = logit_gradient.index_select(0, prototypes.class_indices)
        if prediction.fallback_index is not None:
            is_unseen = self.prototype_weights[DETERMINISTIC] == 0
            affinity_gradient[prediction.fallback_index].add_((logit_gradient * is_unseen).sum())
        return affinity_gradient.mul_(prediction.affinities).mul_(self.options.lambda2)

    def _aggregate_views(self, views: Tensor) -> Tensor:
        """Reduce views of shape (V, D) to the unit embedding to classify, shape (D,)."""
        if len(views) == 1 or self.options.combine_views == "plain":
            return views[0]
        if self.options.combine_views == "confident":
            return self._average_confident_views(views)
        return F.normalize(views.mean(0), dim=0)

    def _average_confident_views(self, views: Tensor) -> Tensor:
        """Return the normalized mean of the views with the lowest zero-shot entropy, shape (D,)."""
        if len(views) == 1:
            return views[0]
        confident_indices = select_confident_views(self.zero_shot(views))
        return F.normalize(views[confident_indices].mean(0), dim=0)
