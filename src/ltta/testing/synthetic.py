"""Synthetic tasks, streams and backbones, on which a method runs in a fraction of a second."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torch.nn import functional as F
lazy import open_clip
lazy from safetensors.torch import save_file

from ltta.methods.base import Batch, Method, Task
lazy from ltta.encoders.backbones import resolve_backbone
lazy from ltta.encoders.prompts import format_templates
lazy from ltta.encoders.towers import ClipTowers

EMBED_DIM = 32
AUXILIARY_EMBED_DIM = 20
CLASS_NAMES = ("cat", "dog", "red fox", "owl", "sea lion", "ant")
DEFAULT_TEMPLATES = ("a photo of a {}.",)

_MODEL_CONFIG = {
    "embed_dim": EMBED_DIM,
    "vision_cfg": {"image_size": 32, "layers": 2, "width": 64, "head_width": 32, "patch_size": 8},
    "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


def make_labelled_stream(
    num_images: int, num_classes: int, num_views: int = 1, seed: int = 0, text_noise: float = 0.0
) -> tuple[Task, Tensor, Tensor]:
    """Return a task, embeddings of shape (num_images, num_views, EMBED_DIM), and long-tailed labels.

    Like CLIP's, the embeddings lie in one narrow cone, and the classes overlap.
    """
    generator = torch.Generator().manual_seed(seed)
    sample_normal = partial(torch.randn, generator=generator)
    mean_direction = sample_normal(EMBED_DIM)
    class_directions = sample_normal(num_classes, EMBED_DIM)
    class_weights = 0.7 ** torch.arange(num_classes)
    labels = torch.multinomial(class_weights, num_images, replacement=True, generator=generator)

    noise = sample_normal(num_images, 1, EMBED_DIM) + 0.5 * sample_normal(num_images, num_views, EMBED_DIM)
    embeddings = F.normalize(4 * mean_direction + 0.5 * class_directions[labels, None] + noise, dim=-1)
    text_embeddings = 5 * mean_direction + class_directions + text_noise * sample_normal(num_classes, EMBED_DIM)
    return Task(text_embeddings=F.normalize(text_embeddings), logit_scale=100.0), embeddings, labels


def make_task_with_towers(
    load_towers: Callable[[str | None], ClipTowers], templates: Sequence[str], num_classes: int = len(CLASS_NAMES)
) -> Task:
    """Return a task whose text embeddings come from the towers that `load_towers` returns."""
    class_names = CLASS_NAMES[:num_classes]
    prompts = format_templates(class_names, templates or DEFAULT_TEMPLATES)
    towers = load_towers(None)
    mean_embeddings = [F.normalize(towers.encode_text(class_prompts)).mean(0) for class_prompts in prompts]
    return Task(
        text_embeddings=F.normalize(torch.stack(mean_embeddings)),
        logit_scale=100.0,
        prompts=prompts,
        class_names=class_names,
        towers=load_towers,
    )


def make_synthetic_pixels(num_images: int, num_views: int, seed: int = 0) -> Tensor:
    """Return random blocks of color, as uint8 of shape (num_images, num_views, 32, 32, 3)."""
    blocks = torch.randint(256, (num_images, num_views, 4, 4, 3), generator=torch.Generator().manual_seed(seed))
    return blocks.repeat_interleave(8, dim=2).repeat_interleave(8, dim=3).byte()


def load_tiny_towers(backbone_name: str | None) -> ClipTowers:
    """Return a new copy of a tiny random vision transformer, whichever `backbone_name` the method asks for."""
    towers = _load_original_towers()
    # Copying is much faster than loading. The copies share the tokenizer and the backbone's description.
    shared = {id(value): value for value in vars(towers).values() if not isinstance(value, nn.Module | tuple)}
    return deepcopy(towers, memo=shared)


def run_method(method: Method, stream: Batch | Tensor) -> Tensor:
    """Return the method's logits on a `Batch`, or on a tensor of view embeddings, one step at a time."""
    if not isinstance(stream, Batch):
        stream = Batch(stream)
    return torch.cat([method.step(batch) for batch in stream.split(method.batch_size)])


@cache
def _load_original_towers() -> ClipTowers:
    """Write a random model in open_clip's layout to a temporary directory, and load it as any other backbone."""
    with TemporaryDirectory() as directory, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        config = {"model_cfg": _MODEL_CONFIG, "preprocess_cfg": {}}
        Path(directory, "open_clip_config.json").write_text(json.dumps(config))
        save_file(open_clip.CLIP(**_MODEL_CONFIG).state_dict(), Path(directory, "open_clip_model.safetensors"))
        towers = ClipTowers(resolve_backbone(f"local-dir:{directory}"), torch.device("cpu"))
        # The towers load lazily, so use them while the files exist.
        towers.encode_text(CLASS_NAMES)
        towers.normalize_pixels(make_synthetic_pixels(num_images=1, num_views=1)[0])
    return towers
