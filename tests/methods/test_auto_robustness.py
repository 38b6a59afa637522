"""`auto` where adapting can do harm, and on images of no listed class. The embeddings resemble CLIP's and DINOv2's."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.data.sampling import UNKNOWN_LABEL
from ltta.labelling.defaults import DEFAULT_UNSURE_THRESHOLD
from ltta.methods.auto import Auto
from ltta.methods.auto.evidence import Reference
from ltta.methods.auto.geometry import Geometry
from ltta.methods.auto.memory import UNLABELLED
from ltta.methods.auto.schedule import schedule_rounds
from ltta.methods.base import Batch, Task
from ltta.testing.synthetic import run_method

EMBED_DIM = 256
CONCEPT_COUNT = 100
MODES = pytest.mark.parametrize("whole_set", [False, True], ids=["online", "whole set"])


class EmbeddingModel:
    """Embeds images and prompts of `CONCEPT_COUNT` concepts, of which the first ones are the listed classes."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)
        self.directions = self.sample_normal(CONCEPT_COUNT)
        self.auxiliary_directions = self.sample_normal(CONCEPT_COUNT)
        self.text_mean, self.modality_gap, self.domain_direction = self.sample_normal(3)

    def sample_normal(self, row_count):
        return torch.randn(row_count, EMBED_DIM, generator=self.generator)

    def make_task(self, num_classes, open_set=False):
        text_embeddings = F.normalize(2 * self.text_mean + self.directions)
        return Task(
            text_embeddings=text_embeddings[:num_classes],
            logit_scale=100.0,
            auxiliary_embed_dim=EMBED_DIM,
            open_set=open_set,
            encode_prompts=lambda _: text_embeddings[CONCEPT_COUNT // 2 :],
        )

    def make_batch(self, concepts, auxiliary_concepts=None, signal=0.35):
        """Embed one image of each concept. The auxiliary encoder groups them by `auxiliary_concepts`."""
        noise = self.sample_normal(len(concepts))
        embeddings = 0.5 * self.text_mean + 1.5 * self.modality_gap + signal * self.directions[concepts] + noise
        auxiliary_directions = self.auxiliary_directions[concepts if auxiliary_concepts is None else auxiliary_concepts]
        auxiliary_embeddings = auxiliary_directions + self.sample_normal(len(concepts))
        # The images of the listed classes share a domain, and those of the background concepts do not.
        domain_offsets = 0.8 * (concepts < CONCEPT_COUNT // 2)[:, None] * self.domain_direction
        embeddings, auxiliary_embeddings = embeddings + domain_offsets, auxiliary_embeddings + domain_offsets
        return Batch(F.normalize(embeddings)[:, None], F.normalize(auxiliary_embeddings))

    def sample_concepts(self, image_count, low, high):
        return torch.randint(low, high, (image_count,), generator=self.generator)


def build_auto(task, whole_set):
    return Auto(task, memory=6000, whole_set=whole_set, follow_runs=True)


def count_correct(logits, labels):
    return int((logits.argmax(1) == labels).sum())


def compute_outlier_probabilities(method, logits):
    return 1 - method.compute_probabilities(logits).sum(1)


@MODES
def test_one_class_with_several_clusters_is_not_split_among_absent_classes(whole_set):
    model = EmbeddingModel()
    labels = torch.zeros(66, dtype=torch.long)
    batch = model.make_batch(labels, auxiliary_concepts=model.sample_concepts(66, 10, 13))
    method = build_auto(model.make_task(3), whole_set)

    assert count_correct(run_method(method, batch), labels) == 66


@MODES
def test_auxiliary_encoder_that_ignores_the_classes_does_no_harm(whole_set):
    model = EmbeddingModel()
    labels = model.sample_concepts(400, 0, 50)
    batch = model.make_batch(labels, auxiliary_concepts=model.sample_concepts(400, 0, 20), signal=0.22)
    method = build_auto(model.make_task(50), whole_set)
    zero_shot_count = count_correct(method.compute_clip_logits(batch), labels)

    assert count_correct(run_method(method, batch), labels) >= zero_shot_count - 4


@MODES
def test_outliers_are_rejected_and_other_images_are_not(whole_set):
    model = EmbeddingModel()
    concepts = model.sample_concepts(300, 0, 10)
    concepts[5::10] = model.sample_concepts(30, 50, CONCEPT_COUNT)
    is_outlier = concepts >= 10
    method = build_auto(model.make_task(10, open_set=True), whole_set)
    closed_set_method = build_auto(model.make_task(10), whole_set)
    batch = model.make_batch(concepts)

    logits = run_method(method, batch)
    run_method(closed_set_method, batch)

    is_rejected = compute_outlier_probabilities(method, logits) > 0.5
    assert is_rejected[is_outlier].sum() >= 25
    assert is_rejected[~is_outlier].sum() <= 5
    assert count_correct(logits[~is_outlier], concepts[~is_outlier]) >= 260
    true_frequencies = concepts[~is_outlier].bincount() / 270
    frequency_error = (method.class_frequencies() - true_frequencies).abs().sum()
    assert frequency_error < (closed_set_method.class_frequencies() - true_frequencies).abs().sum()


@MODES
def test_images_that_match_no_prompt_but_resemble_accepted_images_are_unsure_instead_of_rejected(whole_set):
    model = EmbeddingModel()
    auxiliary_concepts = model.sample_concepts(300, 0, 10)
    concepts = auxiliary_concepts.clone()
    concepts[105::10] = CONCEPT_COUNT - 1
    is_unmatched = concepts != auxiliary_concepts
    batch = model.make_batch(concepts, auxiliary_concepts)
    method = build_auto(model.make_task(10, open_set=True), whole_set)

    logits = run_method(method, batch)

    assert (compute_outlier_probabilities(method, logits) < 0.5).all()
    assert method.compute_probabilities(logits)[is_unmatched].amax(1).median() < DEFAULT_UNSURE_THRESHOLD


@pytest.mark.parametrize(
    ("class_sizes", "signal", "expected_round_count", "expected_weights"),
    [
        ([150, 30, 10, 10], 0.35, 7, (1, 1)),
        ([100] * 4, 0.35, 7, (1, 1)),
        ([360, 20, 10, 10], 0.35, 7, (1, 0.2)),
        ([360, 20, 10, 10], 0, 7, (1, 1)),
        ([250] * 4, 0.35, 10, (1.5, 1)),
    ],
    ids=["small", "balanced", "long-tailed", "zero-shot is uncertain", "large"],
)
def test_schedule_corrects_the_gate_only_on_large_sets(class_sizes, signal, expected_round_count, expected_weights):
    model = EmbeddingModel()
    text_embeddings = model.make_task(4).text_embeddings
    labels = torch.arange(4).repeat_interleave(torch.tensor(class_sizes))
    embeddings = model.make_batch(labels, signal=signal).views[:, 0]
    logits = 100 * signal * embeddings @ text_embeddings.T
    reference = Reference(
        Geometry([embeddings], logits),
        zero_shot_logits=logits,
        text_embeddings=text_embeddings,
        true_labels=torch.full_like(labels, UNLABELLED),
    )

    rounds = schedule_rounds(reference, refine=True)

    assert len(rounds) == expected_round_count
    assert (rounds[-1].soft_label_weight, rounds[-1].frequency_weight) == pytest.approx(expected_weights)


def test_closed_set_task_rejects_nothing():
    model = EmbeddingModel()
    method = build_auto(model.make_task(10), whole_set=True)

    logits = run_method(method, model.make_batch(model.sample_concepts(60, 0, CONCEPT_COUNT)))

    assert_close(method.compute_probabilities(logits).sum(1), torch.ones(60))


def test_rejected_examples_raise_the_outlier_probability_of_similar_images():
    model = EmbeddingModel()
    method = build_auto(model.make_task(10, open_set=True), whole_set=True)
    # Concept 20 is neither a class nor a background concept.
    batch = model.make_batch(torch.cat([model.sample_concepts(200, 0, 10), torch.full((20,), 20)]))
    before = compute_outlier_probabilities(method, run_method(method, batch))

    method.add_labelled_examples(batch.select(slice(200, 205)), torch.full((5,), UNKNOWN_LABEL))

    after = compute_outlier_probabilities(method, method.predict_fitted(batch))
    assert (after[200:205] > 0.999).all()
    assert after[205:].mean() > max(0.5, before[205:].mean())
    assert (after[:200] < 0.5).all()


@pytest.mark.parametrize("num_classes", [2, 4, 10])
def test_examples_teach_classes_whose_names_are_meaningless(num_classes):
    model = EmbeddingModel()
    method = build_auto(model.make_task(num_classes), whole_set=True)
    labels = model.sample_concepts(80, 0, num_classes)
    example_labels = torch.arange(num_classes).repeat(3)
    method.add_labelled_examples(model.make_batch(20 + example_labels), example_labels)

    assert count_correct(run_method(method, model.make_batch(20 + labels)), labels) >= 76


@settings(max_examples=25, deadline=None)
@given(
    image_count=st.integers(1, 14),
    num_classes=st.integers(2, 12),
    whole_set=st.booleans(),
    has_text_encoder=st.booleans(),
    are_copies=st.booleans(),
)
def test_probabilities_are_valid_for_tiny_sets(image_count, num_classes, whole_set, has_text_encoder, are_copies):
    model = EmbeddingModel()
    task = model.make_task(num_classes, open_set=True)
    method = build_auto(task if has_text_encoder else replace(task, encode_prompts=None), whole_set)
    batch = model.make_batch(model.sample_concepts(image_count, 0, CONCEPT_COUNT))
    if are_copies:
        batch = batch.select(torch.zeros(image_count, dtype=torch.long))

    logits = run_method(method, batch)

    assert logits.isfinite().all()
    assert (method.compute_probabilities(logits).sum(1) <= 1 + 1e-5).all()
