"""Sampling a classification problem, an episode, from a pool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from pools import Pool
from torch import Tensor

from ltta.data.sampling import UNKNOWN_LABEL, sample_stream_indices

# Datasets of one domain share content, so one is not a source of outliers for another.
DOMAINS = {
    "aid": "aerial",
    "eurosat": "aerial",
    "caltech101": "objects",
    "cifar100": "objects",
    "imagenet_sample": "objects",
    "office_webcam": "objects",
    "flowers102": "plants",
    "plantdoc": "plants",
}
HELD_OUT_CLASS_FRACTION = 0.2
# The standard deviation of the log-normal factor that perturbs the ranking of the classes by size.
RANKING_NOISE = 0.5


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """A type of episode.

    Attributes:
        listed: The classes that the method chooses from: those of the `pool`, all of the `dataset`, a `random`
            subset, or a subset with `similar` prompts.
        occurring: How many of them have images. `some` is a random number.
        imbalance: The target ratio of the largest class size to the smallest.
        max_images: The maximum number of images of listed classes.
        order: An order of `sample_stream_indices`.
        outliers: The source of images of no listed class: an `unrelated` dataset, or `held_out` classes.
        outlier_share: Their share of the episode.
    """

    listed: Literal["pool", "dataset", "random", "similar"] = "pool"
    occurring: Literal["all", "one", "two", "tenth", "some"] = "all"
    imbalance: float = 10
    max_images: int | None = None
    order: str = "shuffled"
    outliers: Literal["none", "unrelated", "held_out"] = "none"
    outlier_share: float = 0.1


@dataclass(frozen=True, kw_only=True)
class Episode:
    """A stream of N images, and C listed classes.

    Attributes:
        datasets: The datasets that the images come from.
        labels: Indices into `text_embeddings`, or `UNKNOWN_LABEL`, shape (N,).
        embeddings: Shape (N, D_0).
        auxiliary_embeddings: Shape (N, D_1).
        text_embeddings: Shape (C, D_0).
    """

    datasets: frozenset[str]
    labels: Tensor
    embeddings: Tensor
    auxiliary_embeddings: Tensor
    text_embeddings: Tensor


def sample_episode(pool: Pool, all_pools: Sequence[Pool], scenario: Scenario, rng: np.random.Generator) -> Episode:
    """Sample an episode of `pool`. Unrelated outliers come from one of `all_pools`."""
    labels = pool.labels.cpu().numpy()
    listed_classes = _sample_listed_classes(pool, np.unique(labels), scenario, rng)
    indices = _sample_stream(labels, listed_classes, scenario, rng)
    new_labels = np.full(len(pool.text_embeddings), UNKNOWN_LABEL)
    new_labels[listed_classes] = np.arange(len(listed_classes))
    episode = Episode(
        datasets=frozenset({pool.dataset}),
        labels=pool.labels.new_tensor(new_labels[labels[indices]]),
        embeddings=pool.embeddings[indices],
        auxiliary_embeddings=pool.auxiliary_embeddings[indices],
        text_embeddings=pool.text_embeddings[listed_classes],
    )
    if scenario.outliers == "none":
        return episode

    if scenario.outliers == "held_out":
        source, candidate_indices = pool, np.flatnonzero(new_labels[labels] == UNKNOWN_LABEL)
    else:
        source, candidate_indices = _sample_unrelated_images(pool, all_pools, rng)
    outlier_count = max(1, round(len(indices) * scenario.outlier_share / (1 - scenario.outlier_share)))
    return _insert_outliers(episode, source, rng.permutation(candidate_indices)[:outlier_count], rng)


def _sample_listed_classes(
    pool: Pool, pool_classes: np.ndarray, scenario: Scenario, rng: np.random.Generator
) -> np.ndarray:
    subset_size = int(np.exp(rng.uniform(np.log(2), np.log(len(pool_classes) + 1))))
    match scenario.listed:
        case "pool":
            classes = pool_classes
        case "dataset":
            classes = np.arange(len(pool.text_embeddings))
        case "random":
            classes = rng.permutation(pool_classes)[:subset_size]
        case "similar":
            similarities = pool.text_embeddings[pool_classes] @ pool.text_embeddings[rng.choice(pool_classes)]
            classes = pool_classes[similarities.topk(subset_size).indices.cpu().numpy()]
    if scenario.outliers == "held_out" and np.isin(pool_classes, classes).all() and len(pool_classes) > 2:
        held_out_count = max(1, int(HELD_OUT_CLASS_FRACTION * len(pool_classes)))
        return np.setdiff1d(classes, rng.permutation(pool_classes)[:held_out_count])
    return classes


def _sample_stream(
    labels: np.ndarray, listed_classes: np.ndarray, scenario: Scenario, rng: np.random.Generator
) -> np.ndarray:
    """Return indices into `labels`. Classes with more images in the pool tend to be the head classes."""
    available_classes = np.intersect1d(listed_classes, labels)
    class_count = {
        "all": len(available_classes),
        "one": 1,
        "two": 2,
        "tenth": max(1, round(len(listed_classes) / 10)),
        "some": rng.integers(1, len(available_classes) + 1),
    }[scenario.occurring]
    classes = rng.permutation(available_classes)[:class_count]
    perturbed_sizes = np.bincount(labels)[classes] * rng.lognormal(sigma=RANKING_NOISE, size=len(classes))
    ranks = np.full(labels.max() + 1, UNKNOWN_LABEL)
    ranks[classes[np.argsort(-perturbed_sizes)]] = np.arange(len(classes))

    candidate_indices = np.flatnonzero(ranks[labels] != UNKNOWN_LABEL)
    stream_indices = sample_stream_indices(
        ranks[labels[candidate_indices]],
        num_classes=max(2, len(classes)),
        imbalance=scenario.imbalance,
        seed=int(rng.integers(2**31)),
        order=scenario.order,
    )
    positions = np.sort(rng.permutation(len(stream_indices))[: scenario.max_images])
    return candidate_indices[stream_indices[positions]]


def _sample_unrelated_images(
    pool: Pool, all_pools: Sequence[Pool], rng: np.random.Generator
) -> tuple[Pool, np.ndarray]:
    """Return a pool of another domain, and its images whose class name shares no word with a class of `pool`."""
    sources = [
        source
        for source in all_pools
        if source.backbone == pool.backbone
        and DOMAINS.get(source.dataset, source.dataset) != DOMAINS.get(pool.dataset, pool.dataset)
    ]
    source = sources[rng.integers(len(sources))]
    listed_words = _split_words(" ".join(pool.class_names))
    is_unrelated = np.array([listed_words.isdisjoint(_split_words(name)) for name in source.class_names])
    return source, np.flatnonzero(is_unrelated[source.labels.cpu().numpy()])


def _split_words(text: str) -> set[str]:
    return set(re.findall("[a-z]{3,}", text.lower()))


def _insert_outliers(episode: Episode, source: Pool, indices: np.ndarray, rng: np.random.Generator) -> Episode:
    """Insert the images `indices` of `source` at random positions."""
    image_count = len(episode.labels)
    order = np.argsort(np.concatenate([np.arange(image_count), rng.uniform(0, image_count, len(indices))]))
    return replace(
        episode,
        datasets=episode.datasets | {source.dataset},
        labels=torch.cat([episode.labels, episode.labels.new_full((len(indices),), UNKNOWN_LABEL)])[order],
        embeddings=torch.cat([episode.embeddings, source.embeddings[indices]])[order],
        auxiliary_embeddings=torch.cat([episode.auxiliary_embeddings, source.auxiliary_embeddings[indices]])[order],
    )
