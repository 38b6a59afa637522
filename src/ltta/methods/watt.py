"""WATT: weight averaging of normalization layers over prompt templates."""

from functools import partial
from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.norm_tuning import NormParameters, transductive_matching_loss
from ltta.methods.components.optimizers import AdamW
from ltta.settings.option_types import Count, NonNegative


class WATT(Method):
    """Tunes the image tower's normalization layers under each template, and averages the results.

    The parameters are reset for each batch.

    Osowiechi et al., "WATT: Weight Average Test-Time Adaptation of CLIP", NeurIPS 2024.

    Args:
        task: The classification problem, with `towers` and one prompt per class and template.
        lr: Adam learning rate.
        steps: Optimizer steps per template and round.
        rounds: Number of averaging rounds.
        parallel: Start each template from the last average, instead of from the previous template's result.
        batch_size: Number of images per batch.
    """

    looks_ahead = True
    learns = False

    def __init__(
        self, task: Task, lr: NonNegative, steps: Count, rounds: Count, parallel: bool, batch_size: Count
    ) -> None:
        super().__init__(task)
        self.steps = steps
        self.rounds = rounds
        self.parallel = parallel
        self.batch_size = batch_size
        towers = task.towers(None)
        self.norms = NormParameters(towers)
        prompts_by_template = zip(*task.prompts, strict=True)
        self.text_embeddings_by_template = [F.normalize(towers.encode_text(prompts)) for prompts in prompts_by_template]
        self.optimizer = AdamW(self.norms.values, lr=lr, weight_decay=0)

    @override
    def predict(self, batch: Batch) -> Tensor:
        assert batch.pixels is not None
        pixels = batch.pixels[:, 0]
        averaged_values = self.norms.initial_values
        for round_index in range(self.rounds):
            # After the first round, Adam's moments carry over, as in the official code.
            averaged_values = self._run_round(pixels, averaged_values, reset_optimizer=round_index == 0)
        self.norms.values.copy_(averaged_values)
        return self.zero_shot(self.norms.embed(pixels))

    def _run_round(self, pixels: Tensor, start_values: Tensor, *, reset_optimizer: bool) -> Tensor:
        """Tune the parameters under each template, and return the mean of the results."""
        values_sum = torch.zeros_like(start_values)
        for template_index, text_embeddings in enumerate(self.text_embeddings_by_template):
            if self.parallel or template_index == 0:
                self.norms.values.copy_(start_values)
                if reset_optimizer:
                    self.optimizer.reset()
            loss_fn = partial(self._compute_loss, text_embeddings=text_embeddings)
            for _ in range(self.steps):
                gradient = self.norms.compute_gradient(pixels, loss_fn)
                self.optimizer.step(self.norms.values, gradient)
            values_sum += self.norms.values
        return values_sum / len(self.text_embeddings_by_template)

    def _compute_loss(self, embeddings: Tensor, text_embeddings: Tensor) -> Tensor:
        pseudo_labels = self.zero_shot(embeddings, text_embeddings).argmax(1)
        return transductive_matching_loss(embeddings, text_embeddings[pseudo_labels], self.logit_scale)
