"""Synthetic tasks and streams for testing methods, in addition to those of `ltta.testing.synthetic`."""

import torch

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.towers import ClipTowers
from ltta.testing.synthetic import make_labelled_stream, make_task_with_towers

# With these options, where a method has them, a short stream spans several batches and fills the memory.
FAST_OPTIONS = {"batch_size": 8, "rounds": 1, "steps": 2, "memory": 64}


def make_synthetic_stream(num_images=70, num_classes=6, num_views=4, seed=0):
    """Return the task and the embeddings of `make_labelled_stream`."""
    task, embeddings, _ = make_labelled_stream(num_images, num_classes, num_views, seed)
    return task, embeddings


def make_task_with_backbone(backbone_name, templates, num_classes=6):
    """Return a task whose text embeddings and towers come from the named backbone."""

    def load_towers(_):
        return ClipTowers(resolve_backbone(backbone_name), torch.device("cpu"))

    return make_task_with_towers(load_towers, templates, num_classes)
