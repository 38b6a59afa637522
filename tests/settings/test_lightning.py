"""The `trainer`, `logger` and `callbacks` settings."""

import pytest

from ltta.errors import UserError
from ltta.settings.compose import compose_settings
from ltta.settings.lightning import migrate_lightning_settings
from ltta.settings.run import RunSettings, select_result_affecting_settings


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("trainer.devices=2", "cannot be split"),
        ("trainer.devices=[0,1]", "cannot be split"),
        ("trainer.devices=-1", "cannot be split"),
        ("+trainer.num_nodes=2", "cannot be split"),
        ("+trainer.strategy=ddp", "cannot be split"),
        ("+trainer.limit_test_batches=1", "max_images"),
        ("+trainer.fast_dev_run=true", "max_images"),
        ("+callbacks.mine.scale=2", r"\+callbacks.mine._target_"),
        ("+logger.tags=[a]", "no logger is selected"),
    ],
)
def test_invalid_override_is_rejected(override, expected_message):
    with pytest.raises(UserError, match=expected_message):
        compose_settings([override])


@pytest.mark.parametrize(
    ("overrides", "expected_device"),
    [
        (["trainer=cpu"], "cpu"),
        (["trainer.devices=[1]"], "cuda:1"),
        (["trainer.accelerator=cuda", "device=cuda:2"], "cuda:2"),
    ],
)
def test_trainer_selects_device(overrides, expected_device):
    assert compose_settings(overrides).device == expected_device


def test_contradictory_devices_are_rejected():
    with pytest.raises(UserError, match="contradicts"):
        compose_settings(["trainer=cpu", "device=cuda"])


def test_short_logger_keys_reach_wandb_and_settings_round_trip():
    settings = compose_settings(
        ["logger=[csv,wandb]", "logger.mode=online", "logger.project=paper", "logger.entity=lab", "+logger.tags=[a]"]
    )

    assert list(settings.logger) == ["csv", "wandb"]
    expected = {"mode": "online", "project": "paper", "entity": "lab", "tags": ["a"]}
    assert expected.items() <= settings.logger["wandb"].items()
    assert RunSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_only_callbacks_and_trainer_precision_affect_results():
    def select(*overrides):
        return compose_settings(overrides).get_result_affecting_settings()

    default = select()

    assert select("logger=csv", "trainer.profiler=simple", "+trainer.max_epochs=3") == default
    assert select("trainer.precision=bf16-mixed") != default
    assert select("~callbacks.prior") != default


@pytest.mark.parametrize(("logger_name", "expected_loggers"), [("none", []), ("wandb", ["wandb"])])
def test_version_1_settings_equal_current_defaults(logger_name, expected_loggers):
    stored = {
        "callbacks": {"prototypes": "ltta.callbacks.PrototypeUpdate", "prior": "ltta.callbacks.PriorUpdate"},
        "logger": {"name": logger_name, "mode": "offline", "project": "ltta", "entity": None},
    }

    migrated = migrate_lightning_settings(stored)

    assert list(migrated["logger"]) == expected_loggers
    assert migrate_lightning_settings(migrated) == migrated
    current = compose_settings([]).get_result_affecting_settings()
    assert select_result_affecting_settings(stored).items() <= current.items()


def test_own_callback_file_keeps_both_stages(tmp_path):
    (tmp_path / "callbacks").mkdir()
    (tmp_path / "callbacks/mine.yaml").write_text("mine: {_target_: my.Callback, scale: 2}")

    settings = compose_settings(["callbacks=mine"], [tmp_path])

    assert list(settings.callbacks) == ["prototypes", "prior", "mine"]
    assert settings.ablation == "none"
