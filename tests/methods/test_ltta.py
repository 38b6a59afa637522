"""Tests of L-TTA's equations against worked examples and naive implementations, and of the paper's propositions."""

import math
from copy import deepcopy

import pytest
import torch
from torch import tensor
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.methods.base import Batch
from ltta.methods.components.entropy import differentiate_entropy, entropy, select_confident_views
from ltta.methods.components.logit_adjustment import adjust_logits
from ltta.methods.components.optimizers import AdamW
from ltta.methods.ltta.prototypes import (
    EntropyThreshold,
    compute_exclusion_weights,
    update_deterministic_prototype,
    update_exclusionary_prototypes,
)
from ltta.methods.ltta.shortcuts import RebalancingShortcuts, differentiate_reallocation_loss
from ltta.settings.method import load_method_settings
from ltta.testing.synthetic import run_method

from helpers.synthetic import make_synthetic_stream


def build_ltta(task, **options):
    return load_method_settings("ltta", **options).build(task)


def apply_shortcuts(embedding, prototypes, hyper_classes, attention_scale=1, normalize=False):
    return RebalancingShortcuts(
        embedding=embedding,
        prototypes=prototypes,
        hyper_classes=hyper_classes,
        attention_logits=prototypes @ hyper_classes.T,
        attention_scale=attention_scale,
        normalize=normalize,
    )


def compute_reference_losses(method, embedding, hyper_classes):
    """Return the BEM and CRA losses, by Eq. 6 to 9 as written, differentiably with respect to `hyper_classes`."""
    options = method.options
    has_prototype = method.prototype_weights > 0
    attention = (options.attention_scale * method.prototypes @ hyper_classes.T).softmax(-1)
    rebalanced = method.prototypes + attention @ hyper_classes
    if options.normalise:
        rebalanced = F.normalize(rebalanced, dim=-1)
    affinities = options.lambda1 * torch.exp(-options.lambda2 * (1 - (rebalanced @ embedding).clamp(max=1)))
    deterministic, exclusionary = affinities * has_prototype
    if options.spare_unseen:
        deterministic = deterministic.where(has_prototype[0], deterministic.max())
    logits = method.zero_shot(embedding) + deterministic - exclusionary
    balanced_logits = adjust_logits(logits, method.prior.get_frequencies(), options.balance, options.beta)

    cra_loss = 0
    for bank_attention in (attention[bank, mask] for bank, mask in enumerate(has_prototype) if mask.any()):
        top1_fractions = F.one_hot(bank_attention.argmax(1), len(hyper_classes)).double().mean(0)
        cra_loss += (top1_fractions * bank_attention.mean(0)).sum()
    return entropy(balanced_logits / options.temperature), cra_loss


def test_deterministic_prototype_update_matches_eq4():
    prototype = tensor([1.0, 0])

    update_deterministic_prototype(prototype=prototype, count=tensor(3.0), selected_views=tensor([[0.0, 6], [0, 2]]))

    assert_close(prototype, tensor([0.6, 0.8]))  # 3·(1, 0) + mean((0, 6), (0, 2)) = (3, 4)


def test_deterministic_prototype_is_unchanged_if_no_view_is_selected():
    task, embeddings = make_synthetic_stream()
    method = build_ltta(task)
    method.threshold.thresholds.fill_(-1)

    method.observe(Batch(embeddings[:1]))

    assert not method.prototypes[0].any()
    assert not method.prototype_weights[0].any()


def test_exclusion_weights_match_eq5():
    actual = compute_exclusion_weights(tensor([[0.6, 0.3, 0.1]]))

    assert_close(actual, tensor([[0, 1 / 2, 5 / 6]]))


def test_exclusionary_prototype_update_matches_eq5():
    prototypes = tensor([[1.0, 0], [1, 0], [0, 0]])

    update_exclusionary_prototypes(
        prototypes=prototypes,
        prototype_weights=tensor([2, 0.375, 0]),
        views=tensor([[0.0, 1]]),
        view_weights=tensor([[0, 1 / 2, 5 / 6]]),
    )

    assert_close(prototypes, tensor([[1, 0], [0.6, 0.8], [0, 1]]))


@pytest.mark.parametrize("normalize", [False, True])
def test_rebalancing_shortcuts_match_naive_eq6(normalize):
    torch.manual_seed(0)
    prototypes = F.normalize(torch.randn(10, 8), dim=-1)
    embedding = F.normalize(torch.randn(8), dim=0)
    hyper_classes = 0.2 * torch.randn(3, 8)
    expected = torch.empty(10)
    for index in range(10):
        attention = (4 * hyper_classes @ prototypes[index]).softmax(0)
        rebalanced_prototype = prototypes[index] + attention @ hyper_classes
        if normalize:
            rebalanced_prototype = F.normalize(rebalanced_prototype, dim=0)
        expected[index] = embedding @ rebalanced_prototype

    output = apply_shortcuts(embedding, prototypes, hyper_classes, attention_scale=4, normalize=normalize)

    assert_close(output.similarities, expected)


def test_reallocation_loss_matches_eq7():
    attention = tensor([[0.9, 0.1], [0.7, 0.3], [0.8, 0.2], [0.4, 0.6], [0.3, 0.7]])

    actual, _ = differentiate_reallocation_loss(attention, bank_sizes=[2, 3])

    # Bank 0 has top-1 fractions (1, 0) and mean attention (0.8, 0.2). Bank 1 has (1/3, 2/3) and (0.5, 0.5).
    assert_close(actual, tensor(0.8 + 0.5))


def test_prediction_matches_eq8():
    task, _ = make_synthetic_stream(num_classes=2)
    embedding = task.text_embeddings[0]
    method = build_ltta(task, shortcuts=False, lambda1=2, lambda2=3)
    similarities = tensor([[1, 0.5], [0, 1]])
    method.prototypes.copy_(similarities[..., None] * embedding)
    method.prototype_weights.fill_(1)
    affinity_differences = tensor([2 - 2 * math.exp(-3), 2 * math.exp(-1.5) - 2])

    actual = method.predict(Batch(embedding[None, None]))

    assert_close(actual[0], 100 * task.text_embeddings @ embedding + affinity_differences)


def test_bem_adjustment_matches_eq9():
    logits = tensor([0.75, 0.25]).log()

    actual = adjust_logits(logits, tensor([0.9, 0.1]), "bem", beta=2)

    assert_close(actual, logits + tensor([math.log(0.9) / 16, math.log(0.1) * 9 / 16]))


@pytest.mark.parametrize(
    ("kind", "expected"), [("logit_adjustment", [0.25, 0.75]), ("balanced_softmax", [27 / 28, 1 / 28])]
)
def test_adjust_logits_matches_classic_corrections(kind, expected):
    adjusted_logits = adjust_logits(tensor([0.75, 0.25]).log(), tensor([0.9, 0.1]), kind)

    assert_close(adjusted_logits.softmax(0), tensor(expected))


def test_bem_gradient_is_finite_when_probability_is_one():
    logits = tensor([200.0, 0], requires_grad=True)

    entropy(adjust_logits(logits, tensor([0.9, 0.1]), "bem", beta=0.1)).backward()

    assert logits.grad.isfinite().all()


def test_entropy_gradient_matches_autograd():
    logits = tensor([2.0, -1, 0.5, -200], requires_grad=True)
    expected = entropy(logits)
    expected.backward()

    actual, gradient = differentiate_entropy(logits.detach())

    assert_close(actual, expected.detach())
    assert_close(gradient, logits.grad)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"normalise": True, "attention_scale": 5},
        {"attention_scale": 5, "weigh_exclusion": False},
        {"spare_unseen": False, "balance": "bem_minus", "beta": 0.5},
        {"deterministic": False},
        {"exclusionary": False},
    ],
    ids=str,
)
def test_shortcut_training_matches_autograd_and_torch_adamw_on_eq11(options):
    task, embeddings = make_synthetic_stream(num_classes=10)
    # Large vectors make the attention non-uniform, and a high temperature keeps the entropy's gradient large.
    method = build_ltta(task, eta=2, shortcut_start=0.5, temperature=20, **options).double()
    expected = method.hyper_classes.clone().requires_grad_()
    reference_optimizer = torch.optim.AdamW([expected], lr=6e-4, eps=1e-3, weight_decay=0.1)

    for batch in Batch(embeddings[:10, :3].double()).split(1):
        method.observe(batch)
        views = batch.views[0]
        confident_view = F.normalize(views[select_confident_views(method.zero_shot(views))])[0]
        bem_loss, cra_loss = compute_reference_losses(method, confident_view, expected)
        reference_optimizer.zero_grad()
        (bem_loss + 2 * cra_loss).backward()
        reference_optimizer.step()
        method.conclude(batch, method.predict(batch))

    assert_close(method.optimizer.exp_avg, reference_optimizer.state[expected]["exp_avg"], atol=1e-9, rtol=0)
    assert_close(method.hyper_classes, expected.detach())


@pytest.mark.parametrize("buffer_name", ["prototypes", "hyper_classes"])
@pytest.mark.parametrize("is_changed_after_observe", [False, True])
def test_training_uses_buffers_that_a_callback_changed(buffer_name, is_changed_after_observe):
    task, embeddings = make_synthetic_stream(num_classes=10)
    method, reference = (build_ltta(task, shortcut_start=0.5, attention_scale=5) for _ in range(2))
    run_method(method, embeddings[:5])
    batch = Batch(embeddings[5:6])
    if is_changed_after_observe:
        method.observe(batch)
    getattr(method, buffer_name).neg_()
    if not is_changed_after_observe:
        method.observe(batch)
    reference.load_state_dict(method.state_dict())

    method.predict(batch)
    reference.predict(batch)

    assert_close(method.optimizer.exp_avg, reference.optimizer.exp_avg, atol=1e-7, rtol=0)


def test_restored_state_reproduces_logits_exactly():
    task, embeddings = make_synthetic_stream(num_classes=10)
    method = build_ltta(task)
    run_method(method, embeddings[:5])
    saved_state = deepcopy(method.state_dict())
    expected = run_method(method, embeddings[5:])

    method.load_state_dict(saved_state)

    assert torch.equal(run_method(method, embeddings[5:]), expected)


def test_logits_can_be_modified_in_place():
    task, embeddings = make_synthetic_stream()

    logits = build_ltta(task).step(Batch(embeddings[:1]))

    assert not logits.zero_().any()


def test_adamw_skips_non_finite_gradient():
    parameter = torch.ones(2)
    optimizer = AdamW(parameter, lr=0.1, eps=1e-3, weight_decay=0.1)

    optimizer.step(parameter, tensor([math.nan, 1]))

    assert parameter.tolist() == [1, 1]
    assert optimizer.step_count == 0


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("literal", [True, False, False, False]),
        ("shared", [True, False, True, False]),
        ("per_class", [True, True, False, True]),
        ("all", [True, True, True, True]),
    ],
)
def test_entropy_threshold_selects_views_by_rule(rule, expected):
    threshold = EntropyThreshold(num_classes=2, rule=rule)
    entropies_and_labels = [(0.1, 0), (0.6, 1), (0.2, 0), (0.5, 1)]

    actual = [
        threshold.select_and_update(tensor([view_entropy]), label).item()
        for view_entropy, label in entropies_and_labels
    ]

    assert actual == expected


def test_class_without_prototype_is_not_penalized():
    task, embeddings = make_synthetic_stream()
    method = build_ltta(task, exclusionary=False, shortcuts=False)
    first_image = Batch(embeddings[:1, :1])

    logits = method.step(first_image)

    assert_close(logits.softmax(1), method.zero_shot(first_image.views[0]).softmax(1))


def test_select_confident_views_returns_at_least_one_view():
    assert select_confident_views(tensor([[0.0, 0], [9, 0], [1, 0]])).tolist() == [1]


def test_shortcut_training_moves_hyper_classes_and_reduces_bem_loss():
    task, embeddings = make_synthetic_stream(num_images=300, num_classes=10, num_views=1)
    method = build_ltta(task)

    def compute_mean_bem_loss(hyper_classes):
        return torch.stack(
            [compute_reference_losses(method, views[0], hyper_classes)[0] for views in embeddings]
        ).mean()

    run_method(method, embeddings)

    assert method.diagnostics()["shortcut_movement"] > method.options.shortcut_start
    assert compute_mean_bem_loss(method.hyper_classes) < compute_mean_bem_loss(method.initial_hyper_classes)


def test_reallocation_loss_spreads_prototypes_over_hyper_classes():
    torch.manual_seed(0)
    prototypes = F.normalize(torch.randn(24, 8) + 1)
    # Initially almost all attention is on the first of four vectors.
    hyper_classes = torch.cat([torch.ones(1, 8), torch.zeros(3, 8)])
    optimizer = torch.optim.Adam([hyper_classes], lr=0.02)

    losses = []
    for _ in range(80):
        shortcuts = apply_shortcuts(prototypes[0], prototypes, hyper_classes)
        loss, attention_gradient = differentiate_reallocation_loss(shortcuts.attention, bank_sizes=[12, 12])
        hyper_classes.grad = shortcuts.backpropagate(torch.zeros(24), attention_gradient)
        optimizer.step()
        losses.append(loss.item())

    assert losses[0] > 1.3
    assert losses[-1] < 0.6  # Uniform attention gives 2 banks / 4 vectors = 0.5.


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("deterministic", False),
        ("exclusionary", False),
        ("shortcuts", False),
        ("keep_shortcuts", False),
        ("weigh_exclusion", False),
        ("spare_unseen", False),
        ("balance", "none"),
        ("eta", 0),
        ("beta", 4),
        ("k", 1),
        ("temperature", 1),
        ("normalise", True),
        ("combine_views", "confident"),
        ("attention_scale", 50),
    ],
)
def test_option_changes_logits(option, value):
    task, embeddings = make_synthetic_stream(num_classes=10)
    default_logits = run_method(build_ltta(task), embeddings)

    logits = run_method(build_ltta(task, **{option: value}), embeddings)

    assert not torch.equal(logits, default_logits)


def test_ltta_equals_zero_shot_when_both_banks_are_disabled():
    task, embeddings = make_synthetic_stream(num_views=1)
    method = build_ltta(task, deterministic=False, exclusionary=False)

    actual = run_method(method, embeddings)

    assert_close(actual, method.zero_shot(embeddings[:, 0]))


def compute_head_and_tail_gradients(balance):
    """Return the entropy's mean gradient on 2 head and 8 tail logits, for a classifier with a long-tailed prior."""
    num_samples = 50_000
    generator = torch.Generator().manual_seed(0)
    prior = F.normalize(50 ** -torch.linspace(0, 1, 10), p=1, dim=0)
    labels = torch.multinomial(prior, num_samples, replacement=True, generator=generator)
    noise = torch.randn(num_samples, 10, generator=generator)
    logits = (4 * F.one_hot(labels) + 2 * noise + prior.log()).requires_grad_()

    entropy(adjust_logits(logits, prior, balance)).mean().backward()

    class_gradients = logits.grad.sum(0)
    return class_gradients[:2].mean().item(), class_gradients[2:].mean().item()


def test_entropy_minimization_raises_head_logits_and_lowers_tail_logits():
    """Proposition 1."""
    head_gradient, tail_gradient = compute_head_and_tail_gradients(balance="none")

    assert head_gradient < 0 < tail_gradient


def test_bem_narrows_gap_between_head_and_tail_gradients():
    """Proposition 2."""
    head_gradient, tail_gradient = compute_head_and_tail_gradients(balance="none")

    bem_head_gradient, bem_tail_gradient = compute_head_and_tail_gradients(balance="bem")

    assert abs(bem_tail_gradient - bem_head_gradient) < tail_gradient - head_gradient
