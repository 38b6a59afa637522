"""Cached text embeddings of classes."""

import hashlib
from collections.abc import Sequence
from itertools import batched, chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ltta.cache.sqlite import SqliteCache
from ltta.encoders.backbones import BackboneSpec
from ltta.encoders.towers import ClipTowers
from ltta.errors import UserError
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.logging import create_progress_bar
from ltta.utils.ops import use_full_float32

_PROMPTS_PER_WRITE = 1024
_LOGIT_SCALE_KEY = "scale"
_TOKEN_HASH_KEY_PREFIX = "tokens "
_MAX_QUOTED_PROMPT_LENGTH = 120


class TextEncoder:
    """A frozen float32 text tower with a cache of one embedding per class. The model is loaded on the first miss."""

    def __init__(self, backbone: BackboneSpec, device: torch.device, cache_dir: Path) -> None:
        self._towers = ClipTowers(backbone, device, is_mapped=True)
        self._cache = SqliteCache(cache_dir / f"text-{backbone.fingerprint[:24]}.sqlite")

    def get_logit_scale(self) -> float:
        """Return the factor that converts cosine similarities to logits."""
        cached_value = self._cache.get([_LOGIT_SCALE_KEY]).get(_LOGIT_SCALE_KEY)
        if cached_value is not None:
            return float(cached_value)
        logit_scale = self._towers.text.logit_scale.exp().item()
        self._cache.try_put({_LOGIT_SCALE_KEY: repr(logit_scale).encode()})
        return logit_scale

    def encode_classes(
        self, class_prompts: Sequence[Sequence[str]], progress_description: str = "Encoding prompts"
    ) -> Tensor:
        """Compute each class's embedding: the normalized mean of its prompts' normalized embeddings.

        Args:
            class_prompts: One sequence of prompts per class.
            progress_description: The text of the progress bar.

        Returns:
            Embeddings on the CPU, shape (num_classes, embed_dim).

        Raises:
            UserError: If two classes have different prompts, but the same tokens. Classes with identical prompts,
                such as ImageNet's two "missile" classes, are accepted.
        """
        keys = [compute_fingerprint(list(prompts)) for prompts in class_prompts]
        self._check_distinct_tokens(dict(zip(keys, class_prompts, strict=True)))
        entries = self._cache.get(keys)
        misses = [(key, prompts) for key, prompts in zip(keys, class_prompts, strict=True) if key not in entries]

        max_prompt_count = max(len(prompts) for prompts in class_prompts)
        classes_per_write = max(1, _PROMPTS_PER_WRITE // max_prompt_count)
        with create_progress_bar(progress_description, total=len(misses), unit="class") as progress_bar:
            for chunk in batched(misses, classes_per_write, strict=False):
                new_entries = self._compute_cache_entries(dict(chunk))
                self._cache.try_put(new_entries)
                entries.update(new_entries)
                progress_bar.update(len(new_entries))

        embeddings = [np.frombuffer(entries[key], dtype=np.float32) for key in keys]
        return torch.from_numpy(np.stack(embeddings))

    def _check_distinct_tokens(self, prompts_by_key: dict[str, Sequence[str]]) -> None:
        """Compare hashes of the classes' tokens. They are cached, because loading a tokenizer takes seconds."""
        prompts_by_hash_key = {_TOKEN_HASH_KEY_PREFIX + key: prompts for key, prompts in prompts_by_key.items()}
        token_hashes = self._cache.get(list(prompts_by_hash_key))
        new_hashes = {
            key: hashlib.sha256(self._towers.tokenize(prompts).cpu().numpy().tobytes()).digest()
            for key, prompts in prompts_by_hash_key.items()
            if key not in token_hashes
        }
        self._cache.try_put(new_hashes)
        token_hashes.update(new_hashes)

        prompts_by_token_hash: dict[bytes, Sequence[str]] = {}
        for key, prompts in prompts_by_hash_key.items():
            if token_hashes[key] in prompts_by_token_hash:
                raise self._make_equal_tokens_error(prompts_by_token_hash[token_hashes[key]], prompts)
            prompts_by_token_hash[token_hashes[key]] = prompts

    def _make_equal_tokens_error(self, first_prompts: Sequence[str], second_prompts: Sequence[str]) -> UserError:
        first, second = next(pair for pair in zip(first_prompts, second_prompts, strict=True) if pair[0] != pair[1])
        token_ids, extended_token_ids = self._towers.tokenize([first, f"{first} a"])
        if torch.equal(token_ids, extended_token_ids):
            cause = f"after truncation to its limit of {len(token_ids)} tokens"
            remedy = "Shorten them, or put the difference first."
        else:
            cause = "to its tokenizer, which may ignore case, punctuation or unknown characters"
            remedy = "Name the classes with different words, or choose another backbone."
        return UserError(
            f"backbone={self._towers.backbone.name} cannot distinguish two classes: the prompts "
            f"{_quote_prompt(first)} and {_quote_prompt(second)} are equal {cause}. {remedy}"
        )

    def _compute_cache_entries(self, prompts_by_key: dict[str, Sequence[str]]) -> dict[str, bytes]:
        """Encode the prompts of several classes together, and return each class embedding as float32 bytes."""
        all_prompts = list(chain.from_iterable(prompts_by_key.values()))
        with use_full_float32(self._towers.device):
            all_embeddings = F.normalize(self._towers.encode_text(all_prompts)).cpu()
        prompt_counts = [len(prompts) for prompts in prompts_by_key.values()]

        entries = {}
        for key, prompt_embeddings in zip(prompts_by_key, all_embeddings.split(prompt_counts), strict=True):
            class_embedding = F.normalize(prompt_embeddings.mean(dim=0), dim=0)
            entries[key] = class_embedding.numpy().tobytes()
        return entries


def _quote_prompt(prompt: str) -> str:
    """Quote a prompt for an error message, omitting the middle of a long one."""
    if len(prompt) <= _MAX_QUOTED_PROMPT_LENGTH:
        return repr(prompt)
    half_length = _MAX_QUOTED_PROMPT_LENGTH // 2
    return repr(f"{prompt[:half_length]} ... {prompt[-half_length:]}")
