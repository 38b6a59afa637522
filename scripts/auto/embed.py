"""Embed a fixed, mildly long-tailed sample of each dataset, for train.py and evaluate.py.

python scripts/auto/embed.py --data-root data --out pools eurosat caltech101 DIRECTORY ...
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from pools import Pool, save_pool

from ltta.cache.file_hashes import hash_image_files
from ltta.data.dataset import ImageDataset
from ltta.data.factory import load_dataset
from ltta.data.transforms import TransformConfig
from ltta.encoders.backbones import BackboneSpec, resolve_backbone
from ltta.encoders.image_encoder import ImageEncoder
from ltta.encoders.prompts import format_templates
from ltta.encoders.text_encoder import TextEncoder
from ltta.encoders.timm_backbones import resolve_auxiliary_encoder
from ltta.labelling.defaults import CLIP_BACKBONE, DEFAULT_BACKBONE, get_default_templates
from ltta.methods.auto.outliers import list_background_prompts
from ltta.utils.paths import get_cache_directory

MIN_CLASS_COUNT = 50
IMBALANCE = 5
# Above this number of classes, those without an image in the pool are not listed.
MAX_LISTED_CLASS_COUNT = 200


def sample_dataset(dataset: ImageDataset, image_count: int) -> ImageDataset:
    """Select about `image_count` images of random classes, so that a class still has several images."""
    available_counts = dataset.count_per_class()
    class_count = min(len(available_counts), max(MIN_CLASS_COUNT, image_count // available_counts.max()))
    weights = np.zeros(len(available_counts))
    classes = np.random.default_rng(0).permutation(len(weights))[:class_count]
    weights[classes] = np.geomspace(1, 1 / IMBALANCE, class_count)
    for largest_count in range(1, IMBALANCE * available_counts.max() + 1):
        counts = np.minimum(available_counts, np.ceil(largest_count * weights).astype(int))
        if counts.sum() >= image_count:
            break

    sample = dataset.sample_per_class(counts, seed=0)
    if len(sample.class_names) <= MAX_LISTED_CLASS_COUNT:
        return sample
    present_classes, labels = np.unique(sample.labels, return_inverse=True)
    return replace(sample, class_names=[sample.class_names[index] for index in present_classes], labels=labels.tolist())


def embed_dataset(dataset: ImageDataset, name: str, backbone_name: str, auxiliary_encoder_name: str) -> Pool:
    """Encode a dataset's images and prompts on the CPU, through the embedding cache."""
    cache_directory = get_cache_directory() / "embeddings"
    device = torch.device("cpu")
    images = hash_image_files(dataset.paths, cache_directory)

    def encode_images(backbone: BackboneSpec) -> torch.Tensor:
        encoder = ImageEncoder(backbone, precision="auto", device=device, cache_dir=cache_directory)
        transform_config = TransformConfig(is_custom=dataset.is_custom)
        return encoder.get_embeddings(images, num_views=1, transform_config=transform_config)[:, 0]

    backbone = resolve_backbone(backbone_name)
    text_encoder = TextEncoder(backbone, device, cache_directory)
    # The dataset's own templates replace the first of the labeller's.
    templates = [*dataset.templates, *get_default_templates(backbone_name)[1:]]
    return Pool(
        dataset=name,
        backbone=backbone_name,
        class_names=dataset.class_names,
        logit_scale=text_encoder.get_logit_scale(),
        labels=torch.tensor(dataset.labels),
        embeddings=encode_images(backbone),
        auxiliary_embeddings=encode_images(resolve_auxiliary_encoder(auxiliary_encoder_name)),
        text_embeddings=text_encoder.encode_classes(format_templates(dataset.class_names, templates)),
        concept_embeddings=text_encoder.encode_classes(list_background_prompts()),
    )


def main() -> None:
    """Write one pool per dataset and backbone."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+", help="benchmark names or dataset directories")
    parser.add_argument("--data-root", type=Path, default=Path("data"), help="directory that contains the datasets")
    parser.add_argument("--out", type=Path, required=True, help="directory of the pools")
    parser.add_argument("--images", type=int, default=500, help="approximate number of images per dataset")
    parser.add_argument("--backbones", nargs="+", default=[CLIP_BACKBONE, DEFAULT_BACKBONE])
    parser.add_argument("--partner", default="dinov2_s", help="the auxiliary encoder")
    args = parser.parse_args()

    for dataset_id, backbone_name in product(args.datasets, args.backbones):
        dataset = sample_dataset(load_dataset(dataset_id, args.data_root), args.images)
        save_pool(embed_dataset(dataset, Path(dataset_id).name, backbone_name, args.partner), args.out)


if __name__ == "__main__":
    main()
