"""How well confidences separate the images of listed classes from unknown images."""

from dataclasses import dataclass

from torch import Tensor
from torchmetrics.functional.classification import binary_auroc

_TRUE_POSITIVE_PERCENT = 95


@dataclass(frozen=True, kw_only=True)
class DetectionMetrics:
    """Metrics in percent, with the images of listed classes as positives. Both are None without unknown images.

    Attributes:
        auroc: The probability that a known image has a higher confidence than an unknown one. A tie counts half.
        fpr95: The share of unknown images at or above the highest threshold that accepts 95% of the known images.
    """

    auroc: float | None = None
    fpr95: float | None = None


def compute_detection_metrics(confidences: Tensor, is_known: Tensor) -> DetectionMetrics:
    """Compute AUROC and FPR95 from probabilities and booleans, both of shape (N,)."""
    known_confidences = confidences[is_known]
    unknown_confidences = confidences[~is_known]
    if len(known_confidences) == 0 or len(unknown_confidences) == 0:
        return DetectionMetrics()
    # Integer arithmetic, because comparing a float32 rate with 0.95 can select a neighboring threshold.
    rejected_count = len(known_confidences) * (100 - _TRUE_POSITIVE_PERCENT) // 100
    threshold = known_confidences.kthvalue(rejected_count + 1).values
    return DetectionMetrics(
        auroc=100 * binary_auroc(confidences, is_known.long()).item(),
        fpr95=100 * (unknown_confidences >= threshold).double().mean().item(),
    )
