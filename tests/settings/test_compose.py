import pytest

from ltta.errors import UserError
from ltta.settings.compose import compose_config, compose_settings, expand_overrides, initialize_hydra
from ltta.settings.resolve import dump_complete_config, resolve_settings


def compose_over(base_config, *overrides):
    with initialize_hydra(overrides, base_config=base_config):
        return resolve_settings(compose_config(expand_overrides(overrides)))


@pytest.mark.parametrize(
    "overrides",
    [
        ["preset=per_set", "method.lambda1=6", "~callbacks.prior", "logger=wandb", "trainer.profiler=simple"],
        ["+exp=balance_plugins", "method=mta", "backbone=rn50"],
        ["methods=[tda,{name:ltta,label:small,k:0.1}]", "preset=per_set", "backbones=[rn50,vit_b16]"],
        ["+exp=gla_few_shot", "gla.recipes.prompt.lr_per_shot=0.5"],
    ],
)
def test_complete_config_resolves_to_same_settings_without_overrides(overrides):
    expected = compose_settings(overrides)

    actual = compose_over(dump_complete_config(expected))

    assert actual.model_dump(exclude={"preset"}) == expected.model_dump(exclude={"preset"})


def test_overrides_replace_groups_and_values_of_complete_config():
    config = dump_complete_config(compose_settings(["logger=csv", "method.eta=3"]))

    settings = compose_over(config, "logger=wandb", "method=tda", "backbone=rn50")

    assert list(settings.logger) == ["wandb"]
    assert [method.name for method in settings.methods] == ["tda"]
    assert settings.backbones == ["rn50"]


def test_plus_sign_sets_arguments_of_trainer_and_logger():
    settings = compose_settings(["+trainer.profiler=simple", "logger=wandb", "+logger.tags=[a]", "datasets=eurosat"])

    assert settings.trainer["profiler"] == "simple"
    assert settings.logger["wandb"]["tags"] == ["a"]
    assert settings.datasets == ["eurosat"]


def test_override_with_default_value_takes_precedence_over_preset():
    assert compose_settings(["preset=per_set", "method.lambda1=6"]).per_set["ltta"]["pets"].options["lambda1"] == 6


def test_grid_axis_accepts_single_value_and_drops_duplicates():
    settings = compose_settings(["seeds=3", "orders=[shift:0.5,shuffled,shift:0.50]"])

    assert settings.seeds == [3]
    assert settings.orders == ["shift:0.5", "shuffled"]


def test_backbone_override_takes_precedence_over_experiment():
    settings = compose_settings(["+exp=ltta_backbones", "backbone=rn50"])

    assert settings.backbones == ["rn50"]


def test_method_override_selects_matching_entries_of_experiment():
    settings = compose_settings(["+exp=balance_plugins", "method=mta"])

    assert [method.display_name for method in settings.methods] == ["mta", "mta+LA", "mta+BS", "mta+BEM"]


def test_option_override_takes_precedence_over_preset():
    options = compose_settings(["preset=per_set", "method.lambda2=1"]).per_set["ltta"]["pets"].options

    assert (options["lambda1"], options["lambda2"]) == (4, 1)


@pytest.mark.parametrize(("split", "expected"), [("test", True), ("val", False)])
def test_wandb_sweep_sets_oracle_outside_validation_split(split, expected, monkeypatch):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")

    assert compose_settings([f"split={split}"]).oracle == expected


def test_result_affecting_settings_exclude_directories_and_device():
    expected = compose_settings([]).get_result_affecting_settings()

    settings = compose_settings(["name=other", "data_root=a", "output_dir=b", "cache_dir=c", "device=cpu"])

    assert settings.get_result_affecting_settings() == expected


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["methods=[tda]", "method.eta=1"], "not among methods"),
        (["methods=[ltta,{name:ltta,eta:0}]"], "same name, 'ltta'"),
        (["backbones=[rn50,vit_b16]", "weights=model.pt"], "several backbones"),
        (["shots=4"], "no labelled images"),
        (["+exp=gla_few_shot", "split=val"], "does not accept"),
        (["+exp=gla_few_shot", "method=tda"], "does not accept"),
        (["device=[cuda:0,cuda:1]"], "cannot be split over devices"),
        (["+trainer.devices=2"], "cannot be split over devices"),
        (["trainer.devices=2"], "cannot be split over devices"),
        (["~method"], "method is missing"),
        (["preset=3"], "preset cannot be 3"),
        (["devices=2"], "runs on one device"),
        (["methods=[{name:ltta,eta:0}]", "method.eta=1"], "method.eta has no effect"),
        (["experiment=demo"], r"with \+exp=demo"),
        (["+experiment=demo"], r"with \+exp=demo"),
        (["dataset=eurosat"], "Did you mean 'datasets'"),
        (["+exp=gla_few_shot", "gla.epoch=1"], "Did you mean 'gla.epochs'"),
        (["+exp=gla_few_shot", "+gla.epoch=1"], "Did you mean 'gla.epochs'"),
        (["gla.epochs=1"], r"\+exp=gla_few_shot"),
        (["+gla.epochs=1"], r"\+exp=gla_few_shot"),
        (["trainer.profilr=simple"], "Did you mean 'trainer.profiler'"),
        (["trainer.benchmark=true"], r"write \+trainer.benchmark=VALUE"),
        (["logger.mode=online"], "such as logger=wandb"),
    ],
)
def test_compose_settings_rejects_incompatible_overrides(overrides, message):
    with pytest.raises(UserError, match=message):
        compose_settings(overrides)
