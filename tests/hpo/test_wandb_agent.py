import os
from statistics import fmean
from unittest import mock

import pytest
import yaml
lazy from wandb import wandb_agent

from helpers.files import REPOSITORY_ROOT, read_csv
from helpers.loggers import read_wandb_runs
from helpers.processes import spawn_train_script


def build_agent_command(sweep, run_id, parameters):
    """Return the command line and environment with which W&B's agent would start a trial."""
    with (
        mock.patch.dict(os.environ, WANDB_SWEEP_ID="sweep"),
        mock.patch.object(wandb_agent, "AgentProcess") as agent_process,
    ):
        agent = wandb_agent.Agent(mock.MagicMock(), None, sweep_id=None, in_jupyter=False)
        agent._sweep_command = sweep["command"]
        arguments = {key: {"value": value} for key, value in parameters.items()}
        agent._command_run({"run_id": run_id, "program": sweep["program"], "args": arguments})
    return agent_process.call_args.kwargs["command"], agent_process.call_args.kwargs["env"]


def test_agent_command_logs_one_run_with_sweep_metric(make_overrides, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_DIR", str(tmp_path))
    sweep = yaml.safe_load((REPOSITORY_ROOT / "sweeps/eta.yaml").read_text())
    command, environment = build_agent_command(sweep, run_id="trial", parameters={"method.eta": 0.5})
    agent_overrides = command[command.index("train.py") + 1 :]
    environment["WANDB_MODE"] = "offline"

    process = spawn_train_script(*agent_overrides, *make_overrides("seeds=[0,1]"), **environment)
    output, _ = process.communicate()

    assert process.returncode == 0, output
    (run,) = read_wandb_runs(tmp_path)
    assert (run.record.run_id, run.exit_code) == ("trial", 0)
    assert (run.config["method.eta"], run.config["seeds"]) == (0.5, [0, 1])
    assert run.x_axes == {"*": ""}

    rows = read_csv(tmp_path / "out/results.csv")
    for column in (sweep["metric"]["name"], "tail_accuracy"):
        logged_values = [values[column] for values in run.history if column in values]
        assert logged_values == pytest.approx([fmean(float(row[column]) for row in rows)], abs=1e-3)
    steps = [values["trainer/global_step"] for values in run.history if "stream/bem_loss" in values]
    assert steps == [step for row in rows for step in range(1, int(row["images"]) + 1)]
    assert {"results", "per_class"} <= run.get_last_values().keys()

    assert "results.csv" in run.artifact_paths
    assert all(path.endswith((".csv", ".json")) for path in run.artifact_paths)
