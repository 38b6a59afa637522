"""Compare ways to fit a non-square image into an encoder's square input, zero-shot and with `auto`.

    python benchmarks/framing.py --data-root data --backgrounds DIRECTORY caltech101 flowers102 DIRECTORY ...

Each dataset contributes 10 images of each of 12 random classes, which are classified among all its classes. The wide
frames are 16:9 backgrounds with a Caltech101 animal in the left or right fifth; "empty scene" is one of their classes.
"""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional as F

from ltta import Embeddings, Labeller
from ltta.data.dataset import ImageDataset
from ltta.data.factory import load_dataset
from ltta.data.image_io import decode_image, find_images
from ltta.data.transforms import ResizeConfig, resize_and_center_crop
from ltta.encoders.image_encoder import ImageEncoder
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.run import RuntimeSettings

BACKBONE_NAME = "vit_b16"
AUXILIARY_ENCODER_NAME = "dinov2_s"
VIEW_SIZE = (224, 224)
FRAME_SIZE = (1280, 720)
SUBJECT_SIDE = FRAME_SIZE[0] // 5
CLASS_COUNT = 12
IMAGES_PER_CLASS = 10
ANIMALS = ["beaver", "crocodile", "dalmatian", "elephant", "emu", "flamingo", "hedgehog", "kangaroo", "llama", "panda"]


class Sample(NamedTuple):
    """Decoded images, the class name of each, and the classes to choose from."""

    images: list[Image.Image]
    labels: list[str]
    class_names: list[str]


def crop_tiles(image: Image.Image) -> list[Image.Image]:
    """Return the fewest evenly spaced squares that cover `image`."""
    side = min(image.size)
    positions = np.linspace(0, 1, math.ceil(max(image.size) / side))
    return [ImageOps.fit(image, VIEW_SIZE, centering=(position, position)) for position in positions]


FRAMINGS: dict[str, Callable[[Image.Image], list[Image.Image]]] = {
    "center crop": lambda image: [resize_and_center_crop(image, ResizeConfig(size=VIEW_SIZE[0]))],
    "squash": lambda image: [image.resize(VIEW_SIZE)],
    "pad": lambda image: [ImageOps.pad(image, VIEW_SIZE, color=(124, 116, 104))],
    "averaged crops": crop_tiles,
}


def load_image(path: Path) -> Image.Image:
    """Decode an image as the labeller does."""
    return decode_image(path.read_bytes(), path, auto_orient_and_downscale=True)


def sample_images(dataset: ImageDataset, class_indices: Sequence[int], rng: np.random.Generator) -> Sample:
    """Sample up to `IMAGES_PER_CLASS` images of each of the given classes."""
    sample = Sample(images=[], labels=[], class_names=list(dataset.class_names))
    for class_index in class_indices:
        for index in rng.permutation(np.flatnonzero(np.equal(dataset.labels, class_index)))[:IMAGES_PER_CLASS]:
            sample.images.append(load_image(dataset.paths[index]))
            sample.labels.append(dataset.class_names[class_index])
    return sample


def compose_wide_frames(caltech: ImageDataset, background_paths: Sequence[Path], rng: np.random.Generator) -> Sample:
    """Paste each sampled animal into the left or right fifth of a random background."""
    subjects = sample_images(caltech, [caltech.class_names.index(name) for name in ANIMALS], rng)
    frames = []
    for image in subjects.images:
        frame = ImageOps.fit(load_image(background_paths[rng.integers(len(background_paths))]), FRAME_SIZE)
        left = int(rng.choice([0, frame.width - SUBJECT_SIDE]))
        top = int(rng.integers(frame.height - SUBJECT_SIDE))
        frame.paste(ImageOps.fit(image, (SUBJECT_SIDE, SUBJECT_SIDE)), (left, top))
        frames.append(frame)
    return Sample(images=frames, labels=subjects.labels, class_names=[*ANIMALS, "empty scene"])


def encode_views(encoder: ImageEncoder, views_per_image: Sequence[Sequence[Image.Image]]) -> Tensor:
    """Return the normalized mean embedding of each image's views, shape (N, D)."""
    pixels = np.stack([np.asarray(view) for views in views_per_image for view in views])
    embeddings = torch.from_numpy(encoder.encode(pixels)).split([len(views) for views in views_per_image])
    return F.normalize(torch.stack([image_embeddings.mean(dim=0) for image_embeddings in embeddings]))


def evaluate_framings(sample: Sample, encoders: Sequence[ImageEncoder]) -> pd.DataFrame:
    """Return one row per framing and image, with its view count and whether each prediction is correct."""
    tables = []
    for framing, make_views in FRAMINGS.items():
        views_per_image = [make_views(image) for image in sample.images]
        embeddings = Embeddings(*(encode_views(encoder, views_per_image) for encoder in encoders))
        labels = Labeller(sample.class_names, backbone=BACKBONE_NAME, precision="int8", device="cpu").label(embeddings)
        columns = {
            "framing": framing,
            "views": [len(views) for views in views_per_image],
            "zero-shot": np.equal([label.zero_shot for label in labels], sample.labels),
            "auto": np.equal([label.name for label in labels], sample.labels),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables)


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--data-root", type=Path, default=Path("data"))
    parser.add_argument("--backgrounds", type=Path, required=True, help="a directory of landscape photos")
    args = parser.parse_args()

    factory = PipelineFactory(RuntimeSettings(precision="int8", device="cpu"))
    encoders = [factory.get_encoder(BACKBONE_NAME), factory.get_auxiliary_encoder(AUXILIARY_ENCODER_NAME)]
    for name in ["wide frames", *args.datasets]:
        rng = np.random.default_rng(0)
        if name == "wide frames":
            sample = compose_wide_frames(load_dataset("caltech101", args.data_root), find_images(args.backgrounds), rng)
        else:
            dataset = load_dataset(name, args.data_root)
            sample = sample_images(dataset, rng.permutation(len(dataset.class_names))[:CLASS_COUNT], rng)
        table = evaluate_framings(sample, encoders).groupby("framing", sort=False).mean()
        table[["zero-shot", "auto"]] *= 100
        print(f"\n{name}: {len(sample.images)} images\n{table.to_markdown(floatfmt='.1f')}", flush=True)


if __name__ == "__main__":
    main()
