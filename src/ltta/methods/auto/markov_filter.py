"""Step 8: a filter for streams with temporally correlated labels, such as bursts and sorted directories."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ltta.methods.auto.classifier import Logits

_DECAY = 0.995
# Repeats must exceed chance by this many standard deviations, so that the filter is inactive on a shuffled stream.
_Z_SCORE_THRESHOLD = 4
_VARIANCE_OFFSET = 0.5
_MAX_SELF_TRANSITION_PROBABILITY = 0.99
_NO_LABEL = -1


@dataclass(kw_only=True, slots=True)
class _RepeatStatistics:
    """Exponentially decayed counts of how often a predicted label equals the previous one."""

    image_count: float = 0.0
    repeat_count: float = 0.0
    expected_repeat_count: float = 0.0  # if the labels were independent
    previous_label: int = _NO_LABEL

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Self:
        image_count, repeat_count, expected_repeat_count, previous_label = tensor.tolist()
        return cls(
            image_count=image_count,
            repeat_count=repeat_count,
            expected_repeat_count=expected_repeat_count,
            previous_label=int(previous_label),
        )

    def to_tensor(self) -> Tensor:
        return torch.tensor([self.image_count, self.repeat_count, self.expected_repeat_count, self.previous_label])

    def update(self, label: int, label_frequency: float) -> None:
        """Count one image. `label_frequency` is the probability that its label is a repeat by chance."""
        is_repeat = label == self.previous_label
        self.image_count = _apply_decay(self.image_count + 1)
        self.repeat_count = _apply_decay(self.repeat_count + int(is_repeat))
        self.expected_repeat_count = _apply_decay(self.expected_repeat_count + label_frequency)
        self.previous_label = label

    def estimate_self_transition_probability(self) -> float:
        """Return a lower confidence bound on the rate of repeats beyond chance, or 0 if they are not significant."""
        expected_count = self.expected_repeat_count
        variance = expected_count * (1 - expected_count / max(self.image_count, 1)) + _VARIANCE_OFFSET
        excess_count = self.repeat_count - expected_count - _Z_SCORE_THRESHOLD * variance**0.5
        if excess_count <= 0:
            return 0.0
        return min(_MAX_SELF_TRANSITION_PROBABILITY, excess_count / (self.image_count - expected_count))


def _apply_decay(count: float) -> float:
    """Decay `count`, and round it to the buffer's float32 so that batch boundaries do not affect the result."""
    return float(np.float32(_DECAY * count))


class MarkovLabelFilter(nn.Module):
    """Forward filter of a hidden Markov model over classes, with a self-transition probability estimated online.

    Attributes:
        posterior: Class probabilities of the previous image, shape (C,).
        label_counts: Number of images per predicted label, shape (C,).
        repeat_statistics: A `_RepeatStatistics` as a tensor, shape (4,).
    """

    posterior: Tensor
    label_counts: Tensor
    repeat_statistics: Tensor

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer("posterior", torch.full((num_classes,), 1 / num_classes))
        self.register_buffer("label_counts", torch.zeros(num_classes))
        self.register_buffer("repeat_statistics", _RepeatStatistics().to_tensor())

    def forward(self, logits: Logits, memoryless_logits: Logits) -> Logits:
        """Filter the predictions of consecutive images, and update the state.

        Args:
            logits: The classifier's predictions, in stream order.
            memoryless_logits: The predictions that use no other image.

        Returns:
            Rows equal those of `logits` while repeats are not significantly above chance.
        """
        num_classes = len(self.posterior)
        filtered_logits = logits.classes.clone()
        outlier_logits = logits.outlier.clone()
        # The loop is sequential, and Python and NumPy scalars are faster in it than tensors.
        statistics = _RepeatStatistics.from_tensor(self.repeat_statistics)
        label_counts = self.label_counts.cpu().numpy()

        for index, label in enumerate(logits.classes.argmax(1).tolist()):
            self_transition_probability = statistics.estimate_self_transition_probability()
            if self_transition_probability > 0:
                posterior = self.posterior if index == 0 else filtered_logits[index - 1].softmax(0)
                prior = self_transition_probability * posterior + (1 - self_transition_probability) / num_classes
                # In such a stream a new class is not in the memory bank yet, and the classifier would assign its
                # images to a similar class that is, or reject them. The memoryless logits do not have this bias.
                filtered_logits[index].lerp_(memoryless_logits.classes[index], self_transition_probability)
                outlier_logits[index].clamp_(max=memoryless_logits.outlier[index])
                filtered_logits[index] += prior.log()

            label_frequency = float(label_counts[label]) / max(float(label_counts.sum()), 1)
            statistics.update(label, label_frequency)
            label_counts[label] += 1

        self.label_counts.copy_(torch.from_numpy(label_counts))
        self.repeat_statistics.copy_(statistics.to_tensor())
        self.posterior = filtered_logits[-1].softmax(0)
        return Logits(classes=filtered_logits, outlier=outlier_logits)
