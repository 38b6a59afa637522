"""Locations of the packaged configs, the cache and the outputs."""

import time
import uuid
from importlib.resources import files
from os import PathLike
from pathlib import Path

from platformdirs import user_cache_path

type StrPath = str | PathLike[str]

CONFIG_DIRECTORY = Path(str(files("ltta.configs")))
REGISTRY_DIRECTORY = CONFIG_DIRECTORY / "registry"


def get_cache_directory() -> Path:
    """Return the user's cache directory for ltta, which is `~/.cache/ltta` on Linux."""
    return user_cache_path("ltta", appauthor=False)


def make_output_directory_path(run_name: str) -> Path:
    """Return a unique path under `outputs/<run_name>/`, without creating it."""
    timestamp = time.strftime("%Y-%m-%d_%H-%M-%S")
    return Path("outputs", run_name, f"{timestamp}_{uuid.uuid4().hex[:4]}")
