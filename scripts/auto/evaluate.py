"""Score `auto` and its rivals on episodes from the pools of embed.py, and write one CSV row per episode and method.

    python scripts/auto/evaluate.py SUITE --pools pools --networks networks/full --out results/NAME.csv

With `--networks`, `auto` uses the network that was trained without the episode's dataset. summarize.py prints tables.
"""

import argparse
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from episodes import Episode, Scenario, sample_episode
from pools import Pool, load_pools
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from ltta.callbacks.stream_metrics import CalibrationError, MacroF1
from ltta.callbacks.unknown_detection import compute_detection_metrics
from ltta.data.sampling import UNKNOWN_LABEL
from ltta.labelling.defaults import DEFAULT_UNSURE_THRESHOLD, REJECTION_THRESHOLD
from ltta.methods.auto import Auto
from ltta.methods.auto.network import load_network
from ltta.methods.base import Batch, Task
from ltta.settings.method import load_method_settings
from ltta.testing.synthetic import run_method

SUITES = {
    "main": {"imbalance 10": Scenario()},
    "harm": {
        f"{occurring}, {max_images or 'all'} images": Scenario(occurring=occurring, max_images=max_images)
        for occurring, max_images in [
            *product(["one", "two", "tenth"], [20, None]),
            *product(["all"], [20, 50, 150]),
        ]
    }
    | {"similar classes": Scenario(listed="similar")},
    "streams": {
        "balanced pool": Scenario(imbalance=1),
        "imbalance 100": Scenario(imbalance=100),
        "sorted by class": Scenario(order="by_class"),
        "dirichlet:0.1": Scenario(order="dirichlet:0.1"),
        "shift:0.5": Scenario(order="shift:0.5"),
    },
    # For pools of a few thousand images.
    "long": {f"imbalance {imbalance}": Scenario(imbalance=imbalance) for imbalance in (10, 100)},
    "outliers": {
        "no outliers": Scenario(),
        "unrelated": Scenario(outliers="unrelated"),
        "held out": Scenario(outliers="held_out", outlier_share=0.2),
    },
}

# A name is a method, followed by any of these modifiers, joined by "+".
MODIFIERS: dict[str, dict[str, Any]] = {
    "whole": {"whole_set": True},
    "clip": {"partner": "none"},
    "dino": {"partner": "dinov2_s"},
    "estimated": {"marginal": "estimated"},
    "open": {},  # the task is open-set, and a rejected image of a listed class is an error
    "examples": {},  # `auto` has one labelled example of each class, from the pool's images outside the episode
    "joint": {},  # a method without an auxiliary encoder receives the concatenation of both embeddings
}


def build_inputs(pool: Pool, episode: Episode, modifiers: list[str], has_partner: bool) -> tuple[Task, Batch]:
    """Return the task and the stream."""
    task = Task(
        text_embeddings=episode.text_embeddings,
        logit_scale=pool.logit_scale,
        auxiliary_embed_dim=episode.auxiliary_embeddings.shape[1] if has_partner else 0,
        open_set="open" in modifiers,
        encode_prompts=lambda _: pool.concept_embeddings,
    )
    if "joint" not in modifiers:
        return task, Batch(episode.embeddings[:, None], episode.auxiliary_embeddings if has_partner else None)
    # The padding and the scale leave the zero-shot logits unchanged.
    embeddings = F.normalize(torch.cat([episode.embeddings, episode.auxiliary_embeddings], dim=1))
    text_embeddings = F.pad(episode.text_embeddings, (0, episode.auxiliary_embeddings.shape[1]))
    task = replace(task, text_embeddings=text_embeddings, logit_scale=2**0.5 * pool.logit_scale)
    return task, Batch(embeddings[:, None])


def select_examples(pool: Pool, episode: Episode) -> tuple[Batch, Tensor]:
    """Return the first image of each listed class that is not in the episode, if there is one, and its label."""
    is_unused = ~(pool.embeddings[:, None, :8] == episode.embeddings[:, :8]).all(2).any(1)
    has_class = (pool.text_embeddings[pool.labels, None, :8] == episode.text_embeddings[:, :8]).all(2)
    is_available, indices = (has_class & is_unused[:, None]).byte().max(0)
    indices = indices[is_available.bool()]
    return Batch(pool.embeddings[indices, None], pool.auxiliary_embeddings[indices]), is_available.nonzero()[:, 0]


def predict_probabilities(name: str, pool: Pool, episode: Episode, network_directory: Path | None) -> Tensor:
    """Run the method that `name` describes, and return shape (N, C)."""
    method_name, *modifiers = name.split("+")
    overrides = {key: value for modifier in modifiers for key, value in MODIFIERS[modifier].items()}
    if method_name == "onzeta":
        overrides["stream_length"] = len(episode.labels)
    settings = load_method_settings(method_name, **overrides)
    task, stream = build_inputs(pool, episode, modifiers, has_partner=settings.partner != "none")
    method = settings.build(task)
    if isinstance(method, Auto) and network_directory is not None:
        method.network = load_network(network_directory / f"{pool.dataset}.safetensors")
    if isinstance(method, Auto) and "examples" in modifiers:
        method.add_labelled_examples(*select_examples(pool, episode))
    return method.compute_probabilities(run_method(method, stream)).float()


def compute_macro_f1(predictions: Tensor, labels: Tensor, num_classes: int) -> Tensor:
    """Return the macro-F1 of the listed classes. The prediction `num_classes` is a rejection, which is not a class."""
    metric = MacroF1(num_classes + 1)
    metric.update(predictions, labels)
    metric.occurrence_counts[num_classes] = 0
    return metric.compute()


def sample_outcomes(confidences: Tensor) -> Tensor:
    """Return whether each prediction is correct, if its confidence is its probability of being correct."""
    return torch.rand(len(confidences), generator=torch.Generator().manual_seed(len(confidences))) < confidences


def compute_scores(probabilities: Tensor, labels: Tensor, is_open_set: bool = False) -> dict[str, float | None]:
    """Return the metrics in percent. A rejected image of a listed class is an error."""
    num_classes = probabilities.shape[1]
    is_known = labels != UNKNOWN_LABEL
    confidences, classes = probabilities.max(1)
    is_rejected = 1 - probabilities.sum(1) > REJECTION_THRESHOLD
    predictions = torch.where(is_rejected, num_classes, classes)[is_known]
    is_correct = predictions == labels[is_known]
    is_unsure = confidences[is_known] < DEFAULT_UNSURE_THRESHOLD
    fractions = {
        "accuracy": is_correct.float().mean(),
        "macro_f1": compute_macro_f1(predictions, labels[is_known], num_classes),
        "calibration_error": CalibrationError()(confidences[is_known], is_correct),
        # What perfectly calibrated confidences would score on this many images.
        "calibration_noise": CalibrationError()(confidences[is_known], sample_outcomes(confidences[is_known])),
        "unsure": is_unsure.float().mean(),
        "unsure_errors": (is_unsure & ~is_correct).float().mean(),
        "rejected_known": is_rejected[is_known].float().mean(),
        "rejected_outliers": is_rejected[~is_known].float().mean(),
    }
    scores: dict[str, float | None] = {name: 100 * float(value) for name, value in fractions.items()}
    detection_scores = probabilities.sum(1) if is_open_set else confidences
    return scores | {"auroc": compute_detection_metrics(detection_scores, is_known).auroc}


def main() -> None:
    """Run a suite."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--pools", type=Path, required=True, help="the output directory of embed.py")
    parser.add_argument("--out", type=Path, required=True, help="the CSV file to write")
    parser.add_argument("--networks", type=Path, help="one ablation's directory from train.py")
    parser.add_argument("--methods", nargs="+", default=["auto", "auto+whole"], help=f"modifiers: {list(MODIFIERS)}")
    parser.add_argument("--only", default="*", help="a pattern of DATASET-BACKBONE")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()

    pools = load_pools(args.pools, torch.device("cpu"))
    selected_pools = [pool for pool in pools if fnmatchcase(f"{pool.dataset}-{pool.backbone}", args.only)]
    variant = "packaged" if args.networks is None else args.networks.name
    rows = []
    cases = list(product(selected_pools, SUITES[args.suite].items(), range(args.seeds)))
    for pool, (scenario_name, scenario), seed in tqdm(cases, disable=None):
        episode = sample_episode(pool, pools, scenario, np.random.default_rng([seed, *pool.dataset.encode()]))
        keys = {"suite": args.suite, "scenario": scenario_name, "dataset": pool.dataset, "backbone": pool.backbone}
        keys |= {"seed": seed, "images": len(episode.labels), "variant": variant}
        baseline = compute_scores(predict_probabilities("zero_shot", pool, episode, None), episode.labels)
        keys |= {f"zero_shot_{metric}": value for metric, value in baseline.items()}
        for name in args.methods:
            probabilities = predict_probabilities(name, pool, episode, args.networks)
            rows.append(keys | {"method": name} | compute_scores(probabilities, episode.labels, "+open" in name))

    args.out.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(rows).to_csv(args.out, index=False)


if __name__ == "__main__":
    main()
