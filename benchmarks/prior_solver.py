"""Compare our solver for GLA's prior with the paper's 2,000 primal-dual steps, on logits with a known bias."""

import time

import torch
from torch.nn import functional as F

from ltta.gla.estimation import estimate_log_prior

NUM_CLASSES = 100
SAMPLES_PER_CLASS = 50
PRIMAL_DUAL_STEPS = 2000


def solve_primal_dual(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Estimate the log prior by gradient steps on the Lagrangian, with the official code's learning rate."""
    learning_rate = 2e-7 * SAMPLES_PER_CLASS
    prior = torch.full((NUM_CLASSES,), 1 / NUM_CLASSES, requires_grad=True)
    sum_multiplier = 0.0
    sign_multipliers = torch.zeros(NUM_CLASSES)
    for _ in range(PRIMAL_DUAL_STEPS):
        loss = F.cross_entropy(logits - prior.log(), labels)
        lagrangian = loss + sum_multiplier * (1 - prior.sum()) - sign_multipliers @ prior
        (gradient,) = torch.autograd.grad(lagrangian, prior)
        sum_multiplier += learning_rate * (1 - prior.sum().item())
        sign_multipliers = (sign_multipliers - learning_rate * prior.data).relu()
        prior.data -= learning_rate * gradient
    return prior.data.log()


def main() -> None:
    """Run the benchmark."""
    torch.manual_seed(0)
    labels = torch.arange(NUM_CLASSES).repeat(SAMPLES_PER_CLASS)
    unbiased_logits = 3 * (3 * F.one_hot(labels) + torch.randn(len(labels), NUM_CLASSES))
    logits = unbiased_logits + torch.randn(NUM_CLASSES)
    for solver in (estimate_log_prior, solve_primal_dual):
        start_time = time.perf_counter()
        loss = F.cross_entropy(logits - solver(logits, labels), labels)
        print(f"{solver.__name__}: loss {loss:.5f} in {time.perf_counter() - start_time:.3f} s")


if __name__ == "__main__":
    main()
