"""Differentiable float32 image and text towers, for methods that backpropagate through an encoder."""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
lazy from open_clip import CLIP
lazy from open_clip.modified_resnet import ModifiedResNet
lazy from open_clip.timm_model import TimmModel
lazy from open_clip.transformer import VisionTransformer

from ltta.encoders.backbones import BackboneSpec, ClipModel, resolve_backbone
from ltta.encoders.loading import copy_mapped_tensors
from ltta.encoders.tokenization import Tokenizer, load_tokenizer
from ltta.errors import UserError
from ltta.utils.ops import use_onednn_linear

type ImageTower = VisionTransformer | ModifiedResNet | TimmModel

_TEXT_BATCH_SIZE = 64
_TOKENS_PER_CHUNK = 4096
_GPU_BYTES_PER_CHUNK = 16 * 2**30


class ClipTowers:
    """The image and text towers of a backbone, each moved to `device` on first use.

    This is deliberately not an `nn.Module`, so that the frozen weights stay out of a method's state dict.

    Args:
        backbone: The pretrained model.
        device: Where the towers run.
        is_mapped: Whether the towers may stay memory-mapped, which suits brief use. A prompt then reads only its own
            rows of the token embedding, which has 786 MB in SigLIP 2.
    """

    def __init__(self, backbone: BackboneSpec, device: torch.device, *, is_mapped: bool = False) -> None:
        self._is_mapped = is_mapped
        self.backbone = backbone
        self.device = device

    @cached_property
    def text(self) -> ClipModel:
        """The open_clip model without its image tower."""
        text_tower, _ = self._towers
        return self._move_to_device(text_tower)

    @cached_property
    def visual(self) -> ImageTower:
        """The image tower."""
        _, image_tower = self._towers
        return self._move_to_device(image_tower)

    def normalize_pixels(self, pixels: Tensor) -> Tensor:
        """Convert uint8 pixels of shape (N, H, W, 3) to the image tower's input, on `device`.

        Pixels that were preprocessed for a backbone with a different resolution are resized.
        """
        inputs = self.backbone.normalize_pixels(pixels.to(self.device))
        image_size = self.backbone.resize_config.size
        if inputs.shape[-1] == image_size:
            return inputs
        return F.interpolate(inputs, image_size, mode="bicubic", align_corners=True)

    def tokenize(self, prompts: Sequence[str]) -> Tensor:
        """Return the token IDs of the prompts on `device`, shape (N, context_length)."""
        return self._tokenizer(list(prompts)).to(self.device)

    @torch.no_grad()
    def encode_text(self, prompts: Sequence[str]) -> Tensor:
        """Return the unnormalized embeddings of the prompts, shape (N, embed_dim), without gradients."""
        token_ids = self.tokenize(prompts)
        # Sorting by length minimizes the padding in each batch.
        sorted_indices = _find_eot_indices(token_ids).argsort(stable=True)
        batches = token_ids[sorted_indices].split(_TEXT_BATCH_SIZE)
        with use_onednn_linear(self.device):
            sorted_embeddings = [self._encode_token_ids(batch) for batch in batches]
        return torch.cat(sorted_embeddings)[sorted_indices.argsort()]

    def embed_tokens(self, prompts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Tokenize the prompts and look up their token embeddings.

        Returns:
            The token embeddings, shape (N, L, text_width), where L is the length of the longest prompt; and the
            index of each prompt's end-of-text token, shape (N,).

        Raises:
            UserError: If the text tower is not causal.
        """
        if not self._is_causal:
            raise UserError(
                f"Prompt tuning requires a causal text tower, which backbone={self.backbone.name} does not have. "
                "Use another backbone."
            )
        return self._embed_token_ids(self.tokenize(prompts))

    def encode_token_embeddings(self, token_embeddings: Tensor, eot_indices: Tensor) -> Tensor:
        """Run the text tower on token embeddings, with gradients.

        Args:
            token_embeddings: Shape (N, L, text_width). L may be less than the context length.
            eot_indices: Index of each prompt's end-of-text token, shape (N,).

        Returns:
            Unnormalized embeddings, shape (N, embed_dim).
        """
        chunk_size = max(1, _TOKENS_PER_CHUNK // token_embeddings.shape[1])
        return self.forward_checkpointed(self._forward_text, chunk_size, token_embeddings, eot_indices)

    def forward_checkpointed(self, forward: Callable[..., Tensor], chunk_size: int, *inputs: Tensor) -> Tensor:
        """Compute `forward(*inputs)` in chunks of rows, with activation checkpointing to bound memory.

        Only the last chunk keeps its autograd graph. The backward pass recomputes the others.

        Args:
            forward: Maps one chunk of each input to one output row per input row.
            chunk_size: Rows per chunk. On CUDA, this is the number per 16 GiB of GPU memory.
            *inputs: Tensors of equal length.
        """

        def forward_chunk(*chunk: Tensor) -> Tensor:
            # The context is entered per chunk so that it also applies to the recomputation.
            with use_onednn_linear(self.device):
                return forward(*chunk)

        if self.device.type == "cuda":
            total_memory = torch.cuda.get_device_properties(self.device).total_memory
            chunk_size *= max(1, total_memory // _GPU_BYTES_PER_CHUNK)

        chunks = list(zip(*(tensor.split(chunk_size) for tensor in inputs), strict=True))
        outputs = [checkpoint(forward_chunk, *chunk, use_reentrant=False) for chunk in chunks[:-1]]
        outputs.append(forward_chunk(*chunks[-1]))
        return torch.cat(outputs)

    @cached_property
    def _towers(self) -> tuple[ClipModel, ImageTower]:
        model = self.backbone.load_model(is_mapped=True)
        image_tower = model.visual
        # Separate the towers so that only the one in use is read.
        del model.visual
        return model, image_tower

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return load_tokenizer(self.backbone)

    @property
    def _is_causal(self) -> bool:
        """Whether the embedding is independent of the tokens after end-of-text, so that padding can be dropped."""
        model = self.text
        return isinstance(model, CLIP) and model.attn_mask is not None and model.text_pool_type == "argmax"

    def _move_to_device[Tower: nn.Module](self, tower: Tower) -> Tower:
        needs_copy = self.device.type == "cpu" and not self._is_mapped
        return copy_mapped_tensors(tower) if needs_copy else tower.to(self.device)

    def _encode_token_ids(self, token_ids: Tensor) -> Tensor:
        if not self._is_causal:
            return self.text.encode_text(token_ids)
        token_embeddings, eot_indices = self._embed_token_ids(token_ids)
        return self.encode_token_embeddings(token_embeddings, eot_indices)

    def _embed_token_ids(self, token_ids: Tensor) -> tuple[Tensor, Tensor]:
        eot_indices = _find_eot_indices(token_ids)
        max_length = int(eot_indices.max()) + 1
        return self.text.token_embedding(token_ids[:, :max_length]), eot_indices

    def _forward_text(self, token_embeddings: Tensor, eot_indices: Tensor) -> Tensor:
        """Compute open_clip's `CLIP.encode_text` from token embeddings, truncated to the longest prompt."""
        model = self.text
        max_length = int(eot_indices.max()) + 1
        inputs = token_embeddings[:, :max_length] + model.positional_embedding[:max_length]
        hidden_states = model.transformer(inputs, attn_mask=model.attn_mask[:max_length, :max_length])
        pooled = model.ln_final(hidden_states[torch.arange(len(token_embeddings)), eot_indices])
        # The projection is an `nn.Linear` or a bare matrix, depending on the architecture.
        if callable(model.text_projection):
            return model.text_projection(pooled)
        return pooled @ model.text_projection


def load_towers(default_backbone: BackboneSpec, device: torch.device, backbone_name: str | None) -> ClipTowers:
    """Return a new copy of the towers of `backbone_name`, or of `default_backbone` if that is None."""
    backbone = resolve_backbone(backbone_name) if backbone_name else default_backbone
    return ClipTowers(backbone, device)


def _find_eot_indices(token_ids: Tensor) -> Tensor:
    # End-of-text has the highest ID in CLIP's vocabulary.
    return token_ids.argmax(dim=1)
