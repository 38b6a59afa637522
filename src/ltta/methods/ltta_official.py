"""L-TTA as its authors' code computes it, which differs from the paper's algorithm. docs/ltta.md compares the two.

The official code has K hyper-class vectors. They start at zero and receive equal gradients, so they stay equal, and a
prototype's attention over them is uniform. Eq. 6 then adds the same vector to every key. This module keeps that one
vector, the shortcut, so a step is linear in the number of keys. K remains only as a divisor of the gradient.
"""

from typing import Literal, NamedTuple, override

import torch
from torch import Tensor

from ltta.errors import UserError
from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.cache import PriorityCache
from ltta.methods.components.entropy import ViewAggregate, aggregate_views, compute_affinity, entropy
from ltta.methods.components.logit_adjustment import RunningClassPrior
from ltta.methods.tda import KeyValueCache
from ltta.settings.option_types import Fraction, NonNegative, Positive
from ltta.utils.ops import segment_sum

_DETERMINISTIC_CAPACITY = 3
_EXCLUSIONARY_CAPACITY = 2
# Of the views in order of increasing entropy, those before the first quantile are confident, and those from the
# second one on are uncertain.
_CONFIDENT_QUANTILE = 0.1
_UNCERTAIN_QUANTILE = 0.8
_EXCLUSION_PROBABILITY_THRESHOLD = 0.03
_EXCLUSION_SHARPNESS = 1.0
_ADAM_EPSILON = 1e-3
_MIN_SQUARED_NORM = 1e-12


class BankLookup(NamedTuple):
    """The comparison of an image f with each of the N keys x of a bank, after adding the shortcut q to them.

    Attributes:
        key_products: x·q, shape (N,).
        inverse_norms: 1 / |x + q|, shape (N,).
        cosines: f·(x + q) / |x + q|, shape (N,).
        affinities: The amount that each key adds to the logits of its classes, shape (N,).
    """

    key_products: Tensor
    inverse_norms: Tensor
    cosines: Tensor
    affinities: Tensor


class Bank:
    """A snapshot of N cache keys, each of which adds its affinity with an image to the logits of some classes.

    Args:
        keys: Not normalized, shape (N, D), with N at least 1.
        targets: The class indices of each key, padded with the index C, shape (N, max_targets).
        weight: Factor on the affinities. It is negative for the exclusionary bank.
        sharpness: Sharpness of the affinities.
    """

    def __init__(self, keys: Tensor, targets: Tensor, *, weight: float, sharpness: float) -> None:
        self.keys = keys
        self.targets = targets
        self.weight = weight
        self.sharpness = sharpness
        self._squared_key_norms = torch.linalg.vector_norm(keys, dim=1).square_()

    def look_up(self, embedding: Tensor, shortcut: Tensor) -> BankLookup:
        """Compare `embedding` with the normalized sums of the keys and `shortcut`. Both have shape (D,)."""
        key_products = self.keys @ shortcut
        squared_norms = torch.add(self._squared_key_norms, key_products, alpha=2).add_(shortcut @ shortcut)
        inverse_norms = squared_norms.clamp_min_(_MIN_SQUARED_NORM).rsqrt_()
        cosines = torch.addmv(embedding @ shortcut, self.keys, embedding).mul_(inverse_norms)
        affinities = compute_affinity(cosines, weight=self.weight, sharpness=self.sharpness)
        return BankLookup(key_products, inverse_norms, cosines, affinities)

    def compute_logits(self, lookup: BankLookup, num_classes: int) -> Tensor:
        """Sum the affinities of each class's keys, shape (C,)."""
        target_affinities = lookup.affinities[:, None].expand_as(self.targets)
        return segment_sum(target_affinities.flatten(), self.targets.flatten(), num_classes + 1)[:num_classes]

    def compute_shortcut_gradient(
        self, lookup: BankLookup, *, embedding: Tensor, shortcut: Tensor, logit_gradient: Tensor, eta: float
    ) -> Tensor:
        """Differentiate this bank's share of the entropy loss, plus `eta` times its re-allocation loss.

        Args:
            lookup: The result of `look_up(embedding, shortcut)`.
            embedding: Shape (D,).
            shortcut: Shape (D,).
            logit_gradient: Gradient of the entropy loss with respect to the logits, and a final 0 for the padding
                index, shape (C + 1,).
            eta: Weight of the re-allocation loss.

        Returns:
            The gradient with respect to `shortcut`, shape (D,).
        """
        # The gradient of a cosine is f / |x + q| − cosine · (x + q) / |x + q|².
        cosine_gradient = logit_gradient[self.targets].sum(1).mul_(lookup.affinities).mul_(self.sharpness)
        embedding_weights = cosine_gradient.mul_(lookup.inverse_norms)
        key_weights = (embedding_weights * lookup.cosines).mul_(lookup.inverse_norms).neg_()
        gradient = torch.addcmul(embedding_weights.sum() * embedding, key_weights.sum(), shortcut)

        # For equal hyper-class vectors, the re-allocation loss is the largest value a* of a = softmax(x·q) over the
        # keys. Its gradient with respect to x·q is a* · (one-hot − a).
        attention = lookup.key_products.softmax(0)
        max_attention, max_index = attention.max(0, keepdim=True)
        key_weights.addcmul_(attention, max_attention, value=-eta).index_add_(0, max_index, max_attention, alpha=eta)
        return gradient.addmv_(self.keys.T, key_weights)


class LTTAOfficial(Method):
    """DPE's visual prototypes and TDA's negative cache, with a shortcut that takes one gradient step per image.

    Wang et al., "Long-tailed Test-Time Adaptation for Vision-Language Models", ICLR 2026, as in xuc865/LTTA at commit
    2076a3fd60. That code needs two views or more; a single view serves as both the confident and the uncertain one.

    Args:
        task: The classification problem.
        lambda1: Weight of the affinity with the deterministic prototypes.
        lambda2: Sharpness of that affinity.
        exclusion_weight: Weight of the affinity with the exclusionary cache.
        lr: Learning rate of the shortcut.
        eta: Weight of the class re-allocation loss.
        k: Number of hyper-class vectors K, as a fraction of the number of classes. K is at least 1.
        temperature: Softmax temperature inside the entropy loss.
        class_counts: The entropy's gradient reaches only the classes with a higher count than the predicted class.
            The counts are those of the predictions so far ("predicted"), or those of the stream's true labels
            ("oracle"), as in the official code. With "none", the gradient reaches every class.
        pool_output: Predict from the confident views instead of the unaugmented image.

    Attributes:
        prototypes: Mean of each class's entries in `deterministic_cache`, or zero if it has none, shape (C, D).
        previous_step: The previous image's step, from which the next image's shortcut starts, shape (D,).
        true_class_counts: Shape (C,) with `class_counts="oracle"`, and None otherwise.

    Raises:
        UserError: If `class_counts` is "oracle" and `task.true_class_counts` is None.
    """

    prototypes: Tensor
    previous_step: Tensor
    true_class_counts: Tensor | None

    def __init__(
        self,
        task: Task,
        lambda1: NonNegative,
        lambda2: NonNegative,
        exclusion_weight: NonNegative,
        lr: NonNegative,
        eta: NonNegative,
        k: Fraction,
        temperature: Positive,
        class_counts: Literal["predicted", "oracle", "none"],
        pool_output: bool,
    ) -> None:
        super().__init__(task)
        if class_counts == "oracle" and task.true_class_counts is None:
            raise UserError("class_counts=oracle needs Task.true_class_counts. Set it, or use class_counts=predicted.")
        if class_counts != "predicted" or lr == 0:
            self.ablatable_stages -= {"conclude"}
        self.lambda1 = lambda1
        self.lambda2 = lambda2
        self.exclusion_weight = exclusion_weight
        self.lr = lr
        self.eta = eta
        self.num_hyper_classes = max(1, int(k * self.classes))
        self.temperature = temperature
        self.masks_gradient = class_counts != "none"
        self.pool_output = pool_output

        self.deterministic_cache = PriorityCache(self.classes, _DETERMINISTIC_CAPACITY, self.embed_dim)
        # Probabilities sum to 1, which bounds how many can exceed the threshold.
        max_targets = min(self.classes, int(1 / _EXCLUSION_PROBABILITY_THRESHOLD))
        self.exclusionary_cache = KeyValueCache(
            self.classes, _EXCLUSIONARY_CAPACITY, self.embed_dim, max_targets=max_targets
        )
        self.prior = RunningClassPrior(self.classes)
        self.register_buffer("prototypes", torch.zeros_like(self.text_embeddings))
        self.register_buffer("previous_step", torch.zeros(self.embed_dim))
        self.register_buffer("true_class_counts", task.true_class_counts if class_counts == "oracle" else None)
        self._last_batch: Batch | None = None
        self._last_aggregates: tuple[ViewAggregate, ViewAggregate] | None = None

    @override
    def observe(self, batch: Batch) -> None:
        confident, uncertain = self._aggregate_views(batch)
        if self.deterministic_cache.try_insert(confident.label, confident.embedding, confident.entropy) is not None:
            self.prototypes[confident.label] = self.deterministic_cache.get_entries(confident.label).mean(0)
        # Unlike TDA's, this cache has no entropy range. As there, the mask includes the views' own top class.
        is_excluded = (uncertain.probabilities > _EXCLUSION_PROBABILITY_THRESHOLD) & (uncertain.probabilities < 1)
        self.exclusionary_cache.try_insert(uncertain, targets=is_excluded.nonzero()[:, 0])

    @override
    def predict(self, batch: Batch) -> Tensor:
        confident, _ = self._aggregate_views(batch)
        banks = self._collect_banks()
        step = self._compute_step(confident, banks)
        shortcut = self.previous_step + step
        self.previous_step = step

        embedding = confident.embedding if self.pool_output else batch.views[0, 0]
        lookups = [bank.look_up(embedding, shortcut) for bank in banks]
        return self._add_bank_logits(self.zero_shot(embedding), banks, lookups)[None]

    @override
    def conclude(self, batch: Batch, logits: Tensor) -> None:
        self.prior.update(logits)

    @override
    def class_frequencies(self) -> Tensor:
        return self.prior.get_frequencies()

    @override
    def diagnostics(self) -> dict[str, float]:
        return {
            "prototype_coverage": self.deterministic_cache.filled.any(1).float().mean().item(),
            "shortcut_step_norm": self.previous_step.norm().item(),
        }

    def _aggregate_views(self, batch: Batch) -> tuple[ViewAggregate, ViewAggregate]:
        """Average the confident and the uncertain views, memoized so that `observe` and `predict` share the work."""
        if self._last_aggregates is None or batch is not self._last_batch:
            views = batch.views[0]
            logits = self.zero_shot(views)
            view_order = entropy(logits).argsort(stable=True)
            confident_indices = view_order[: max(1, int(_CONFIDENT_QUANTILE * len(views)))]
            uncertain_indices = view_order[int(_UNCERTAIN_QUANTILE * len(views)) :]
            self._last_aggregates = (
                aggregate_views(views[confident_indices], logits[confident_indices]),
                aggregate_views(views[uncertain_indices], logits[uncertain_indices]),
            )
            self._last_batch = batch
        return self._last_aggregates

    def _collect_banks(self) -> list[Bank]:
        """Return the deterministic and the exclusionary bank, or no bank if `observe` has never run."""
        row_count = int(self.exclusionary_cache.row_count)
        if row_count == 0:
            return []
        cached_classes = self.deterministic_cache.filled.any(1).nonzero()
        prototypes = self.prototypes.index_select(0, cached_classes[:, 0])
        return [
            Bank(prototypes, cached_classes, weight=self.lambda1, sharpness=self.lambda2),
            Bank(
                self.exclusionary_cache.embeddings[:row_count],
                self.exclusionary_cache.targets[:row_count],
                weight=-self.exclusion_weight,
                sharpness=_EXCLUSION_SHARPNESS,
            ),
        ]

    def _add_bank_logits(self, logits: Tensor, banks: list[Bank], lookups: list[BankLookup]) -> Tensor:
        for bank, lookup in zip(banks, lookups, strict=True):
            logits = logits + bank.compute_logits(lookup, self.classes)
        return logits

    def _compute_step(self, image: ViewAggregate, banks: list[Bank]) -> Tensor:
        """Return the first step of a new AdamW on a zero residual of the shortcut, −lr·g / (|g| + ε), shape (D,)."""
        gradient = torch.zeros_like(self.previous_step)
        if self.lr == 0:
            return gradient
        lookups = [bank.look_up(image.embedding, self.previous_step) for bank in banks]
        logit_gradient = self._compute_logit_gradient(self._add_bank_logits(image.logits, banks, lookups))
        for bank, lookup in zip(banks, lookups, strict=True):
            gradient += bank.compute_shortcut_gradient(
                lookup,
                embedding=image.embedding,
                shortcut=self.previous_step,
                logit_gradient=logit_gradient,
                eta=self.eta,
            )
        # Each of the K hyper-class vectors receives 1 / K of the gradient, which is equivalent to multiplying ε by K.
        denominator = gradient.abs().add_(self.num_hyper_classes * _ADAM_EPSILON)
        return gradient.div_(denominator).mul_(-self.lr)

    def _compute_logit_gradient(self, logits: Tensor) -> Tensor:
        """Return the masked gradient of the entropy loss with respect to `logits` and a final 0, shape (C + 1,)."""
        log_probabilities = (logits / self.temperature).log_softmax(0)
        probabilities = log_probabilities.exp()
        negative_entropy = probabilities @ log_probabilities
        gradient = (negative_entropy - log_probabilities).mul_(probabilities).div_(self.temperature)
        if self.masks_gradient:
            counts = self.prior.counts if self.true_class_counts is None else self.true_class_counts
            gradient.mul_(counts > counts[logits.argmax(0, keepdim=True)])
        return torch.constant_pad_nd(gradient, (0, 1))
