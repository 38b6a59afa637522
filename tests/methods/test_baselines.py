"""Tests of the embedding-based baselines: closed forms against reference computations, and official quirks."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.errors import UserError
from ltta.methods.base import Batch, Task
from ltta.methods.components.cache import PriorityCache
from ltta.methods.components.entropy import compute_affinity, entropy, normalize_entropy
from ltta.methods.components.gaussian import invert_covariance
from ltta.settings.method import load_method_settings
from ltta.testing.synthetic import run_method

from helpers.synthetic import make_synthetic_stream


def build_method(name, task, **overrides):
    return load_method_settings(name, **overrides).build(task)


def make_orthogonal_task(num_classes=3):
    """Return a task whose text embeddings are the first axes of a 3-dimensional space."""
    return Task(text_embeddings=torch.eye(3)[:num_classes], logit_scale=100.0)


@given(st.lists(st.integers(0, 20), max_size=15))
def test_priority_cache_keeps_lowest_scores(scores):
    cache = PriorityCache(num_classes=2, capacity=3, embed_dim=1)

    for score in scores:
        cache.try_insert(label=1, embedding=torch.tensor([score]), score=score)

    assert sorted(cache.get_entries(1)[:, 0].tolist()) == sorted(scores)[:3]
    assert not cache.filled[0].any()


def test_normalize_entropy_divides_nats_by_bits():
    max_entropy = entropy(torch.zeros(50)).item()

    assert normalize_entropy(max_entropy, num_classes=50) == pytest.approx(math.log(2))


def test_invert_covariance_inverts_positive_definite_matrix():
    actual = invert_covariance(torch.tensor([[4.0, 2], [2, 2]]))

    assert_close(actual, torch.tensor([[0.5, -0.5], [-0.5, 1]]))


def test_invert_covariance_returns_pseudo_inverse_when_singular():
    actual = invert_covariance(torch.tensor([[4.0, 0], [0, 0]]))

    assert_close(actual, torch.tensor([[0.25, 0], [0, 0]]))


def test_tda_matches_inserted_image_with_itself():
    method = build_method("tda", make_orthogonal_task(), alpha=2)

    actual = method.step(Batch(torch.tensor([[[1.0, 0, 0]]])))

    assert_close(actual, torch.tensor([[102.0, 0, 0]]))


def test_dpe_closed_form_step_matches_autograd_and_adamw():
    task, embeddings = make_synthetic_stream(num_views=1)
    method = build_method("dpe", task)
    run_method(method, embeddings[:30])
    embedding = embeddings[30, 0]
    batch = Batch(embedding[None, None])
    method.observe(batch)

    cached_classes = method.cache.filled.any(1).nonzero()[:, 0]
    text_residual = torch.zeros_like(method.text_prototypes, requires_grad=True)
    visual_residual = torch.zeros_like(method.visual_prototypes[cached_classes], requires_grad=True)

    def compute_logits_and_alignment_loss():
        text_prototypes = F.normalize(method.text_prototypes + text_residual)
        visual_prototypes = F.normalize(method.visual_prototypes[cached_classes] + visual_residual)
        affinities = compute_affinity(visual_prototypes @ embedding, weight=6, sharpness=5)
        logits = (100 * text_prototypes @ embedding).index_add(0, cached_classes, affinities)
        alignment_logits = visual_prototypes @ text_prototypes[cached_classes].T / 0.01
        return logits, F.cross_entropy(alignment_logits, torch.arange(len(cached_classes)))

    logits, alignment_loss = compute_logits_and_alignment_loss()
    (entropy(logits) + 0.5 * alignment_loss).backward()
    torch.optim.AdamW([text_residual, visual_residual], lr=6e-4, eps=1e-3, weight_decay=0.1).step()
    expected, _ = compute_logits_and_alignment_loss()

    actual = method.predict(batch)[0]

    assert_close(actual, expected, atol=1e-3, rtol=0)


def test_dpe_first_update_averages_stepped_and_initial_text_prototypes():
    task, embeddings = make_synthetic_stream(num_images=1)
    method = build_method("dpe", task, evolve_below=1)

    run_method(method, embeddings)

    assert_close(method.text_prototypes, (task.text_embeddings + method.stepped_text_prototypes) / 2)


def test_dlae_matches_dpe_without_damping():
    task, embeddings = make_synthetic_stream()
    expected = run_method(build_method("dpe", task), embeddings)

    actual = run_method(build_method("dlae", task, damping=0), embeddings)

    assert_close(actual, expected)


def test_dlae_damping_lowers_logits():
    task, embeddings = make_synthetic_stream()
    dpe_logits = run_method(build_method("dpe", task), embeddings)

    dlae_logits = run_method(build_method("dlae", task), embeddings)

    assert (dlae_logits < dpe_logits).float().mean() > 0.95


def test_dota_predicts_before_updating():
    task, embeddings = make_synthetic_stream(num_views=1)
    method = build_method("dota", task)
    expected = method.zero_shot(embeddings[0]).softmax(1)

    actual = method.step(Batch(embeddings[:1])).softmax(1)

    assert_close(actual, expected, atol=1e-4, rtol=0)


def test_dota_means_are_averages_weighted_by_soft_labels():
    task, embeddings = make_synthetic_stream(num_views=1)
    method = build_method("dota", task)
    soft_labels = method.zero_shot(embeddings[:, 0]).softmax(1)
    expected = (0.001 + soft_labels.T @ embeddings[:, 0]) / (1 + soft_labels.sum(0))[:, None]

    run_method(method, embeddings)

    assert_close(method.means, expected)


def test_dota_rejects_task_that_exceeds_memory(monkeypatch):
    monkeypatch.setattr("ltta.methods.dota._MAX_MEMORY_FRACTION", 0)

    with pytest.raises(UserError, match="GB for 3 classes"):
        build_method("dota", make_orthogonal_task())


@pytest.mark.parametrize("name", ["adapt", "oga"])
def test_running_scatter_matches_covariance_of_cache(name):
    task, embeddings = make_synthetic_stream(num_images=300, num_views=1)
    method = build_method(name, task)

    run_method(method, embeddings)

    residuals = (method.cache.embeddings - method.means[:, None])[method.cache.filled]
    actual = method.scatter.compute_centered_scatter() / (len(residuals) - 1)
    assert_close(actual, residuals.T.cov())


def test_adapt_stale_vote_changes_logits_only_after_cache_rejects_an_image():
    task, embeddings = make_synthetic_stream(num_images=300, num_views=1)
    cache_capacity = 16

    stale_logits = run_method(build_method("adapt", task, stale_vote=True), embeddings)
    current_logits = run_method(build_method("adapt", task, stale_vote=False), embeddings)

    assert torch.equal(stale_logits[:cache_capacity], current_logits[:cache_capacity])
    assert not torch.equal(stale_logits, current_logits)


def test_oga_divides_class_sum_by_cache_capacity():
    method = build_method("oga", make_orthogonal_task(), capacity=8)

    method.step(Batch(torch.tensor([[[1.0, 0, 0]], [[1.0, 0, 0]]])))

    assert_close(method.means[0], torch.tensor([2 / 8, 0, 0]))


def test_mta_downweights_outlying_first_view():
    view_labels = [1] + [0] * 15
    noise = torch.randn(16, 3, generator=torch.Generator().manual_seed(0))
    views = F.normalize(1 + torch.eye(3)[view_labels] + 0.2 * noise)
    method = build_method("mta", make_orthogonal_task())

    logits = method.step(Batch(views[None]))

    assert logits.argmax() == 0


def test_zero_breaks_tie_by_next_confident_view():
    # The first two views tie classes 0 and 2. The third prefers an untied class, so the fourth decides.
    margins = torch.tensor([0.05, 0.04, 0.03, 0.02])
    views = margins[:, None] * torch.eye(3)[[0, 2, 1, 2]]
    method = build_method("zero", make_orthogonal_task(), voting_share=0.5)

    votes = method.step(Batch(views[None])).exp()

    assert votes.round().tolist() == [[1, 0, 2]]


@pytest.mark.parametrize("kernel", ["rbf", "knn", "linear"])
def test_lame_assigns_neighbor_class_to_low_confidence_sample(kernel):
    embeddings = F.normalize(torch.tensor([[0.03, 0, 1], [0.04, 0, 1], [0.05, 0, 1], [0.02, 0.022, 1]]))
    method = build_method("lame", make_orthogonal_task(num_classes=2), kernel=kernel)

    logits = method.step(Batch(embeddings[:, None]))

    assert method.zero_shot(embeddings).argmax(1).tolist() == [0, 0, 0, 1]
    assert logits.argmax(1).tolist() == [0, 0, 0, 0]
