"""One fit of `auto`: rounds in which every image of the memory bank is predicted from the others' soft labels."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.auto.evidence import ImageEvidence, Reference
from ltta.methods.auto.memory import OUTLIER, UNLABELLED
from ltta.methods.auto.network import Network, stack_inputs
from ltta.methods.auto.outliers import OutlierEvidence, OutlierReference
from ltta.methods.auto.schedule import ROUND_COUNT, RoundSettings, schedule_rounds
from ltta.methods.auto.terms import ClassComparison, ClassStatistics, LinearTerms, compute_class_statistics

ATTENTION_HEAD_COUNT = 3
GATE_OUTPUT_SIZES = {
    "term_weights": len(LinearTerms._fields),
    "neighbor_weights": 2 * ATTENTION_HEAD_COUNT,
    "log_scale": 1,
    "attention_weights": 2 * ATTENTION_HEAD_COUNT,
    "attention_biases": ATTENTION_HEAD_COUNT,
}

_CANDIDATE_COUNT = 10
# The share of the zero-shot log-probability in the ranking of candidates. It keeps zero-shot's choices among them.
_CANDIDATE_ZERO_SHOT_WEIGHT = 0.3
# The soft count of a labelled example. An unlabelled image counts 1.
_EXAMPLE_WEIGHT = 2
_MASKED_LOGIT = -1e4
_MIN_NEIGHBOR_LOGIT = -15


class Prediction(NamedTuple):
    """The output of one round for M images.

    Attributes:
        logits: Class logits before calibration, given that the image is not an outlier, shape (M, C).
        temperatures: The positive divisors that calibrate them, shape (M, 1).
        outlier_logits: The log-odds that the image belongs to no listed class, shape (M,).
    """

    logits: Tensor
    temperatures: Tensor
    outlier_logits: Tensor


class _Gate(NamedTuple):
    """The weights that the gate derives from the statistics of the set."""

    term_weights: Tensor  # one per field of `LinearTerms`
    neighbor_weights: Tensor  # (2 * heads,), on the neighbors' soft labels and then their logits
    attention_weights: Tensor  # (2, heads), on the similarities in the two spaces
    attention_biases: Tensor  # (heads,)
    temperature_factor: float


@dataclass(frozen=True, kw_only=True)
class Round:
    """A classifier, made of the network and the current soft labels of the memory bank.

    Attributes:
        network: The perceptrons.
        reference: The memory bank.
        outlier_reference: None for a closed-set task.
        statistics: The soft labels and their sums.
        context: The statistics of the set and of the round, which every perceptron receives.
        gate: The weights of the linear terms and of the neighbors.
    """

    network: Network
    reference: Reference
    outlier_reference: OutlierReference | None
    statistics: ClassStatistics
    context: Tensor
    gate: _Gate

    def predict_memory(self) -> Prediction:
        """Predict each image of the memory bank from the others."""
        outlier_evidence = self.outlier_reference.evidence if self.outlier_reference else None
        return self._predict_chunks(self.reference.evidence, outlier_evidence)

    def predict(self, evidence: list[ImageEvidence]) -> Prediction:
        """Predict new images, given their evidence from `reference.measure`."""
        outlier_evidence = list(map(self.outlier_reference.measure, evidence)) if self.outlier_reference else None
        return self._predict_chunks(evidence, outlier_evidence)

    def _predict_chunks(
        self, evidence: list[ImageEvidence], outlier_evidence: list[OutlierEvidence] | None
    ) -> Prediction:
        predictions = [
            self._predict_chunk(chunk, None if outlier_evidence is None else outlier_evidence[index])
            for index, chunk in enumerate(evidence)
        ]
        return Prediction(*(torch.cat(chunks) for chunks in zip(*predictions, strict=True)))

    def _predict_chunk(self, evidence: ImageEvidence, outlier_evidence: OutlierEvidence | None) -> Prediction:
        # Step 3
        comparison = ClassComparison(self.reference, self.statistics, evidence)
        terms = torch.stack(comparison.terms)
        linear_logits = torch.tensordot(self.gate.term_weights, terms, dims=1)

        # Step 4
        ranking_scores = linear_logits.detach() + _CANDIDATE_ZERO_SHOT_WEIGHT * evidence.zero_shot_logits
        candidates = ranking_scores.topk(min(_CANDIDATE_COUNT, self.reference.num_classes)).indices
        attention = self._attend_to_neighbors(evidence)
        flat_indices = evidence.neighbor_indices[:, :, None] * self.reference.num_classes + candidates[:, None]
        neighbor_labels = 2 * _take(self.statistics.soft_labels, flat_indices).mT @ attention
        neighbor_probabilities = _take(self.reference.probabilities, flat_indices)
        neighbor_logits = neighbor_probabilities.log().clamp_min(_MIN_NEIGHBOR_LOGIT).mT @ attention / 3
        neighbor_terms = torch.cat([neighbor_labels, neighbor_logits], dim=2)
        votes = neighbor_terms @ self.gate.neighbor_weights
        logits = linear_logits.scatter_add(1, candidates, votes - votes.amin(1, keepdim=True))

        # Steps 5 and 6 see the evidence for the likely classes. Their losses do not train the earlier steps.
        attention = attention.detach()
        probabilities = logits.detach().softmax(1).gather(1, candidates)
        candidate_inputs = {
            "terms": terms.detach().gather(2, candidates.expand(len(terms), -1, -1)).movedim(0, -1),
            "neighbor_terms": neighbor_terms.detach(),
            "features": stack_inputs(comparison.describe_candidates(candidates)).detach(),
        }
        summary = {group: (probabilities[..., None] * inputs).sum(1) for group, inputs in candidate_inputs.items()}
        confidences = probabilities.amax(1, keepdim=True)
        is_stored = torch.full_like(confidences, evidence.memory_rows is not None)
        summary["image"] = torch.cat([is_stored, 2 * confidences - 1, 2 * attention.sum(1) - 1], dim=1)
        summary["context"] = self.context.detach()
        temperatures = F.softplus(self.network.apply("temperature", **summary)) + 0.3
        return Prediction(
            logits=logits,
            temperatures=self.gate.temperature_factor * temperatures,
            outlier_logits=self._compute_outlier_logits(evidence, outlier_evidence, attention, summary),
        )

    def _attend_to_neighbors(self, evidence: ImageEvidence) -> Tensor:
        """Return each head's weights, shape (M, 2k, heads). They sum to less than 1 if no neighbor is similar."""
        scores = evidence.neighbor_similarities @ self.gate.attention_weights + self.gate.attention_biases
        scores = scores.masked_fill(evidence.is_self[..., None], _MASKED_LOGIT)
        return F.pad(scores, (0, 0, 0, 1)).softmax(1)[:, :-1]

    def _compute_outlier_logits(
        self,
        evidence: ImageEvidence,
        outlier_evidence: OutlierEvidence | None,
        attention: Tensor,
        summary: dict[str, Tensor],
    ) -> Tensor:
        if self.outlier_reference is None or outlier_evidence is None:
            return torch.full_like(evidence.zero_shot_logits[:, 0], -torch.inf)
        true_labels = self.reference.true_labels
        labelling = stack_inputs([(true_labels == OUTLIER).float(), self.reference.is_example.float()])
        values = torch.cat(
            [
                2 * self.statistics.outlier_probabilities[:, None],
                4 * labelling,
                self.outlier_reference.typicality[:, :3],
            ],
            dim=1,
        )
        outlier_logits = self.network.apply(
            "outlier",
            margins=outlier_evidence.margins,
            median_margins=self.outlier_reference.median_margins,
            typicality=outlier_evidence.typicality,
            neighbors=(values[evidence.neighbor_indices].mT @ attention).flatten(1),
            **summary,
        )
        return 3 * outlier_logits[:, 0]


def fit_rounds(
    network: Network, reference: Reference, outlier_reference: OutlierReference | None, *, refine: bool
) -> Round:
    """Return the last round of a fit, which is differentiable in the network's parameters.

    The fit starts from the zero-shot probabilities and uses no earlier fit, so early errors do not accumulate.
    `schedule_rounds` describes `refine`.
    """
    create_round = partial(_create_round, network, reference, outlier_reference)
    probabilities = reference.probabilities
    outlier_probabilities = torch.zeros_like(probabilities[:, 0])
    *earlier_rounds, last_round = schedule_rounds(reference, refine=refine)
    for settings in earlier_rounds:
        # No variable keeps a round or its prediction, so that their (N, C) tensors are freed at once.
        probabilities, outlier_probabilities = _compute_probabilities(
            create_round(probabilities, outlier_probabilities, settings).predict_memory()
        )
    return create_round(probabilities, outlier_probabilities, last_round)


def compute_initial_outlier_logits(network: Network, margins: Tensor) -> Tensor:
    """Return the log-odds of being an outlier, shape (M,), from stacked `BackgroundMargins` and no other image."""
    return 3 * network.apply("initial_outlier", margins=margins)[:, 0]


def _compute_probabilities(prediction: Prediction) -> tuple[Tensor, Tensor]:
    return prediction.logits.softmax(1), prediction.outlier_logits.sigmoid()


def _apply_true_labels(
    reference: Reference, probabilities: Tensor, outlier_probabilities: Tensor
) -> tuple[Tensor, Tensor]:
    """Replace the labelled examples' class probabilities, shape (N, C), and outlier probabilities, shape (N,)."""
    true_labels = reference.true_labels
    if reference.is_example.any():
        is_true_class = true_labels[:, None] == torch.arange(reference.num_classes, device=true_labels.device)
        probabilities = torch.where(reference.is_example[:, None], is_true_class, probabilities)
    is_outlier = (true_labels == OUTLIER).float()
    return probabilities, torch.where(true_labels == UNLABELLED, outlier_probabilities, is_outlier)


def _create_round(
    network: Network,
    reference: Reference,
    outlier_reference: OutlierReference | None,
    probabilities: Tensor,
    outlier_probabilities: Tensor,
    settings: RoundSettings,
) -> Round:
    round_index, soft_label_weight, frequency_weight = settings
    probabilities, outlier_probabilities = _apply_true_labels(reference, probabilities, outlier_probabilities)
    row_weights = torch.where(reference.is_example, _EXAMPLE_WEIGHT, 1 - outlier_probabilities)
    statistics = compute_class_statistics(reference, row_weights[:, None] * probabilities, outlier_probabilities)

    round_statistics = [
        statistics.probability_sums.sum() / (statistics.counts.sum() + 0.01),  # agreement with zero-shot
        probabilities.amax(1).mean(),
        outlier_probabilities.mean(),
        reference.top_logit.new_tensor(round_index / (ROUND_COUNT - 1)),
        reference.top_logit.new_tensor(round_index == ROUND_COUNT - 1),
    ]
    context = 3 * (stack_inputs([*reference.statistics, *round_statistics]) - 0.5)

    gate_outputs = network.apply("gate", context=context).split(list(GATE_OUTPUT_SIZES.values()))
    term_weights, neighbor_weights, log_scale, attention_weights, attention_biases = gate_outputs
    factors_by_term = {
        "backbone_centroid": soft_label_weight,
        "auxiliary_centroid": soft_label_weight,
        "zero_shot_frequency": frequency_weight,
    }
    term_factors = [factors_by_term.get(name, 1) for name in LinearTerms._fields]
    neighbor_factors = [soft_label_weight] * ATTENTION_HEAD_COUNT + [1] * ATTENTION_HEAD_COUNT
    gate = _Gate(
        term_weights=term_weights * log_scale.exp() * reference.top_logit.new_tensor(term_factors),
        neighbor_weights=neighbor_weights * log_scale.exp() * reference.top_logit.new_tensor(neighbor_factors),
        attention_weights=10 * attention_weights.unflatten(0, (2, -1)),
        attention_biases=3 * attention_biases,
        # The weight raises only some of the terms, so the logits grow less than in proportion.
        temperature_factor=soft_label_weight**0.6,
    )
    return Round(
        network=network,
        reference=reference,
        outlier_reference=outlier_reference,
        statistics=statistics,
        context=context,
        gate=gate,
    )


def _take(values: Tensor, flat_indices: Tensor) -> Tensor:
    """Compute `values.take(flat_indices)` with an operation that `torch.vmap` supports."""
    return values.flatten().gather(0, flat_indices.flatten()).view_as(flat_indices)
