"""Files that earlier releases wrote open in this one. tests/fixtures/README.md describes them."""

import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

from ltta import Labeller, Review
from ltta.data.label_prior import load_prior
from ltta.gla.model import load_trained_model
from ltta.labelling.state import load_label_state
from ltta.methods.ltta import LTTA
from ltta.utils.file_io import read_yaml
from ltta.utils.hashing import hash_file

from helpers.files import read_csv
from helpers.fixture_inputs import FIXTURE_DIRECTORY, write_inputs

V1_DIRECTORY = FIXTURE_DIRECTORY / "formats/v1"
COMMANDS = read_yaml(V1_DIRECTORY / "commands.yaml")
MEASUREMENT_COLUMNS = ["seconds", "encoding_seconds", "encoded_images", "peak_memory_gb"]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    write_inputs(directory)
    return directory


@pytest.fixture
def run_command(run_cli, input_directory, tmp_path):
    """A function that runs a command among the fixtures' inputs, and returns its output."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)

    def run(command):
        exit_code, output = run_cli(*shlex.split(command))
        assert exit_code == 0, output
        return output

    return run


def copy_fixture(name):
    source = V1_DIRECTORY / name
    if source.is_dir():
        shutil.copytree(source, source.name)
    else:
        shutil.copyfile(source, source.name)


def assert_table_matches(path, expected_name, skipped_prefix=None):
    """Compare all columns of the stored table, apart from measured times and memory. New columns may follow."""
    expected = pd.read_csv(V1_DIRECTORY / "expected" / expected_name)
    expected = expected.drop(columns=MEASUREMENT_COLUMNS, errors="ignore")
    actual = pd.read_csv(path)[expected.columns]
    if skipped_prefix is not None:
        actual, expected = (table[~table["path"].str.startswith(skipped_prefix)] for table in (actual, expected))
    pd.testing.assert_frame_equal(actual, expected, check_exact=False, rtol=1e-3, atol=1e-3)


@pytest.fixture
def observed_batches(monkeypatch):
    """The batches that L-TTA processes during the test."""
    batches = []
    observe = LTTA.observe
    monkeypatch.setattr(LTTA, "observe", lambda method, batch: batches.append(batch) or observe(method, batch))
    return batches


def test_interrupted_run_resumes_from_its_checkpoint_and_cache(run_command, observed_batches):
    copy_fixture("run")
    copy_fixture("cache")

    run_command(COMMANDS["run"])

    results = {row["method"]: row for row in read_csv(Path("run/results.csv"))}
    assert len(observed_batches) == int(results["ltta"]["images"]) - 10
    assert results["ltta"]["encoded_images"] == "0"
    assert_table_matches("run/results.csv", "run_results.csv")
    assert_table_matches(next(Path("run").glob("streams/*_ltta_*/predictions.csv")), "run_predictions.csv")


@pytest.mark.parametrize("name", ["v2/initial_layout/run", "v2/run"])
def test_run_resumes_from_version_2_checkpoint(name, run_command, observed_batches, monkeypatch):
    shutil.copytree(FIXTURE_DIRECTORY / "formats" / name, "run")
    monkeypatch.setattr("ltta.cli.run_job.write_report", lambda *_: None)

    run_command(COMMANDS["ltta_run"])

    (result,) = read_csv(Path("run/results.csv"))
    assert len(observed_batches) == int(result["images"]) - 10
    assert_table_matches(next(Path("run").glob("streams/*/predictions.csv")), "run_predictions.csv")


def test_tuning_run_keeps_its_trials(run_command, monkeypatch):
    copy_fixture("tune")
    stored_summaries = {path: path.read_bytes() for path in Path("tune").rglob("summary.json")}
    monkeypatch.setattr("ltta.hpo.runner.plot_sensitivity", lambda *_: None)
    monkeypatch.setattr("ltta.hpo.tuning.write_report", lambda *_, **__: None)

    run_command(COMMANDS["tune"])

    assert [row["status"] for row in read_csv(Path("tune/sweeps/tda/trials.csv"))] == ["ok", "ok"]
    assert {
        path: path.read_bytes() for path in Path("tune").glob("sweeps/*/trials/**/summary.json")
    } == stored_summaries


def test_interrupted_gla_training_resumes(run_command):
    copy_fixture("gla")
    stored_models = {path: path.read_bytes() for path in Path("gla").glob("models/*/model.pt")}

    output = run_command(COMMANDS["gla"])

    assert "corrupt" not in output
    assert {path: path.read_bytes() for path in stored_models} == stored_models
    assert_table_matches("gla/results.csv", "gla_results.csv")


def test_gla_recipes_match_stored_results(run_command):
    run_command(COMMANDS["gla_tuned"])

    assert_table_matches("gla_tuned/results.csv", "gla_tuned_results.csv")


def test_interrupted_sweep_resumes(run_command):
    copy_fixture("sweep")
    copy_fixture("search.yaml")

    run_command(COMMANDS["sweep"])

    assert_table_matches("sweep/trials.csv", "sweep_trials.csv")


def test_best_config_of_sweep_runs(run_command):
    copy_fixture("best.yaml")

    run_command("run --config-dir . --config-name best output_dir=best")

    (summary_path,) = Path("best").glob("streams/*/summary.json")
    expected_options = read_yaml(Path("best.yaml"))["method"]
    assert json.loads(summary_path.read_text())["options"]["lambda1"] == expected_options["lambda1"]


@pytest.mark.parametrize("state_name", COMMANDS["label"])
def test_label_state_continues_with_new_images(state_name, run_command):
    copy_fixture("gla")
    copy_fixture(f"label_states/{state_name}.state")
    shutil.copytree("animals", "photos")
    shutil.copytree("new_animals", "photos/new")

    output = run_command(f"{COMMANDS['label'][state_name]} --unsure 0.5")

    assert "(6 new)" in output
    # `auto` has been revised, so only its stored labels are those of version 1.
    assert_table_matches(
        "labels.csv", f"labels_{state_name}.csv", skipped_prefix="new/" if state_name == "auto" else None
    )


@pytest.mark.parametrize(
    ("directory_name", "correction_count"), [("v1/label_states", 2), ("v2/initial_layout", 1), ("v2/label_states", 1)]
)
def test_label_state_stays_closed_set_until_switched(directory_name, correction_count, run_command):
    shutil.copyfile(FIXTURE_DIRECTORY / "formats" / directory_name / "auto.state", "auto.state")
    shutil.copytree("animals", "photos")

    for option, expected_closed_set in [("", True), ("--no-closed-set", False)]:
        output = run_command(f"{COMMANDS['label']['auto']} {option}")

        assert "(0 new)" in output
        labeller = Labeller.load("auto.state", device="cpu", cache_dir="cache")
        assert labeller.closed_set is expected_closed_set
        assert len(labeller.get_corrections()) == correction_count


def test_review_continues_from_version_3_state_and_its_journal(run_command):
    shutil.copytree(FIXTURE_DIRECTORY / "formats/v3/label_states", ".", dirs_exist_ok=True)

    with Review("animals", "auto.state", device="cpu", cache_dir="cache") as review:
        report = review.get_audit_report()
        next_image = review.get_audit_image()

    assert (report.is_open, report.answer_count, report.corrected_count) == (True, 2, 1)
    assert next_image.path == Path("animals/red_fox/5.ppm")
    state = load_label_state(Path("auto.state"))
    assert (state.config.closed_set, len(state.predicted_labels)) == (False, 36)
    assert sorted(state.corrections.labels.values()) == ["cat", "dog", "dog"]
    assert state.corrections.histories[hash_file(Path("animals/dog/1.ppm"))][:2] == ("dog", "")


def test_label_state_loads_in_python_api(run_command):
    labeller = Labeller.load(V1_DIRECTORY / "label_states/ltta.state", device="cpu", cache_dir="cache")

    labels = labeller.label(sorted(Path("new_animals").glob("*/*.ppm")))

    expected_rows = [row for row in read_csv(V1_DIRECTORY / "expected/labels_ltta.csv") if "new/" in row["path"]]
    assert [label.name for label in labels] == [row["label"] for row in expected_rows]
    expected_confidences = [float(row["confidence"]) for row in expected_rows]
    assert [label.confidence for label in labels] == pytest.approx(expected_confidences, abs=1e-3)


def test_finished_run_is_reported(run_cli):
    exit_code, output = run_cli("report", V1_DIRECTORY / "finished_run", "--out", "report")

    assert exit_code == 0, output
    (summary_path,) = V1_DIRECTORY.glob("finished_run/streams/*/summary.json")
    expected = json.loads(summary_path.read_text())["row"]
    (actual,) = read_csv(Path("report/results.csv"))
    assert (actual["method"], actual["images"]) == ("ltta", "17")
    assert float(actual["macro_f1"]) == pytest.approx(expected["macro_f1"], abs=1e-4)


def test_prior_gives_stored_bias():
    path = V1_DIRECTORY / "single_files/prior.json"
    stored = json.loads(path.read_text())
    log_prior = dict(zip(stored["classes"], stored["log_prior"], strict=True))
    expected = stored["temperature"] * (log_prior["cat"] - log_prior["dog"]) / 2

    actual = load_prior(path).compute_logit_bias(["dog", "cat"])

    assert actual == pytest.approx([expected, -expected])


def test_trained_model_gives_stored_classifiers():
    stored = torch.load(V1_DIRECTORY / "single_files/model.pt", weights_only=True)
    embeddings = torch.eye(32)
    fine_tuned_logits = torch.nn.functional.linear(embeddings, *stored["fine_tuned"])

    model = load_trained_model(V1_DIRECTORY / "single_files")
    zero_shot_head, fine_tuned_head = model.get_heads("gla")

    assert model.class_names == ["cat", "dog", "red_fox"]
    torch.testing.assert_close(
        zero_shot_head(embeddings), torch.nn.functional.linear(embeddings, *stored["debiased_zero_shot"])
    )
    torch.testing.assert_close(
        fine_tuned_head(embeddings), (fine_tuned_logits - stored["training_bias"]) / stored["temperature"]
    )
