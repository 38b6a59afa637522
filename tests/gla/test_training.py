import signal
from collections import Counter

import pytest
import torch
from torch.nn import functional as F

from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.towers import ClipTowers
from ltta.errors import SignalInterrupt, UserError
from ltta.gla.classifiers import BalladAdapter, LinearHead, LinearProbe, LwsClassifier, PromptTunedClassifier
from ltta.gla.training import FineTuningModule, TrainingData, train_classifier
from ltta.settings.gla import TrainingConfig

from helpers.models import TINY_RESNET_CONFIG, TINY_VIT_CONFIG, write_tiny_backbone

CPU = torch.device("cpu")
NUM_CLASSES = 10
LABELS = torch.arange(40) % NUM_CLASSES
EMBEDDINGS = F.normalize(F.one_hot(LABELS) + torch.randn(40, NUM_CLASSES, generator=torch.Generator().manual_seed(0)))


class InputLoader:
    """Counts the batches that are loaded, and raises `SignalInterrupt` at the one numbered `interrupt_at`."""

    def __init__(self, interrupt_at=None):
        self.interrupt_at = interrupt_at
        self.batch_count = 0

    def __call__(self, image_indices, epoch):
        self.batch_count += 1
        if self.batch_count == self.interrupt_at:
            raise SignalInterrupt(signal.SIGINT)
        return EMBEDDINGS[image_indices]


def train_linear_probe(load_inputs, checkpoint_path, optimizer="sgd"):
    """Train for 15 steps."""
    return train_classifier(
        LinearProbe(torch.eye(NUM_CLASSES), logit_scale=10),
        TrainingData(labels=LABELS, load_inputs=load_inputs),
        TrainingConfig(optimizer=optimizer, lr=1e-3, epochs=5, batch_size=16),
        checkpoint_path=checkpoint_path,
        input_fingerprint="",
        device=CPU,
        seed=0,
    )


def make_module(classifier):
    data = TrainingData(labels=LABELS, load_inputs=InputLoader())
    config = TrainingConfig(optimizer="sgd", lr=1e-3, epochs=2, batch_size=16)
    return FineTuningModule(classifier, data, config, loss_function=F.cross_entropy, seed=0)


def assert_loads_version_1_state(classifier, tensors_by_stored_key):
    """Check that each version-1 key is loaded into the tensor that it maps to."""
    module = make_module(classifier)
    tensors_by_stored_key = {"done": module.completed_steps, "losses": module.epoch_losses, **tensors_by_stored_key}
    stored_state = {
        key: torch.full_like(tensor, index + 1) for index, (key, tensor) in enumerate(tensors_by_stored_key.items())
    }

    module.load_state_dict(stored_state)

    for key, tensor in tensors_by_stored_key.items():
        assert torch.equal(tensor, stored_state[key]), key


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_resumed_training_matches_uninterrupted_training(optimizer, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.callbacks.checkpoint._MIN_SAVE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("ltta.callbacks.checkpoint._COMPUTE_TO_SAVE_TIME_RATIO", 0)
    expected_head, expected_losses = train_linear_probe(InputLoader(), tmp_path / "uninterrupted.pt", optimizer)
    with pytest.raises(SignalInterrupt):
        train_linear_probe(InputLoader(interrupt_at=9), tmp_path / "interrupted.pt", optimizer)
    loader = InputLoader()

    actual_head, actual_losses = train_linear_probe(loader, tmp_path / "interrupted.pt", optimizer)

    assert loader.batch_count < 10
    assert torch.equal(actual_head.weight, expected_head.weight)
    assert actual_losses == expected_losses


def test_train_classifier_rejects_non_finite_loss(tmp_path):
    with pytest.raises(UserError, match=r"Lower gla\.lr"):
        train_linear_probe(lambda image_indices, epoch: EMBEDDINGS[image_indices] * torch.nan, tmp_path / "state.pt")


@pytest.mark.parametrize(
    ("model_config", "optimizer", "is_clipped"),
    [(TINY_RESNET_CONFIG, "sgd", True), (TINY_RESNET_CONFIG, "adamw", False), (TINY_VIT_CONFIG, "sgd", False)],
)
def test_sgd_clips_gradient_of_each_tower_of_resnet_backbone(model_config, optimizer, is_clipped, tmp_path):
    towers = ClipTowers(resolve_backbone(write_tiny_backbone(tmp_path / "backbone", model_config)), CPU)
    classifier = PromptTunedClassifier(towers, ["a cat", "a dog"], logit_scale=100, tune_text_tower=True)
    classifier.attach_image_tower(towers)
    pixels = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

    train_classifier(
        classifier,
        TrainingData(labels=torch.arange(4) % 2, load_inputs=lambda image_indices, epoch: pixels[image_indices]),
        TrainingConfig(optimizer=optimizer, lr=1e-6, epochs=1, batch_size=4),
        checkpoint_path=tmp_path / "state.pt",
        input_fingerprint="",
        device=CPU,
        seed=0,
    )

    for tower in (towers.visual, towers.text.transformer):
        gradient_norm = float(torch.nn.utils.get_total_norm([parameter.grad for parameter in tower.parameters()]))
        if is_clipped:
            assert gradient_norm == pytest.approx(0.1, rel=1e-3)
        else:
            assert gradient_norm > 0.2


def test_class_balanced_sampling_draws_classes_equally_often():
    labels = torch.tensor([0] * 950 + [1] * 50)
    data = TrainingData(labels=labels, load_inputs=lambda image_indices, epoch: image_indices)
    config = TrainingConfig(optimizer="sgd", lr=1e-3, epochs=1, batch_size=1000, class_balanced=True)
    module = FineTuningModule(LinearProbe(torch.eye(2), 10), data, config, loss_function=F.cross_entropy, seed=0)

    ((_, batch_labels),) = module.train_dataloader()

    assert Counter(batch_labels.tolist())[1] == pytest.approx(500, abs=50)


def test_version_1_state_loads_into_lws():
    classifier = LwsClassifier(LinearHead(weight=torch.eye(2), bias=torch.zeros(2)))

    assert_loads_version_1_state(
        classifier,
        {
            "learner.weights": classifier.weight,
            "learner.offsets": classifier.bias,
            "learner.scales": classifier.class_scales,
        },
    )


def test_version_1_state_loads_into_ballad_adapter():
    classifier = BalladAdapter(LinearHead(weight=torch.eye(2), bias=torch.zeros(2)))

    assert_loads_version_1_state(
        classifier,
        {
            "learner.weights": classifier.weight,
            "learner.offsets": classifier.bias,
            "learner.mixing": classifier.adapter_weight,
            "learner.shift": classifier.adapter_bias,
        },
    )


def test_version_1_state_loads_into_tuned_towers(tiny_backbone):
    towers = ClipTowers(resolve_backbone(tiny_backbone), CPU)
    classifier = PromptTunedClassifier(towers, ["a cat", "a dog"], logit_scale=10, tune_text_tower=True)
    classifier.attach_image_tower(towers)

    assert_loads_version_1_state(
        classifier,
        {
            "learner.residual": classifier.token_residual,
            **towers.text.transformer.state_dict(prefix="learner.transformer."),
            **towers.visual.state_dict(prefix="learner.visual."),
        },
    )
