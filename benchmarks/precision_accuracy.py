"""Measure how far a reduced precision moves embeddings and scores from float32.

    python benchmarks/precision_accuracy.py --backbone siglip2_b16 --data-root data eurosat flowers102 DIRECTORY ...

A backbone classifies zero-shot. An auxiliary encoder has no text tower, so it assigns each image to the nearest class
mean of the other images. A precision is added to a model's `validated_precisions` if neither mean score falls by more
than 0.3 points.
"""

import random
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch
from common import create_parser
from torch import Tensor
from torch.nn import functional as F

from ltta.cache.file_hashes import hash_image_files
from ltta.callbacks.metrics import Scores
from ltta.data.dataset import ImageDataset
from ltta.data.factory import load_dataset
from ltta.data.transforms import TransformConfig
from ltta.encoders.image_encoder import ImageEncoder
from ltta.encoders.prompts import build_prompts
from ltta.encoders.text_encoder import TextEncoder
from ltta.encoders.timm_backbones import TimmBackbone
from ltta.pipeline.factory import PipelineFactory
from ltta.settings.run import RuntimeSettings
from ltta.utils.ops import segment_sum


class Classification(NamedTuple):
    """The embeddings of N images, shape (N, D), and the scores of their predictions."""

    embeddings: Tensor
    scores: Scores


def create_encoder(model_name: str, precision: str, device: str) -> ImageEncoder:
    """Create the encoder of a backbone or an auxiliary encoder."""
    encoder = PipelineFactory(RuntimeSettings(precision=precision, device=device)).get_auxiliary_encoder(model_name)
    assert encoder is not None
    return encoder


def classify_sample(encoder: ImageEncoder, dataset: ImageDataset, num_images: int, framing: str) -> Classification:
    """Classify a fixed random sample of at most `num_images` of the dataset."""
    indices = list(range(len(dataset.paths)))
    random.Random(0).shuffle(indices)
    indices = indices[:num_images]
    images = hash_image_files([dataset.paths[index] for index in indices], encoder.cache_dir)
    labels = torch.tensor(dataset.labels)[indices]
    num_classes = len(dataset.class_names)

    # With "whole", these are the labeller's options, so that both share their cached embeddings.
    transform_config = TransformConfig(is_custom=dataset.is_custom, framing=framing, reject_blank=framing == "whole")
    embeddings = encoder.get_embeddings(images, 1, transform_config)[:, 0]
    if isinstance(encoder.backbone, TimmBackbone):
        logits = compute_leave_one_out_logits(embeddings, labels, num_classes)
    else:
        text_encoder = TextEncoder(encoder.backbone, encoder.device, encoder.cache_dir)
        logits = embeddings @ text_encoder.encode_classes(build_prompts(dataset, "plain").class_prompts).T
    scores = Scores(labels, num_classes)
    scores.update(logits)
    return Classification(embeddings=embeddings, scores=scores)


def compute_leave_one_out_logits(embeddings: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """Return the cosine similarity of each image to each class's mean over the other images, shape (N, C)."""
    class_sums = segment_sum(embeddings, labels, num_classes)
    logits = embeddings @ F.normalize(class_sums).T
    logits[torch.arange(len(labels)), labels] = F.cosine_similarity(embeddings, class_sums[labels] - embeddings)
    return logits


def compare_classifications(reference: Classification, candidate: Classification) -> dict[str, float]:
    """Return the columns of one table row."""
    reference_metrics = reference.scores.compute()
    candidate_metrics = candidate.scores.compute()
    is_changed = reference.scores.predictions != candidate.scores.predictions
    return {
        "images": len(is_changed),
        "cosine": torch.linalg.vecdot(reference.embeddings, candidate.embeddings).mean().item(),
        "predictions changed (%)": 100 * is_changed.float().mean().item(),
        "fp32 accuracy": reference_metrics.accuracy,
        "accuracy change": candidate_metrics.accuracy - reference_metrics.accuracy,
        "macro-F1 change": candidate_metrics.macro_f1 - reference_metrics.macro_f1,
    }


def main() -> None:
    """Run the benchmark."""
    parser = create_parser(__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--data-root", type=Path, default=Path("data"))
    parser.add_argument("--images", type=int, default=500, help="the most images to take from each dataset")
    parser.add_argument("--backbone", default="vit_b16", help="a backbone or an auxiliary encoder")
    parser.add_argument("--framing", choices=["standard", "whole"], default="standard")
    parser.add_argument("--precision", default="int8")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    reference_encoder = create_encoder(args.backbone, "fp32", args.device)
    candidate_encoder = create_encoder(args.backbone, args.precision, args.device)
    rows = {}
    for dataset_id in args.datasets:
        dataset = load_dataset(dataset_id, args.data_root)
        rows[dataset.name] = compare_classifications(
            reference=classify_sample(reference_encoder, dataset, args.images, args.framing),
            candidate=classify_sample(candidate_encoder, dataset, args.images, args.framing),
        )

    table = pd.DataFrame.from_dict(rows, orient="index")
    image_counts = table["images"]
    weighted_means = table.mul(image_counts, axis="index").sum() / image_counts.sum()
    table.loc["mean, weighted by images"] = weighted_means.to_dict() | {"images": image_counts.sum()}
    print(table.to_markdown(tablefmt="simple", floatfmt=["", ".0f", ".4f", ".1f", ".1f", "+.2f", "+.2f"]))


if __name__ == "__main__":
    main()
