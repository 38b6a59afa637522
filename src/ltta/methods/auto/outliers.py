"""The evidence for step 6: how unlike the listed classes, and unlike the other images, an image is."""

from importlib.resources import files
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltta.methods.auto.evidence import ImageEvidence, Reference
from ltta.methods.auto.geometry import compute_neighbor_similarities
from ltta.utils.ops import linear

# The logit by which a concept that equals a listed class is lowered.
_OVERLAP_PENALTY = 10
_DENSITY_NEIGHBOR_COUNT = 3


class BackgroundMargins(NamedTuple):
    """By how much an image matches the listed classes better than the background concepts. All are 0 without concepts.

    Attributes:
        top_margin: The largest class logit minus the largest concept logit, shape (M,).
        mass_margin: The same with log-sum-exp, after lowering the concepts that resemble a listed class.
        mean_margin: The largest class logit minus the mean concept logit.
        has_background: 1 or 0.
    """

    top_margin: Tensor
    mass_margin: Tensor
    mean_margin: Tensor
    has_background: Tensor


class Typicality(NamedTuple):
    """Scores, each of shape (M,), that the network sees relative to their medians over the memory bank.

    Attributes:
        mass_margin: See `BackgroundMargins`.
        concept_excess: The most by which a concept's centered logit exceeds its median over the memory bank.
        top_logit: The largest zero-shot logit.
        backbone_density: The mean cosine similarity to the three nearest neighbors, before whitening.
        auxiliary_density: The same in the second feature space.
        backbone_centrality: The mean cosine similarity to the other images, before whitening.
        auxiliary_centrality: The same in the second feature space.
    """

    mass_margin: Tensor
    concept_excess: Tensor
    top_logit: Tensor
    backbone_density: Tensor
    auxiliary_density: Tensor
    backbone_centrality: Tensor
    auxiliary_centrality: Tensor


class OutlierEvidence(NamedTuple):
    """The stacked `BackgroundMargins` and relative `Typicality` of M images, of shapes (M, 4) and (M, 7)."""

    margins: Tensor
    typicality: Tensor


def list_background_prompts() -> list[list[str]]:
    """Return the prompts of the generic concepts, such as "dog" or "screenshot", that stand for unlisted content."""
    concepts = files(__package__).joinpath("background_concepts.txt").read_text().splitlines()
    return [[f"a photo of a {concept}."] for concept in concepts]


class Background(nn.Module):
    """Scores images against generic concepts.

    Args:
        concept_embeddings: Unit embeddings of `list_background_prompts`, shape (B, D_0). B is 0 if the task has no
            text encoder.
        text_embeddings: Unit class embeddings, shape (C, D_0).
        logit_scale: The backbone's factor from cosine similarities to logits.
    """

    _weight: Tensor
    _overlap_penalties: Tensor

    def __init__(self, concept_embeddings: Tensor, text_embeddings: Tensor, logit_scale: float) -> None:
        super().__init__()
        self.register_buffer("_weight", logit_scale * concept_embeddings, persistent=False)
        center = concept_embeddings.mean(0)
        overlaps = linear(F.normalize(concept_embeddings - center), F.normalize(text_embeddings - center)).amax(1)
        self.register_buffer("_overlap_penalties", _OVERLAP_PENALTY * overlaps.relu(), persistent=False)

    def compute_logits(self, backbone_embeddings: Tensor) -> Tensor:
        """Map embeddings of shape (M, D_0) to concept logits of shape (M, B)."""
        return linear(backbone_embeddings, self._weight)

    def compute_margins(self, backbone_embeddings: Tensor, zero_shot_logits: Tensor) -> BackgroundMargins:
        """Compare the class logits, shape (M, C), with the concept logits. The results are of the order of 1."""
        top_logits = zero_shot_logits.amax(1)
        if len(self._weight) == 0:
            return BackgroundMargins(*[torch.zeros_like(top_logits)] * len(BackgroundMargins._fields))
        concept_logits = self.compute_logits(backbone_embeddings)
        return BackgroundMargins(
            top_margin=(top_logits - concept_logits.amax(1)) / 3,
            mass_margin=(zero_shot_logits.logsumexp(1) - (concept_logits - self._overlap_penalties).logsumexp(1)) / 3,
            mean_margin=(top_logits - concept_logits.mean(1)) / 6 - 2,
            has_background=torch.ones_like(top_logits),
        )


class OutlierReference:
    """The medians of the memory bank, against which an image is typical or not.

    Attributes:
        background: The generic concepts.
        evidence: The evidence of the memory bank's images, in the chunks of `reference.evidence`.
        median_margins: The medians of their `BackgroundMargins`, shape (4,).
        typicality: Their relative `Typicality`, shape (N, 7).
    """

    def __init__(self, reference: Reference, background: Background) -> None:
        self.background = background
        self._reference = reference
        self._embedding_sums = [embeddings.sum(0) for embeddings in reference.geometry.embeddings]
        self._median_concept_logits = _compute_median(self._compute_centered_logits(reference.geometry.embeddings[0]))

        absolute_evidence = [self._measure_absolute(chunk) for chunk in reference.evidence]
        self.median_margins = _compute_median(torch.cat([chunk.margins for chunk in absolute_evidence]))
        self._median_typicality = _compute_median(torch.cat([chunk.typicality for chunk in absolute_evidence]))
        self.evidence = [self._subtract_medians(chunk) for chunk in absolute_evidence]
        self.typicality = torch.cat([chunk.typicality for chunk in self.evidence])

    def measure(self, evidence: ImageEvidence) -> OutlierEvidence:
        """Return the outlier evidence of the images in `evidence`."""
        return self._subtract_medians(self._measure_absolute(evidence))

    def _subtract_medians(self, evidence: OutlierEvidence) -> OutlierEvidence:
        return evidence._replace(typicality=evidence.typicality - self._median_typicality)

    def _compute_centered_logits(self, backbone_embeddings: Tensor) -> Tensor:
        concept_logits = self.background.compute_logits(backbone_embeddings)
        return concept_logits - concept_logits.mean(1, keepdim=True)

    def _measure_absolute(self, evidence: ImageEvidence) -> OutlierEvidence:
        margins = self.background.compute_margins(evidence.embeddings[0], evidence.zero_shot_logits)
        concept_excesses = self._compute_centered_logits(evidence.embeddings[0]) - self._median_concept_logits
        typicality = Typicality(
            mass_margin=margins.mass_margin,
            # The padding is the value for a task without concepts.
            concept_excess=F.pad(concept_excesses, (0, 1)).amax(1) / 4,
            top_logit=evidence.zero_shot_logits.amax(1) / 4,
            backbone_density=5 * self._compute_density(evidence, space_index=0),
            auxiliary_density=5 * self._compute_density(evidence, space_index=1),
            backbone_centrality=5 * self._compute_centrality(evidence, space_index=0),
            auxiliary_centrality=5 * self._compute_centrality(evidence, space_index=1),
        )
        return OutlierEvidence(margins=torch.stack(margins, dim=1), typicality=torch.stack(typicality, dim=1))

    def _compute_density(self, evidence: ImageEvidence, space_index: int) -> Tensor:
        nearest = slice(_DENSITY_NEIGHBOR_COUNT + (evidence.memory_rows is not None))
        indices = evidence.neighbor_indices.chunk(2, dim=1)[space_index][:, nearest]
        is_other = ~evidence.is_self.chunk(2, dim=1)[space_index][:, nearest]
        similarities = compute_neighbor_similarities(
            evidence.embeddings[space_index], self._reference.geometry.embeddings[space_index], indices
        )
        # Without another image, the result is an image's similarity to itself.
        return 1 - ((1 - similarities) * is_other).sum(1) / is_other.sum(1).clamp_min(1)

    def _compute_centrality(self, evidence: ImageEvidence, space_index: int) -> Tensor:
        num_images = self._reference.num_images
        other_count = num_images - (evidence.memory_rows is not None)
        summed_distances = num_images - evidence.embeddings[space_index] @ self._embedding_sums[space_index]
        return 1 - summed_distances / max(1, other_count)


def _compute_median(values: Tensor) -> Tensor:
    """Return the median of each column. `Tensor.median` also finds indices, which is not deterministic on CUDA."""
    return values.sort(0).values[len(values) // 2]
