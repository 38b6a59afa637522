"""Adding streams to an output directory, and repeating a run from its stored config."""

import shutil
import sys

import pytest
import yaml

from ltta.utils.file_io import read_yaml

from helpers.files import read_csv, read_predictions, write_image_dataset
from helpers.fixture_inputs import FIXTURE_DIRECTORY

METHOD_SOURCE = """
from ltta.methods.base import Method


class Scaled(Method):
    calls = 0

    def predict(self, batch):
        type(self).calls += 1
        assert type(self).calls != {failing_call}
        return {scale} * self.zero_shot(batch.views[:, 0])
"""
GLA_OVERRIDES = ("gla.models=[linear_probe]", "gla.epochs=1", "gla.plain_ensembles=false")


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    """The plots have their own tests, and would take most of the time here."""
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")


@pytest.fixture
def run_successfully(run_cli, make_overrides):
    """A function that runs four images with the given overrides, and returns the output."""

    def run(*overrides, output_name="out"):
        exit_code, output = run_cli("run", *make_overrides("max_images=4", *overrides, output_name=output_name))
        assert exit_code == 0, output
        return output

    return run


@pytest.fixture
def write_method(tmp_path, monkeypatch):
    """A function that writes the external method `scaled`, and makes the next command import it anew."""
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "configs/method").mkdir(parents=True)
    (tmp_path / "configs/method/scaled.yaml").write_text("name: scaled\ntarget: scaled_method.Scaled\n")

    def write(scale, failing_call=0):
        (tmp_path / "scaled_method.py").write_text(METHOD_SOURCE.format(scale=scale, failing_call=failing_call))
        sys.modules.pop("scaled_method", None)

    yield write
    sys.modules.pop("scaled_method", None)


def read_stream_files(directory):
    return {path: path.read_bytes() for path in directory.glob("**/streams/*/*")}


def read_columns(path, *columns):
    return [tuple(row[column] for column in columns) for row in read_csv(path)]


def test_added_seeds_and_methods_run_only_new_streams(run_successfully, tmp_path):
    run_successfully()
    original_files = read_stream_files(tmp_path / "out")

    seed_output = run_successfully("seeds=[1,0]")
    method_output = run_successfully("method=tda")

    assert "Streams: 2, 1 already completed" in seed_output
    assert "Streams: 1, added to 2" in method_output
    assert original_files.items() <= read_stream_files(tmp_path / "out").items()
    assert read_columns(tmp_path / "out/results.csv", "method", "seed") == [("ltta", "0"), ("ltta", "1"), ("tda", "0")]
    assert all(name in method_output.partition("Images encoded")[0] for name in ("ltta", "tda"))


def test_other_axes_can_be_added(run_successfully, tmp_path):
    write_image_dataset(tmp_path / "other")
    run_successfully()

    run_successfully("datasets=[other]", "imbalances=[1]", "heads=[random]", "orders=[by_class]")

    assert read_columns(tmp_path / "out/results.csv", "dataset", "order") == [
        ("animals", "shuffled"),
        ("other", "by_class"),
    ]


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        (["method=tda", "method.alpha=1", "seeds=[1]"], "tda.alpha was 4.0, is now 1.0"),
        (["datasets=[copy/animals]"], "a dataset named 'animals'"),
        (["precision=bf16", "seeds=[1]"], "precision was auto, is now bf16"),
    ],
)
def test_conflict_with_any_stored_run_is_rejected(
    overrides, expected_message, run_cli, run_successfully, make_overrides, animal_dataset, tmp_path
):
    shutil.copytree(animal_dataset, tmp_path / "copy/animals")
    run_successfully()
    run_successfully("method=tda")
    expected_manifest = (tmp_path / "out/config.yaml").read_text()

    exit_code, output = run_cli("run", *make_overrides("max_images=4", *overrides))

    assert exit_code == 1
    assert expected_message in output
    assert (tmp_path / "out/config.yaml").read_text() == expected_manifest


def test_stored_config_repeats_every_run_of_directory(run_cli, run_successfully, tmp_path):
    run_successfully("method.eta=3", "~callbacks.prior")
    run_successfully("method.label=other", "seeds=[1]", "~callbacks.prior")

    exit_code, output = run_cli("run", "--from", "out", "output_dir=again")

    assert exit_code == 0, output
    assert len(read_predictions(tmp_path / "again")) == 2
    assert read_predictions(tmp_path / "again") == read_predictions(tmp_path / "out")
    assert read_yaml(tmp_path / "again/config.yaml")["settings"]["methods"][0]["options"]["eta"] == 3


def test_printed_config_runs_as_its_command(run_cli, run_successfully, make_overrides, tmp_path):
    overrides = ["+exp=ltta_ablation", "method=tda", "method.alpha=1"]
    run_successfully(*overrides)
    _, config_text = run_cli("run", "--cfg", "job", *make_overrides("max_images=4", *overrides))
    (tmp_path / "printed.yaml").write_text(config_text)

    exit_code, output = run_cli("run", "--config-dir", ".", "--config-name", "printed", "output_dir=again")

    assert exit_code == 0, output
    assert yaml.safe_load(config_text)["methods"] == []
    assert read_predictions(tmp_path / "again") == read_predictions(tmp_path / "out") != {}


def test_help_lists_config_groups_and_resolved_settings(run_cli):
    exit_code, output = run_cli("run", "+exp=ltta_backbones", "backbone=rn50", "--help")

    assert exit_code == 0, output
    assert all(f"  {group}: " in output for group in ("exp", "method", "trainer", "logger", "callbacks"))
    assert all(name not in output for name in ("registry", "recipes", "vit_h14"))


def test_version_1_best_config_accepts_logger(run_cli):
    directory = FIXTURE_DIRECTORY / "formats/v1"

    exit_code, output = run_cli("run", "-cd", directory, "-cn", "best", "logger=wandb", "--cfg", "job", "-p", "logger")

    assert exit_code == 0, output
    assert list(yaml.safe_load(output)) == ["wandb"]


def test_edited_method_is_rejected_until_it_has_another_label(
    run_cli, run_successfully, make_overrides, write_method, tmp_path
):
    method_arguments = ("--config-dir=configs", "method=scaled")
    write_method(scale=1)
    run_successfully(*method_arguments)
    write_method(scale=-1)

    exit_code, output = run_cli("run", *make_overrides("max_images=4", "seeds=[1]", *method_arguments))
    run_successfully(*method_arguments, "method.label=negated")

    assert exit_code == 1
    assert "other source code" in output
    first_row, second_row = read_csv(tmp_path / "out/results.csv")
    assert first_row["source_hash"] != second_row["source_hash"]


def test_checkpoint_of_edited_method_is_discarded(run_cli, run_successfully, make_overrides, write_method, monkeypatch):
    monkeypatch.setattr("ltta.callbacks.checkpoint._MIN_SAVE_INTERVAL_SECONDS", 0)
    method_arguments = ("--config-dir=configs", "method=scaled")
    write_method(scale=-1, failing_call=3)
    run_cli("run", *make_overrides("max_images=4", *method_arguments))
    write_method(scale=1)

    output = run_successfully(*method_arguments)

    assert "restarting from the first image" in output
    assert sys.modules["scaled_method"].Scaled.calls == 4


@pytest.mark.parametrize("method_name", ["dota", "auto"])
def test_meaningless_ablation_is_rejected_before_any_output(method_name, run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", *make_overrides(f"methods=[ltta,{method_name}]", "~callbacks.prior"))

    assert exit_code == 1
    assert output.splitlines()[-1].startswith("Error: The ablation ~callbacks.prior")
    assert not (tmp_path / "out").exists()


def test_gla_accepts_new_model_but_not_changed_recipe(run_cli, run_successfully, make_overrides, tmp_path):
    run_successfully("+exp=gla_many_shot", *GLA_OVERRIDES)
    new_model_overrides = ["gla.models=[erm]", "gla.encoder=tuned", "gla.recipes.erm.lr=0.01"]
    run_successfully("+exp=gla_many_shot", *GLA_OVERRIDES, *new_model_overrides)

    changed_overrides = make_overrides("max_images=4", *GLA_OVERRIDES, *new_model_overrides[2:])
    exit_code, output = run_cli("run", "+exp=gla_many_shot", *changed_overrides, "gla.recipes.linear_probe.lr=0.5")

    assert exit_code == 1
    assert "gla.recipes.linear_probe.lr was 0.001, is now 0.5" in output
    models = [row["model"] for row in read_csv(tmp_path / "out/results.csv")]
    assert models == ["", "", "linear_probe", "linear_probe", "erm", "erm"]


def test_gla_training_uses_loggers_and_callbacks(run_successfully, tmp_path):
    callback_override = "+callbacks.lr._target_=lightning.pytorch.callbacks.LearningRateMonitor"

    run_successfully("+exp=gla_many_shot", *GLA_OVERRIDES, "logger=csv", callback_override)

    (metrics_path,) = tmp_path.glob("out/csv/*_linear_probe_*/**/metrics.csv")
    assert {"train/loss", "lr-AdamW", "accuracy"} <= set(read_csv(metrics_path)[0])


def test_multirun_with_added_value_runs_only_new_job(run_cli, make_overrides, tmp_path):
    run_cli("run", "-m", *make_overrides("max_images=4", "seeds=1,2"))
    original_files = read_stream_files(tmp_path / "out")

    exit_code, output = run_cli("run", "-m", *make_overrides("max_images=4", "seeds=0,1,2"))

    assert exit_code == 0, output
    assert original_files.items() <= read_stream_files(tmp_path / "out").items()
    assert len(list(tmp_path.glob("out/*/streams/*/summary.json"))) == 3


def test_multirun_rejects_invalid_job_before_running_any(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", "-m", *make_overrides("views=1,0", "seeds=0,1"))

    assert exit_code == 1
    assert output.startswith("Error: views cannot be 0")
    assert len(output.splitlines()) == 1
    assert not (tmp_path / "out").exists()
