"""The baseline loop: open_clip in float32, one image at a time, with no cache. The official programs encode this way.

    python benchmarks/open_clip_baseline.py JOB.json

The JSON object has the keys `paths`, `class_names`, `num_views` and optionally `backbone`, which may also name an
auxiliary encoder. The script prints the seconds spent on the images, excluding start-up.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import open_clip
import timm
import torch
from PIL import Image
from torch import Tensor
from torchvision import transforms

from ltta.settings.validators import load_auxiliary_encoder_registry, load_backbone_registry
lazy from ltta.encoders.backbones import resolve_backbone
lazy from ltta.encoders.tokenization import load_tokenizer

type Preprocess = Callable[[Image.Image], Tensor]
type Classifier = Callable[[Tensor], Tensor]

_TIMM_IMAGE_SIZE = 224


def load_open_clip_classifier(backbone: str, class_names: list[str]) -> tuple[Preprocess, Classifier]:
    """Load a short name, `MODEL:TAG`, `hf-hub:REPOSITORY` or `local-dir:DIRECTORY` as a zero-shot classifier."""
    entry = load_backbone_registry().get(backbone)
    if entry is not None:
        model_name, tag = entry["model"], entry["tag"]
    elif backbone.startswith(("hf-hub:", "local-dir:")):
        model_name, tag = backbone, None
    else:
        model_name, tag = backbone.split(":")
    model, _, preprocess = open_clip.create_model_and_transforms(model_name, pretrained=tag)
    model.eval()
    # open_clip's SigLIP tokenizer needs `transformers`.
    is_siglip = "siglip" in model_name.lower()
    tokenizer = load_tokenizer(resolve_backbone(backbone)) if is_siglip else open_clip.get_tokenizer(model_name)
    text_embeddings = model.encode_text(tokenizer([f"a photo of a {name}." for name in class_names]), normalize=True)
    return preprocess, lambda views: model.encode_image(views, normalize=True) @ text_embeddings.T


def load_timm_encoder(name: str) -> tuple[Preprocess, Classifier]:
    """Load a registered auxiliary encoder, at the resolution that ltta uses. It returns embeddings, not logits."""
    repository = load_auxiliary_encoder_registry()[name]["source"].removeprefix("timm:")
    model = timm.create_model(f"hf-hub:{repository}", pretrained=True, num_classes=0, img_size=_TIMM_IMAGE_SIZE)
    data_config = timm.data.resolve_model_data_config(model) | {"input_size": _TIMM_IMAGE_SIZE}
    return timm.data.create_transform(**data_config), model.eval()


@torch.no_grad()
def time_classification(paths: list[str], class_names: list[str], num_views: int, backbone: str = "vit_b16") -> float:
    """Return the seconds that zero-shot classification of the images takes."""
    if backbone in load_auxiliary_encoder_registry():
        preprocess, classify = load_timm_encoder(backbone)
    else:
        preprocess, classify = load_open_clip_classifier(backbone, class_names)
    augment = transforms.Compose([transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()])

    start_time = time.perf_counter()
    for path in paths:
        image = Image.open(path).convert("RGB")
        views = [image, *(augment(image) for _ in range(num_views - 1))]
        classify(torch.stack([preprocess(view) for view in views])).mean(0).argmax()
    return time.perf_counter() - start_time


if __name__ == "__main__":
    print(time_classification(**json.loads(Path(sys.argv[1]).read_text())))
