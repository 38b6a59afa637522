"""The guard that keeps step 6 from rejecting an image that looks like the accepted ones."""

import torch
from torch import Tensor

from ltta.methods.auto.evidence import Reference
from ltta.methods.auto.memory import OUTLIER
from ltta.methods.components.knn_graph import find_neighbors

_MAX_ACCEPTED_OUTLIER_PROBABILITY = 0.1
# More neighbors are averaged in a larger memory bank, where more outliers are accepted by mistake.
_IMAGES_PER_NEIGHBOR = 150
# The range of cosine similarities over which the discount rises from 0 to its maximum. Unrelated images are below it.
_AUXILIARY_SIMILARITY_RANGE = (0.25, 0.55)
_BACKBONE_SIMILARITY_RANGE = (0.75, 0.9)
_MAX_DISCOUNT = 8
# An image that only the guard accepts keeps these log-odds, so its label is unsure.
_MIN_GUARDED_LOGIT = -0.5


class RejectionGuard:
    """Lowers the outlier log-odds of images that are similar to accepted images of the memory bank.

    An image with little content, such as a satellite view of open water, matches no prompt. The text cannot tell it
    from an unrelated image, but the other images can.

    Args:
        reference: The memory bank.
        outlier_probabilities: Those of its images, shape (N,).
    """

    def __init__(self, reference: Reference, outlier_probabilities: Tensor) -> None:
        geometry = reference.geometry
        self._accepted_embeddings = geometry.embeddings[1][outlier_probabilities < _MAX_ACCEPTED_OUTLIER_PROBABILITY]
        self._rejected_examples = geometry.embeddings[1][reference.true_labels == OUTLIER]
        self._neighbor_count = 1 + reference.num_images // _IMAGES_PER_NEIGHBOR
        self._similarity_range = (
            _AUXILIARY_SIMILARITY_RANGE if geometry.has_auxiliary_encoder else _BACKBONE_SIMILARITY_RANGE
        )

    def apply(self, embeddings: Tensor, outlier_logits: Tensor) -> Tensor:
        """Return the guarded log-odds, shape (M,), given the embeddings in the second feature space, shape (M, D_e)."""
        is_candidate = outlier_logits > _MIN_GUARDED_LOGIT
        if len(self._accepted_embeddings) == 0 or not is_candidate.any():
            return outlier_logits
        candidates = embeddings[is_candidate]
        similarities = find_neighbors(candidates, self._accepted_embeddings, self._neighbor_count).similarities.mean(1)
        low, high = self._similarity_range
        discounts = _MAX_DISCOUNT * ((similarities - low) / (high - low)).clamp(0, 1)
        if len(self._rejected_examples) > 0:
            # The guard does not apply to an image that is nearer to one that the user has rejected.
            example_similarities = find_neighbors(candidates, self._rejected_examples, 1).similarities[:, 0]
            discounts = torch.where(example_similarities > similarities, 0, discounts)
        guarded_logits = (outlier_logits[is_candidate] - discounts).clamp_min(_MIN_GUARDED_LOGIT)
        return outlier_logits.masked_scatter(is_candidate, guarded_logits)
