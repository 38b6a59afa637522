"""What the benchmark scripts share: timing commands, reading peak memory, and a synthetic stream."""

import argparse
import resource
import subprocess
import sys
import time
from typing import NamedTuple

import torch
from torch.nn import functional as F

from ltta.methods.base import Batch, Task

LTTA_COMMAND = [sys.executable, "-c", "from ltta.cli.main import main; main()"]
EMBED_DIM = 512
AUXILIARY_EMBED_DIM = 384


class TimedCommand(NamedTuple):
    """The wall time and the standard output of a command."""

    seconds: float
    stdout: str


def time_command(*command: str, check: bool = True) -> TimedCommand:
    """Run a command. With `check`, exit with its standard error if it fails."""
    start_time = time.perf_counter()
    process = subprocess.run(command, capture_output=True, text=True)
    if check and process.returncode:
        sys.exit(process.stderr)
    return TimedCommand(seconds=time.perf_counter() - start_time, stdout=process.stdout)


def get_peak_memory_gb() -> float:
    """Return the peak resident memory of this process."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 1e9


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Create a parser whose help shows `description` verbatim."""
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)


class SyntheticStream:
    """A long-tailed stream of embeddings whose cosine similarities resemble CLIP's, generated as it is read."""

    def __init__(self, num_classes: int, num_images: int, num_views: int, has_auxiliary_encoder: bool = False) -> None:
        torch.manual_seed(0)
        self._num_views = num_views
        self._has_auxiliary_encoder = has_auxiliary_encoder
        text_mean, modality_gap = torch.randn(2, EMBED_DIM)
        self._image_mean = 0.5 * text_mean + 1.5 * modality_gap
        self._class_directions = torch.randn(num_classes, EMBED_DIM)
        self.task = Task(
            text_embeddings=F.normalize(2 * text_mean + self._class_directions),
            logit_scale=100.0,
            auxiliary_embed_dim=AUXILIARY_EMBED_DIM if has_auxiliary_encoder else 0,
        )
        class_weights = 10 ** -torch.linspace(0, 1, num_classes)
        self.labels = torch.multinomial(class_weights, num_images, replacement=True)

    def load_batch(self, image_slice: slice) -> Batch:
        """Generate the embeddings of a range of the stream."""
        directions = self._class_directions[self.labels[image_slice]]
        num_images = len(directions)
        centers = self._image_mean + 0.25 * directions[:, None]
        noise = torch.randn(num_images, 1, EMBED_DIM) + 0.5 * torch.randn(num_images, self._num_views, EMBED_DIM)
        auxiliary_embeddings = directions[:, :AUXILIARY_EMBED_DIM] + 2 * torch.randn(num_images, AUXILIARY_EMBED_DIM)
        return Batch(
            views=F.normalize(centers + noise, dim=-1),
            partner=F.normalize(auxiliary_embeddings) if self._has_auxiliary_encoder else None,
        )
