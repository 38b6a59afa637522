"""Tuning of the affine parameters of an image tower's normalization layers."""

import re
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from ltta.methods.components.attention_pool import replace_attention_pool
lazy from ltta.encoders.towers import ClipTowers

_IMAGES_PER_CHUNK = 32
_RENORM_MOMENTUM = 0.05
_MATCHING_TEMPERATURE = 0.02
# Matches a transformer block ("transformer.resblocks.3.ln_1") or a ResNet stage ("layer3.0.bn1").
_STAGE_INDEX_PATTERN = re.compile(r"(?:blocks\.|^layer)(\d+)")


class BatchRenorm2d(nn.Module):
    """DELTA's test-time batch renormalization.

    The outputs are normalized by running statistics of the stream, which start from the first batch. The gradients
    flow through the statistics of the current batch.

    Args:
        batch_norm: The layer to replace, whose affine parameters are shared.
    """

    running_mean: Tensor
    running_std: Tensor

    def __init__(self, batch_norm: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight = batch_norm.weight
        self.bias = batch_norm.bias
        self.eps = batch_norm.eps
        self.register_buffer("running_mean", torch.zeros_like(batch_norm.weight))
        self.register_buffer("running_std", torch.zeros_like(batch_norm.weight))

    def forward(self, inputs: Tensor) -> Tensor:
        """Normalize `inputs`, shape (N, channels, height, width), then update the running statistics."""
        batch_mean, batch_variance = _compute_channel_statistics(inputs.detach())
        batch_std = (batch_variance + self.eps).sqrt()
        is_first_batch = not self.running_std.any()
        if is_first_batch:
            self.running_mean = batch_mean
            self.running_std = batch_std

        # Fold the correction from batch statistics to running statistics into the affine parameters.
        weight = self.weight * batch_std / self.running_std
        bias = self.bias + self.weight * (batch_mean - self.running_mean) / self.running_std
        self.running_mean = self.running_mean.lerp(batch_mean, _RENORM_MOMENTUM)
        self.running_std = self.running_std.lerp(batch_std, _RENORM_MOMENTUM)
        return torch.batch_norm(
            inputs,
            weight=weight,
            bias=bias,
            running_mean=None,
            running_var=None,
            training=True,
            momentum=0,
            eps=self.eps,
            cudnn_enabled=inputs.is_cuda,
        )


def _compute_channel_statistics(inputs: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the biased variance of each channel of `inputs`, shape (N, channels, height, width)."""
    if inputs.is_cpu:
        # Batch norm's kernel is vectorized, and over 10 times as fast as `var_mean`.
        return torch.batch_norm_update_stats(inputs, running_mean=None, running_var=None, momentum=0.0)
    variance, mean = torch.var_mean(inputs, dim=(0, 2, 3), correction=0)
    return mean, variance


_NORM_LAYER_TYPES = (nn.LayerNorm, nn.GroupNorm, nn.BatchNorm2d, BatchRenorm2d)


class NormParameters(nn.Module):
    """The weights and biases of an image tower's normalization layers, as one flat vector.

    The tower is modified in place: its batch norms discard the running statistics from training.

    Args:
        towers: The backbone.
        freeze_last_stage: Do not tune a ResNet's last stage, or a transformer's last quarter of blocks, or any layer
            after them.
        renormalize: Replace each batch norm with a `BatchRenorm2d`.

    Attributes:
        initial_values: The pretrained parameters, shape (P,).
        values: The tuned parameters, shape (P,).
        uses_batch_statistics: Whether an image's embedding depends on the other images of its batch.
    """

    initial_values: Tensor
    values: Tensor

    def __init__(self, towers: ClipTowers, freeze_last_stage: bool = False, renormalize: bool = False) -> None:
        super().__init__()
        self.towers = towers
        image_tower = towers.visual
        replace_attention_pool(image_tower)
        batch_norms = {name: layer for name, layer in image_tower.named_modules() if isinstance(layer, nn.BatchNorm2d)}
        self.uses_batch_statistics = bool(batch_norms)
        if batch_norms:
            # The pixels have this layout, to which each convolution would otherwise convert its weight on each call.
            image_tower.to(memory_format=torch.channels_last)
        # The tower is not a submodule, so these layers are registered here to include them in `state_dict()`.
        self.renorm_layers = nn.ModuleList()
        for name, batch_norm in batch_norms.items():
            batch_norm.running_mean = None
            batch_norm.running_var = None
            if renormalize:
                renorm_layer = BatchRenorm2d(batch_norm)
                self.renorm_layers.append(renorm_layer)
                image_tower.set_submodule(name, renorm_layer)

        parameters = _collect_norm_parameters(image_tower, freeze_last_stage=freeze_last_stage)
        self._parameter_names = list(parameters)
        self._parameter_sizes = [len(parameter) for parameter in parameters.values()]
        self.register_buffer("initial_values", torch.cat(list(parameters.values())).detach())
        self.register_buffer("values", self.initial_values.clone())

    def embed(self, pixels: Tensor, values: Tensor | None = None) -> Tensor:
        """Encode images, differentiably with respect to `values`.

        Args:
            pixels: uint8 images, shape (N, height, width, 3).
            values: The parameters to use, shape (P,). Defaults to `self.values`.

        Returns:
            L2-normalized embeddings, shape (N, D).
        """
        flat_parameters = self.values if values is None else values

        def encode_chunk(chunk: Tensor) -> Tensor:
            parameters = dict(zip(self._parameter_names, flat_parameters.split(self._parameter_sizes), strict=True))
            return functional_call(self.towers.visual, parameters, (self.towers.normalize_pixels(chunk),))

        chunk_size = len(pixels) if self.uses_batch_statistics else _IMAGES_PER_CHUNK
        return F.normalize(self.towers.forward_checkpointed(encode_chunk, chunk_size, pixels))

    def compute_gradient(
        self, pixels: Tensor, loss_fn: Callable[[Tensor], Tensor], values: Tensor | None = None
    ) -> Tensor:
        """Compute the gradient of a loss with respect to the parameters.

        Args:
            pixels: uint8 images, shape (N, height, width, 3).
            loss_fn: Maps their L2-normalized embeddings, shape (N, D), to a scalar.
            values: The parameters at which to evaluate the gradient, shape (P,). Defaults to `self.values`.

        Returns:
            Shape (P,).
        """
        if values is None:
            values = self.values
        with torch.enable_grad():
            values = values.detach().requires_grad_()
            loss = loss_fn(self.embed(pixels, values))
            (gradient,) = torch.autograd.grad(loss, values)
        return gradient


def _collect_norm_parameters(image_tower: nn.Module, *, freeze_last_stage: bool) -> dict[str, Tensor]:
    """Return the parameters to tune by their names in `image_tower`."""
    layer_names = [name for name, layer in image_tower.named_modules() if isinstance(layer, _NORM_LAYER_TYPES)]
    if freeze_last_stage:
        layer_names = _exclude_last_stage(layer_names)
    parameters: dict[str, Tensor] = {}
    for layer_name in layer_names:
        parameters.update(image_tower.get_submodule(layer_name).named_parameters(prefix=layer_name))
    return parameters


def _exclude_last_stage(layer_names: list[str]) -> list[str]:
    """Drop the last quarter of the blocks or stages (at least one), and all layers after them."""
    stage_indices = [_parse_stage_index(name) for name in layer_names]
    stages = {index for index in stage_indices if index is not None}
    if not stages:
        return layer_names
    frozen_stage_count = max(1, len(stages) // 4)
    first_frozen_stage = max(stages) + 1 - frozen_stage_count
    return layer_names[: stage_indices.index(first_frozen_stage)]


def _parse_stage_index(layer_name: str) -> int | None:
    match = _STAGE_INDEX_PATTERN.search(layer_name)
    return int(match[1]) if match else None


def transductive_matching_loss(image_embeddings: Tensor, text_embeddings: Tensor, logit_scale: float) -> Tensor:
    """Compute the loss of CLIPArTT and WATT, under which an image should match the texts of similar images.

    As in their official code, the soft targets are transposed and are not detached.

    Args:
        image_embeddings: L2-normalized, shape (N, D).
        text_embeddings: One L2-normalized text embedding per image, shape (N, D).
        logit_scale: The backbone's factor from cosine similarities to logits.
    """
    similarities = image_embeddings @ image_embeddings.T + text_embeddings @ text_embeddings.T
    targets = (similarities / _MATCHING_TEMPERATURE).softmax(1)
    logits = logit_scale * image_embeddings @ text_embeddings.T
    return -(targets.T * logits.log_softmax(1)).sum(1).mean()
