"""Test-time prompt tuning: TPT, and its calibrated variants C-TPT and O-TPT."""

from functools import cached_property
from typing import override

import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.errors import UserError
from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import marginal_entropy, select_confident_views
from ltta.methods.components.optimizers import AdamW
from ltta.methods.components.prompt_tuning import PromptContext, count_prefix_tokens
from ltta.settings.option_types import Count, NonNegative
from ltta.utils.ops import linear


class PromptTuning(Method):
    """TPT: tunes the tokens before the class name to minimize the marginal entropy of an image's confident views.

    All classes share the tuned context, which is reset for each image.

    Shu et al., "Test-Time Prompt Tuning for Zero-Shot Generalization in Vision-Language Models", NeurIPS 2022.

    Args:
        task: The classification problem, with `towers` and one prompt per class.
        lr: AdamW learning rate.
        steps: Optimizer steps per image.

    Attributes:
        weight_decay: AdamW weight decay.

    Raises:
        UserError: If there are several templates, or the template starts with the class name.
    """

    learns = False
    weight_decay = 0.01

    def __init__(self, task: Task, lr: NonNegative, steps: Count) -> None:
        super().__init__(task)
        template_count = len(task.prompts[0])
        if template_count != 1:
            raise UserError(
                f"Prompt tuning takes one template, but got {template_count}. Give method.templates a single entry."
            )
        self.steps = steps
        self.prompts = [prompt for (prompt,) in task.prompts]
        towers = task.towers(None)
        context_length = count_prefix_tokens(towers, self.prompts, task.class_names)
        self.prompt_context = PromptContext(towers, self.prompts, context_length)
        self.initial_context = self.prompt_context.initial_context[0]
        self.optimizer = AdamW(self.initial_context, lr=lr, weight_decay=self.weight_decay)

    @override
    def predict(self, batch: Batch) -> Tensor:
        views = batch.views[0]
        view_indices = select_confident_views(self.zero_shot(views))
        targets = self.compute_targets(batch, view_indices)
        context = self._tune_context(views[view_indices], targets)
        text_embeddings = F.normalize(self.prompt_context.encode(context))
        return self.zero_shot(views[:1], text_embeddings)

    def compute_targets(self, batch: Batch, view_indices: Tensor) -> Tensor | None:
        """Return the `targets` of `compute_loss` for the confident views at `view_indices`. TPT has none."""
        return None

    def compute_loss(self, logits: Tensor, text_embeddings: Tensor, targets: Tensor | None) -> Tensor:
        """Compute the scalar loss of one optimizer step.

        Args:
            logits: Logits of the confident views, shape (confident views, C).
            text_embeddings: L2-normalized class embeddings under the current context, shape (C, D).
            targets: The result of `compute_targets`.
        """
        return marginal_entropy(logits)

    def _tune_context(self, confident_views: Tensor, targets: Tensor | None) -> Tensor:
        """Return the context after `steps` optimizer steps, shape (context_length, token_dim)."""
        context = self.initial_context.clone()
        self.optimizer.reset()
        for step in range(self.steps):
            is_first_step = step == 0
            with torch.enable_grad():
                if is_first_step:
                    context_leaf, text_embeddings = self._initial_forward_pass
                else:
                    context_leaf, text_embeddings = self._encode_with_grad(context)
                logits = self.zero_shot(confident_views, text_embeddings)
                loss = self.compute_loss(logits, text_embeddings, targets)
                (gradient,) = torch.autograd.grad(loss, context_leaf, retain_graph=is_first_step)
            self.optimizer.step(context, gradient)
        return context

    @cached_property
    def _initial_forward_pass(self) -> tuple[Tensor, Tensor]:
        """Every image starts from the same context, so all images reuse one autograd graph for their first step."""
        return self._encode_with_grad(self.initial_context)

    def _encode_with_grad(self, context: Tensor) -> tuple[Tensor, Tensor]:
        """Return a copy of `context` that requires grad, and the L2-normalized class embeddings computed from it."""
        context_leaf = context.clone().requires_grad_()
        return context_leaf, F.normalize(self.prompt_context.encode(context_leaf))


class CTPT(PromptTuning):
    """C-TPT: TPT with a regularizer that pushes the class embeddings away from their centroid.

    Yoon et al., "C-TPT: Calibrated Test-Time Prompt Tuning for Vision-Language Models via Text Feature Dispersion",
    ICLR 2024.

    Args:
        task: The classification problem, with `towers` and one prompt per class.
        lr: AdamW learning rate.
        steps: Optimizer steps per image.
        weight: Weight of the regularizer in the loss.
    """

    def __init__(self, task: Task, lr: NonNegative, steps: Count, weight: NonNegative) -> None:
        super().__init__(task, lr=lr, steps=steps)
        self.regularizer_weight = weight

    @override
    def compute_loss(self, logits: Tensor, text_embeddings: Tensor, targets: Tensor | None) -> Tensor:
        return marginal_entropy(logits) + self.regularizer_weight * self.compute_regularizer(text_embeddings)

    def compute_regularizer(self, text_embeddings: Tensor) -> Tensor:
        """Return the negative mean distance of `text_embeddings`, shape (C, D), from their centroid."""
        centroid = text_embeddings.mean(0)
        return -(text_embeddings - centroid).norm(dim=1).mean()


class OTPT(CTPT):
    """O-TPT: TPT with a regularizer that pushes the class embeddings toward orthogonality. Arguments are as in `CTPT`.

    Sharifdeen et al., "O-TPT: Orthogonality Constraints for Calibrating Test-time Prompt Tuning in Vision-Language
    Models", CVPR 2025.
    """

    @override
    def compute_regularizer(self, text_embeddings: Tensor) -> Tensor:
        """Return the mean row norm of the Gram matrix, minus 1.

        The official code maps row c onto axis c with a Householder reflection, and measures its distance from the unit
        vector. A reflection preserves the norm, so this closed form is equal.
        """
        gram_matrix = linear(text_embeddings, text_embeddings)
        return gram_matrix.norm(dim=1).mean() - 1
