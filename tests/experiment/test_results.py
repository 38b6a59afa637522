"""Reading and writing summary.json and results.csv."""

import json

import pytest

from ltta.errors import UserError
from ltta.experiment.results import (
    GlaResultRow,
    ResultRow,
    compute_mean_metrics,
    load_result,
    save_result,
    write_results_csv,
)

from helpers.files import REPOSITORY_ROOT, read_csv
from helpers.results import find_results

V1_DIRECTORY = REPOSITORY_ROOT / "tests/fixtures/formats/v1"
ADAPTATION_STREAM = V1_DIRECTORY / "run/streams/animals_tda_imb2_seed0_360b323c"
GLA_STREAM = V1_DIRECTORY / "gla/streams/animals_gla_imb1_seed0_b8441bbc"


@pytest.mark.parametrize(("directory", "row_type"), [(ADAPTATION_STREAM, ResultRow), (GLA_STREAM, GlaResultRow)])
def test_load_save_round_trip_preserves_summary(directory, row_type, tmp_path):
    result = load_result(directory)

    save_result(tmp_path, result)

    assert type(result.row) is row_type
    expected = json.loads((directory / "summary.json").read_text())
    # Loading derives this column from the stored callbacks.
    expected["row"]["ablation"] = "none"
    assert json.loads((tmp_path / "summary.json").read_text()) == expected


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [("{", "corrupt"), ("[]", "corrupt"), ('{"format": 1}', "corrupt"), ('{"format": 99}', "Upgrade ltta")],
)
def test_load_result_rejects_invalid_summary(content, expected_message, tmp_path):
    (tmp_path / "summary.json").write_text(content)

    with pytest.raises(UserError, match=expected_message):
        load_result(tmp_path)


def test_find_runs_sorts_by_job_index():
    actual = [result.job_index for result in find_results(V1_DIRECTORY / "gla")]

    assert actual == [0, 1, 2, 3, 4, 5]


def test_find_runs_rejects_directory_without_streams(tmp_path):
    with pytest.raises(UserError, match="no completed streams"):
        find_results(tmp_path)


def test_write_results_csv_matches_stored_file(tmp_path):
    write_results_csv(tmp_path, find_results(V1_DIRECTORY / "gla"))

    expected = [row | {"ablation": "none"} for row in read_csv(V1_DIRECTORY / "gla/results.csv")]
    assert read_csv(tmp_path / "results.csv") == expected


def test_write_results_csv_leaves_gla_columns_empty_in_other_rows(tmp_path):
    write_results_csv(tmp_path, [load_result(ADAPTATION_STREAM), load_result(GLA_STREAM)])

    assert [row["model"] for row in read_csv(tmp_path / "results.csv")] == ["", "lws"]


def test_compute_mean_metrics_weights_streams_equally():
    directories = (ADAPTATION_STREAM, GLA_STREAM)
    first_row, second_row = (json.loads((path / "summary.json").read_text())["row"] for path in directories)
    names = ("accuracy", "macro_f1", "zero_shot_accuracy", "zero_shot_macro_f1", "ece")
    expected = {name: (first_row[name] + second_row[name]) / 2 for name in names}

    actual = compute_mean_metrics([load_result(path) for path in directories])

    assert actual == pytest.approx(expected)
