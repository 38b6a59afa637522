"""Step 2: what can be measured about an image and the memory bank before any label is inferred."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.auto.geometry import Geometry, Neighborhood, compute_neighbor_similarities
from ltta.methods.auto.memory import OUTLIER, UNLABELLED
from ltta.utils.ops import linear, segment_sum

_AGREEMENT_NEIGHBOR_COUNT = 5


class SetStatistics(NamedTuple):
    """Scalars, of about 0 to 1, from which the network decides how far to trust each encoder and the fit.

    K is the effective number of classes: the exponential of the entropy of the mean zero-shot probabilities.

    Attributes:
        sample_size: N / (N + 50).
        images_per_class: N / (N + 4 K).
        concentration: 1 / K.
        class_coverage: K / C.
        class_count: C / (C + 15).
        images_per_listed_class: N / (N + 3 C).
        matched_share: The mean over classes of their largest zero-shot probability, relative to the share of the
            classes that N uniformly sampled images would cover.
        best_match: The mean over classes of their largest relative logit, divided by 8, plus 1.
        bias_share: The share of the variance of the zero-shot logits that all images have in common.
        zero_shot_confidence: The mean of the largest zero-shot probability.
        backbone_agreement: The mean probability that zero-shot gives an image's label to its nearest neighbors.
        auxiliary_agreement: The same in the second feature space.
        agreement_gap: Twice the second minus the first.
        backbone_contrast: How much nearer an image's nearest neighbor is than a random image, before whitening.
        auxiliary_contrast: The same in the second feature space.
        has_auxiliary_encoder: 1 or 0.
        auxiliary_similarity: The mean cosine similarity of two images under the auxiliary encoder, or 0.
        example_coverage: The share of the classes that have labelled examples.
        example_conflict: One minus the mean zero-shot probability of the examples' labels, or 0 without examples.
    """

    sample_size: Tensor
    images_per_class: Tensor
    concentration: Tensor
    class_coverage: Tensor
    class_count: Tensor
    images_per_listed_class: Tensor
    matched_share: Tensor
    best_match: Tensor
    bias_share: Tensor
    zero_shot_confidence: Tensor
    backbone_agreement: Tensor
    auxiliary_agreement: Tensor
    agreement_gap: Tensor
    backbone_contrast: Tensor
    auxiliary_contrast: Tensor
    has_auxiliary_encoder: Tensor
    auxiliary_similarity: Tensor
    example_coverage: Tensor
    example_conflict: Tensor


@dataclass(frozen=True, kw_only=True)
class ImageEvidence(Neighborhood):
    """Measurements of M images against the memory bank.

    Attributes:
        zero_shot_logits: Shape (M, C).
        text_similarities: Cosine similarities to the class prompts in the backbone's whitened space, shape (M, C).
        nearest_example_similarities: To each class's nearest labelled example, or 0, shape (M, C).
        mean_example_similarities: To the mean direction of each class's labelled examples, or 0, shape (M, C).
    """

    zero_shot_logits: Tensor
    text_similarities: Tensor
    nearest_example_similarities: Tensor
    mean_example_similarities: Tensor


class Reference:
    """The N images of the memory bank, prepared for comparisons. Nothing here depends on the network's parameters.

    Args:
        geometry: The images.
        zero_shot_logits: Shape (N, C).
        text_embeddings: Unit class embeddings of the backbone, shape (C, D_0).
        true_labels: As in `MemoryBank`, shape (N,).

    Attributes:
        probabilities: The zero-shot probabilities, shape (N, C).
        top_logit: The mean of the images' largest zero-shot logits. A relative logit is a logit minus this.
        class_biases: Each class's mean zero-shot logit, minus the mean over classes, shape (C,).
        zero_shot_counts: The sum of `probabilities` over the images, shape (C,).
        example_counts: The number of labelled examples of each class, shape (C,).
        evidence: The evidence of the N images, in chunks.
        effective_class_count: K of `SetStatistics`.
        statistics: See `SetStatistics`.
    """

    def __init__(
        self,
        geometry: Geometry,
        *,
        zero_shot_logits: Tensor,
        text_embeddings: Tensor,
        true_labels: Tensor,
    ) -> None:
        self.num_images, self.num_classes = zero_shot_logits.shape
        self.true_labels = true_labels
        self.is_example = (true_labels != UNLABELLED) & (true_labels != OUTLIER)
        self.geometry = geometry

        centered_text = text_embeddings - text_embeddings.mean(0)
        self._text_directions = F.normalize(linear(centered_text, geometry.whitenings[0].matrix))

        self.probabilities = zero_shot_logits.softmax(1)
        self.top_logit = zero_shot_logits.amax(1).mean()
        self.zero_shot_logits = zero_shot_logits
        self.class_biases = zero_shot_logits.mean(0) - zero_shot_logits.mean()
        self.zero_shot_counts = self.probabilities.sum(0)
        self.effective_class_count = torch.special.entr(self.probabilities.mean(0)).sum().exp()

        self._example_labels = true_labels[self.is_example]
        self._example_features = _join_features([features[self.is_example] for features in geometry.features])
        self.example_counts = self._example_labels.bincount(minlength=self.num_classes).float()

        self.evidence = self._measure_chunks(geometry.neighborhoods, zero_shot_logits)
        self.statistics = self._compute_statistics()

    def measure(self, embeddings_by_encoder: Sequence[Tensor], zero_shot_logits: Tensor) -> list[ImageEvidence]:
        """Compare new images with the memory bank, and return their evidence in chunks.

        Args:
            embeddings_by_encoder: One (M, D_e) tensor per encoder.
            zero_shot_logits: Shape (M, C).
        """
        return self._measure_chunks(self.geometry.locate(embeddings_by_encoder), zero_shot_logits)

    def _measure_chunks(self, neighborhoods: list[Neighborhood], zero_shot_logits: Tensor) -> list[ImageEvidence]:
        logit_chunks = zero_shot_logits.split(self.geometry.chunk_size)
        return list(map(self._measure_chunk, neighborhoods, logit_chunks, strict=True))

    def _measure_chunk(self, neighborhood: Neighborhood, zero_shot_logits: Tensor) -> ImageEvidence:
        nearest_example_similarities, mean_example_similarities = self._compare_with_examples(neighborhood.features)
        return ImageEvidence(
            **vars(neighborhood),
            zero_shot_logits=zero_shot_logits,
            text_similarities=linear(neighborhood.features[0], self._text_directions),
            nearest_example_similarities=nearest_example_similarities,
            mean_example_similarities=mean_example_similarities,
        )

    def _compare_with_examples(self, features: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the nonnegative similarities to each class's nearest example and mean example, both (M, C)."""
        zeros = self.top_logit.new_zeros(()).expand(len(features[0]), self.num_classes)
        if len(self._example_labels) == 0:
            return zeros, zeros
        joint_features = _join_features(features)
        similarities = linear(joint_features, self._example_features)
        nearest = zeros.scatter_reduce(1, self._example_labels.expand_as(similarities), similarities, "amax")
        mean_directions = F.normalize(segment_sum(self._example_features, self._example_labels, self.num_classes))
        return nearest, linear(joint_features, mean_directions).relu()

    def _compute_statistics(self) -> SetStatistics:
        has_auxiliary_encoder = self.geometry.has_auxiliary_encoder
        as_scalar = self.top_logit.new_tensor
        backbone_agreement, auxiliary_agreement = self._compute_neighbor_agreements()
        _, backbone_contrast = self._compute_similarity_and_contrast(space_index=0)
        mean_similarity, auxiliary_contrast = self._compute_similarity_and_contrast(space_index=1)
        covered_share = 1 - (1 - 1 / self.num_classes) ** self.num_images
        logit_variance = self.zero_shot_logits.var(1, correction=0).mean()
        example_conflicts = 1 - self.probabilities[self.is_example].gather(1, self._example_labels[:, None])
        return SetStatistics(
            sample_size=as_scalar(self.num_images / (self.num_images + 50)),
            images_per_class=self.num_images / (self.num_images + 4 * self.effective_class_count),
            concentration=1 / self.effective_class_count,
            class_coverage=self.effective_class_count / self.num_classes,
            class_count=as_scalar(self.num_classes / (self.num_classes + 15)),
            images_per_listed_class=as_scalar(self.num_images / (self.num_images + 3 * self.num_classes)),
            matched_share=self.probabilities.amax(0).mean() / covered_share,
            best_match=1 + (self.zero_shot_logits.amax(0).mean() - self.top_logit) / 8,
            bias_share=self.class_biases.square().mean() / (logit_variance + 1e-6),
            zero_shot_confidence=self.probabilities.amax(1).mean(),
            backbone_agreement=backbone_agreement,
            auxiliary_agreement=auxiliary_agreement,
            agreement_gap=2 * (auxiliary_agreement - backbone_agreement),
            backbone_contrast=backbone_contrast,
            auxiliary_contrast=auxiliary_contrast,
            has_auxiliary_encoder=as_scalar(has_auxiliary_encoder),
            auxiliary_similarity=mean_similarity if has_auxiliary_encoder else as_scalar(0),
            example_coverage=(self.example_counts > 0).float().mean(),
            example_conflict=example_conflicts.sum() / (len(example_conflicts) + 1),
        )

    def _compute_similarity_and_contrast(self, space_index: int) -> tuple[Tensor, Tensor]:
        """Return the mean cosine similarity of two images before whitening, and the contrast of `SetStatistics`."""
        embeddings = self.geometry.embeddings[space_index]
        pair_count = max(1, self.num_images * (self.num_images - 1))
        mean_similarity = (embeddings.sum(0).square().sum() - self.num_images) / pair_count
        indices = torch.cat([chunk.neighbor_indices.chunk(2, dim=1)[space_index] for chunk in self.evidence])
        # An image's first neighbor is itself.
        nearest_similarity = compute_neighbor_similarities(embeddings, embeddings, indices[:, :2][:, -1:]).mean()
        return mean_similarity, 1.5 * (nearest_similarity - mean_similarity) / (1.001 - mean_similarity)

    def _compute_neighbor_agreements(self) -> Tensor:
        """Return, for each space, the mean zero-shot probability of an image's label at its neighbors."""
        indices = torch.cat([chunk.neighbor_indices for chunk in self.evidence]).unflatten(1, (2, -1))
        is_other = ~torch.cat([chunk.is_self for chunk in self.evidence]).unflatten(1, (2, -1))
        nearest = slice(_AGREEMENT_NEIGHBOR_COUNT + 1)
        labels = self.probabilities.argmax(1)
        agreements = self.probabilities[indices[..., nearest], labels[:, None, None]] * is_other[..., nearest]
        return agreements.sum((0, 2)) / is_other[..., nearest].sum((0, 2)).clamp_min(1)


def _join_features(features: Sequence[Tensor]) -> Tensor:
    """Concatenate the spaces' unit vectors, so that a dot product is the mean of their cosine similarities."""
    return torch.cat(list(features), dim=1) / len(features) ** 0.5
