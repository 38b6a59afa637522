"""Hashes of values and files."""

import hashlib
import json
from pathlib import Path


def compute_fingerprint(*values: object) -> str:
    """Return the SHA-256 of JSON-serializable values, as hexadecimal digits.

    Fingerprints are stored in results and cache keys, so the encoding must never change.
    """
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def hash_file(path: Path, algorithm: str = "sha256") -> str:
    """Return the hash of a file's content, as hexadecimal digits."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()
