"""Tests of TransCLIP, StatA, MOON and SOTA, and of the components that they share."""

from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ltta import Labeller
from ltta.errors import UserError
from ltta.methods.base import Batch
from ltta.methods.components.diagonal_gaussian import DiagonalGaussians, SharedVarianceEstimator
from ltta.methods.components.knn_graph import KnnGraph
from ltta.methods.components.sinkhorn import compute_sinkhorn_biases
from ltta.methods.registry import create_method
from ltta.testing import check_method
from ltta.testing.synthetic import AUXILIARY_EMBED_DIM, make_labelled_stream

each_method = pytest.mark.parametrize("method_name", ["transclip", "stata", "moon", "sota"])


def make_stream(num_images, has_auxiliary_encoder=True):
    task, views, labels = make_labelled_stream(num_images, num_classes=6)
    if not has_auxiliary_encoder:
        return task, Batch(views), labels
    batch = Batch(views, partner=F.normalize(views[:, 0, :AUXILIARY_EMBED_DIM]))
    return replace(task, auxiliary_embed_dim=AUXILIARY_EMBED_DIM), batch, labels


def sample_normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_knn_graph_matches_dense_matrix_across_blocks(monkeypatch):
    monkeypatch.setattr("ltta.methods.components.knn_graph._MAX_SIMILARITY_ELEMENTS", 7 * 30)
    embeddings = F.normalize(sample_normal(30, 8))
    cosines, indices = (embeddings @ embeddings.T).fill_diagonal_(-1).topk(3)
    directed = torch.zeros(30, 30).scatter(1, indices, cosines)

    actual = KnnGraph(embeddings, neighbor_count=3).propagate(torch.eye(30))

    assert_close(actual, (directed + directed.T) / 6)


@pytest.mark.parametrize("variance_shape", [(8,), (4, 8)], ids=["shared", "per_class"])
def test_gaussian_posteriors_match_torch_distribution(variance_shape):
    embeddings, means, variances = sample_normal(20, 8), sample_normal(4, 8), sample_normal(*variance_shape).exp()
    expected = torch.distributions.Normal(means, variances.sqrt()).log_prob(embeddings[:, None]).sum(2)

    actual = DiagonalGaussians(means, variances).compute_log_likelihoods(embeddings)

    assert_close(actual.softmax(1), expected.softmax(1))


def test_shared_variance_is_weighted_mean_of_squared_residuals():
    embeddings, assignments = sample_normal(20, 8), sample_normal(20, 4).softmax(1)

    gaussians = SharedVarianceEstimator(embeddings).fit(assignments)

    squared_residuals = (embeddings[:, None] - gaussians.means).square()
    assert_close(gaussians.variances, torch.einsum("nc,ncd->d", assignments, squared_residuals) / 20)


def test_sinkhorn_reaches_marginal_when_kernel_column_underflows():
    logits = sample_normal(50, 3) - torch.tensor([0, 0, 200])
    marginal = torch.tensor([0.5, 0.3, 0.2])

    biases = compute_sinkhorn_biases(logits, marginal.log(), max_iterations=50, tolerance=0)

    assert_close((logits + biases).softmax(1).mean(0), marginal, atol=1e-4, rtol=0)


@each_method
def test_variant_passes_contract_checks(method_name):
    check_method(method_name, marginal="estimated", partner="none" if method_name == "sota" else "dinov2_s")


@each_method
@pytest.mark.parametrize("num_images", [1, 2, 3, 5])
@pytest.mark.parametrize("marginal", ["uniform", "estimated"])
def test_logits_are_finite_with_fewer_images_than_classes(method_name, num_images, marginal):
    task, batch, _ = make_stream(10)
    method = create_method(method_name, task, marginal=marginal)

    method.partial_fit(batch.select(slice(num_images)))

    assert method.predict_fitted(batch).isfinite().all()


@each_method
def test_fit_in_chunks_matches_single_batch(method_name):
    task, batch, _ = make_stream(90)
    method = create_method(method_name, task)
    expected = method.step(batch)

    # The second pass adds no images.
    for chunk in [*batch.split(32), *batch.split(50)]:
        method.partial_fit(chunk)
    method.finalize_fit()

    assert len(method.stored_embeddings) == 90
    assert_close(torch.cat([method.predict_fitted(chunk) for chunk in batch.split(20)]), expected)


@each_method
def test_evicted_images_are_predicted_like_stored_images(method_name):
    task, batch, _ = make_stream(300)
    method = create_method(method_name, task, memory=200)
    expected = method.step(batch).argmax(1)

    method.partial_fit(batch)
    actual = method.predict_fitted(batch).argmax(1)

    assert len(method.stored_embeddings) == 200
    assert (actual == expected)[:100].float().mean() > 0.8


def test_sota_estimated_marginal_improves_accuracy_with_absent_classes():
    task, batch, labels = make_stream(300, has_auxiliary_encoder=False)
    is_selected = labels < 2

    def compute_accuracy(marginal):
        logits = create_method("sota", task, marginal=marginal).step(batch.select(is_selected))
        return (logits.argmax(1) == labels[is_selected]).float().mean()

    assert compute_accuracy("estimated") > compute_accuracy("uniform") + 0.1


@each_method
def test_labeller_restores_fit_and_rejects_online_mode(method_name, tiny_backbone, tmp_path):
    _, batch, _ = make_stream(60)
    embeddings = batch.views[:, 0]
    original = Labeller(["cat", "dog", "owl"], method=method_name, backbone=tiny_backbone, settings={"partner": "none"})
    original.label(embeddings[:40])
    original.save(tmp_path / "state")
    expected = original.label(embeddings[30:])

    actual = Labeller.load(tmp_path / "state").label(embeddings[30:])

    assert actual == expected
    with pytest.raises(UserError, match="jointly"):
        original.label(embeddings, online=True)
