"""The classifier that one fit of `auto` produces."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.auto.evidence import Reference
from ltta.methods.auto.example_bonus import ExampleBonus
from ltta.methods.auto.fitting import Prediction, compute_initial_outlier_logits, fit_rounds
from ltta.methods.auto.geometry import Geometry
from ltta.methods.auto.memory import OUTLIER, UNLABELLED, MemoryBank
from ltta.methods.auto.network import Network, stack_inputs
from ltta.methods.auto.outliers import Background, OutlierReference
from ltta.methods.auto.rejection_guard import RejectionGuard

# The log-odds of a labelled example's own label.
_EXAMPLE_LOGIT = 20
# The calibrated log-odds by which a class must beat the zero-shot label, in a fit to very few images.
_MAX_MARGIN = 3
_TIE_BREAKING_LOGIT = 0.01
# With more classes, the rounds dominate the time of a fit, so it is not refined.
_MAX_REFINED_CLASS_COUNT = 256
# Added to the outlier log-odds. The guard removes most false rejections, so a fit to many images can reject more.
_OUTLIER_LOGIT_OFFSET = 1
_INITIAL_OUTLIER_LOGIT_OFFSET = -1


class Logits(NamedTuple):
    """The calibrated prediction for M images.

    Attributes:
        classes: The class logits, given that the image belongs to a listed class, shape (M, C).
        outlier: The log-odds that it belongs to none, shape (M,). They are -inf in a closed-set task.
    """

    classes: Tensor
    outlier: Tensor

    def select(self, rows: Tensor) -> Logits:
        """Return the predictions at the indices `rows`."""
        return Logits(classes=self.classes[rows], outlier=self.outlier[rows])

    def to_log_probabilities(self) -> Tensor:
        """Return shape (M, C). The probability that is missing from a row is that of an outlier."""
        return self.classes.log_softmax(1).add_(F.logsigmoid(-self.outlier)[:, None])

    def to_pseudo_labels(self) -> Tensor:
        """Return the predicted classes, with C for an outlier, shape (M,)."""
        return torch.where(self.outlier > 0, self.classes.shape[1], self.classes.argmax(1))


class AutoClassifier:
    """A fit to the memory bank.

    Args:
        network: The perceptrons.
        background: The generic concepts, or None for a closed-set task.
        memory: The N images to fit on.
        embed_dims: The embedding dimension of each encoder.
        zero_shot_logits: Shape (N, C).
        text_embeddings: Unit class embeddings of the backbone, shape (C, D_0).
        geometry: That of a fit to the same embeddings, or None to compute it.

    Attributes:
        geometry: The part of the fit that does not depend on the labelled examples.
    """

    def __init__(
        self,
        network: Network,
        background: Background | None,
        *,
        memory: MemoryBank,
        embed_dims: list[int],
        zero_shot_logits: Tensor,
        text_embeddings: Tensor,
        geometry: Geometry | None,
    ) -> None:
        self.geometry = geometry or Geometry(memory.embeddings.split(embed_dims, dim=1), zero_shot_logits)
        self._embed_dims = embed_dims
        self._example_bonus = ExampleBonus(memory.embeddings, zero_shot_logits, memory.true_labels)
        self._reference = reference = Reference(
            self.geometry,
            zero_shot_logits=self._example_bonus.add_to_logits(memory.embeddings, zero_shot_logits),
            text_embeddings=text_embeddings,
            true_labels=memory.true_labels,
        )
        outlier_reference = None if background is None else OutlierReference(reference, background)
        self._last_round = fit_rounds(
            network, reference, outlier_reference, refine=reference.num_classes <= _MAX_REFINED_CLASS_COUNT
        )
        outlier_probabilities = self._last_round.statistics.outlier_probabilities
        self._guard = None if background is None else RejectionGuard(reference, outlier_probabilities)

    @cached_property
    def memory_logits(self) -> Logits:
        """The predictions for the memory bank's images. None is based on the image's own soft label."""
        prediction = self._last_round.predict_memory()
        logits = self._finalize(prediction, self._reference.zero_shot_logits, self.geometry.embeddings[1])
        true_labels = self._reference.true_labels
        is_example = self._reference.is_example
        example_logits = _EXAMPLE_LOGIT * F.one_hot(true_labels[is_example], self._reference.num_classes).float()
        is_rejected = (true_labels == OUTLIER) & logits.outlier.isfinite()
        labelled_outlier_logits = torch.where(is_rejected, _EXAMPLE_LOGIT, -torch.inf)
        return Logits(
            classes=logits.classes.index_put_((is_example,), example_logits),
            outlier=torch.where(true_labels == UNLABELLED, logits.outlier, labelled_outlier_logits),
        )

    def predict(self, embeddings: Tensor, zero_shot_logits: Tensor) -> Logits:
        """Predict images that were not part of the fit, given embeddings of shape (M, D) and logits of shape (M, C)."""
        zero_shot_logits = self._example_bonus.add_to_logits(embeddings, zero_shot_logits)
        embeddings_by_encoder = embeddings.split(self._embed_dims, dim=1)
        prediction = self._last_round.predict(self._reference.measure(embeddings_by_encoder, zero_shot_logits))
        return self._finalize(prediction, zero_shot_logits, embeddings_by_encoder[-1])

    def _finalize(self, prediction: Prediction, zero_shot_logits: Tensor, guard_embeddings: Tensor) -> Logits:
        """Calibrate the logits, and undo the changes of label and the rejections that have weak evidence (step 7)."""
        reference = self._reference
        margin = _MAX_MARGIN / (1 + (reference.num_images / (2 * reference.effective_class_count + 45)) ** 2)
        logits = prediction.logits / prediction.temperatures
        top_logits, labels = logits.max(1, keepdim=True)
        zero_shot_labels = zero_shot_logits.argmax(1, keepdim=True)
        label_logits = logits.gather(1, zero_shot_labels)
        is_weak = (top_logits - label_logits < margin) & (reference.example_counts[labels] == 0)
        label_logits = torch.where(
            is_weak & (labels != zero_shot_labels), top_logits + _TIE_BREAKING_LOGIT, label_logits
        )
        outlier_logits = prediction.outlier_logits + _OUTLIER_LOGIT_OFFSET - margin / 2
        return Logits(
            classes=logits.scatter_(1, zero_shot_labels, label_logits),
            outlier=outlier_logits if self._guard is None else self._guard.apply(guard_embeddings, outlier_logits),
        )


def predict_without_memory(
    network: Network, background: Background | None, backbone_embeddings: Tensor, zero_shot_logits: Tensor
) -> Logits:
    """Predict images, given embeddings of shape (M, D_0) and logits of shape (M, C), from no other image."""
    if background is None:
        return Logits(classes=zero_shot_logits, outlier=torch.full_like(zero_shot_logits[:, 0], -torch.inf))
    margins = stack_inputs(background.compute_margins(backbone_embeddings, zero_shot_logits))
    outlier_logits = compute_initial_outlier_logits(network, margins)
    return Logits(classes=zero_shot_logits, outlier=outlier_logits + _INITIAL_OUTLIER_LOGIT_OFFSET)
