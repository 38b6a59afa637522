"""Single-tensor optimizers that keep their state in buffers, so that it is part of a method's `state_dict()`."""

import math

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

_ADAM_BETA1 = 0.9
_ADAM_BETA2 = 0.999
_SGD_MOMENTUM = 0.9


class AdamW(nn.Module):
    """AdamW with the betas and defaults of `torch.optim.AdamW`.

    Args:
        parameter: Gives the shape, dtype and device of the state. No reference to it is kept.
        lr: Learning rate.
        eps: Added to the denominator of the update.
        weight_decay: Decoupled weight decay.
    """

    exp_avg: Tensor
    exp_avg_sq: Tensor
    step_count: Tensor

    def __init__(self, parameter: Tensor, lr: float, eps: float = 1e-8, weight_decay: float = 0.01) -> None:
        super().__init__()
        self.lr = lr
        self.eps = eps
        self.weight_decay = weight_decay
        self.register_buffer("exp_avg", torch.zeros_like(parameter))
        self.register_buffer("exp_avg_sq", torch.zeros_like(parameter))
        self.register_buffer("step_count", parameter.new_zeros(()))

    @torch.no_grad()
    def step(self, parameter: Tensor, gradient: Tensor) -> None:
        """Update `parameter` in place, unless `gradient` is not finite."""
        if not _is_finite(gradient):
            return
        adamw(
            params=[parameter],
            grads=[gradient.contiguous()],
            exp_avgs=[self.exp_avg],
            exp_avg_sqs=[self.exp_avg_sq],
            max_exp_avg_sqs=[],
            state_steps=[self.step_count],
            fused=True,
            amsgrad=False,
            beta1=_ADAM_BETA1,
            beta2=_ADAM_BETA2,
            lr=self.lr,
            weight_decay=self.weight_decay,
            eps=self.eps,
            maximize=False,
        )

    def reset(self) -> None:
        """Zero the moments and the step count."""
        for buffer in self.buffers():
            buffer.zero_()


class SGD(nn.Module):
    """SGD with momentum 0.9.

    Args:
        parameter: Gives the shape, dtype and device of the state. No reference to it is kept.
        lr: Learning rate.
    """

    momentum_buffer: Tensor

    def __init__(self, parameter: Tensor, lr: float) -> None:
        super().__init__()
        self.lr = lr
        self.register_buffer("momentum_buffer", torch.zeros_like(parameter))

    @torch.no_grad()
    def step(self, parameter: Tensor, gradient: Tensor) -> None:
        """Update `parameter` in place, unless `gradient` is not finite."""
        if not _is_finite(gradient):
            return
        self.momentum_buffer.mul_(_SGD_MOMENTUM).add_(gradient)
        parameter.sub_(self.momentum_buffer, alpha=self.lr)


def _is_finite(gradient: Tensor) -> bool:
    return math.isfinite(gradient.sum().item())
