"""Step 3: the evidence for each class, given the soft labels of the other images in the memory bank."""

from typing import NamedTuple

import torch
from torch import Tensor

from ltta.methods.auto.evidence import ImageEvidence, Reference
from ltta.utils.ops import linear

# Added to the squared norm of a class sum. It damps a class with a soft count below one image.
_NORM_EPSILON = 0.1
_PSEUDO_COUNT = 0.5


class ClassStatistics(NamedTuple):
    """The soft labels of the memory bank in one round, and their sums per class.

    Attributes:
        soft_labels: Shape (N, C). A row sums to the probability that the image is not an outlier.
        outlier_probabilities: Shape (N,).
        feature_sums: One (C, D_e) tensor per feature space.
        squared_norms: Those of the feature sums, each of shape (C,).
        counts: The sums of the soft labels, shape (C,).
        logit_sums: The sums of the members' relative zero-shot logits for their class, shape (C,).
        probability_sums: The same for their zero-shot probabilities.
    """

    soft_labels: Tensor
    outlier_probabilities: Tensor
    feature_sums: list[Tensor]
    squared_norms: list[Tensor]
    counts: Tensor
    logit_sums: Tensor
    probability_sums: Tensor


class LinearTerms(NamedTuple):
    """The terms of step 3, scaled to a similar range. Each has shape (M, C), and leaves the image itself out.

    Attributes:
        zero_shot: The zero-shot log-probability.
        text: The similarity to the class prompt after whitening.
        backbone_centroid: The similarity to the class's mean feature in the backbone's space.
        auxiliary_centroid: The same in the second space.
        zero_shot_frequency: The log of the class's share of the zero-shot probabilities, relative to a uniform share.
            A negative weight removes a bias toward a class.
        class_bias: The class's mean zero-shot logit over the memory bank.
        has_example: 1 for a class that has labelled examples.
        nearest_example: The similarity to the class's nearest labelled example.
        mean_example: The similarity to the mean of its labelled examples.
    """

    zero_shot: Tensor
    text: Tensor
    backbone_centroid: Tensor
    auxiliary_centroid: Tensor
    zero_shot_frequency: Tensor
    class_bias: Tensor
    has_example: Tensor
    nearest_example: Tensor
    mean_example: Tensor


class CandidateFeatures(NamedTuple):
    """Further inputs of steps 5 and 6, each of shape (M, K) for the K candidate classes of an image.

    A class's members are the other images, weighted by their soft labels for it.

    Attributes:
        zero_shot_probability: The image's.
        is_zero_shot_label: 1 for the class that zero-shot predicts.
        relative_logit: The image's zero-shot logit, relative to the memory bank's mean top logit.
        member_logit: The members' mean relative logit.
        logit_deviation: The image's relative logit minus the members' mean.
        member_probability: The members' mean zero-shot probability.
        backbone_compactness: The length of the members' mean feature in the backbone's space.
        auxiliary_compactness: The same in the second space.
        support: Approaches its maximum as the number of members grows.
    """

    zero_shot_probability: Tensor
    is_zero_shot_label: Tensor
    relative_logit: Tensor
    member_logit: Tensor
    logit_deviation: Tensor
    member_probability: Tensor
    backbone_compactness: Tensor
    auxiliary_compactness: Tensor
    support: Tensor


def compute_class_statistics(
    reference: Reference, soft_labels: Tensor, outlier_probabilities: Tensor
) -> ClassStatistics:
    """Sum the memory bank's features and zero-shot scores per class. `ClassStatistics` describes the arguments."""
    transposed_labels = soft_labels.T.contiguous()
    feature_sums = [linear(transposed_labels, features) for features in reference.geometry.transposed_features]
    del transposed_labels
    counts = soft_labels.sum(0)
    return ClassStatistics(
        soft_labels=soft_labels,
        outlier_probabilities=outlier_probabilities,
        feature_sums=feature_sums,
        squared_norms=[sums.square().sum(1) for sums in feature_sums],
        counts=counts,
        logit_sums=(soft_labels * reference.zero_shot_logits).sum(0) - counts * reference.top_logit,
        probability_sums=(soft_labels * reference.probabilities).sum(0),
    )


class ClassComparison:
    """Compares M images with every class, after removing each image from the class sums.

    An image therefore cannot reinforce its own label. For a unit feature x with soft label y and a class sum s,
    x·(s − yx) = x·s − y and |s − yx|² = |s|² + y(y − 2 x·s), so the M × C reduced sums are never materialized.

    Attributes:
        terms: See `LinearTerms`.
    """

    def __init__(self, reference: Reference, statistics: ClassStatistics, evidence: ImageEvidence) -> None:
        self._reference = reference
        self._statistics = statistics
        self._evidence = evidence
        self._log_probabilities = evidence.zero_shot_logits.log_softmax(1)
        if evidence.memory_rows is None:
            self._own_labels = torch.zeros_like(evidence.zero_shot_logits)
        else:
            self._own_labels = statistics.soft_labels[evidence.memory_rows]

        # Rounding can make a value slightly negative once the image is removed.
        self._counts = (statistics.counts - self._own_labels).relu()
        zero_shot_counts = reference.zero_shot_counts + _PSEUDO_COUNT
        backbone_similarities, self._backbone_norms = self._compare_with_centroids(space_index=0)
        auxiliary_similarities, self._auxiliary_norms = self._compare_with_centroids(space_index=1)
        self.terms = LinearTerms(
            zero_shot=self._log_probabilities / 3,
            text=5 * evidence.text_similarities,
            backbone_centroid=3 * backbone_similarities,
            auxiliary_centroid=3 * auxiliary_similarities,
            zero_shot_frequency=(zero_shot_counts / zero_shot_counts.mean()).log().expand_as(self._counts),
            class_bias=(reference.class_biases / 3).expand_as(self._counts),
            has_example=(reference.example_counts > 0).float().expand_as(self._counts),
            nearest_example=3 * evidence.nearest_example_similarities,
            mean_example=3 * evidence.mean_example_similarities,
        )

    def describe_candidates(self, candidates: Tensor) -> CandidateFeatures:
        """Return the features of the class indices `candidates`, shape (M, K)."""

        def select(values: Tensor) -> Tensor:
            return values.expand_as(self._counts).gather(1, candidates)

        zero_shot_logits = self._evidence.zero_shot_logits
        own_labels = select(self._own_labels)
        counts = select(self._counts)
        smoothed_counts = counts + _PSEUDO_COUNT
        probabilities = select(self._log_probabilities).exp()
        relative_logits = select(zero_shot_logits) - self._reference.top_logit
        member_logits = (select(self._statistics.logit_sums) - own_labels * relative_logits) / smoothed_counts
        member_probabilities = (
            select(self._statistics.probability_sums) - own_labels * probabilities
        ) / smoothed_counts
        return CandidateFeatures(
            zero_shot_probability=2 * probabilities,
            is_zero_shot_label=(candidates == zero_shot_logits.argmax(1, keepdim=True)).float(),
            relative_logit=relative_logits / 4,
            member_logit=member_logits / 3,
            logit_deviation=(relative_logits - member_logits) / 3,
            member_probability=3 * member_probabilities - 1,
            backbone_compactness=3 * select(self._backbone_norms) / smoothed_counts - 1.5,
            auxiliary_compactness=3 * select(self._auxiliary_norms) / smoothed_counts - 1.5,
            support=2 * counts / (counts + 5),
        )

    def _compare_with_centroids(self, space_index: int) -> tuple[Tensor, Tensor]:
        """Return the damped cosine similarities to the class sums, and the damped norms of those, both (M, C)."""
        dot_products = linear(self._evidence.features[space_index], self._statistics.feature_sums[space_index])
        own_contributions = self._own_labels * (self._own_labels - 2 * dot_products)
        squared_norms = (self._statistics.squared_norms[space_index] + own_contributions).relu()
        norms = (squared_norms + _NORM_EPSILON).sqrt()
        return (dot_products - self._own_labels) / norms, norms
