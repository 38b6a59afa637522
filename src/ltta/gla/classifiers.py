"""Trainable classifiers. Each reduces to a linear head on L2-normalized image embeddings."""

from collections.abc import Sequence
from typing import NamedTuple, override

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltta.encoders.towers import ClipTowers
from ltta.utils.ops import linear

# Gradient checkpointing keeps the activations of this many images at a time.
_IMAGES_PER_CHUNK = 32
_ADAPTER_RESIDUAL_RATIO = 0.2


class LinearHead(NamedTuple):
    """An immutable linear classifier.

    Attributes:
        weight: Shape (C, D), for C classes and embeddings of size D.
        bias: Shape (C,).
    """

    weight: Tensor
    bias: Tensor

    def __call__(self, embeddings: Tensor) -> Tensor:
        """Compute logits of shape (N, C) from `embeddings` of shape (N, D), on the device of `embeddings`."""
        return linear(embeddings, self.weight.to(embeddings.device), self.bias.to(embeddings.device))

    def add(self, other: LinearHead) -> LinearHead:
        """Return the head whose logits are the sum of both heads' logits."""
        return LinearHead(weight=self.weight + other.weight, bias=self.bias + other.bias)

    def scale(self, factor: Tensor | float) -> LinearHead:
        """Return the head whose logits are multiplied by `factor`, a scalar or a tensor of shape (C,)."""
        return LinearHead(weight=(self.weight.T * factor).T, bias=self.bias * factor)

    def add_bias(self, bias: Tensor) -> LinearHead:
        """Return the head whose logits are shifted by `bias`, of shape (C,)."""
        return LinearHead(weight=self.weight, bias=self.bias + bias)

    def select_classes(self, class_indices: list[int]) -> LinearHead:
        """Return the head for the classes at `class_indices`, in that order."""
        return LinearHead(weight=self.weight[class_indices], bias=self.bias[class_indices])


def build_zero_shot_head(text_embeddings: Tensor, logit_scale: float) -> LinearHead:
    """Build CLIP's zero-shot classifier from class embeddings of shape (C, D)."""
    return LinearHead(weight=logit_scale * text_embeddings, bias=text_embeddings.new_zeros(len(text_embeddings)))


class TrainableClassifier(nn.Module):
    """Base class of the classifiers, which compute a `LinearHead` from their parameters.

    The inputs are embeddings of shape (N, D), or pixels of shape (N, 3, H, W) after `attach_image_tower`.

    Attributes:
        visual: The image tower that is trained with the head, or None.
    """

    def __init__(self) -> None:
        super().__init__()
        self.visual: nn.Module | None = None

    def attach_image_tower(self, towers: ClipTowers) -> None:
        """Register the image tower as a trainable submodule."""
        self.visual = towers.visual.requires_grad_()
        self._image_towers = towers

    def get_tuned_towers(self) -> list[nn.Module]:
        """Return the pretrained towers that are trained with the head."""
        return [] if self.visual is None else [self.visual]

    def compute_head(self) -> LinearHead:
        """Compute the head, as a differentiable function of the parameters."""
        raise NotImplementedError

    @override
    def forward(self, inputs: Tensor) -> Tensor:
        embeddings = inputs if self.visual is None else self._encode_images(inputs)
        return self.compute_head()(embeddings)

    def _encode_images(self, pixels: Tensor) -> Tensor:
        towers = self._image_towers

        def encode_chunk(chunk: Tensor) -> Tensor:
            return towers.visual(towers.normalize_pixels(chunk))

        return F.normalize(towers.forward_checkpointed(encode_chunk, _IMAGES_PER_CHUNK, pixels))


class LinearProbe(TrainableClassifier):
    """A linear classifier without bias, initialized to the zero-shot classifier."""

    def __init__(self, text_embeddings: Tensor, logit_scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(text_embeddings.clone())
        self.logit_scale = logit_scale

    @override
    def compute_head(self) -> LinearHead:
        return build_zero_shot_head(self.weight, self.logit_scale)


class PromptTunedClassifier(TrainableClassifier):
    """A classifier that learns a residual on the token embeddings of each class's prompt.

    Args:
        towers: The backbone whose text tower encodes the prompts.
        prompts: One prompt per class.
        logit_scale: The factor from cosine similarities to logits.
        tune_text_tower: Train the text transformer instead of the residual.
    """

    def __init__(
        self, towers: ClipTowers, prompts: Sequence[str], logit_scale: float, *, tune_text_tower: bool = False
    ) -> None:
        super().__init__()
        self._text_towers = towers
        self.logit_scale = logit_scale
        self._token_embeddings, self._eot_indices = towers.embed_tokens(prompts)
        # The start-of-text token has no residual.
        initial_residual = torch.zeros_like(self._token_embeddings[:, 1:])
        self.token_residual = nn.Parameter(initial_residual, requires_grad=not tune_text_tower)
        self.text_transformer = towers.text.transformer.requires_grad_() if tune_text_tower else None

    @override
    def get_tuned_towers(self) -> list[nn.Module]:
        text_towers = [] if self.text_transformer is None else [self.text_transformer]
        return super().get_tuned_towers() + text_towers

    @override
    def compute_head(self) -> LinearHead:
        token_embeddings = self._token_embeddings + F.pad(self.token_residual, (0, 0, 1, 0))
        text_embeddings = self._text_towers.encode_token_embeddings(token_embeddings, self._eot_indices)
        return build_zero_shot_head(F.normalize(text_embeddings), self.logit_scale)


class SecondStageClassifier(TrainableClassifier):
    """Base class of the classifiers that learn a correction to a frozen first-stage head."""

    weight: Tensor
    bias: Tensor

    def __init__(self, frozen_head: LinearHead) -> None:
        super().__init__()
        self.register_buffer("weight", frozen_head.weight)
        self.register_buffer("bias", frozen_head.bias)

    @property
    def frozen_head(self) -> LinearHead:
        """The first-stage head, on this module's device."""
        return LinearHead(weight=self.weight, bias=self.bias)


class LwsClassifier(SecondStageClassifier):
    """Learnable weight scaling (LWS): one scale per class."""

    def __init__(self, frozen_head: LinearHead) -> None:
        super().__init__(frozen_head)
        self.class_scales = nn.Parameter(torch.ones_like(frozen_head.bias))

    @override
    def compute_head(self) -> LinearHead:
        return self.frozen_head.scale(self.class_scales)


class BalladAdapter(SecondStageClassifier):
    """BALLAD's residual linear adapter on the embedding. It starts as the identity, and is folded into the head."""

    def __init__(self, frozen_head: LinearHead) -> None:
        super().__init__(frozen_head)
        embed_dim = frozen_head.weight.shape[1]
        self.adapter_weight = nn.Parameter(torch.zeros(embed_dim, embed_dim))
        self.adapter_bias = nn.Parameter(torch.zeros(embed_dim))

    @override
    def compute_head(self) -> LinearHead:
        residual_head = LinearHead(
            weight=linear(self.weight, self.adapter_weight), bias=self.weight @ self.adapter_bias
        )
        return self.frozen_head.add(residual_head.scale(_ADAPTER_RESIDUAL_RATIO))


def contrastive_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Compute CLIP's symmetric loss between the images of a batch and the texts of their classes.

    All image-text pairs of the same class are positives.

    Args:
        logits: Shape (N, C).
        labels: Shape (N,).
    """
    pair_logits = logits[:, labels]
    is_positive = labels[:, None] == labels
    targets = F.normalize(is_positive.float(), p=1)
    image_to_text_loss = F.cross_entropy(pair_logits, targets)
    text_to_image_loss = F.cross_entropy(pair_logits.T, targets)
    return (image_to_text_loss + text_to_image_loss) / 2
