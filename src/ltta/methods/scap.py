"""SCAP: supportive clique-based attribute prompting."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F
lazy from open_clip.transformer import VisionTransformer

from ltta.errors import UserError
from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.entropy import entropy, marginal_entropy, select_confident_views
from ltta.methods.components.optimizers import AdamW
from ltta.methods.components.prompt_tuning import PromptContext, count_prefix_tokens
from ltta.settings.option_types import Count, Fraction, NonNegative

_MEMORY_MOMENTUM = 0.1
_MAX_CLIQUE_SIZE = 100
_CONCENTRATION_SCALE = 100
_RETENTION_TEMPERATURE = 100
_MEMORY_RATE_TEMPERATURE = 5000
# A class is negative for a clique if its probability is at most this fraction of the top probability.
_NEGATIVE_PROBABILITY_RATIO = 0.7
_PREFIX_BLOCK_INDEX = 1
_IMAGES_PER_CHUNK = 32


class Clique(NamedTuple):
    """Images of one batch that share a pseudo-label, by their indices in the batch."""

    label: int
    indices: Tensor


def find_cliques(embeddings: Tensor, pseudo_labels: Tensor, similarity_threshold: float) -> list[Clique]:
    """Group a batch's images into cliques.

    All images of a pseudo-label form a clique. So does each image with its neighbors among them, unless that is only
    the image itself or all of them. Duplicate cliques are kept.

    Args:
        embeddings: L2-normalized, shape (N, D).
        pseudo_labels: Shape (N,).
        similarity_threshold: Cosine similarity above which two images are neighbors.

    Returns:
        The cliques, by pseudo-label in order of first occurrence.
    """
    cliques = []
    for label in dict.fromkeys(pseudo_labels.tolist()):
        indices = (pseudo_labels == label).nonzero()[:, 0]
        cliques.append(Clique(label, indices))
        similarities = embeddings[indices] @ embeddings[indices].T
        for is_neighbor in similarities > similarity_threshold:
            if 1 < is_neighbor.sum() < len(indices):
                cliques.append(Clique(label, indices[is_neighbor]))
    return cliques


class SCAP(Method):
    """Tunes a text context and a visual prefix on the cliques of a batch, and then on each image.

    This follows the official code with its settings for ImageNet-A and ImageNet-R, which disable its TDA caches. That
    code also builds a graph of retained prompts, which is omitted here because it never reaches a forward pass.

    Zhang et al., "SCAP: Transductive Test-Time Adaptation via Supportive Clique-based Attribute Prompting", CVPR 2025.

    Args:
        task: The classification problem, with `towers`. Only the first template is tuned.
        lr: AdamW learning rate of the context and the prefix.
        likeness: Cosine similarity above which two images with the same pseudo-label share a clique.
        concentration: Weight of the variance of a clique's embeddings in its loss.
        decay: Exponent with which a clique's effect on another class falls with their divergence.
        ensemble: Weight of the other templates in the class embeddings.
        output: "pooled" for the mean logits of the confident views before the image's own step, which the published
            results use, or "stepped" for the logits of the unaugmented image after it.
        batch_size: Number of images per batch.

    Attributes:
        untuned_text_embeddings: Mean embedding of the other templates, not normalized, shape (C, D).
        context: The tuned token embeddings of each class, shape (C, context_length, token_dim).
        context_memory: Each class's long-term context, in the same shape.
        prefix: The tuned key token and value token of the image tower, shape (2, width).
        prefix_memory: Each class's long-term prefix from the image steps, shape (C, 2, width).
        retained_prefixes: Each class's running average of the prefix over its cliques, shape (C, 2, width).
        clique_counts: Number of cliques in those averages, shape (C,).

    Raises:
        UserError: If the image tower is not an open_clip vision transformer, or the first template starts with the
            class name.
    """

    looks_ahead = True
    untuned_text_embeddings: Tensor
    context: Tensor
    context_memory: Tensor
    prefix: Tensor
    prefix_memory: Tensor
    retained_prefixes: Tensor
    clique_counts: Tensor

    def __init__(
        self,
        task: Task,
        lr: NonNegative,
        likeness: Fraction,
        concentration: NonNegative,
        decay: NonNegative,
        ensemble: NonNegative,
        output: Literal["pooled", "stepped"],
        batch_size: Count,
    ) -> None:
        super().__init__(task)
        self.similarity_threshold = likeness
        self.concentration_weight = concentration
        self.decay = decay
        self.ensemble_weight = ensemble
        self.output = output
        self.batch_size = batch_size
        self.towers = task.towers(None)
        image_tower = self.towers.visual
        if not isinstance(image_tower, VisionTransformer):
            raise UserError(
                f"SCAP needs a vision transformer, but the image tower is a {type(image_tower).__name__}. "
                "Use a backbone such as vit_b16."
            )

        tuned_prompts, *untuned_prompt_sets = zip(*task.prompts, strict=True)
        if not untuned_prompt_sets:
            untuned_prompt_sets = [tuned_prompts]
        context_length = count_prefix_tokens(self.towers, tuned_prompts, task.class_names)
        self.prompt_context = PromptContext(self.towers, tuned_prompts, context_length)
        untuned_embeddings = torch.stack([self.towers.encode_text(prompts) for prompts in untuned_prompt_sets])
        self.register_buffer("untuned_text_embeddings", untuned_embeddings.mean(0))
        self.register_buffer("context", self.prompt_context.initial_context.clone())
        self.register_buffer("context_memory", self.prompt_context.initial_context.clone())

        generator = torch.Generator().manual_seed(task.seed)
        prefix = 2 * torch.rand(2, image_tower.conv1.out_channels, generator=generator) - 1
        self.register_buffer("prefix", prefix)
        self.register_buffer("prefix_memory", prefix.repeat(self.classes, 1, 1))
        self.register_buffer("retained_prefixes", torch.zeros_like(self.prefix_memory))
        self.register_buffer("clique_counts", torch.zeros(self.classes))

        self.context_optimizer = AdamW(self.context, lr=lr)
        self.prefix_optimizer = AdamW(self.prefix, lr=lr)

    @override
    def predict(self, batch: Batch) -> Tensor:
        assert batch.pixels is not None
        self._tune_on_cliques(batch.pixels[:, 0])
        return torch.stack([self._tune_on_image(view_pixels) for view_pixels in batch.pixels])

    def _tune_on_cliques(self, pixels: Tensor) -> None:
        """Take one step per clique of the unaugmented images, and add the context updates to `context_memory`."""
        embeddings = self._encode_images(pixels, self.prefix)
        pseudo_labels = self.zero_shot(embeddings, self._encode_classes(self.context)).argmax(1)
        accumulator = _ContextUpdateAccumulator(self.context, decay=self.decay)
        for clique in find_cliques(embeddings, pseudo_labels, self.similarity_threshold):
            self.context.copy_(self.prompt_context.initial_context)
            if self.clique_counts[clique.label] > 0:
                self.prefix.copy_(self.retained_prefixes[clique.label])
            clique_pixels = pixels[clique.indices[:_MAX_CLIQUE_SIZE].cpu()]
            logits = self._step_prompts(clique_pixels, self._compute_clique_loss)

            # This can differ from `clique.label`, which was predicted under other prompts.
            label = int(logits.mean(0).argmax())
            self._retain_prefix(label, logits)
            accumulator.add(self.context - self.prompt_context.initial_context, label, logits.mean(0))
        self.context_memory += _MEMORY_MOMENTUM * accumulator.compute()

    def _compute_clique_loss(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        entropy_loss = entropy(logits).mean()
        variance = (embeddings - embeddings.mean(0)).square().mean()
        return entropy_loss + _CONCENTRATION_SCALE * self.concentration_weight * variance

    def _retain_prefix(self, label: int, clique_logits: Tensor) -> None:
        """Average the current prefix into the retained prefix of class `label`, more strongly at low entropy."""
        clique_count = self.clique_counts[label]
        if clique_count == 0:
            self.retained_prefixes[label] = self.prefix
        else:
            confidence = (-entropy(clique_logits).mean() / _RETENTION_TEMPERATURE).exp()
            self.retained_prefixes[label].lerp_(self.prefix, confidence / (1 + clique_count))
        self.clique_counts[label] += 1

    def _tune_on_image(self, view_pixels: Tensor) -> Tensor:
        """Take one TPT step on the views of one image, update the memories, and return its logits, shape (C,)."""
        self.context.copy_(self.prompt_context.initial_context.lerp(self.context_memory, _MEMORY_MOMENTUM))
        self.context_optimizer.reset()
        self.prefix_optimizer.reset()

        # The loss depends only on the confident views, so the others skip the backward pass.
        view_logits = self._compute_logits(view_pixels, self._encode_classes(self.context))
        confident_pixels = view_pixels[select_confident_views(view_logits).cpu()]
        pooled_logits = self._step_prompts(confident_pixels, lambda _, logits: marginal_entropy(logits)).mean(0)

        text_embeddings = self._encode_classes(self.context)
        view_logits = self._compute_logits(view_pixels, text_embeddings)
        pseudo_label = view_logits[select_confident_views(view_logits)].mean(0).argmax()
        self.prefix.lerp_(self.prefix_memory[pseudo_label], _MEMORY_MOMENTUM)
        stepped_logits = self._compute_logits(view_pixels[:1], text_embeddings)[0]

        self._update_memories(stepped_logits)
        return pooled_logits if self.output == "pooled" else stepped_logits

    def _update_memories(self, logits: Tensor) -> None:
        """Move the memories of the predicted class toward the current context and prefix."""
        label = logits.argmax()
        rate = 1 - (-logits.max() / _MEMORY_RATE_TEMPERATURE).exp()
        self.context_memory[label] = self.context_memory[label].lerp(self.context[label], rate)
        self.prefix_memory[label] = self.prefix_memory[label].lerp(self.prefix, rate)

    def _step_prompts(self, pixels: Tensor, loss_fn: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Step the context and the prefix on `loss_fn(embeddings, logits)`, and return the logits before the step."""
        with torch.enable_grad():
            context = self.context.detach().requires_grad_()
            prefix = self.prefix.detach().requires_grad_()
            embeddings = self._encode_images(pixels, prefix)
            logits = self.zero_shot(embeddings, self._encode_classes(context))
            context_gradient, prefix_gradient = torch.autograd.grad(loss_fn(embeddings, logits), (context, prefix))
        self.context_optimizer.step(self.context, context_gradient)
        self.prefix_optimizer.step(self.prefix, prefix_gradient)
        return logits.detach()

    def _compute_logits(self, pixels: Tensor, text_embeddings: Tensor) -> Tensor:
        return self.zero_shot(self._encode_images(pixels, self.prefix), text_embeddings)

    def _encode_classes(self, context: Tensor) -> Tensor:
        """Return L2-normalized class embeddings that mix the tuned template with the others, shape (C, D)."""
        tuned_embeddings = self.prompt_context.encode(context)
        return F.normalize(tuned_embeddings.lerp(self.untuned_text_embeddings, self.ensemble_weight))

    def _encode_images(self, pixels: Tensor, prefix: Tensor) -> Tensor:
        """Return L2-normalized embeddings, with `prefix` as an extra key and value in one block's attention."""
        image_tower = self.towers.visual
        attention = image_tower.transformer.resblocks[_PREFIX_BLOCK_INDEX].attn

        def append_prefix_hook(
            module: nn.Module, args: tuple[Tensor], kwargs: dict[str, Any]
        ) -> tuple[tuple[Tensor], dict[str, Any]]:
            tokens = args[0]
            key_token, value_token = prefix
            keys = _append_token(tokens, key_token)
            values = _append_token(tokens, value_token)
            return args, kwargs | {"k_x": keys, "v_x": values}

        def encode_chunk(chunk: Tensor) -> Tensor:
            # The hook is registered per chunk, because the backward pass calls this again for checkpointed chunks.
            with attention.register_forward_pre_hook(append_prefix_hook, with_kwargs=True):
                return image_tower(self.towers.normalize_pixels(chunk))

        return F.normalize(self.towers.forward_checkpointed(encode_chunk, _IMAGES_PER_CHUNK, pixels))


def _append_token(tokens: Tensor, token: Tensor) -> Tensor:
    """Append `token`, shape (width,), to each sequence of `tokens`, shape (N, length, width)."""
    return torch.cat([tokens, token.expand(len(tokens), 1, -1)], dim=1)


class _ContextUpdateAccumulator:
    """Combines the context updates of a batch's cliques into one update per class.

    A clique is positive for its predicted class, and negative for each class to which it gives a low probability.

    Args:
        context: Gives the shape (C, context_length, token_dim) and the device.
        decay: Exponent with which the weight of a negative update falls with the divergence.
    """

    def __init__(self, context: Tensor, decay: float) -> None:
        self.decay = decay
        self.positive_updates = torch.zeros_like(context)
        self.negative_updates = torch.zeros_like(context)
        self.positive_counts = context.new_zeros(len(context))
        self.negative_counts = context.new_zeros(len(context))

    def add(self, update: Tensor, label: int, mean_logits: Tensor) -> None:
        """Record one clique's `update` of the context, given its predicted class and its mean logits, shape (C,)."""
        self.positive_updates[label] += update[label]
        self.positive_counts[label] += 1

        probabilities = mean_logits.softmax(0)
        is_negative = probabilities <= _NEGATIVE_PROBABILITY_RATIO * probabilities.max()
        # The divergence of class c is Σₖ zₖ ln(zₖ / z_c). The official code computes it on the logits z.
        divergences = mean_logits @ mean_logits.log() - mean_logits.sum() * mean_logits.log()
        weights = torch.where(is_negative & (divergences > 1), divergences**-self.decay, 0)
        self.negative_updates += weights[:, None, None] * update
        self.negative_counts += is_negative

    def compute(self) -> Tensor:
        """Return each class's positive updates, each with its mean negative update added. Zero without negatives."""
        negative_weights = self.positive_counts / self.negative_counts.clamp_min(1)
        updates = self.positive_updates + negative_weights[:, None, None] * self.negative_updates
        has_negatives = self.negative_counts > 0
        return updates.where(has_negatives[:, None, None], 0)
