from pathlib import Path
from statistics import fmean

import pytest

from ltta.errors import UserError
from ltta.hpo.overrides import format_overrides, parse_agent_command, parse_overrides
from ltta.hpo.search import partition_trials, suggest_parameters
from ltta.hpo.spec import MAX_TRIALS, Metric, SweepConfig, find_search_space, load_sweep_config, override_metric
from ltta.hpo.trials import Trial
from ltta.settings.compose import compose_settings
from ltta.settings.method import list_methods, load_method_settings

from helpers.files import REPOSITORY_ROOT

SWEEP_FILES = sorted((REPOSITORY_ROOT / "sweeps").glob("**/*.yaml"))


@pytest.mark.parametrize("path", SWEEP_FILES, ids=lambda path: path.stem)
def test_builtin_sweep_composes_settings_on_validation_split(path):
    sweep = load_sweep_config(path)
    first_batch = partition_trials(sweep, requested_count=None)[0]
    suggestions = suggest_parameters(sweep, first_batch, earlier_trials=[])

    for parameters in (suggestions[0], suggestions[-1]):
        settings = compose_settings([*parse_agent_command(sweep.command).overrides, *format_overrides(parameters)])

        actual = {f"method.{name}": value for name, value in settings.methods[0].options.items()}
        actual["views"] = settings.views
        assert {key: actual[key] for key in parameters} == parameters
        assert settings.split == "val"


@pytest.mark.parametrize("name", list_methods())
def test_embedding_method_has_search_space_that_contains_its_defaults(name):
    method = load_method_settings(name)
    if "pixels" in method.needs or not method.options:
        pytest.skip("The method needs pixels, or has no options.")

    sweep = load_sweep_config(find_search_space(name))

    assert f"method={name}" in sweep.command
    assert sweep.contains({key: method.options[key.removeprefix("method.")] for key in sweep.parameters})


@pytest.mark.parametrize("value", [None, [1, None], {"a": None, "b": "x y"}, [["a,b"]], True, 1e-5, "plain"])
def test_format_overrides_round_trips_through_hydra(value):
    assert parse_overrides(format_overrides({"key": value})) == {"key": value}


@pytest.mark.parametrize("config_arguments", [["--config-dir", "mine"], ["--config-dir=mine"], ["-cd", "mine"]])
def test_parse_agent_command_separates_environment_overrides_and_directories(config_arguments):
    arguments = [
        "${env}",
        "A=1",
        "B=2",
        "ltta",
        "run",
        *config_arguments,
        "views=1",
        "logger=wandb",
        "~callbacks.prior",
    ]

    command = parse_agent_command(arguments)

    assert command.environment == ["A=1", "B=2"]
    assert command.overrides == ["views=1", "~callbacks.prior"]
    assert command.config_directories == [Path("mine")]


@pytest.mark.parametrize(
    ("name", "goal", "expected"),
    [
        ("tail_accuracy", None, "maximize"),
        ("macro_f1", None, "maximize"),
        ("auroc", None, "maximize"),
        ("fpr95", None, "minimize"),
        ("ece", None, "minimize"),
        ("ece", "maximize", "maximize"),
        (None, None, "minimize"),
    ],
)
def test_override_metric_chooses_goal(name, goal, expected):
    assert override_metric(Metric(goal="minimize"), name=name, goal=goal).goal == expected


def test_grid_search_follows_file_order():
    sweep = SweepConfig(method="grid", parameters={"x": {"values": [2, 1]}, "y": {"values": ["b", "a"]}})
    (batch,) = partition_trials(sweep, requested_count=3)

    actual = suggest_parameters(sweep, batch, earlier_trials=[])

    assert actual == [{"x": 2, "y": "b"}, {"x": 2, "y": "a"}, {"x": 1, "y": "b"}]


def test_bayesian_search_converges_to_optimum():
    sweep = SweepConfig(method="bayes", parameters={"x": {"min": 0.0, "max": 10.0}, "y": {"value": "a"}})
    optimum = 7

    trials = []
    for batch in partition_trials(sweep, requested_count=40):
        for index, parameters in zip(batch, suggest_parameters(sweep, batch, trials), strict=True):
            scores = {"accuracy": -abs(parameters["x"] - optimum)}
            trials.append(Trial(index=index, parameters=parameters).with_scores(scores, seconds=1))

    # The expected distance of a random trial is 2.9.
    assert fmean(abs(trial.parameters["x"] - optimum) for trial in trials[-20:]) < 1.5


def test_partition_trials_rejects_count_above_limit():
    sweep = SweepConfig(method="random", parameters={"x": {"min": 0, "max": 1}})

    with pytest.raises(UserError, match="10,001 trials"):
        partition_trials(sweep, requested_count=MAX_TRIALS + 1)
