"""Prompts whose leading token embeddings, the context, are tuned."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ltta.errors import UserError
lazy from ltta.encoders.towers import ClipTowers


class PromptContext:
    """Computes class embeddings as a differentiable function of the context.

    Args:
        towers: The backbone, whose text tower stays frozen.
        prompts: One prompt per class.
        context_length: Number of tuned tokens after the start-of-text token.

    Attributes:
        initial_context: The prompts' own token embeddings, shape (C, context_length, token_dim).
    """

    def __init__(self, towers: ClipTowers, prompts: Sequence[str], context_length: int) -> None:
        self._towers = towers
        self._token_embeddings, self._eot_indices = towers.embed_tokens(prompts)
        self.initial_context = self._token_embeddings[:, 1 : 1 + context_length].clone()

    def encode(self, context: Tensor) -> Tensor:
        """Encode the prompts with `context` substituted for their leading tokens.

        Args:
            context: Shape (context_length, token_dim) if the classes share it, else (C, context_length, token_dim).

        Returns:
            Class embeddings, not normalized, shape (C, D).
        """
        context_length = context.shape[-2]
        start_token = self._token_embeddings[:, :1]
        suffix = self._token_embeddings[:, 1 + context_length :]
        token_embeddings = torch.cat([start_token, context.expand_as(self.initial_context), suffix], dim=1)
        return self._towers.encode_token_embeddings(token_embeddings, self._eot_indices)


def count_prefix_tokens(towers: ClipTowers, prompts: Sequence[str], class_names: Sequence[str]) -> int:
    """Return the number of tokens before the class name, which are the ones to tune.

    Args:
        towers: The backbone, for its tokenizer.
        prompts: One template, formatted with each class name.
        class_names: The class names as they appear in `prompts`.

    Raises:
        UserError: If no token precedes the class name.
    """

    def count_matches(offset: int) -> int:
        return sum(prompt.startswith(name, offset) for prompt, name in zip(prompts, class_names, strict=True))

    # A class name can also occur in the template's own words, but only the placeholder matches for every class.
    placeholder_offset = max(range(len(prompts[0])), key=count_matches)
    # The end-of-text token has the highest ID, and index 0 holds the start-of-text token.
    eot_index = int(towers.tokenize([prompts[0][:placeholder_offset]]).argmax())
    token_count = eot_index - 1
    if token_count == 0:
        raise UserError(
            f"Prompt tuning needs words before the class name, but the prompt is {prompts[0]!r}. "
            "Add some to method.templates."
        )
    return token_count
