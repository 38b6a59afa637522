"""Estimation of GLA's temperature and label priors.

The estimates from logits weight all classes equally, so that imbalance in the labelled data is not attributed to
the model. Throughout, `logits` has shape (N, C) and `labels` has shape (N,).
"""

import math

import numpy as np
import torch
from scipy.optimize import brentq, minimize
from torch import Tensor

_TEMPERATURE_BOUNDS = (0.1, 10.0)
_TEMPERATURE_TOLERANCE = 1e-3
# A larger bias would make a class always or never predicted, whatever the image.
_MAX_ABS_BIAS = 50.0
_LBFGS_OPTIONS = {"ftol": 1e-13, "gtol": 1e-6}
_EMPTY_CLASS_PSEUDO_COUNT = 0.5


def compute_class_balanced_weights(labels: Tensor) -> Tensor:
    """Return float64 sample weights of shape (N,) that sum to 1, with an equal total for each class in `labels`."""
    class_counts = labels.bincount()
    return 1 / (class_counts[labels] * class_counts.count_nonzero()).double()


def compute_balanced_accuracy(logits: Tensor, labels: Tensor) -> float:
    """Return the mean recall of the classes in `labels`, from 0 to 1."""
    is_correct = logits.argmax(1) == labels
    return compute_class_balanced_weights(labels)[is_correct].sum().item()


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """Find the temperature at which the mean confidence equals the accuracy, as GLA's official code does.

    If there is none between 0.1 and 10, return the nearer of these bounds.
    """
    sample_weights = compute_class_balanced_weights(labels)
    accuracy = compute_balanced_accuracy(logits, labels)

    def compute_overconfidence(temperature: float) -> float:
        confidences = (logits / temperature).softmax(1).amax(1)
        return (sample_weights @ confidences.double()).item() - accuracy

    min_temperature, max_temperature = _TEMPERATURE_BOUNDS
    if compute_overconfidence(min_temperature) <= 0:
        return min_temperature
    if compute_overconfidence(max_temperature) >= 0:
        return max_temperature
    return brentq(compute_overconfidence, min_temperature, max_temperature, xtol=_TEMPERATURE_TOLERANCE)


def estimate_log_prior(logits: Tensor, labels: Tensor, prior_std: float = math.inf) -> Tensor:
    """Estimate the label prior q that is implicit in `logits`, by minimizing the cross-entropy of `logits − ln q`.

    Args:
        logits: Temperature-scaled logits.
        labels: The true class indices.
        prior_std: The expected standard deviation of ln q. A finite value adds an L2 penalty, which stabilizes an
            estimate from few images.

    Returns:
        ln q, of shape (C,). A class that is not in `labels` gets the mean of the other classes' values.
    """
    present_classes, compact_labels = labels.unique(return_inverse=True)
    sample_weights = compute_class_balanced_weights(compact_labels).numpy()
    probabilities = logits[:, present_classes].double().softmax(1).numpy()
    # The sum of the squared weights is the inverse of the effective sample size.
    l2_penalty = (sample_weights @ sample_weights) / prior_std**2
    bias = _fit_logit_bias(probabilities, sample_weights, l2_penalty)

    centered_bias = torch.tensor(bias - bias.mean()).float()
    return torch.zeros(logits.shape[1]).index_copy(0, present_classes, centered_bias).log_softmax(0)


def compute_training_log_prior(labels: Tensor, num_classes: int) -> Tensor:
    """Return the log frequency of each class, shape (C,). A class without images counts as half an image."""
    class_counts = labels.bincount(minlength=num_classes).clamp_min(_EMPTY_CLASS_PSEUDO_COUNT)
    return class_counts.log().log_softmax(0)


def _fit_logit_bias(probabilities: np.ndarray, sample_weights: np.ndarray, l2_penalty: float) -> np.ndarray:
    """Find the bias whose subtraction from the logits minimizes the class-balanced cross-entropy.

    Args:
        probabilities: The softmax of the logits, shape (N, C). With it precomputed, the loss and its gradient cost
            two matrix-vector products.
        sample_weights: Class-balanced weights, shape (N,). Under them, the only term of the loss that depends on
            both the labels and the bias is the mean of the bias, so the labels are not needed.
        l2_penalty: The coefficient of half the squared norm of the bias.
    """
    num_classes = probabilities.shape[1]

    def compute_loss_and_gradient(bias: np.ndarray) -> tuple[float, np.ndarray]:
        class_factors = np.exp(-bias)
        normalizers = probabilities @ class_factors
        loss = sample_weights @ np.log(normalizers) + bias.mean() + l2_penalty / 2 * (bias @ bias)
        mean_posterior = class_factors * ((sample_weights / normalizers) @ probabilities)
        gradient = 1 / num_classes - mean_posterior + l2_penalty * bias
        return num_classes * loss, num_classes * gradient

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(num_classes),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_MAX_ABS_BIAS, _MAX_ABS_BIAS)] * num_classes,
        options=_LBFGS_OPTIONS,
    )
    return result.x
