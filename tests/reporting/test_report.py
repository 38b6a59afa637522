import json
import re

from ltta.experiment.results import save_result

from helpers.files import read_csv, write_image_dataset


def test_report_merges_runs_without_duplicating_streams_or_mixing_options(run_cli, make_overrides, tmp_path):
    for run_name, override in {"a": "seeds=[0]", "b": "seeds=[0,1]", "c": "method.eta=5"}.items():
        run_cli("run", *make_overrides(override, output_name=f"runs/{run_name}"))

    exit_code, output = run_cli("report", "runs", "runs/a", "--out", "merged", "--quick")

    assert exit_code == 0, output
    assert len(read_csv(tmp_path / "merged/results.csv")) == 3
    actual = [(row["method"], row["seeds"]) for row in read_csv(tmp_path / "merged/tables/scores.csv")]
    assert actual == [("ltta (eta=1.0)", "2"), ("ltta (eta=5.0)", "1")]


def test_report_omits_sweep_trials_and_separates_validation_streams(run_cli, make_result, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.reporting.plots.render_stream_plots", lambda _: "")
    save_result(tmp_path / "sweep/trials/0000/streams/a", make_result(split="val", options={"eta": 5}))
    (tmp_path / "sweep/trials/0000/trial.json").touch()
    save_result(tmp_path / "sweep/winner/0000/streams/a", make_result())
    save_result(tmp_path / "run/streams/a", make_result(method="tda"))

    _, output = run_cli("report", "sweep", "run", "--out", "default", "--quick")
    run_cli("report", "sweep", "sweep/trials", "run", "--out", "all", "--quick")

    assert "Sweep trials omitted from sweep: 1" in output
    assert [row["split"] for row in read_csv(tmp_path / "default/results.csv")] == ["test", "test"]
    assert [row["method"] for row in read_csv(tmp_path / "all/tables/scores.csv")] == ["ltta", "tda"]
    assert [row["method"] for row in read_csv(tmp_path / "all/tables/validation_scores.csv")] == ["ltta"]


def test_report_does_not_overwrite_results_of_a_run(run_cli, make_result, tmp_path):
    save_result(tmp_path / "run/streams/example", make_result())
    (tmp_path / "run/results.csv").write_text("original")

    exit_code, output = run_cli("report", "run", "--out", "run")

    assert exit_code == 1
    assert "would replace" in output
    assert (tmp_path / "run/results.csv").read_text() == "original"


def test_report_rejects_directory_without_results(run_cli):
    exit_code, output = run_cli("report", "missing")

    assert exit_code == 1
    assert "no completed streams" in output


def test_report_rejects_results_of_later_release(run_cli, make_result, tmp_path):
    stream_directory = tmp_path / "run/streams/example"
    stream_directory.mkdir(parents=True)
    (stream_directory / "summary.json").write_text(json.dumps(make_result().to_dict() | {"format": 99}))

    exit_code, output = run_cli("report", "run")

    assert exit_code == 1
    assert "later release" in output


def test_report_is_self_contained_and_escapes_names(run_cli, make_overrides, tmp_path):
    write_image_dataset(tmp_path / "=sum<i>", class_names=("=1+1", "<script>alert(1)", "$a_b$"))

    exit_code, output = run_cli("run", *make_overrides("datasets=['=sum<i>']"))

    assert exit_code == 0, output
    html = (tmp_path / "out/report.html").read_text()
    assert "<svg" in html
    assert not (tmp_path / "out/figures").exists()
    assert "&lt;script&gt;" in html
    assert not re.search(r"<script|<i>|src=|href=\"[^#]", html)
    assert read_csv(tmp_path / "out/results.csv")[0]["dataset"] == "'=sum<i>"
    (predictions_path,) = tmp_path.glob("out/streams/*/predictions.csv")
    assert "'=1+1" in {row["label_name"] for row in read_csv(predictions_path)}


def test_report_writes_figures_and_measures_gains_against_baseline(run_cli, make_result, tmp_path):
    for method, accuracies in {"ltta": (61, 64), "tda": (60, 61)}.items():
        for seed, accuracy in enumerate(accuracies):
            save_result(
                tmp_path / f"run/streams/{method}{seed}", make_result(method=method, seed=seed, accuracy=accuracy)
            )

    exit_code, output = run_cli("report", "run", "--baseline", "tda", "--out", "paper")

    assert exit_code == 0, output
    # The differences are 1 and 3, and Student's quantile for one degree of freedom is 12.706.
    assert "+2.00 [-10.71, +14.71]" in output
    assert r"Gain over TDA" in (tmp_path / "paper/tables/gains.tex").read_text()
    for name in ("ranking", "stream_1_animals_imbalance_10", "diagnostics_1_animals_imbalance_10"):
        assert (tmp_path / f"paper/figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert b"/Type3" not in (tmp_path / f"paper/figures/{name}.pdf").read_bytes()
    html = (tmp_path / "paper/report.html").read_text()
    assert html.index("L-TTA ranks first") < html.index("<table")


def test_report_rejects_unknown_baseline_before_writing(run_cli, make_result, tmp_path):
    save_result(tmp_path / "run/streams/example", make_result())

    exit_code, output = run_cli("report", "run", "--baseline", "lta", "--out", "paper")

    assert exit_code == 1
    assert "Did you mean 'ltta'?" in output
    assert not (tmp_path / "paper").exists()


def test_quick_report_prints_auroc_and_names_windowed_figure_after_stream(run_cli, make_result, tmp_path):
    result = make_result(unknown="held_out:0.25", auroc=91.25, fpr95=40, zero_shot_auroc=80, zero_shot_fpr95=30)
    windows = [{"images": 10, "accuracy": 50, "zero_shot_accuracy": 40}]
    save_result(tmp_path / "run/streams/example", result.model_copy(update={"windows": windows, "window_size": 10}))

    _, output = run_cli("report", "run", "--out", "paper", "--quick")

    assert "91.25 / 40.00" in output
    actual = {path.stem for path in (tmp_path / "paper/figures").iterdir()}
    assert actual == {"windowed_1_animals_imbalance_10_held_out_0_25"}
