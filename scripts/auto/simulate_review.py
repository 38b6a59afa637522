"""Compare "Review next" with random questions, with a simulated reviewer who always gives the true class.

python scripts/auto/simulate_review.py --pools pools --backbone siglip2_b16

The scores are macro-F1 in percent over all images of a pool, in which an answered image is right.
"""

import argparse
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pools import Pool, load_pools
from sklearn.metrics import f1_score

from ltta import Embeddings, Task, create_method
from ltta.data.class_names import NONE_LABEL
from ltta.labelling.inputs import create_embedding_source
from ltta.labelling.predictor import Predictor
from ltta.reviewing.selection import select_queries
from ltta.reviewing.similarity import compute_features
from ltta.reviewing.snapshot import NO_LABEL, Predictions

# The page asks for this many images at a time.
BATCH_SIZE = 5
SELECTED_ANSWER_COUNT = 50
RANDOM_ANSWER_COUNT = 100
CHUNK_SIZE = 4096


class SimulatedReview:
    """The open-set labeller with `auto` on one dataset, which has seen all images and no answer."""

    def __init__(self, pool: Pool) -> None:
        task = Task(
            text_embeddings=pool.text_embeddings,
            logit_scale=pool.logit_scale,
            auxiliary_embed_dim=pool.auxiliary_embeddings.shape[1],
            open_set=True,
            encode_prompts=lambda _: pool.concept_embeddings,
        )
        # Indices serve as names, because a dataset may list one name twice.
        self._class_names = [str(index) for index in range(len(task.text_embeddings))]
        self._predictor = Predictor(create_method("auto", task), self._class_names, CHUNK_SIZE, open_set=True)
        self._source = create_embedding_source(
            Embeddings(pool.embeddings, pool.auxiliary_embeddings),
            embed_dim=task.text_embeddings.shape[1],
            auxiliary_embed_dim=task.auxiliary_embed_dim,
            device=torch.device("cpu"),
        )
        self.true_labels = pool.labels.numpy()
        self.user_labels = np.full(len(self.true_labels), NO_LABEL)
        self.features = compute_features(self._source)
        self.predictions = self._predict(learn=True)

    def answer(self, indices: Sequence[int]) -> None:
        """Give the true classes of some images, and label the others again."""
        self.user_labels[indices] = self.true_labels[indices]
        names = {self._source.digests[index]: self._class_names[self.true_labels[index]] for index in indices}
        self._predictor.add_examples(self._source, names)
        self.predictions = self._predict(learn=False)

    def compute_macro_f1(self) -> float:
        """Return the score over the classes that occur."""
        labels = np.where(self.user_labels == NO_LABEL, self.predictions.label_indices[:, 0], self.user_labels)
        return 100 * f1_score(self.true_labels, labels, labels=np.unique(self.true_labels), average="macro")

    def _predict(self, *, learn: bool) -> Predictions:
        labels = self._predictor.predict_transductive(self._source, learn=learn)
        return Predictions.from_labels(labels, [*self._class_names, NONE_LABEL])


def select_next(review: SimulatedReview) -> list[int]:
    """Return the next batch of "Review next"."""
    is_excluded = np.zeros(len(review.true_labels), dtype=bool)
    return select_queries(review.features, review.predictions, review.user_labels, is_excluded, BATCH_SIZE)


def select_least_confident(review: SimulatedReview) -> list[int]:
    """Return the next batch of a reviewer who sorts by confidence."""
    confidences = np.where(review.user_labels == NO_LABEL, review.predictions.probabilities[:, 0], np.inf)
    return confidences.argsort()[:BATCH_SIZE].tolist()


def compute_curve(review: SimulatedReview, select: Callable[[SimulatedReview], list[int]]) -> dict[int, float]:
    """Return the score by the number of answers."""
    scores = {0: review.compute_macro_f1()}
    for answer_count in range(BATCH_SIZE, SELECTED_ANSWER_COUNT + 1, BATCH_SIZE):
        review.answer(select(review))
        scores[answer_count] = review.compute_macro_f1()
    return scores


def score_random_answers(review: SimulatedReview, seed: int) -> float:
    """Return the score after `RANDOM_ANSWER_COUNT` answers."""
    review.answer(np.random.default_rng(seed).permutation(len(review.true_labels))[:RANDOM_ANSWER_COUNT].tolist())
    return review.compute_macro_f1()


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", type=Path, required=True, help="the directory that embed.py wrote")
    parser.add_argument("--backbone", default="siglip2_b16")
    parser.add_argument("--seeds", type=int, default=10, help="the number of random samples per dataset")
    args = parser.parse_args()

    rows = {}
    curves = {}
    for pool in load_pools(args.pools, torch.device("cpu")):
        if pool.backbone != args.backbone:
            continue
        review = SimulatedReview(pool)
        curves[pool.dataset] = compute_curve(deepcopy(review), select_next)
        rows[pool.dataset] = {
            "no answers": review.compute_macro_f1(),
            "100 random": np.mean([score_random_answers(deepcopy(review), seed) for seed in range(args.seeds)]),
            "50 least confident": compute_curve(deepcopy(review), select_least_confident)[SELECTED_ANSWER_COUNT],
            "50 by Review next": curves[pool.dataset][SELECTED_ANSWER_COUNT],
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    print(table.to_markdown(floatfmt=".1f"))
    mean_curve = pd.DataFrame(curves).mean(axis=1)
    print("Mean by number of answers:", ", ".join(f"{count}: {score:.1f}" for count, score in mean_curve.items()))


if __name__ == "__main__":
    main()
