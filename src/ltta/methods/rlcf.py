"""RLCF: prompt tuning by reinforcement learning with CLIP feedback."""

from typing import override

from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Task
from ltta.methods.tpt import PromptTuning
from ltta.settings.option_types import BackboneName, Count, NonNegative

_CLIP_SCORE_WEIGHT = 2.5
_REWARD_IMAGES_PER_CHUNK = 8


class RLCF(PromptTuning):
    """Tunes the prompt by policy gradient, with the CLIPScore of a larger model as the reward.

    The context starts from the template, whereas the official scripts start from one trained on labelled ImageNet.

    Zhao et al., "Test-Time Adaptation with CLIP Reward for Zero-Shot Generalization in Vision-Language Models",
    ICLR 2024.

    Args:
        task: The classification problem, with `towers` and one prompt per class.
        lr: AdamW learning rate.
        steps: Optimizer steps per image.
        samples: Number of top classes that are rewarded per confident view.
        reward_backbone: Name of the reward model.
    """

    weight_decay = 5e-4

    def __init__(
        self, task: Task, lr: NonNegative, steps: Count, samples: Count, reward_backbone: BackboneName
    ) -> None:
        super().__init__(task, lr=lr, steps=steps)
        self.top_k = min(samples, self.classes)
        self.reward_model = task.towers(reward_backbone)
        self.reward_text_embeddings = F.normalize(self.reward_model.encode_text(self.prompts))

    @override
    def compute_targets(self, batch: Batch, view_indices: Tensor) -> Tensor:
        """Return the CLIPScore of each confident view for each class, shape (confident views, C)."""
        assert batch.pixels is not None
        inputs = self.reward_model.normalize_pixels(batch.pixels[0, view_indices.cpu()])
        embeddings = self.reward_model.forward_checkpointed(self.reward_model.visual, _REWARD_IMAGES_PER_CHUNK, inputs)
        cosines = F.normalize(embeddings) @ self.reward_text_embeddings.T
        return _CLIP_SCORE_WEIGHT * cosines.clamp_min(0)

    @override
    def compute_loss(self, logits: Tensor, text_embeddings: Tensor, targets: Tensor | None) -> Tensor:
        """Compute the REINFORCE loss over each view's top classes, with their mean reward as the baseline."""
        assert targets is not None
        top_classes = logits.topk(self.top_k).indices
        rewards = targets.gather(1, top_classes)
        advantages = rewards - rewards.mean(1, keepdim=True)
        log_probabilities = logits.log_softmax(1).gather(1, top_classes)
        return -(advantages * log_probabilities).mean()
