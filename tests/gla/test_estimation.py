import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from ltta.gla.estimation import (
    compute_balanced_accuracy,
    compute_training_log_prior,
    estimate_log_prior,
    fit_temperature,
)

NUM_CLASSES = 10


def make_biased_logits(imbalance, num_images=40_000):
    """Return logits, labels and a log prior. The logits are true balanced log posteriors plus that log prior."""
    generator = torch.Generator().manual_seed(0)
    class_weights = imbalance ** -torch.linspace(0, 1, NUM_CLASSES)
    labels = torch.multinomial(class_weights, num_images, replacement=True, generator=generator)
    log_prior = torch.randn(NUM_CLASSES, generator=generator).log_softmax(0)
    features = 2 * F.one_hot(labels) + torch.randn(num_images, NUM_CLASSES, generator=generator)
    return 2 * features + log_prior, labels, log_prior


def run_primal_dual_solver(logits, labels, class_weights):
    """Return the final loss of the GLA paper's solver."""
    step_size = 1e-3
    prior = torch.full((NUM_CLASSES,), 1 / NUM_CLASSES, requires_grad=True)
    multiplier = 0.0
    for _ in range(2000):
        loss = F.cross_entropy(logits - prior.log(), labels, class_weights)
        (gradient,) = torch.autograd.grad(loss + multiplier * (1 - prior.sum()), prior)
        multiplier += step_size * (1 - prior.sum().item())
        prior.data -= step_size * gradient
    return loss


@pytest.mark.parametrize("imbalance", [1, 20])
def test_estimate_log_prior_recovers_known_prior(imbalance):
    logits, labels, expected = make_biased_logits(imbalance)

    actual = estimate_log_prior(logits, labels)

    assert_close(actual, expected, atol=0.12, rtol=0)


def test_estimate_log_prior_reaches_loss_of_primal_dual_solver():
    logits, labels, _ = make_biased_logits(imbalance=1, num_images=500)
    class_weights = 1 / labels.bincount()

    log_prior = estimate_log_prior(logits, labels)

    loss = F.cross_entropy(logits - log_prior, labels, class_weights)
    assert loss <= run_primal_dual_solver(logits, labels, class_weights) + 1e-6


def test_estimate_log_prior_assigns_mean_to_class_without_images():
    logits, labels, _ = make_biased_logits(imbalance=1, num_images=500)
    is_retained = labels > 0

    log_prior = estimate_log_prior(logits[is_retained], labels[is_retained], prior_std=1)

    assert_close(log_prior[0], log_prior[1:].mean())


def test_fit_temperature_recovers_logit_scale():
    logits, labels, log_prior = make_biased_logits(imbalance=1)

    temperature = fit_temperature(3 * (logits - log_prior), labels)

    assert temperature == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize(("labels", "expected"), [([0, 1], 0.1), ([1, 0], 10)], ids=["all_correct", "all_incorrect"])
def test_fit_temperature_returns_bound_without_solution(labels, expected):
    assert fit_temperature(torch.eye(2), torch.tensor(labels)) == expected


def test_balanced_accuracy_weights_classes_equally():
    logits = F.one_hot(torch.tensor([0, 0, 0, 0]), num_classes=2)

    assert compute_balanced_accuracy(logits, torch.tensor([0, 0, 0, 1])) == 0.5


def test_training_log_prior_counts_empty_class_as_half_an_image():
    log_prior = compute_training_log_prior(torch.tensor([0, 0, 0, 2]), num_classes=3)

    assert_close(log_prior.exp(), torch.tensor([3, 0.5, 1]) / 4.5)
