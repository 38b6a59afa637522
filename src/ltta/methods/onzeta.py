"""OnZeta: online label balancing, and online learning of class proxies in the image space."""

from typing import override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ltta.methods.base import Batch, Method, Task
from ltta.methods.components.class_marginal import Marginal, estimate_log_marginal
from ltta.settings.option_types import Count, Fraction, NonNegative, Positive
from ltta.utils.ops import linear

type Array = NDArray[np.float64]

# The number of steps between two explicit updates of the proxies. Their scale factors stay far from underflow.
_BLOCK_SIZE = 64
_MIN_PROBABILITY = 1e-30
_MIN_SQUARED_NORM = 1e-4


class OnZeta(Method):
    """Mixes class-balanced text predictions with those of proxies that are trained on them, one image at a time.

    Qian and Hu, "Online Zero-Shot Classification with CLIP", ECCV 2024.

    The method is causal, and takes batches only for speed. Its recurrences run in NumPy, whose overhead on small
    vectors is much lower than torch's.

    Args:
        task: The classification problem.
        stream_length: The expected number of images. The proxies' weight grows until then, and is constant after it.
        proxy_weight: The final weight of the proxies' prediction.
        proxy_lr: The proxies' learning rate, which is divided by the square root of the step number.
        temperature_ratio: The proxies' softmax temperature, as a multiple of the backbone's.
        dual_lr: The learning rate of the dual variables, with the same decay.
        alpha: Each class should receive at least this fraction of its target frequency.
        marginal: The target class frequencies. "uniform" means the task's label prior if it has one, and "estimated"
            uses the zero-shot predictions of the images so far.
    """

    batch_size = _BLOCK_SIZE

    proxies: Tensor
    dual_variables: Tensor
    soft_class_counts: Tensor
    image_count: Tensor

    def __init__(
        self,
        task: Task,
        stream_length: Count,
        proxy_weight: Fraction,
        proxy_lr: Positive,
        temperature_ratio: Positive,
        dual_lr: NonNegative,
        alpha: Fraction,
        marginal: Marginal,
    ) -> None:
        super().__init__(task)
        self.stream_length = stream_length
        self.proxy_weight = proxy_weight
        self.proxy_lr = proxy_lr
        self.proxy_logit_scale = self.logit_scale / temperature_ratio
        self.dual_lr = dual_lr
        self.alpha = alpha
        self.marginal = marginal
        self.register_buffer("proxies", self.text_embeddings.clone())
        self.register_buffer("dual_variables", torch.zeros(self.classes))
        self.register_buffer("soft_class_counts", torch.zeros(self.classes))
        self.register_buffer("image_count", torch.zeros((), dtype=torch.long))

    @override
    def predict(self, batch: Batch) -> Tensor:
        return torch.cat([self._adapt_to_block(embeddings) for embeddings in batch.views[:, 0].split(_BLOCK_SIZE)])

    @override
    @torch.no_grad()
    def predict_fitted(self, batch: Batch) -> Tensor:
        """Predict with the current proxies and dual variables, without learning."""
        embeddings = batch.views[:, 0]
        text_labels = (self.zero_shot(embeddings) + self.dual_variables).softmax(1)
        proxy_labels = (self.proxy_logit_scale * linear(embeddings, self.proxies)).softmax(1)
        return self._mix_predictions(text_labels, proxy_labels, self.image_count[None])

    def _adapt_to_block(self, embeddings: Tensor) -> Tensor:
        """Predict and learn from each row of `embeddings`, shape (N, D), in order. Returns logits of shape (N, C)."""
        step_numbers = self.image_count + torch.arange(1, len(embeddings) + 1, device=self.device)
        self.image_count += len(embeddings)
        lr_factors = _convert_to_array(step_numbers) ** -0.5
        text_labels = self._balance_labels(self.zero_shot(embeddings), lr_factors)
        proxy_labels = self._train_proxies(embeddings, text_labels, lr_factors)
        return self._mix_predictions(
            self._convert_to_tensor(text_labels), self._convert_to_tensor(proxy_labels), step_numbers
        )

    def _balance_labels(self, zero_shot_logits: Tensor, lr_factors: Array) -> Array:
        """Return the text predictions, shape (N, C), with one projected step on the dual variables after each."""
        min_frequencies = _convert_to_array(self.alpha * self._update_marginal(zero_shot_logits))
        dual_variables = _convert_to_array(self.dual_variables)
        labels = _convert_to_array(zero_shot_logits)
        for label, min_frequency, lr in zip(labels, min_frequencies, self.dual_lr * lr_factors, strict=True):
            label += dual_variables
            _apply_softmax(label)
            dual_variables += lr * (min_frequency - label)
            np.maximum(dual_variables, 0, out=dual_variables)
        self.dual_variables = self._convert_to_tensor(dual_variables)
        return labels

    def _update_marginal(self, zero_shot_logits: Tensor) -> Tensor:
        """Return the target class frequencies at each step, shape (N, C). No row depends on later images."""
        if self.marginal == "uniform":
            return self.prior_logit_bias.softmax(0).expand_as(zero_shot_logits)
        running_counts = self.soft_class_counts + zero_shot_logits.softmax(1).cumsum(0)
        self.soft_class_counts = running_counts[-1].clone()
        return estimate_log_marginal(running_counts).exp()

    def _train_proxies(self, embeddings: Tensor, text_labels: Array, lr_factors: Array) -> Array:
        """Return the proxies' predictions, shape (N, C), with one normalized gradient step after each.

        A step adds a multiple of the image's embedding to each proxy. Proxy c is therefore kept as
        `scales[c] * (initial proxy + coefficients[:, c] @ embeddings)`, and a step costs O(NC) instead of O(DC).
        """
        initial_cosines = _convert_to_array(linear(embeddings, self.proxies))
        gram_matrix = _convert_to_array(linear(embeddings, embeddings))
        coefficients = np.zeros_like(text_labels)
        scales = np.ones(self.classes)
        labels = np.empty_like(text_labels)
        for index, lr in enumerate(self.proxy_lr * self.proxy_logit_scale * lr_factors):
            cosines = scales * (initial_cosines[index] + gram_matrix[index, :index] @ coefficients[:index])
            label = np.multiply(cosines, self.proxy_logit_scale, out=labels[index])
            _apply_softmax(label)
            step_sizes = lr * (text_labels[index] - label)
            coefficients[index] = step_sizes / scales
            squared_norms = 1 + step_sizes * (2 * cosines + step_sizes)
            scales /= np.sqrt(np.maximum(squared_norms, _MIN_SQUARED_NORM))

        updates = linear(self._convert_to_tensor((coefficients * scales).T), embeddings.T)
        self.proxies = F.normalize(updates.addcmul_(self.proxies, self._convert_to_tensor(scales)[:, None]))
        return labels

    def _mix_predictions(self, text_labels: Tensor, proxy_labels: Tensor, step_numbers: Tensor) -> Tensor:
        weights = self.proxy_weight * (step_numbers / self.stream_length).clamp_max(1).sqrt()
        return text_labels.lerp(proxy_labels, weights[:, None]).clamp_min_(_MIN_PROBABILITY).log_()

    def _convert_to_tensor(self, array: Array) -> Tensor:
        return torch.from_numpy(array).float().to(self.device)


def _convert_to_array(tensor: Tensor) -> Array:
    """Return a float64 copy of `tensor`."""
    return tensor.cpu().numpy().astype(np.float64)


def _apply_softmax(logits: Array) -> None:
    """Replace `logits`, shape (C,), with their softmax."""
    logits -= logits[logits.argmax()]  # On short vectors, `argmax` is several times faster than `max`.
    np.exp(logits, out=logits)
    logits /= np.add.reduce(logits)
