"""The contract of a method. Each check raises `MethodCheckError` with the cause and the remedy."""

import io
import pickle
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ltta.methods.base import Batch, Method
from ltta.settings.method import MethodSource, load_method_settings
from ltta.testing.harness import NUM_CLASSES, MethodHarness
from ltta.testing.synthetic import run_method

_STRONG_PRIOR_LOGIT = 200.0
_MAX_STATE_GROWTH = 1.25
_MAX_STATE_MAGNITUDE = 1e9
_LONG_STREAM_FACTOR = 4
_HIDDEN_STATE_REMEDY = (
    "Keep all state in attributes of the method: not in globals, class attributes, closures or "
    "`transient_attributes`, and not in the backbone unless an optimizer holds the parameters."
)


class MethodCheckError(AssertionError):
    """A method does not satisfy the contract."""


def check_method(method: MethodSource, /, *, config_directories: Sequence[Path] = (), **overrides: object) -> None:
    """Check on synthetic streams that a method is causal, reproducible and resumable, and has bounded state.

    It runs on the CPU. A method that loads a backbone gets a tiny random one.

    Args:
        method: A `Method` subclass, or a name from `list_methods`.
        config_directories: Directories with the user's own configs, as for `--config-dir`.
        **overrides: Options, and other keys of a method config such as `needs`. Choose small batch sizes and cache
            capacities: a cache must fill within 280 images, or 20 for a method that runs an encoder.

    Raises:
        MethodCheckError: With one line per failed check. If the method raised an exception, that is its cause.
        UserError: If the method is unknown or an option is invalid.
    """
    settings = load_method_settings(method, config_directories=config_directories, **overrides)
    harness = MethodHarness(settings)
    failures: dict[str, Exception] = {}
    for check in _CHECKS:
        try:
            with _seed_global_generators(0):
                check(harness)
        except Exception as error:
            failures[check.__name__] = error
            if check in _PREREQUISITE_CHECKS:
                break
    if not failures:
        return

    lines = [f"The method '{settings.display_name}' failed these checks:"]
    for name, failure in failures.items():
        is_check_error = isinstance(failure, MethodCheckError)
        lines.append(f"- {name}: {failure}" if is_check_error else f"- {name}: {type(failure).__name__}: {failure}")
    cause = next((failure for failure in failures.values() if not isinstance(failure, MethodCheckError)), None)
    raise MethodCheckError("\n".join(lines)) from cause


def check_logits(harness: MethodHarness) -> None:
    """Each step returns finite logits of shape (N, C)."""
    method = harness.build_method()
    for batch in harness.make_stream().split(method.batch_size):
        _validate_logits(method.step(batch), (len(batch.views), NUM_CLASSES))


def check_reproducibility(harness: MethodHarness) -> None:
    """The logits depend neither on the global random state nor on earlier instances."""
    expected = run_method(harness.build_method(), harness.make_stream())
    with _seed_global_generators(1):
        actual = run_method(harness.build_method(), harness.make_stream())
    _require(
        torch.equal(actual, expected),
        "Two new instances gave different logits on the same stream. Draw random numbers, including a layer's initial "
        "weights, from `torch.Generator().manual_seed(task.seed)`, and keep no state in globals or class attributes.",
    )


def check_minimal_inputs(harness: MethodHarness) -> None:
    """The method works with two classes, one image, and one or many views."""
    for num_views in (1, 16):
        stream = harness.make_stream(num_images=1, num_classes=2, num_views=num_views)
        logits = harness.build_method(num_classes=2).step(stream)
        _validate_logits(logits, (1, 2), context=f" for 2 classes and 1 image with {num_views} views")


def check_inputs_unchanged(harness: MethodHarness) -> None:
    """The method modifies neither its batches nor the zero-shot classifier."""
    stream = harness.make_stream()
    original_stream = deepcopy(stream)
    method = harness.build_method()
    expected_baseline = harness.make_task().text_embeddings
    run_method(method, stream)
    _require(
        all(new is None or old is None or new.equal(old) for new, old in zip(stream, original_stream, strict=True)),
        "The method modified a batch in place. Clone a tensor of the batch before changing or storing it.",
    )
    _require(
        torch.equal(method.text_embeddings, expected_baseline) and not method.prior_logit_bias.any(),
        "The method modified `text_embeddings` or `prior_logit_bias`, which define the zero-shot baseline. "
        "Adapt a clone, and pass it to `self.zero_shot(embeddings, text_embeddings)`.",
    )


def check_causality(harness: MethodHarness) -> None:
    """An image's logits do not depend on later images, except those of its batch if `looks_ahead` is set."""
    method = harness.build_method()
    stream = harness.make_stream()
    prefix_length = _get_batch_boundary(harness, method)
    if not method.looks_ahead:
        # End the prefix inside a batch.
        prefix_length = min(prefix_length + method.batch_size // 2, harness.stream_length - 1)
    prefix = stream.select(slice(prefix_length))
    other_suffix = harness.make_stream(seed=1).select(slice(prefix_length, None))
    expected = run_method(method, stream)[:prefix_length]

    without_suffix = run_method(harness.build_method(), prefix)
    with_other_suffix = run_method(harness.build_method(), _concatenate_batches(prefix, other_suffix))[:prefix_length]
    _require(
        torch.allclose(without_suffix, expected, atol=1e-3, rtol=1e-4) and torch.equal(with_other_suffix, expected),
        "Later images changed the logits of earlier ones. Predict each image from earlier images only, or declare "
        "`looks_ahead = True` if a prediction may depend on its whole batch.",
    )


def check_label_prior(harness: MethodHarness) -> None:
    """The first prediction follows a strong label prior."""
    for favored_class in (1, 4):
        logit_bias = torch.full((NUM_CLASSES,), -_STRONG_PRIOR_LOGIT / NUM_CLASSES)
        logit_bias[favored_class] += _STRONG_PRIOR_LOGIT
        logits = harness.build_method(logit_bias=logit_bias).step(harness.make_stream(num_images=1))
        _require(
            logits.argmax().item() == favored_class,
            "The method ignored the label prior in `task.logit_bias`. Compute zero-shot logits with "
            "`self.zero_shot`, or add `self.prior_logit_bias`.",
        )


def check_bounded_state(harness: MethodHarness) -> None:
    """The state stays finite, bounded and detached, on a varied stream and on copies of one image."""
    varied_stream = _make_long_stream(harness)
    constant_stream = varied_stream.select(torch.zeros(len(varied_stream.views), dtype=torch.long))
    constant_stream = constant_stream._replace(
        views=constant_stream.views[:, :1].expand_as(varied_stream.views).clone()
    )
    for stream, context in [(varied_stream, " on a long stream"), (constant_stream, " on copies of one image")]:
        method = harness.build_method()
        # A tensor that starts with such values, for example the best entropy so far, uses them as sentinels.
        sentinel_paths = {path for path, value in _iterate_leaves(method.state_dict()) if _has_extreme_values(value)}
        expected_shape = (len(stream.views), NUM_CLASSES)
        _validate_logits(run_method(method, stream), expected_shape, context)
        first_pass_size = _measure_state_size(method)
        _validate_logits(run_method(method, stream), expected_shape, context)
        second_pass_size = _measure_state_size(method)
        _require(
            second_pass_size <= _MAX_STATE_GROWTH * first_pass_size,
            f"The state grew from {first_pass_size:,} values after {len(stream.views)} images to {second_pass_size:,} "
            "after twice as many. Limit what the method stores, or pass check_method a smaller capacity.",
        )
        for path, value in _iterate_leaves(method.state_dict()):
            _require(
                path in sentinel_paths or not _has_extreme_values(value),
                f"The state {path} became NaN or exceeded {_MAX_STATE_MAGNITUDE:g}{context}. Clamp its update.",
            )
        for path, value in _iterate_leaves(dict(method.named_buffers()) | _get_public_attributes(method)):
            _require(
                not isinstance(value, Tensor) or value.grad_fn is None,
                f"The state {path} holds an autograd graph, which leaks memory. Store `tensor.detach()`.",
            )


def check_resume(harness: MethodHarness) -> None:
    """A new instance that loads the saved state continues with exactly the same logits."""
    stream = _make_long_stream(harness)
    method = harness.build_method()
    prefix_length = _get_batch_boundary(harness, method)
    if prefix_length >= len(stream.views):
        stream = _concatenate_batches(stream, stream)
    suffix = stream.select(slice(prefix_length, None))
    run_method(method, stream.select(slice(prefix_length)))
    file = io.BytesIO()
    torch.save(method.state_dict(), file)
    file.seek(0)
    expected = run_method(method, suffix)

    try:
        state_dict = torch.load(file, weights_only=True)
    except pickle.UnpicklingError:
        raise MethodCheckError(
            "The state dict cannot be loaded safely. Return only tensors and plain values from `get_extra_state`."
        ) from None
    resumed_method = harness.build_method()
    resumed_method.load_state_dict(state_dict)
    _require(
        torch.equal(run_method(resumed_method, suffix), expected),
        f"The logits after resuming from `state_dict()` differ from an uninterrupted run. {_HIDDEN_STATE_REMEDY}",
    )


def check_preserve_state(harness: MethodHarness) -> None:
    """`preserve_state` undoes whatever `predict_fitted` learns."""
    stream = harness.make_stream()
    expected = run_method(harness.build_method(), stream)
    method = harness.build_method()
    with method.preserve_state():
        method.predict_fitted(next(harness.make_stream(seed=1).split(method.batch_size)))
    _require(
        torch.equal(run_method(method, stream), expected),
        f"`predict_fitted` changed later logits, although it ran inside `preserve_state`. {_HIDDEN_STATE_REMEDY}",
    )


def check_learns_declaration(harness: MethodHarness) -> None:
    """With `learns = False`, a batch's logits do not depend on earlier batches."""
    method = harness.build_method()
    if method.learns:
        return
    batch = next(harness.make_stream().split(method.batch_size))
    expected = harness.build_method().step(batch)
    method.step(next(harness.make_stream(seed=1).split(method.batch_size)))
    _require(
        torch.equal(method.step(batch), expected),
        "The method declares `learns = False`, but an earlier batch changed its logits. Remove the declaration, or "
        "reset the state for each batch.",
    )


# The other checks compare runs, so they are meaningless if one of these fails.
_PREREQUISITE_CHECKS = (check_logits, check_reproducibility)
_CHECKS = (
    *_PREREQUISITE_CHECKS,
    check_minimal_inputs,
    check_inputs_unchanged,
    check_causality,
    check_label_prior,
    check_bounded_state,
    check_resume,
    check_preserve_state,
    check_learns_declaration,
)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise MethodCheckError(message)


def _validate_logits(logits: object, expected_shape: tuple[int, int], context: str = "") -> None:
    if not isinstance(logits, Tensor) or logits.shape != expected_shape:
        actual = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise MethodCheckError(
            f"`predict` returned {actual}{context}. Return a tensor of shape (images, classes) = {expected_shape}."
        )
    _require(
        bool(logits.isfinite().all()),
        f"`predict` returned NaN or infinity{context}. Guard divisions and logarithms against zero.",
    )


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed the global generators of torch, NumPy and `random`, and restore their states on exit."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


def _get_batch_boundary(harness: MethodHarness, method: Method) -> int:
    """Return the end of a batch near the middle of the default stream."""
    batch_count = max(1, harness.stream_length // 2 // method.batch_size)
    return min(batch_count * method.batch_size, harness.stream_length)


def _make_long_stream(harness: MethodHarness) -> Batch:
    factor = 1 if harness.settings.runs_encoder else _LONG_STREAM_FACTOR
    return harness.make_stream(factor * harness.stream_length)


def _concatenate_batches(first: Batch, second: Batch) -> Batch:
    pairs: Iterator[tuple[Any, Any]] = zip(first, second, strict=True)
    return Batch._make(None if left is None else torch.cat([left, right]) for left, right in pairs)


def _get_public_attributes(method: Method) -> dict[str, object]:
    return {name: value for name, value in vars(method).items() if not name.startswith("_")}


def _iterate_leaves(value: object, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield the path and the value of each leaf of nested dictionaries, lists and tuples."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iterate_leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _iterate_leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def _has_extreme_values(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and not (value.abs() < _MAX_STATE_MAGNITUDE).all()


def _measure_state_size(method: Method) -> int:
    return sum(value.numel() if isinstance(value, Tensor) else 1 for _, value in _iterate_leaves(method.state_dict()))
