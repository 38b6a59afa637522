"""Loading a backbone's tokenizer. No request is sent once its files are cached."""

import json
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy import open_clip
lazy import tokenizers
lazy from open_clip.tokenizer import DEFAULT_CONTEXT_LENGTH, HFTokenizer, get_clean_fn

from ltta.encoders.architectures import get_text_config, uses_siglip_tokenizer
from ltta.encoders.backbones import BackboneSpec
from ltta.encoders.pretrained import download_from_hub, find_cached_file, translate_model_errors

type Tokenizer = Callable[[list[str]], Tensor]
"""Maps N prompts to their token IDs, shape (N, context_length)."""

_TOKENIZER_FILE = "tokenizer.json"
_TOKENIZER_CONFIG_FILE = "tokenizer_config.json"
_VOCABULARY_FILES = (_TOKENIZER_FILE, "spiece.model", "sentencepiece.bpe.model")
_LOCAL_TOKENIZER_HINT = f"local-dir:DIRECTORY, with {_TOKENIZER_FILE} and {_TOKENIZER_CONFIG_FILE}"


class SiglipTokenizer:
    """The tokenizer of SigLIP and SigLIP 2. It matches open_clip's, but does not need `transformers`.

    Args:
        tokenizer_path: A file in the format of the `tokenizers` package, which appends one end-of-sequence token.
        pad_token: "</s>" for SigLIP, and "<pad>" for SigLIP 2.
        context_length: The length to which token sequences are truncated and padded.
        cleaning: The name of one of open_clip's text cleaning functions, such as "canonicalize".
    """

    def __init__(self, tokenizer_path: Path, *, pad_token: str, context_length: int, cleaning: str) -> None:
        tokenizer: Any = tokenizers.Tokenizer.from_file(str(tokenizer_path))
        # tokenizers 1 encodes only after compilation. Version 0 is still in use, because transformers requires it.
        self._tokenizer = tokenizer if version("tokenizers").startswith("0.") else tokenizer.compile()
        self._pad_id = self._tokenizer.token_to_id(pad_token)
        self._context_length = context_length
        self._clean_text = get_clean_fn(cleaning)

    def __call__(self, prompts: list[str]) -> Tensor:
        """Return the token IDs of N prompts, shape (N, context_length)."""
        return torch.tensor([self._encode_prompt(prompt) for prompt in prompts])

    def _encode_prompt(self, prompt: str) -> list[int]:
        *text_ids, eos_id = self._tokenizer.encode(self._clean_text(prompt)).ids
        token_ids = [*text_ids[: self._context_length - 1], eos_id]
        return token_ids + [self._pad_id] * (self._context_length - len(token_ids))


def load_tokenizer(backbone: BackboneSpec) -> Tokenizer:
    """Load the tokenizer of `backbone`, and download its files if necessary.

    Raises:
        UserError: If the files are unavailable or invalid.
    """
    with translate_model_errors(f"Cannot load the tokenizer of backbone={backbone.name}", "Check its files."):
        if uses_siglip_tokenizer(backbone.architecture):
            return _load_siglip_tokenizer(backbone)
        if get_text_config(backbone.architecture).get("hf_tokenizer_name"):
            return _load_transformers_tokenizer(backbone)
        return open_clip.get_tokenizer(backbone.offline_model_name)


def _load_siglip_tokenizer(backbone: BackboneSpec) -> SiglipTokenizer:
    text_config = get_text_config(backbone.architecture)
    tokenizer_path = _get_tokenizer_file(backbone, _TOKENIZER_FILE)
    tokenizer_config = json.loads(_get_tokenizer_file(backbone, _TOKENIZER_CONFIG_FILE).read_bytes())
    return SiglipTokenizer(
        tokenizer_path,
        pad_token=tokenizer_config["pad_token"],
        context_length=text_config.get("context_length", DEFAULT_CONTEXT_LENGTH),
        cleaning=text_config.get("tokenizer_kwargs", {}).get("clean", "whitespace"),
    )


def _get_tokenizer_file(backbone: BackboneSpec, file_name: str) -> Path:
    """Return the file from the backbone's own directory if it is there, or else from the tokenizer's repository."""
    if backbone.config_directory is not None and (backbone.config_directory / file_name).is_file():
        return backbone.config_directory / file_name
    repository = get_text_config(backbone.architecture)["hf_tokenizer_name"]
    return download_from_hub(repository, [file_name], description="tokenizer", local_hint=_LOCAL_TOKENIZER_HINT)


def _load_transformers_tokenizer(backbone: BackboneSpec) -> Tokenizer:
    """Create the tokenizer as `open_clip.get_tokenizer` does, which would contact the Hub on every call."""
    if backbone.name.startswith("local-dir:"):
        return open_clip.get_tokenizer(backbone.offline_model_name)
    text_config = get_text_config(backbone.architecture)
    repository = text_config["hf_tokenizer_name"]
    cached_paths = [find_cached_file(repository, file_name) for file_name in _VOCABULARY_FILES]
    source = next((str(path.parent) for path in cached_paths if path is not None), repository)
    # A downloaded config must not be able to run code.
    options = text_config.get("tokenizer_kwargs", {}) | {"trust_remote_code": False}
    return HFTokenizer(
        source,
        context_length=text_config.get("context_length", DEFAULT_CONTEXT_LENGTH),
        tokenizer_mode=text_config.get("tokenizer_mode"),
        **options,
    )
