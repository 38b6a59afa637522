"""W&B runs. They are offline, or `wandb.init` is a mock; W&B's address is always a socket of the test."""

import os
import re
import select
import socket
from unittest import mock

import pytest
lazy import wandb

from ltta.experiment.grid import list_jobs
from ltta.experiment.tracking import open_tracker
from ltta.settings.compose import compose_settings

from helpers.files import REPOSITORY_ROOT, read_csv
from helpers.loggers import read_wandb_runs

STEP_KEY = "trainer/global_step"


@pytest.fixture(autouse=True)
def _isolate_wandb(monkeypatch, tmp_path):
    """Start each test without W&B's cached settings, and check that nothing connects to its server."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{server.getsockname()[1]}")
        yield
        wandb.teardown()
        servers_with_connections, _, _ = select.select([server], [], [], 0)
    assert servers_with_connections == []


def read_documented_keys(heading):
    """Return the keys in the first column of the table under a heading of docs/tracking.md."""
    section = (REPOSITORY_ROOT / "docs/tracking.md").read_text().split(f"# {heading}\n")[1].split("\n#")[0]
    first_cells = [line.split("|")[1] for line in section.splitlines() if line.startswith("| `")]
    return {key for cell in first_cells for key in re.findall(r"`([^`]+)`", cell) if "NAME" not in key}


def test_each_method_and_stream_is_one_run_with_documented_keys(run_cli, make_overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    overrides = make_overrides("logger=wandb", "+logger.tags=[draft]", "methods=[ltta,tda]", "seeds=[0,1]")

    exit_code, output = run_cli("run", *overrides)
    run_cli("run", *overrides)  # Completed streams are not logged again.

    assert exit_code == 0, output
    runs = read_wandb_runs(tmp_path / "out")
    rows = {(row["method"], int(row["seed"])): row for row in read_csv(tmp_path / "out/results.csv")}
    assert [run.record.display_name for run in runs] == [
        f"{method}-animals-imb2-seed{seed}" for method, seed in sorted(rows)
    ]
    groups = [run.record.run_group for run in runs]
    assert groups[0] == groups[1] != groups[2] == groups[3]
    for run in runs:
        method = run.config["method"]
        row = rows[method, run.config["seed"]]
        assert (run.record.project, run.record.job_type, run.exit_code) == ("ltta", method, 0)
        assert set(run.record.tags) == {"run", method, "animals", "draft"}
        assert run.x_axes == {"*": STEP_KEY}
        steps = [values[STEP_KEY] for values in run.history if "stream/accuracy" in values]
        assert steps == list(range(1, int(row["images"]) + 1))
        (final_values,) = (values for values in run.history if "accuracy" in values)
        assert final_values[STEP_KEY] == steps[-1]
        assert final_values["accuracy"] == pytest.approx(float(row["accuracy"]), abs=1e-4)
        assert read_documented_keys("Hyperparameters") <= run.config.keys()
        assert not any(isinstance(value, dict) for key, value in run.config.items() if key != "_wandb")

    ltta_run = runs[0]
    logged_keys = {key for key in ltta_run.get_last_values() if not key.startswith("_")}
    ltta_diagnostics = {
        f"stream/{name}" for name in ("bem_loss", "cra_loss", "prototype_coverage", "shortcut_movement")
    }
    assert logged_keys == read_documented_keys("Logged values") | ltta_diagnostics | {STEP_KEY}
    assert ltta_run.config["method.eta"] == compose_settings([]).methods[0].options["eta"]


def test_failed_stream_has_no_final_score(run_cli, make_overrides, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.experiment.resources.write_predictions", mock.Mock(side_effect=OSError("disk full")))

    exit_code, _ = run_cli("run", *make_overrides("logger=wandb"))

    (run,) = read_wandb_runs(tmp_path / "out")
    assert (exit_code, run.exit_code) == (1, 1)
    assert "stream/accuracy" in run.get_last_values()
    assert "accuracy" not in run.get_last_values()


def test_shared_run_does_not_average_over_methods(run_cli, make_overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_RUN_ID", "shared")

    exit_code, output = run_cli("run", *make_overrides("logger=wandb", "methods=[zero_shot,tda]"))

    assert exit_code == 0, output
    (run,) = read_wandb_runs(tmp_path / "out")
    values = run.get_last_values()
    assert "accuracy" not in values
    for row in read_csv(tmp_path / "out/results.csv"):
        assert values[f"{row['method']}/accuracy"] == pytest.approx(float(row["accuracy"]), abs=1e-4)


@pytest.fixture
def capture_init_arguments(monkeypatch, tmp_path):
    """A function that opens the loggers of one stream, and returns the arguments of `wandb.init`, or None."""

    def capture(*overrides):
        settings = compose_settings([*overrides, f"output_dir='{tmp_path}'"])
        job = list_jobs(settings, ["eurosat"])[0]
        with (
            mock.patch.object(wandb, "init") as init,
            open_tracker(settings, {"backbones": {}, "versions": {}}) as tracker,
            tracker.open_stream(job),
        ):
            return init.call_args and init.call_args.kwargs

    return capture


@pytest.mark.parametrize(
    ("environment", "overrides", "expected_mode"),
    [
        ({"WANDB_SWEEP_ID": ""}, [], None),
        ({"WANDB_SWEEP_ID": ""}, ["logger=wandb"], "offline"),
        ({"WANDB_SWEEP_ID": "sweep"}, [], "online"),
        ({"WANDB_SWEEP_ID": "sweep"}, ["logger=wandb", "logger.mode=offline"], "offline"),
        ({"WANDB_SWEEP_ID": "sweep", "WANDB_MODE": "offline"}, [], "offline"),
        ({"WANDB_MODE": "disabled"}, ["logger=wandb", "logger.mode=online"], "disabled"),
    ],
    ids=str,
)
def test_mode_is_online_only_on_request(environment, overrides, expected_mode, capture_init_arguments, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)

    arguments = capture_init_arguments(*overrides)

    assert (arguments and arguments["mode"]) == expected_mode
    assert environment.items() <= os.environ.items()


def test_wandb_offline_command_wins_over_agent(capture_init_arguments, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_SWEEP_ID", "sweep")
    (tmp_path / "wandb").mkdir()
    (tmp_path / "wandb/settings").write_text("[default]\nmode = offline\n")

    assert capture_init_arguments()["mode"] == "offline"


def test_user_environment_replaces_defaults_and_config_replaces_both(capture_init_arguments, monkeypatch):
    for name, value in {"PROJECT": "mine", "RUN_GROUP": "group", "TAGS": "a,b", "CONSOLE": "wrap"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)

    arguments = capture_init_arguments("logger=wandb")
    configured = capture_init_arguments("logger=wandb", "logger.project=paper", "logger.entity=lab")

    assert (arguments["project"], arguments["group"], arguments["tags"][-2:]) == ("mine", "group", ["a", "b"])
    assert "console" not in arguments["settings"]
    assert (configured["project"], configured["entity"]) == ("paper", "lab")


def test_resumed_online_stream_continues_its_run(capture_init_arguments):
    first = capture_init_arguments("logger=wandb", "logger.mode=online")
    second = capture_init_arguments("logger=wandb", "logger.mode=online")

    assert (second["mode"], second["resume"]) == ("online", "allow")
    assert first["id"] == second["id"] is not None
