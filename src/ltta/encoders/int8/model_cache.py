"""The on-disk cache of compiled int8 models."""

import hashlib
import json
from importlib.metadata import version

import torch

from ltta.cache.sqlite import SqliteCache
from ltta.encoders.backbones import BackboneSpec
from ltta.utils.hashing import compute_fingerprint
from ltta.utils.paths import get_cache_directory

# Increment whenever the same weights would produce a different model.
_CONVERSION_VERSION = 2
_INDEX_KEY = "chunks"
# SQLite limits a value to one gigabyte.
_CHUNK_BYTES = 2**28


class CompiledModelCache:
    """Stores the exported, compiled model of one backbone.

    Attributes:
        fingerprint: A hash of everything that the compiled model depends on, including the CPU's instruction sets.
    """

    def __init__(self, backbone: BackboneSpec) -> None:
        cpu_features = sorted(name for name, value in torch.cpu.get_capabilities().items() if value is True)
        self.fingerprint = compute_fingerprint(
            backbone.fingerprint, cpu_features, _CONVERSION_VERSION, version("openvino")
        )
        self._cache = SqliteCache(get_cache_directory() / "models" / f"int8-{self.fingerprint[:24]}.sqlite")

    def load(self) -> bytes | None:
        """Return the stored model, or None if it is missing or corrupt."""
        index = self._cache.get([_INDEX_KEY]).get(_INDEX_KEY)
        if index is None:
            return None
        keys = json.loads(index)
        chunks = self._cache.get(keys)
        return b"".join(chunks[key] for key in keys) if chunks.keys() == set(keys) else None

    def save(self, exported_model: bytes) -> None:
        """Store the model, unless the cache is full or read-only."""
        chunks = [exported_model[start : start + _CHUNK_BYTES] for start in range(0, len(exported_model), _CHUNK_BYTES)]
        # With content hashes as keys, a reader cannot combine the chunks of two concurrent writers.
        keys = [hashlib.sha256(chunk).hexdigest() for chunk in chunks]
        self._cache.try_put({**dict(zip(keys, chunks, strict=True)), _INDEX_KEY: json.dumps(keys).encode()})
