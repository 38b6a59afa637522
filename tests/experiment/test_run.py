"""End-to-end tests of `ltta run`, on tiny streams and a tiny, randomly initialized backbone."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from ltta.data.factory import load_dataset
from ltta.experiment.results import GlaResultRow
from ltta.utils.file_io import read_yaml
from ltta.utils.paths import CONFIG_DIRECTORY

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import REPOSITORY_ROOT, read_csv, read_predictions, write_image_dataset
from helpers.processes import spawn_train_script

# With an imbalance of 2, the three classes of the animal dataset keep 8, 5 and 4 images.
STREAM_LENGTH = 17
RESULTS_HEADER = (
    "dataset,method,imbalance,seed,images,accuracy,macro_f1,head_accuracy,tail_accuracy,ece,zero_shot_accuracy,"
    "zero_shot_macro_f1,zero_shot_head_accuracy,zero_shot_tail_accuracy,zero_shot_ece,backbone,prompts,views,"
    "precision,look_ahead,whole_set,partner,prior,tuned_on_test,oracle,split,heads,order,corruption,max_images,"
    "real_imbalance,weights_sha256,seconds,encoding_seconds,encoded_images,peak_memory_gb,ablation,source_hash,"
    "method_memory_mb,domain,unknown,auroc,fpr95,zero_shot_auroc,zero_shot_fpr95"
)
PREDICTIONS_HEADER = "position,path,label,prediction,confidence,zero_shot_prediction,label_name,prediction_name"
EXPERIMENT_NAMES = sorted(path.stem for path in (CONFIG_DIRECTORY / "exp").glob("*.yaml"))
EXPERIMENT_DATASETS = {"ltta_ood": "imagenet_a", "gla_long_tail": "places365_lt", "gla_many_shot": "cars"}
# With one dataset, seed and backbone, and the experiment's own values of the other axes.
EXPECTED_ROW_COUNTS = {
    "auto": 9,
    "balance_plugins": 12,
    "compare": 14,
    "compare_slow": 11,
    "demo": 1,
    "gla_few_shot": 25,
    "gla_long_tail": 12,
    "gla_many_shot": 9,
    "gla_transfer": 2,
    "gla_zero_shot": 2,
    "leaderboard": 16,
    "ltta_ablation": 7,
    "ltta_backbones": 1,
    "ltta_balanced": 1,
    "ltta_cdb": 3,
    "ltta_choices": 17,
    "ltta_corruption": 3,
    "ltta_imagenet_c": 17,
    "ltta_ood": 3,
    "ltta_order_shift": 4,
    "ltta_reproduction": 3,
    "ltta_stress": 9,
}


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch):
    """The plots have their own tests, and would take most of the time here."""
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")


def remove_overrides(overrides, *keys):
    return [override for override in overrides if override.partition("=")[0] not in keys]


def read_only_summary(output_directory):
    (path,) = output_directory.glob("streams/*/summary.json")
    return json.loads(path.read_text())


def compute_accuracy(prediction_rows, column):
    return 100 * sum(row["label"] == row[column] for row in prediction_rows) / len(prediction_rows)


def test_train_script_writes_every_output(make_overrides, tmp_path):
    process = spawn_train_script("+exp=ltta_cdb", *make_overrides("seeds=[0,1]"))
    output, _ = process.communicate()

    assert process.returncode == 0, output
    assert "±" in output
    assert "zero-shot" in output

    results = read_csv(tmp_path / "out/results.csv")
    assert [row["seed"] for row in results] == ["0", "1"]
    assert ",".join(results[0]) == RESULTS_HEADER

    predictions = read_csv(next(tmp_path.glob("out/streams/*seed0*/predictions.csv")))
    assert ",".join(predictions[0]) == PREDICTIONS_HEADER
    assert len(predictions) == int(results[0]["images"]) == STREAM_LENGTH
    for metric, column in (("accuracy", "prediction"), ("zero_shot_accuracy", "zero_shot_prediction")):
        assert float(results[0][metric]) == pytest.approx(compute_accuracy(predictions, column), abs=1e-3)

    run_config = read_yaml(tmp_path / "out/config.yaml")
    (backbone_metadata,) = run_config["backbones"].values()
    assert run_config["versions"]["torch"]
    assert len(backbone_metadata["weights_sha256"]) == 64
    assert "<svg" in (tmp_path / "out/report.html").read_text()


# test_changing_streams.py runs the stream_* experiments, which need more data.
@pytest.mark.parametrize("name", [name for name in EXPERIMENT_NAMES if not name.startswith("stream_")])
def test_experiment_writes_one_row_per_job(name, run_cli, make_overrides, patch_reward_model, tmp_path):
    write_benchmark_dataset(EXPERIMENT_DATASETS.get(name, "eurosat"), tmp_path / "data")
    overrides = remove_overrides(make_overrides("max_images=3"), "datasets", "imbalances")
    if name.startswith("gla"):
        overrides.append("gla.epochs=1")

    exit_code, output = run_cli("run", f"+exp={name}", *overrides)

    assert exit_code == 0, output
    results = read_csv(tmp_path / "out/results.csv")
    assert len(results) == EXPECTED_ROW_COUNTS[name]
    assert len(read_predictions(tmp_path / "out")) == len(results)
    assert {row["images"] for row in results} == {"3"}


def test_experiment_files_start_with_their_command():
    for name in EXPERIMENT_NAMES:
        text = (CONFIG_DIRECTORY / "exp" / f"{name}.yaml").read_text()

        assert text.startswith(f"# @package _global_\n# python train.py +exp={name}")


def test_manual_lists_every_experiment_and_column():
    page_text = (REPOSITORY_ROOT / "docs/experiments.md").read_text()
    names = [*EXPERIMENT_NAMES, *GlaResultRow.model_fields, *PREDICTIONS_HEADER.split(",")]

    assert [name for name in names if f"| `{name}` |" not in page_text] == []


def test_second_run_uses_cache_and_gives_same_predictions(run_cli, make_overrides, tmp_path, monkeypatch):
    _, first_output = run_cli("run", *make_overrides())
    monkeypatch.delattr("ltta.encoders.backbones.BackboneSpec.load_model")

    _, second_output = run_cli("run", *make_overrides(output_name="second"))

    assert f"Images encoded: {STREAM_LENGTH}." in first_output
    assert "Images encoded: 0." in second_output
    assert read_predictions(tmp_path / "second") == read_predictions(tmp_path / "out") != {}


def test_methods_receive_identical_streams(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", *make_overrides("methods=[zero_shot,ltta]", "views=1"))

    assert exit_code == 0, output
    zero_shot_row, ltta_row = read_csv(tmp_path / "out/results.csv")
    assert zero_shot_row["accuracy"] == zero_shot_row["zero_shot_accuracy"] == ltta_row["zero_shot_accuracy"]
    first_stream, second_stream = (read_csv(path) for path in tmp_path.glob("out/streams/*/predictions.csv"))
    assert [row["path"] for row in first_stream] == [row["path"] for row in second_stream]


def test_max_images_gives_prefix_of_stream(run_cli, make_overrides, tmp_path):
    run_cli("run", *make_overrides("methods=[zero_shot,ltta]", "views=1", "method.eta=0.5"))

    run_cli("run", *make_overrides("views=1", "method.eta=0.5", "max_images=6", output_name="short"))

    (short_path,) = tmp_path.glob("short/streams/*/predictions.csv")
    full_path = tmp_path / "out" / short_path.relative_to(tmp_path / "short")
    assert read_csv(short_path) == read_csv(full_path)[:6]


@pytest.mark.parametrize("callback_name", ["prototypes", "prior"])
def test_removing_callback_ablates_only_its_update(callback_name, run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", *make_overrides(f"~callbacks.{callback_name}"))

    assert exit_code == 0, output
    summary = read_only_summary(tmp_path / "out")
    has_no_prototypes = summary["curves"][-1]["prototype_coverage"] == 0
    has_uniform_prior = len(set(summary["estimated_frequencies"])) == 1
    assert has_no_prototypes == (callback_name == "prototypes")
    assert has_uniform_prior == (callback_name == "prior")


def test_method_override_takes_precedence_over_experiment(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", "+exp=ltta_ablation", *make_overrides("method=zero_shot"))

    assert exit_code == 0, output
    assert [row["method"] for row in read_csv(tmp_path / "out/results.csv")] == ["zero_shot"]


def test_preset_applies_per_dataset_and_is_marked(run_cli, make_overrides, tmp_path):
    write_benchmark_dataset("pets", tmp_path / "data")

    exit_code, output = run_cli("run", *make_overrides("datasets=[pets]", "preset=per_set", "method.lambda2=1"))

    assert exit_code == 0, output
    assert "tuned per" in output
    summary = read_only_summary(tmp_path / "out")
    assert summary["row"]["tuned_on_test"] is True
    assert summary["options"]["lambda1"] == 4  # from the preset
    assert summary["options"]["lambda2"] == 1  # the override takes precedence


@pytest.mark.parametrize(
    ("overrides", "expected_method_name"),
    [([], "L-TTA"), (["method.eta=0.5"], None), (["~callbacks.prior"], None), (["prompts=ensemble"], None)],
    ids=["default", "changed_option", "removed_callback", "other_prompts"],
)
def test_summary_names_published_method_only_if_unchanged(
    overrides, expected_method_name, run_cli, make_overrides, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "ltta.experiment.resources.load_dataset", lambda *args: replace(load_dataset(*args), paper_name="Pets")
    )

    exit_code, output = run_cli("run", *make_overrides("method.paper.prompts=plain", "prompts=plain", *overrides))

    assert exit_code == 0, output
    expected = {"dataset": "Pets", "backbone": None, "method": expected_method_name}
    assert read_only_summary(tmp_path / "out")["paper"] == expected


def test_run_without_any_dataset_says_how_to_get_one(run_cli, make_overrides, tmp_path):
    exit_code, output = run_cli("run", "+exp=ltta_cdb", *remove_overrides(make_overrides(), "datasets"))

    assert exit_code == 1
    assert "ltta data --download" in output
    assert "+exp=demo" in output
    assert not (tmp_path / "out").exists()


def test_partial_benchmark_lists_missing_datasets_and_has_no_benchmark_mean(run_cli, make_overrides, tmp_path):
    write_benchmark_dataset("pets", tmp_path / "data")
    write_benchmark_dataset("dtd", tmp_path / "data")

    exit_code, output = run_cli("run", "+exp=ltta_cdb", *remove_overrides(make_overrides(), "datasets"))

    assert exit_code == 0, output
    assert "imagenet, caltech101, cars" in output
    assert "mean of 2 " in output
    assert "CDB" not in output


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("imbalance=[10]", "Did you mean 'imbalances'"),
        ("+seedz=[1]", "Did you mean 'seeds'"),
        ("method.etaa=1", "Did you mean 'method.eta'"),
        ("+method.etaa=1", "Did you mean 'method.eta'"),
        ("method=lta", "Did you mean 'ltta'"),
        ("methods=[ltta,zeroshot]", "Did you mean 'zero_shot'"),
        ("+exp=dmeo", "Did you mean 'demo'"),
        ("exp=demo", "+exp=demo"),
        ("datasets=[eurosta]", "Did you mean 'eurosat'"),
        ("datasets=[no/such]", "no dataset directory or CSV file no/such"),
        ("datasets=[]", "at least one"),
        ("backbone=vit_b61", "Unknown backbone"),
        ("backbone=ViT-B-16:nobody", "Unknown pretrained tag"),
        ("backbone=vit_b16", "Cannot download the weights"),
        ("weights=none.pt", "none.pt does not exist"),
        ("imbalances=[0.5]", "imbalances cannot be 0.5"),
        ("views=0", "views cannot be 0"),
        ("seeds=[-1]", "seeds cannot be -1"),
        ("method.k=2", "method.k cannot be 2"),
        ("method.eta=nan", "method.eta cannot be"),
        ("prompts=fancy", "'cupl'"),
        ("orders=[shift:2]", "from 0 to 1"),
        ("corruptions=[fog]", "severity"),
        ("device=cuda:99", "no device"),
        ("preset=best", "Unknown preset"),
        ("callbacks.prior=no.Such", "Cannot load callbacks.prior=no.Such"),
        ("seeds=[0", "Cannot read"),
    ],
)
def test_invalid_setting_gives_short_message_before_any_output(
    override, expected_message, run_cli, make_overrides, tmp_path
):
    exit_code, output = run_cli("run", *make_overrides(override))

    assert exit_code == 1
    assert expected_message in output
    assert "Error executing job" not in output
    assert len(output.splitlines()) <= 3
    assert not (tmp_path / "out").exists()


def test_help_and_config_errors_import_no_heavy_library(tmp_path):
    code = """
import sys
from ltta.cli.main import main
for arguments in (["--help"], ["run", "--help"], ["run", "method.kk=2"], ["run", "datasets=[nothing]"], ["data"]):
    try:
        main(arguments)
    except SystemExit:
        pass
heavy_modules = {"torch", "lightning", "wandb", "matplotlib"} & sys.modules.keys()
assert not heavy_modules, heavy_modules
"""

    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=tmp_path)

    assert process.returncode == 0, process.stderr


def test_missing_image_stops_run_before_encoding(run_cli, make_overrides, tmp_path):
    write_benchmark_dataset("dtd", tmp_path / "data")
    (tmp_path / "data/dtd/images/0/01.jpg").unlink()

    exit_code, output = run_cli("run", *make_overrides("datasets=[dtd]"))

    assert exit_code == 1
    assert "01.jpg" in output
    assert list(tmp_path.glob("cache/images*")) == []


def test_failed_stream_does_not_stop_others_and_is_retried(run_cli, make_overrides, animal_dataset, tmp_path):
    image_path = write_image_dataset(tmp_path / "truncated") / "cat/0.png"
    original_content = image_path.read_bytes()
    image_path.write_bytes(original_content[:60])
    overrides = make_overrides(f"datasets=[truncated,'{animal_dataset}']")

    exit_code, output = run_cli("run", *overrides)

    assert exit_code == 1
    assert "1 of 2 streams failed" in output
    assert "cat/0.png" in output
    assert "Traceback" not in output
    assert [row["dataset"] for row in read_csv(tmp_path / "out/results.csv")] == ["animals"]

    image_path.write_bytes(original_content)
    exit_code, output = run_cli("run", *overrides)

    assert exit_code == 0, output
    assert "1 already completed" in output
    assert [row["dataset"] for row in read_csv(tmp_path / "out/results.csv")] == ["truncated", "animals"]


def test_gla_failed_training_fails_only_its_own_jobs(run_cli, make_overrides, tmp_path, monkeypatch):
    def fail_training(*_):
        raise RuntimeError("simulated failure")

    overrides = make_overrides("gla.models=[erm,linear_probe]", "gla.encoder=frozen", "gla.epochs=1")
    monkeypatch.setattr("ltta.gla.finetuning.FineTuner._train_erm", fail_training)

    exit_code, output = run_cli("run", "+exp=gla_many_shot", *overrides)

    assert exit_code == 1
    assert "3 of 8 streams failed" in output
    assert [row["model"] for row in read_csv(tmp_path / "out/results.csv")] == ["", "", *["linear_probe"] * 3]
    error_paths = list(tmp_path.glob("out/streams/*/error.txt"))
    assert len(error_paths) == 3
    assert "simulated failure" in error_paths[0].read_text()


def test_gla_seconds_include_training_seconds(run_cli, make_overrides, tmp_path):
    overrides = make_overrides("gla.models=[linear_probe]", "gla.plain_ensembles=false", "gla.epochs=1")

    exit_code, output = run_cli("run", "+exp=gla_many_shot", *overrides)

    assert exit_code == 0, output
    (row,) = (row for row in read_csv(tmp_path / "out/results.csv") if row["method"] == "linear_probe")
    assert list(row)[-1] == "training_seconds"
    assert float(row["training_seconds"]) > 0
    assert float(row["seconds"]) > float(row["training_seconds"]) + float(row["encoding_seconds"])
