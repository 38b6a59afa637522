"""Tests of the baselines that backpropagate through an encoder."""

import pytest
import torch
from open_clip.modified_resnet import AttentionPool2d
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.towers import ClipTowers
from ltta.errors import UserError
from ltta.methods.base import Batch
from ltta.methods.components.attention_pool import SingleQueryAttentionPool
from ltta.methods.components.norm_tuning import BatchRenorm2d, NormParameters
from ltta.methods.components.prompt_tuning import count_prefix_tokens
from ltta.methods.scap import find_cliques
from ltta.settings.method import load_method_settings
from ltta.testing.harness import MethodHarness
from ltta.testing.synthetic import make_synthetic_pixels, run_method

from helpers.models import TINY_RESNET_CONFIG, write_tiny_backbone
from helpers.synthetic import make_synthetic_stream, make_task_with_backbone


@pytest.fixture(scope="module")
def tiny_resnet(tmp_path_factory):
    return write_tiny_backbone(tmp_path_factory.mktemp("tiny_resnet"), TINY_RESNET_CONFIG)


def load_cpu_towers(backbone_name):
    return ClipTowers(resolve_backbone(backbone_name), torch.device("cpu"))


@pytest.fixture(scope="module")
def shared_towers(tiny_backbone):
    """Towers for the tests that do not modify them."""
    return load_cpu_towers(tiny_backbone)


def build_method(name, backbone_name, **overrides):
    settings = load_method_settings(name, **overrides)
    return settings.build(make_task_with_backbone(backbone_name, settings.templates))


def make_batch(num_images, num_views=1):
    _, embeddings = make_synthetic_stream(num_images, num_views=num_views)
    return Batch(views=embeddings, pixels=make_synthetic_pixels(num_images, num_views))


def compute_reference_tpt_logits(model, token_ids, views):
    """Take one TPT step with `torch.optim.AdamW` through open_clip's own `encode_text`, and predict view 0."""
    context_end = 1 + len(["a", "photo", "of", "a"])
    context = nn.Parameter(model.token_embedding(token_ids[0, 1:context_end]))

    def substitute_context(module, inputs, token_embeddings):
        shared_context = context.expand(len(token_ids), -1, -1)
        return torch.cat([token_embeddings[:, :1], shared_context, token_embeddings[:, context_end:]], dim=1)

    model.token_embedding.register_forward_hook(substitute_context)
    probabilities = (100 * views @ model.encode_text(token_ids, normalize=True).T).softmax(1)
    confident_indices = torch.special.entr(probabilities).sum(1).argsort()[: len(views) // 10]
    torch.special.entr(probabilities[confident_indices].mean(0)).sum().backward()
    torch.optim.AdamW([context], lr=5e-3).step()
    return 100 * views[0] @ model.encode_text(token_ids, normalize=True).T


def test_tpt_matches_one_adamw_step_through_full_text_tower(tiny_backbone, shared_towers):
    method = build_method("tpt", tiny_backbone)
    batch = make_batch(num_images=2, num_views=20)
    # Comparing the second image also checks the reset after the first.
    views = batch.views[1]
    model = resolve_backbone(tiny_backbone).load_model()
    expected = compute_reference_tpt_logits(model, shared_towers.tokenize(method.prompts), views)

    actual = run_method(method, batch)[1]

    assert_close(actual, expected, atol=1e-2, rtol=0)
    assert (expected - method.zero_shot(views[0])).abs().max() > 0.1


@pytest.mark.parametrize(
    ("template", "expected"),
    [("a photo of a {}.", 4), ("a {} in a video game", 1), ("a cat photo of a {}, a category of pet.", 5)],
)
def test_count_prefix_tokens_counts_tokens_before_placeholder(template, expected, shared_towers):
    class_names = ["cat", "red fox"]

    assert count_prefix_tokens(shared_towers, [template.format(name) for name in class_names], class_names) == expected


def test_scap_tunes_only_tokens_before_class_name():
    settings = load_method_settings("scap", templates=["a photo of a {}, a type of pet.", "art of the {}"])

    method = MethodHarness(settings).build_method()

    assert method.context.shape[1] == 4


def test_count_prefix_tokens_rejects_prompt_that_starts_with_class_name(shared_towers):
    with pytest.raises(UserError, match="before the class name"):
        count_prefix_tokens(shared_towers, ["striped texture."], ["striped"])


def test_o_tpt_regularizer_matches_householder_reflections(tiny_backbone):
    text_embeddings = F.normalize(torch.rand(5, 8, generator=torch.Generator().manual_seed(0)))
    identity = torch.eye(5)
    gram_matrix = text_embeddings @ text_embeddings.T
    householder_vectors = F.normalize(gram_matrix - identity * gram_matrix.norm(dim=1))
    projections = (householder_vectors * gram_matrix).sum(1, keepdim=True)
    reflected_rows = gram_matrix - 2 * householder_vectors * projections
    expected = (reflected_rows - identity).norm(dim=1).mean()

    actual = build_method("o_tpt", tiny_backbone).compute_regularizer(text_embeddings)

    assert_close(actual, expected)


def test_rlcf_centers_rewards_over_top_classes(tiny_backbone):
    method = build_method("rlcf", tiny_backbone)
    logits = torch.tensor([[3.0, 2, 1, 0, 0, 0]], requires_grad=True)
    rewards = torch.tensor([[0.1, 0.7, 0.4, 9, 9, 9]])

    method.compute_loss(logits, text_embeddings=None, targets=rewards).backward()

    assert_close(logits.grad, torch.tensor([[0.1, -0.1, 0, 0, 0, 0]]))


def test_chunked_norm_gradient_matches_unchunked(tiny_backbone, monkeypatch):
    norms = NormParameters(load_cpu_towers(tiny_backbone))
    pixels = make_synthetic_pixels(num_images=9, num_views=1)[:, 0]

    def compute_loss(embeddings):
        return (embeddings @ embeddings.T).sum()

    expected = norms.compute_gradient(pixels, compute_loss)
    monkeypatch.setattr("ltta.methods.components.norm_tuning._IMAGES_PER_CHUNK", 4)

    actual = norms.compute_gradient(pixels, compute_loss)

    assert_close(actual, expected, atol=1e-4, rtol=0)
    assert expected.abs().max() > 0.01


@pytest.mark.parametrize("name", ["watt", "clipartt"])
def test_matching_loss_changes_norms_only_with_several_images(name, tiny_backbone):
    method = build_method(name, tiny_backbone, steps=1)

    run_method(method, make_batch(num_images=1))
    assert torch.allclose(method.norms.values, method.norms.initial_values, atol=1e-6)

    run_method(method, make_batch(num_images=4))
    assert not torch.allclose(method.norms.values, method.norms.initial_values, atol=1e-6)


def test_sar_freezes_last_block(tiny_backbone):
    method = build_method("sar", tiny_backbone)

    # The weight and bias of ln_pre and of the first block's two layer norms, at width 128.
    assert len(method.norms.values) == 3 * 2 * 128


def test_sar_reset_restores_norms_and_keeps_momentum(tiny_backbone):
    method = build_method("sar", tiny_backbone, margin=1.0, reset_below=100, batch_size=4)

    run_method(method, make_batch(num_images=8))

    assert torch.equal(method.norms.values, method.norms.initial_values)
    assert method.optimizer.momentum_buffer.any()


def test_sar_does_not_update_without_reliable_images(tiny_backbone):
    method = build_method("sar", tiny_backbone, margin=1e-9)

    run_method(method, make_batch(num_images=4))

    assert method.loss_ema < 0
    assert torch.equal(method.norms.values, method.norms.initial_values)


def test_single_query_attention_pool_matches_open_clip():
    torch.manual_seed(0)
    pool = AttentionPool2d(spatial_dim=3, embed_dim=8, num_heads=2, output_dim=5)
    features = 3 * torch.randn(4, 8, 3, 3)

    assert_close(SingleQueryAttentionPool(pool)(features), pool(features))


def test_batch_renorm_normalizes_by_running_statistics():
    layer = BatchRenorm2d(nn.BatchNorm2d(2))
    first_batch, noise = torch.randn(2, 8, 2, 3, 3, generator=torch.Generator().manual_seed(0))
    second_batch = 3 * noise + 1
    variance, mean = torch.var_mean(first_batch, dim=(0, 2, 3), correction=0, keepdim=True)
    layer(first_batch)

    actual = layer(second_batch)

    assert_close(actual, (second_batch - mean) / (variance + 1e-5).sqrt())


@pytest.mark.parametrize(
    ("name", "overrides"), [("sar", {"margin": 1.0, "reset_below": 0}), ("delta", {}), ("clipartt", {})]
)
def test_resnet_batch_norms_are_tuned_and_restored_from_state_dict(name, overrides, tiny_resnet):
    method = build_method(name, tiny_resnet, batch_size=4, **overrides)
    resumed_method = build_method(name, tiny_resnet, batch_size=4, **overrides)
    next_batch = make_batch(num_images=4)

    run_method(method, make_batch(num_images=8))
    resumed_method.load_state_dict(method.state_dict())

    assert not torch.equal(method.norms.values, method.norms.initial_values)
    assert torch.equal(run_method(resumed_method, next_batch), run_method(method, next_batch))


def test_find_cliques_returns_classes_and_their_similar_subsets():
    embeddings = F.normalize(torch.tensor([[1, 0], [1, 0.1], [0, 1], [1, 1]]))

    cliques = find_cliques(embeddings, pseudo_labels=torch.tensor([5, 5, 5, 2]), similarity_threshold=0.9)

    actual = [(clique.label, clique.indices.tolist()) for clique in cliques]
    assert actual == [(5, [0, 1, 2]), (5, [0, 1]), (5, [0, 1]), (2, [3])]


def test_scap_pooled_output_precedes_entropy_minimization_step(tiny_backbone):
    batch = make_batch(num_images=1)

    pooled_logits = run_method(build_method("scap", tiny_backbone, output="pooled"), batch)
    stepped_logits = run_method(build_method("scap", tiny_backbone, output="stepped"), batch)

    assert torch.special.entr(stepped_logits.softmax(1)).sum() < torch.special.entr(pooled_logits.softmax(1)).sum()


def test_scap_rejects_resnet(tiny_resnet):
    with pytest.raises(UserError, match="needs a vision transformer"):
        build_method("scap", tiny_resnet)
