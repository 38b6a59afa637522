"""Selecting the images whose answers improve the labels most.

An image's value is the expected gain in macro-F1 from knowing its class: its probability of being wrong, weighted by
the rarity of the classes involved. An answer realizes that value, and a share of the value of each similar image. The
selection maximizes the total greedily, as in uncertainty herding, so it prefers typical errors and avoids repeats.
"""

import numpy as np

from ltta.reviewing.snapshot import NO_LABEL, Predictions

# Added to each probability of error, because a whole cluster can be confidently wrong.
_ERROR_FLOOR = 0.05
# A class's weight is its number of images to the negative of this power.
_RARITY_EXPONENT = 0.5
# An answer realizes `_NEIGHBOR_SHARE * similarity ** _SIMILARITY_EXPONENT` of another image's value.
_NEIGHBOR_SHARE = 0.5
_SIMILARITY_EXPONENT = 2
# These bound the time of a selection, which is quadratic in them.
_MAX_CANDIDATES = 1500
_MAX_COMPARED_ANSWERS = 3000


def select_queries(
    features: np.ndarray, predictions: Predictions, user_label_indices: np.ndarray, is_excluded: np.ndarray, count: int
) -> list[int]:
    """Return the indices of up to `count` images without a correction, best first.

    Args:
        features: The result of `compute_features`, shape (N, D).
        predictions: The method's labels.
        user_label_indices: The user's label or `NO_LABEL`, shape (N,).
        is_excluded: The images not to select, shape (N,).
        count: The number of images to select.
    """
    is_answered = user_label_indices != NO_LABEL
    values = _estimate_values(predictions, user_label_indices)
    candidates = np.flatnonzero(~is_answered & ~is_excluded)
    candidates = candidates[np.argsort(-values[candidates], kind="stable")]
    candidates, other_candidates = candidates[:_MAX_CANDIDATES], candidates[_MAX_CANDIDATES:]
    candidate_values = values[candidates].astype(np.float32)

    answered_indices = np.flatnonzero(is_answered)
    answered_indices = answered_indices[:: 1 + len(answered_indices) // _MAX_COMPARED_ANSWERS]
    coverage = _compute_shares(features[answered_indices], features[candidates]).max(axis=0, initial=0)
    shares = _compute_shares(features[candidates], features[candidates])
    np.fill_diagonal(shares, 1)

    positions: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = (shares - coverage).clip(min=0) @ candidate_values
        gains[positions] = -np.inf
        positions.append(int(gains.argmax()))
        coverage = np.maximum(coverage, shares[positions[-1]])
    return [*candidates[positions].tolist(), *other_candidates[: count - len(positions)].tolist()]


def _estimate_values(predictions: Predictions, user_label_indices: np.ndarray) -> np.ndarray:
    """Return the value of each image, shape (N,)."""
    predicted_indices = predictions.label_indices[:, 0]
    label_indices = np.where(user_label_indices == NO_LABEL, predicted_indices, user_label_indices)
    class_weights = (1.0 + np.bincount(label_indices, minlength=len(predictions.label_names))) ** -_RARITY_EXPONENT
    # Fixing an error improves the precision of the predicted class and the recall of the true one.
    error_probabilities = 1 - predictions.probabilities[:, 0] + _ERROR_FLOOR
    runner_up_weights = predictions.probabilities[:, 1:] * class_weights[predictions.label_indices[:, 1:]]
    return error_probabilities * class_weights[predicted_indices] + runner_up_weights.sum(axis=1)


def _compute_shares(answered_features: np.ndarray, other_features: np.ndarray) -> np.ndarray:
    """Return the share of each other image's value that each answer realizes, shape (answers, others)."""
    return _NEIGHBOR_SHARE * (answered_features @ other_features.T).clip(min=0) ** _SIMILARITY_EXPONENT
