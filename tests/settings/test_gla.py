import pytest

from ltta.settings.compose import compose_settings
from ltta.settings.gla import TrainingConfig


@pytest.fixture(scope="module")
def recipes():
    return compose_settings(["+exp=gla_few_shot"]).gla.recipes


@pytest.mark.parametrize(
    ("shots", "num_classes", "lr", "epochs", "batch_size"),
    [
        (1, 100, 1e-4, 50, 32),
        (2, 100, 2e-4, 100, 64),
        (4, 100, 4e-4, 100, 128),
        (8, 100, 8e-4, 200, 256),
        (32, 100, 16e-4, 200, 512),
        (None, 100, 16e-4, 200, 512),
        (16, 1000, 16e-4, 50, 512),
    ],
)
def test_prompt_config_depends_on_shots_and_classes(shots, num_classes, lr, epochs, batch_size, recipes):
    actual = recipes.prompt.resolve(shots=shots, num_classes=num_classes, num_images=10_000)

    assert actual == TrainingConfig(optimizer="sgd", lr=lr, epochs=epochs, batch_size=batch_size)


def test_prompt_learning_rate_is_scaled_up_for_incomplete_batch(recipes):
    config = recipes.prompt.resolve(shots=1, num_classes=8, num_images=8)

    assert config.lr == pytest.approx(4e-4)


def test_with_overrides_replaces_only_settings_that_are_set():
    settings = compose_settings(["+exp=gla_long_tail", "gla.epochs=3"]).gla

    actual = settings.recipes.lws.with_overrides(settings)

    assert actual == TrainingConfig(optimizer="sgd", lr=1.6e-3, epochs=3, batch_size=512, class_balanced=True)
