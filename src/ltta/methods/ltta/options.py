"""The config options of L-TTA."""

from dataclasses import dataclass
from typing import Literal

from ltta.methods.components.logit_adjustment import BalanceKind
from ltta.methods.ltta.prototypes import ThresholdRule
from ltta.settings.option_types import Fraction, NonNegative, Positive


@dataclass(frozen=True, kw_only=True)
class LTTAOptions:
    """Options of `LTTA`. Their defaults are in configs/method/ltta.yaml.

    Attributes:
        eta: η, the weight of the class re-allocation loss (Eq. 11).
        k: Number of hyper-class vectors K, as a fraction of the number of classes. K is at least 1.
        beta: β, the exponent of (1 − P) in balanced entropy minimization (Eq. 9).
        lambda1: λ1, the scale of the affinity function (Eq. 8).
        lambda2: λ2, the sharpness of the affinity function (Eq. 8).
        temperature: Softmax temperature inside the entropy loss.
        lr: Learning rate of the hyper-class vectors.
        deterministic: Use the deterministic prototypes (Eq. 4).
        exclusionary: Use the exclusionary prototypes (Eq. 5).
        shortcuts: Use and train the rebalancing shortcuts (Eq. 6).
        balance: The logit adjustment inside the entropy loss. See `adjust_logits`.
        threshold: The update rule of the entropy threshold θ. See `EntropyThreshold`.
        spare_unseen: Give a class without a deterministic prototype the highest affinity of those with one.
        weigh_exclusion: Weight each view by φ in Eq. 5. Otherwise each view has weight 1.
        shortcut_start: Initial L2 norm of each hyper-class vector.
        keep_shortcuts: Carry the hyper-class vectors and the optimizer state over to the next image.
        attention_scale: Factor on the attention logits in Eq. 6.
        normalise: L2-normalize the prototypes after Eq. 6.
        combine_views: The embedding to classify: the unaugmented image ("plain"), the mean of the most confident
            views ("confident"), or the mean of all views ("mean").
    """

    eta: NonNegative
    k: Fraction
    beta: NonNegative
    lambda1: NonNegative
    lambda2: NonNegative
    temperature: Positive
    lr: NonNegative
    deterministic: bool
    exclusionary: bool
    shortcuts: bool
    balance: BalanceKind
    threshold: ThresholdRule
    spare_unseen: bool
    weigh_exclusion: bool
    shortcut_start: NonNegative
    keep_shortcuts: bool
    attention_scale: Positive
    normalise: bool
    combine_views: Literal["plain", "confident", "mean"]
