"""The distribution of problems that the network is trained on. Perturbations widen it beyond the datasets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from episodes import Episode, Scenario, sample_episode
from pools import Pool
from torch import Tensor
from torch.nn import functional as F

from ltta.data.sampling import UNKNOWN_LABEL
from ltta.methods.auto.evidence import ImageEvidence, Reference
from ltta.methods.auto.example_bonus import ExampleBonus
from ltta.methods.auto.geometry import Geometry
from ltta.methods.auto.memory import OUTLIER, UNLABELLED
from ltta.methods.auto.outliers import Background, OutlierReference

MAX_QUERY_COUNT = 200


@dataclass(frozen=True, kw_only=True)
class Problem:
    """A memory bank, and the M images that are scored: its own, or new ones.

    Attributes:
        datasets: The datasets that the images come from.
        reference: The memory bank.
        outlier_reference: None for a closed-set problem.
        queries: The evidence of the new images, or None if the memory bank's images are scored.
        labels: The class of each scored image, or `UNKNOWN_LABEL`, shape (M,).
        is_scored: False for the labelled examples, shape (M,).
        refine: See `fit_rounds`.
    """

    datasets: frozenset[str]
    reference: Reference
    outlier_reference: OutlierReference | None
    queries: list[ImageEvidence] | None
    labels: Tensor
    is_scored: Tensor
    refine: bool

    @property
    def has_most_classes(self) -> bool:
        """Whether the scored images are enough to cover, and do cover, most of the listed classes."""
        labels = self.labels[self.labels != UNKNOWN_LABEL]
        num_classes = self.reference.num_classes
        expected_count = num_classes * (1 - (1 - 1 / num_classes) ** len(labels))
        return len(labels) > 30 and len(labels.unique()) > 0.6 * expected_count

    @property
    def evidence(self) -> list[ImageEvidence]:
        """The evidence of the scored images."""
        return self.queries or self.reference.evidence


def create_problem(
    pool: Pool,
    episode: Episode,
    *,
    memory_size: int,
    query_count: int = MAX_QUERY_COUNT,
    open_set: bool = False,
    has_auxiliary_encoder: bool = True,
    true_labels: Tensor | None = None,
    refine: bool = True,
) -> Problem:
    """Store the first `memory_size` images of `episode`. The next ones, if there are any, are the queries."""
    memory_rows = slice(memory_size)
    query_rows = slice(memory_size, memory_size + query_count)
    embeddings = [episode.embeddings, episode.auxiliary_embeddings] if has_auxiliary_encoder else [episode.embeddings]
    zero_shot_logits = pool.logit_scale * episode.embeddings @ episode.text_embeddings.T
    if true_labels is None:
        true_labels = torch.full_like(episode.labels[memory_rows], UNLABELLED)
    geometry = Geometry([values[memory_rows] for values in embeddings], zero_shot_logits[memory_rows])
    joint_embeddings = torch.cat(embeddings, dim=1)
    example_bonus = ExampleBonus(joint_embeddings[memory_rows], zero_shot_logits[memory_rows], true_labels)
    zero_shot_logits = example_bonus.add_to_logits(joint_embeddings, zero_shot_logits)
    reference = Reference(
        geometry,
        zero_shot_logits=zero_shot_logits[memory_rows],
        text_embeddings=episode.text_embeddings,
        true_labels=true_labels,
    )
    query_logits = zero_shot_logits[query_rows]
    queries = (
        reference.measure([values[query_rows] for values in embeddings], query_logits) if len(query_logits) else None
    )
    labels = episode.labels[query_rows if queries else memory_rows]
    background = Background(pool.concept_embeddings, episode.text_embeddings, pool.logit_scale)
    return Problem(
        datasets=episode.datasets,
        reference=reference,
        outlier_reference=OutlierReference(reference, background) if open_set else None,
        queries=queries,
        labels=labels,
        is_scored=torch.ones_like(labels, dtype=torch.bool) if queries else true_labels == UNLABELLED,
        refine=refine,
    )


def sample_problem(pools: Sequence[Pool], rng: np.random.Generator) -> Problem:
    """Sample a dataset, a backbone, perturbations, a scenario, labelled examples and the size of the memory bank."""
    # A stronger backbone leaves less to learn.
    pool_weights = {index: 2 if pool.backbone == "vit_b16" else 1 for index, pool in enumerate(pools)}
    pool = _perturb_pool(pools[_choose(rng, pool_weights)], rng)
    open_set = bool(rng.random() < 0.45)
    scenario = Scenario(
        listed=_choose(rng, {"pool": 5, "dataset": 1, "random": 2, "similar": 1}),
        occurring=_choose(rng, {"all": 7, "one": 0.7, "two": 0.7, "tenth": 0.6, "some": 1}),
        imbalance=_choose(rng, {1: 1, 3: 1, 10: 3, 20: 1, 100: 1}),
        max_images=_choose(rng, {None: 12, _sample_log_uniform(rng, 8, 400): 8, _sample_log_uniform(rng, 1, 8): 1}),
        order=_choose(rng, {"shuffled": 16, "by_class": 3, "dirichlet:0.1": 1}),
        outliers=_choose(rng, {"none": 3, "unrelated": 4, "held_out": 3}) if open_set else "none",
        outlier_share=_choose(rng, {_sample_log_uniform(rng, 20, 400) / 1000: 9, rng.uniform(0.4, 0.9): 1}),
    )
    episode = sample_episode(pool, pools, scenario, rng)

    image_count = len(episode.labels)
    is_shuffled = scenario.order == "shuffled"
    is_whole_set = is_shuffled and rng.random() < 0.5
    memory_size = image_count if is_whole_set else max(1, int(image_count * rng.uniform(0.03, 0.85)))
    true_labels = None
    if rng.random() < 0.25:
        episode, true_labels = _sample_examples(pool, episode, memory_size, rng)
    if open_set and rng.random() < 0.1:
        pool = replace(pool, concept_embeddings=pool.concept_embeddings[:0])
    return create_problem(
        pool,
        episode,
        memory_size=memory_size,
        # In a stream that changes, only the images until the next fit are comparable with online use.
        query_count=MAX_QUERY_COUNT if is_shuffled else max(8, int(0.15 * memory_size)),
        open_set=open_set,
        has_auxiliary_encoder=bool(rng.random() < 0.85),
        true_labels=true_labels,
        refine=bool(rng.random() < 0.3),
    )


def _choose(rng: np.random.Generator, weights_by_value: dict[Any, float]) -> Any:
    weights = np.array(list(weights_by_value.values()))
    return list(weights_by_value)[rng.choice(len(weights), p=weights / weights.sum())]


def _sample_log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def _perturb_pool(pool: Pool, rng: np.random.Generator) -> Pool:
    if rng.random() < 0.12:
        pool = _merge_classes(pool, rng)
    if rng.random() < 0.25:
        # Worse prompts.
        noise = rng.uniform(0.05, 0.35) * _sample_text_directions(pool, len(pool.text_embeddings), rng)
        pool = replace(pool, text_embeddings=F.normalize(pool.text_embeddings + noise))
    if rng.random() < 0.2:
        # An auxiliary encoder that groups images by something else than their class.
        nuisance = rng.uniform(0.7, 2.5) * pool.auxiliary_embeddings[rng.permutation(len(pool.labels))]
        pool = replace(pool, auxiliary_embeddings=F.normalize(pool.auxiliary_embeddings + nuisance))
    return pool


def _merge_classes(pool: Pool, rng: np.random.Generator) -> Pool:
    """Merge classes with similar prompts, so that one class consists of several clusters of images."""
    classes, labels = pool.labels.unique(return_inverse=True)
    text_embeddings = pool.text_embeddings[classes]
    directions = F.normalize(text_embeddings - text_embeddings.mean(0))
    centers = rng.permutation(len(classes))[: rng.integers(2, len(classes) // 2 + 1)]
    groups = (directions @ directions[centers].T).argmax(1)
    merged_text_embeddings = F.normalize(F.one_hot(groups, len(centers)).float().T @ text_embeddings)
    return replace(pool, labels=groups[labels], text_embeddings=merged_text_embeddings)


def _sample_text_directions(pool: Pool, count: int, rng: np.random.Generator) -> Tensor:
    """Return random unit vectors in the span of the differences between prompts, shape (count, D_0)."""
    concepts = pool.concept_embeddings
    coefficients = concepts.new_tensor(rng.standard_normal((count, len(concepts))))
    return F.normalize(coefficients @ (concepts - concepts.mean(0)))


def _sample_examples(
    pool: Pool, episode: Episode, memory_size: int, rng: np.random.Generator
) -> tuple[Episode, Tensor]:
    """Label some stored images. Return the episode, whose class names may become meaningless, and the true labels."""
    labels = episode.labels[:memory_size].cpu().numpy()
    shuffled_indices = rng.permutation(memory_size)
    example_count = _sample_log_uniform(rng, 1, max(2, memory_size // 2))
    kind = _choose(rng, {"random": 3, "corrections": 3, "per_class": 2, "meaningless_names": 2})
    if kind == "random":
        example_indices = shuffled_indices[:example_count]
    elif kind == "corrections":
        zero_shot_labels = (episode.embeddings[:memory_size] @ episode.text_embeddings.T).argmax(1).cpu().numpy()
        is_error = zero_shot_labels != labels
        example_indices = shuffled_indices[is_error[shuffled_indices]][: min(example_count, 1 + is_error.sum() // 3)]
    else:
        shot_count = _choose(rng, {1: 3, 2: 1, 4: 1})
        example_indices = np.concatenate(
            [shuffled_indices[labels[shuffled_indices] == label][:shot_count] for label in np.unique(labels)]
        )

    if kind == "meaningless_names":
        text_embeddings = episode.text_embeddings
        noise = _sample_text_directions(pool, len(text_embeddings), rng)
        random_embeddings = F.normalize(pool.concept_embeddings.mean(0) + rng.uniform(0.1, 0.5) * noise)
        is_replaced = text_embeddings.new_tensor(rng.random((len(noise), 1)) < _choose(rng, {0.3: 1, 1: 1}))
        episode = replace(episode, text_embeddings=text_embeddings.lerp(random_embeddings, is_replaced))

    true_labels = np.full(memory_size, UNLABELLED)
    true_labels[example_indices] = np.where(labels == UNKNOWN_LABEL, OUTLIER, labels)[example_indices]
    return episode, episode.labels.new_tensor(true_labels)
