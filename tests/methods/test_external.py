"""Tests of what the base class provides to external methods, and of `check_method`."""

import itertools
import random
from collections import Counter, defaultdict, deque
from copy import deepcopy
from dataclasses import dataclass
from enum import Enum

import numpy as np
import pytest
import torch
from torch import nn

from ltta.errors import UserError
from ltta.methods.ablation import check_ablation
from ltta.methods.base import Method
from ltta.methods.components.entropy import entropy
from ltta.methods.ltta import LTTA
from ltta.methods.registry import create_method
from ltta.methods.state import restore_method_state
from ltta.methods.tpt import PromptTuning
from ltta.testing import MethodCheckError, check_method
from ltta.testing.synthetic import make_labelled_stream, run_method

TASK, VIEWS, _ = make_labelled_stream(num_images=12, num_classes=6, num_views=4)


class Plain(Method):
    def predict(self, batch):
        return self.zero_shot(batch.views[:, 0])


class Gradient(Method):
    """Accumulates gradients over two steps, with a parameter, a plain leaf tensor, a scheduler and a generator."""

    def __init__(self, task, optimizer_name: str = "AdamW"):
        super().__init__(task)
        self.bias = nn.Parameter(torch.zeros(self.classes))
        self.shift = torch.zeros(self.embed_dim, requires_grad=True)
        self.optimizer = getattr(torch.optim, optimizer_name)([self.bias, self.shift], lr=1e-3)
        self.scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, lambda step: 0.95**step)
        self.generator = torch.Generator().manual_seed(task.seed)
        self.step_count = 0

    def predict(self, batch):
        noise = 0.01 * torch.randn(self.embed_dim, generator=self.generator).to(self.shift)
        with torch.enable_grad():
            logits = self.zero_shot(batch.views[:, 0] + self.shift + noise) + self.bias
            entropy(logits).mean().backward()
        self.step_count += 1
        if self.step_count % 2 == 0:
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.scheduler.step()
        return logits.detach()


class Tent(Method):
    """Tunes parameters of the backbone, which is not a submodule."""

    batch_size = 4

    def __init__(self, task):
        super().__init__(task)
        self.towers = task.towers(None)
        parameters = list(self.towers.visual.ln_post.requires_grad_().parameters())
        self.optimizer = torch.optim.SGD(parameters, lr=0.01, momentum=0.9)

    def predict(self, batch):
        with torch.enable_grad():
            embeddings = self.towers.visual(self.towers.normalize_pixels(batch.pixels[:, 0]))
            logits = self.zero_shot(nn.functional.normalize(embeddings))
            self.optimizer.zero_grad()
            entropy(logits).mean().backward()
        self.optimizer.step()
        return logits.detach()


class Phase(Enum):
    WARMUP = 0
    STEADY = 1


@dataclass(frozen=True, slots=True)
class CacheEntry:
    embedding: torch.Tensor
    score: float


class RunningMean(nn.Module):
    def __init__(self):
        super().__init__()
        self.count = 0
        self.register_buffer("mean", None)

    def forward(self, logits):
        self.count += 1
        self.mean = logits.clone() if self.mean is None else self.mean.lerp(logits, 1 / self.count)
        return self.mean


class Containers(Method):
    """Keeps its state in the Python objects that research code uses."""

    def __init__(self, task):
        super().__init__(task)
        self.task = task
        self.cache = defaultdict(list)
        self.recent_labels = deque(maxlen=3)
        self.counts = Counter()
        self.totals = np.zeros(self.classes)
        self.phase = Phase.WARMUP
        self.numpy_generator = np.random.default_rng(task.seed)
        self.legacy_generator = np.random.RandomState(task.seed)
        self.python_generator = random.Random(task.seed)
        self.running_mean = RunningMean()
        self.register_buffer("history", torch.zeros(0))
        self.register_buffer("table", torch.zeros(2, self.classes))
        self.first_row = self.table[0]

    def predict(self, batch):
        embedding = batch.views[0, 0]
        logits = self.zero_shot(embedding)
        label = int(logits.argmax())
        noise = self.numpy_generator.random() + self.legacy_generator.rand() + self.python_generator.random()
        logits[label] += noise + self.phase.value + sum(self.recent_labels) + self.counts[label] + self.history.sum()
        logits[label] += sum(entry.score * entry.embedding @ embedding for entry in self.cache[label])
        logits[label] += self.totals[label] + getattr(self, "previous_total", 0) + self.table[0, label]

        self.cache[label] = [*self.cache[label][-1:], CacheEntry(embedding.clone(), noise)]
        self.recent_labels.append(label)
        self.counts[label] += 1
        self.totals[label] += noise
        self.previous_total = self.totals[label]
        self.phase = Phase.STEADY
        self.history = torch.cat([self.history[-4:], embedding[:1]])
        self.first_row[label] += 1
        return (logits - 0.1 * self.running_mean(logits))[None]


class DecayedLTTA(LTTA):
    def conclude(self, batch, logits):
        super().conclude(batch, logits)
        self.optimizer.lr *= 0.9


class CountingTPT(PromptTuning):
    learns = True

    def predict(self, batch):
        self.steps = 1 + self.steps % 2
        return super().predict(batch)


@pytest.mark.parametrize(
    ("method_class", "overrides"),
    [(Gradient, {}), (Tent, {"needs": ["pixels"]}), (Containers, {}), (DecayedLTTA, {}), (CountingTPT, {})],
)
def test_stateful_method_passes_contract_checks(method_class, overrides):
    check_method(method_class, **overrides)


@pytest.mark.parametrize("method_class", [Gradient, Containers])
def test_conversion_in_mid_stream_reaches_all_state(method_class):
    expected = run_method(method_class(TASK), VIEWS)[5:]
    method = method_class(TASK)
    run_method(method, VIEWS[:5])

    # Like a move to another device, a change of dtype fails in the next step if it misses a tensor.
    actual = run_method(method.double(), VIEWS[5:].double())

    torch.testing.assert_close(actual.float(), expected, atol=1e-3, rtol=0)


def test_deep_copy_has_independent_state():
    method = Containers(TASK)
    copy = deepcopy(method)
    run_method(method, VIEWS)

    with copy.preserve_state():
        run_method(copy, VIEWS)

    assert (method.counts.total(), copy.counts.total()) == (len(VIEWS), 0)


def test_attribute_that_cannot_be_saved_is_rejected_unless_transient():
    class WithIterator(Plain):
        def __init__(self, task):
            super().__init__(task)
            self.counter = itertools.count()

    class WithTransientIterator(WithIterator):
        transient_attributes = ("counter",)

    with pytest.raises(UserError, match=r"Cannot save self\.counter.*transient_attributes"):
        WithIterator(TASK).state_dict()
    WithTransientIterator(TASK).state_dict()


def test_optimizer_that_constructor_does_not_create_is_rejected_on_load():
    method = Plain(TASK)
    method.optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    with pytest.raises(UserError, match=r"Cannot restore self\.optimizer.*__init__"):
        Plain(TASK).load_state_dict(method.state_dict())


def test_version_1_state_without_optimizer_is_rejected():
    state_dict = {"text": TASK.text_embeddings, "bias": torch.zeros(6)}

    with pytest.raises(UserError, match=r"does not contain self\.optimizer"):
        restore_method_state(Gradient(TASK), {"format": 1, "state_dict": state_dict})


def test_parameter_named_bias_leaves_zero_shot_logits_unchanged():
    method = Gradient(TASK)

    run_method(method, VIEWS)

    assert method.bias.any()
    assert torch.equal(method.zero_shot(VIEWS), Plain(TASK).zero_shot(VIEWS))


@pytest.mark.parametrize("name", ["text_embeddings", "prior_logit_bias", "logit_scale", "classes", "step", "zero_shot"])
def test_attribute_of_base_class_cannot_be_replaced(name):
    method = Plain(TASK)

    for value in (nn.Parameter(torch.zeros(6)), torch.zeros(6), 0):
        with pytest.raises(UserError, match=f"self.{name}, which belongs to the base class"):
            setattr(method, name, value)
    with pytest.raises(UserError, match="belongs to the base class"):
        method.register_buffer(name, torch.zeros(6))


@pytest.mark.parametrize(
    ("name", "options", "stage", "reason"),
    [
        ("dota", {}, "conclude", "not just an update of a class prior"),
        ("dpe", {}, "conclude", "not just an update of a class prior"),
        ("dlae", {}, "observe", "not just an update of prototypes"),
        ("auto", {}, "observe", "has no `observe` stage"),
        ("auto", {}, "conclude", "has no `conclude` stage"),
        ("mta", {}, "conclude", "with these options"),
        ("ltta", {"balance": "none"}, "conclude", "with these options"),
    ],
)
def test_check_ablation_rejects_misleading_ablation(name, options, stage, reason):
    with pytest.raises(UserError, match=reason):
        check_ablation(create_method(name, TASK, **options), [stage])


@pytest.mark.parametrize("name", ["ltta", "tda", "dpe", "oga", "adapt"])
def test_accepted_ablations_change_logits(name):
    expected = run_method(create_method(name, TASK), VIEWS)
    stages = create_method(name, TASK).ablatable_stages
    assert stages

    for stage in stages:
        method = create_method(name, TASK)
        check_ablation(method, [stage])
        setattr(method, stage, lambda *_: None)
        assert not torch.equal(run_method(method, VIEWS), expected)


class WrongShape(Plain):
    def predict(self, batch):
        return super().predict(batch)[0]


class NotFinite(Plain):
    def predict(self, batch):
        return super().predict(batch) / 0


class UsesGlobalGenerator(Plain):
    def predict(self, batch):
        return super().predict(batch) + np.random.rand()


class NeedsThreeClasses(Plain):
    def observe(self, batch):
        self.predict(batch).topk(3)


class ModifiesBatch(Plain):
    def conclude(self, batch, logits):
        batch.views.mul_(0.5)


class ModifiesBaseline(Plain):
    def conclude(self, batch, logits):
        self.text_embeddings[0].lerp_(batch.views[0, 0], 0.1)


class LooksAhead(Plain):
    batch_size = 8

    def predict(self, batch):
        logits = super().predict(batch)
        return logits - 0.1 * logits.mean(0)


class IgnoresPrior(Plain):
    def predict(self, batch):
        return self.compute_clip_logits(batch)


class Unbounded(Plain):
    seen = ()

    def observe(self, batch):
        self.seen = [*self.seen, batch.views.clone()]


class KeepsGraph(Plain):
    @torch.enable_grad()
    def observe(self, batch):
        self.loss = batch.views.clone().requires_grad_().sum()


class Counting(Plain):
    count = 0

    def predict(self, batch):
        self.count += 1
        return super().predict(batch) + self.count


class HidesState(Counting):
    transient_attributes = ("count",)


class DeniesLearning(Counting):
    learns = False


@pytest.mark.parametrize(
    ("method_class", "message"),
    [
        (WrongShape, r"check_logits: `predict` returned shape \(6,\)"),
        (NotFinite, "check_logits: `predict` returned NaN or infinity"),
        (UsesGlobalGenerator, r"check_reproducibility: .*task\.seed"),
        (NeedsThreeClasses, "check_minimal_inputs: RuntimeError"),
        (ModifiesBatch, "check_inputs_unchanged: .*modified a batch"),
        (ModifiesBaseline, "check_inputs_unchanged: .*zero-shot baseline"),
        (LooksAhead, "check_causality: .*looks_ahead = True"),
        (IgnoresPrior, "check_label_prior: "),
        (Unbounded, "check_bounded_state: The state grew"),
        (KeepsGraph, "check_bounded_state: The state loss holds an autograd graph"),
        (HidesState, "check_resume: .*\n- check_preserve_state: "),
        (DeniesLearning, "check_learns_declaration: "),
    ],
)
def test_check_method_reports_broken_method(method_class, message):
    with pytest.raises(MethodCheckError, match=message):
        check_method(method_class)


def test_check_method_restores_global_random_state():
    expected = torch.get_rng_state()

    check_method(Plain)

    assert torch.equal(torch.get_rng_state(), expected)
