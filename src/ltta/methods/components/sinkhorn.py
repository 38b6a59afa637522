"""Entropy-regularized optimal transport from images to classes."""

from torch import Tensor

from ltta.methods.components.assignments import compute_assignments


def compute_sinkhorn_biases(logits: Tensor, log_marginal: Tensor, max_iterations: int, tolerance: float) -> Tensor:
    """Find class biases b that move the mean over the images of softmax(logits + b) toward a class marginal.

    This is Sinkhorn's algorithm in the log domain, where a class that no image supports cannot cause a division by 0.

    Args:
        logits: The logarithm of the kernel, shape (N, C). The offset of a row weights it in the first iteration.
        log_marginal: The logarithm of the target class frequencies, shape (C,).
        max_iterations: The maximum number of iterations, each of which scales the columns and then the rows.
        tolerance: Stop when an iteration changes no element of the transport plan, which sums to 1, by this much.

    Returns:
        The biases, shape (C,).
    """
    biases = log_marginal.new_zeros(len(log_marginal))
    log_plan = logits
    assignments = None
    for _ in range(max_iterations):
        biases += log_marginal - log_plan.logsumexp(0)
        log_plan = (logits + biases).log_softmax(1)
        previous_assignments, assignments = assignments, compute_assignments(log_plan)
        if previous_assignments is not None:
            largest_change = previous_assignments.sub_(assignments).abs_().amax().item()
            if largest_change < tolerance * len(logits):
                break
    return biases
