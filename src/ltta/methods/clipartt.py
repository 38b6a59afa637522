"""CLIPArTT: tuning of normalization layers against prompts that name several candidate classes."""

from typing import override

from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.norm_tuning import NormParameters, transductive_matching_loss
from ltta.methods.components.optimizers import AdamW
from ltta.settings.option_types import Count, NonNegative


class CLIPArTT(Method):
    """Tunes the image tower's normalization layers to match each image to "a photo of a {top 1} or {top 2} or ...".

    The parameters are reset for each batch.

    Vargas Hakim et al., "CLIPArTT: Adaptation of CLIP to New Domains at Test Time", WACV 2025.

    Args:
        task: The classification problem, with `towers` and `class_names`.
        lr: Adam learning rate.
        steps: Optimizer steps per batch.
        guesses: Number of top classes named in each image's prompt.
        batch_size: Number of images per batch.
    """

    looks_ahead = True
    learns = False

    def __init__(self, task: Task, lr: NonNegative, steps: Count, guesses: Count, batch_size: Count) -> None:
        super().__init__(task)
        self.steps = steps
        self.top_k = min(guesses, self.classes)
        self.batch_size = batch_size
        self.class_names = task.class_names
        self.towers = task.towers(None)
        self.norms = NormParameters(self.towers)
        self.optimizer = AdamW(self.norms.values, lr=lr, weight_decay=0)

    @override
    def predict(self, batch: Batch) -> Tensor:
        assert batch.pixels is not None
        pixels = batch.pixels[:, 0]
        self.norms.values.copy_(self.norms.initial_values)
        self.optimizer.reset()
        for _ in range(self.steps):
            gradient = self.norms.compute_gradient(pixels, self._compute_loss)
            self.optimizer.step(self.norms.values, gradient)
        return self.zero_shot(self.norms.embed(pixels))

    def _compute_loss(self, embeddings: Tensor) -> Tensor:
        top_classes = self.zero_shot(embeddings).topk(self.top_k).indices
        # Images with the same top classes share a prompt, which is encoded once.
        unique_top_classes, prompt_indices = top_classes.unique(dim=0, return_inverse=True)
        prompts = [self._build_prompt(labels) for labels in unique_top_classes.tolist()]
        text_embeddings = F.normalize(self.towers.encode_text(prompts))
        return transductive_matching_loss(embeddings, text_embeddings[prompt_indices], self.logit_scale)

    def _build_prompt(self, labels: list[int]) -> str:
        return "a photo of a " + " or ".join(self.class_names[label] for label in labels)
