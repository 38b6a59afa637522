"""Corrections, class changes and the user's own data across calls of `ltta label`."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
import torch

from ltta import Labeller
from ltta.labelling.job import DirectoryLabellingJob
from ltta.labelling.state import load_label_state
from ltta.utils.file_io import read_yaml

from helpers.files import write_image, write_image_dataset
from helpers.fixture_inputs import FIXTURE_DIRECTORY, write_inputs
from helpers.label_tables import (
    delete_columns,
    read_records,
    read_rows,
    read_user_labels,
    replace_text,
    set_cells,
    write_rows,
)

CLASS_NAMES = ["cat", "dog", "red fox"]
TABLE = Path("labels.csv")
ORPHAN_TABLE = Path("labels.missing.csv")
STATE = Path("state")
PHOTOS = Path("photos")
V1_DIRECTORY = FIXTURE_DIRECTORY / "formats/v1"

with_and_without_state = pytest.mark.parametrize("state", [STATE, None])


@pytest.fixture(scope="module")
def cache_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run(run_cli, tiny_backbone, cache_directory):
    """A function that labels twelve images with listed classes, checks the exit code and returns the output."""
    write_image_dataset(PHOTOS, images_per_class=4)

    def run_command(*arguments, classes=CLASS_NAMES, state=STATE, expected_exit_code=0):
        options = ["--backbone", tiny_backbone, "--cache-dir", cache_directory, "--no-gallery", "--closed-set"]
        state_options = [] if state is None else ["--state", state]
        exit_code, output = run_cli("label", PHOTOS, "--classes", *classes, *options, *state_options, *arguments)
        assert exit_code == expected_exit_code, output
        return output

    return run_command


def correct_images(*image_paths):
    """Change each image's label to its runner-up, and return the new labels."""
    records = read_records(TABLE)
    corrections = {path: records[path]["second"] for path in image_paths}
    set_cells(TABLE, "label", corrections)
    return corrections


def confirm_most_common_class():
    """Confirm one image of the most common class, and return its path and that class."""
    labels = {path: record["label"] for path, record in read_records(TABLE).items()}
    ((class_name, _),) = Counter(labels.values()).most_common(1)
    path = next(path for path, label in labels.items() if label == class_name)
    set_cells(TABLE, "suggested", {path: ""})
    return path, class_name


def replace_class(old_name, new_name):
    return [new_name if name == old_name else name for name in CLASS_NAMES]


def count_learned_examples():
    memory = load_label_state(STATE).method_state["state_dict"]["_extra_state"]["memory"]
    return int((memory["true_labels"] >= 0).sum())


def convert_to_version_1(path):
    delete_columns(path, "row_id", "image_directory")


@with_and_without_state
def test_correction_follows_moved_image(state, run):
    run(state=state)
    corrections = correct_images("cat/0.png", "dog/0.png")
    (PHOTOS / "cat/0.png").rename(PHOTOS / "moved.png")

    output = run("--examples", TABLE, state=state)

    assert read_user_labels(TABLE) == {"moved.png": corrections["cat/0.png"], "dog/0.png": corrections["dog/0.png"]}
    assert "Corrections read: 2 (2 new, 0 withdrawn). Corrections in total: 2." in output


def test_summary_counts_changed_labels(run):
    run()
    labels_before = {path: record["label"] for path, record in read_records(TABLE).items()}
    correct_images("cat/0.png")

    output = run()

    changed_count = sum(record["label"] != labels_before[path] for path, record in read_records(TABLE).items())
    assert changed_count >= 1
    assert f"Labels changed: {changed_count}." in output
    assert "Corrections read: 0 (0 new, 0 withdrawn). Corrections in total: 1. Labels changed: 0." in run()


@with_and_without_state
def test_replaced_file_gets_no_correction_until_original_returns(state, run):
    run(state=state)
    corrections = correct_images("cat/0.png")
    set_cells(TABLE, "note", {"cat/0.png": "blurred"})
    (PHOTOS / "cat/0.png").rename("original.png")
    write_image(PHOTOS / "cat/0.png", seed=99)

    for _ in range(2):
        assert "labels.missing.csv" in run(state=state)
        assert read_user_labels(TABLE) == {}
        assert read_records(TABLE)["cat/0.png"]["note"] == ""

    Path("original.png").rename(PHOTOS / "returned.png")
    run(state=state)
    assert read_user_labels(TABLE) == {"returned.png": corrections["cat/0.png"]}
    assert read_records(TABLE)["returned.png"]["note"] == "blurred"
    assert not ORPHAN_TABLE.exists()


def test_corrections_survive_garbled_paths(run):
    (PHOTOS / "cat/0.png").rename(PHOTOS / "chêne 猫.png")
    (PHOTOS / "cat/1.png").rename(PHOTOS / os.fsdecode(b"caf\xe9.png"))
    run()
    assert TABLE.read_bytes().startswith(b"\xef\xbb\xbf")
    corrections = correct_images("chêne 猫.png", "caf\\udce9.png")
    write_rows(TABLE, read_rows(TABLE), encoding="cp1252")

    run()

    assert read_user_labels(TABLE) == corrections


def test_corrections_are_read_from_workbook(run):
    run()
    original_table = TABLE.read_bytes()
    corrections = correct_images("dog/1.png")
    workbook = openpyxl.Workbook()
    for row in read_rows(TABLE):
        workbook.active.append(row)
    workbook.save("edited.xlsx")
    TABLE.write_bytes(original_table)

    run("--examples", "edited.xlsx")

    assert read_user_labels(TABLE) == corrections


def test_cleared_label_withdraws_correction_and_restores_predictions(run):
    run()
    expected = {path: record["label"] for path, record in read_records(TABLE).items()}
    correct_images("cat/0.png")
    run()
    assert count_learned_examples() == 1
    set_cells(TABLE, "label", {"cat/0.png": ""})

    output = run()

    assert "(0 new, 1 withdrawn). Corrections in total: 0." in output
    assert count_learned_examples() == 0
    assert {path: record["suggested"] for path, record in read_records(TABLE).items()} == expected


def test_correction_of_deleted_image_can_be_withdrawn(run):
    run()
    correct_images("cat/0.png")
    (PHOTOS / "cat/0.png").unlink()
    run()
    assert count_learned_examples() == 1
    set_cells(ORPHAN_TABLE, "label", {"cat/0.png": ""})

    run()

    assert count_learned_examples() == 0
    assert not ORPHAN_TABLE.exists()


def test_outdated_table_neither_loses_nor_revives_corrections(run):
    run()
    shutil.copy(TABLE, "unedited.csv")
    corrections = correct_images("cat/0.png", "dog/0.png")
    shutil.copy(TABLE, "edited.csv")
    run()
    set_cells(TABLE, "label", {"cat/0.png": ""})
    run()
    shutil.copy("unedited.csv", TABLE)

    output = run("--examples", "edited.csv")

    assert read_user_labels(TABLE) == {"dog/0.png": corrections["dog/0.png"]}
    assert "edited.csv, line 2: ignored the label" in output


def test_example_directory_does_not_override_later_correction(run):
    Path("examples/cat").mkdir(parents=True)
    shutil.copy(PHOTOS / "cat/0.png", "examples/cat")
    run("--examples", "examples")
    set_cells(TABLE, "label", {"cat/0.png": "dog"})

    for _ in range(2):
        run("--examples", "examples")
        assert read_user_labels(TABLE) == {"cat/0.png": "dog"}


def test_new_state_takes_over_corrections_from_table(run):
    run()
    corrections = correct_images("cat/0.png")
    run()

    run("--method", "tda", state="other_state")

    assert read_user_labels(TABLE) == corrections


@with_and_without_state
def test_user_columns_survive_rerun(state, run):
    run(state=state)
    set_cells(TABLE, "checked_by", {"cat/0.png": "Zoë"})
    header, *rows = read_rows(TABLE)
    rows[1] += ["", "no header, two lines\nof notes"]
    write_rows(TABLE, [header, *reversed(rows)])
    (PHOTOS / "cat/0.png").rename(PHOTOS / "moved.png")

    for _ in range(2):
        run(state=state)

    records = read_records(TABLE)
    assert {path: record["checked_by"] for path, record in records.items() if record["checked_by"]} == {
        "moved.png": "Zoë"
    }
    assert records["cat/1.png"][""] == "no header, two lines\nof notes"


def test_json_lines_keep_types_of_user_fields(run):
    run("--out", "labels.jsonl")
    path = Path("labels.jsonl")
    first_record, *other_records = map(json.loads, path.read_text().splitlines())
    first_record |= {"label": first_record["second"], "box": [1, 2.5], "checked": True}
    path.write_text("\n".join(map(json.dumps, [first_record, *other_records])))

    run("--out", "labels.jsonl")

    actual = json.loads(path.read_text().splitlines()[0])
    assert (actual["label"], actual["box"], actual["checked"]) == (first_record["label"], [1, 2.5], True)
    assert actual["suggested"] is None


def test_replacing_existing_class_in_whole_sheet_corrects_its_rows(run):
    run()
    labels = {path: record["label"] for path, record in read_records(TABLE).items()}
    old_name = labels["cat/0.png"]
    new_name = "dog" if old_name == "cat" else "cat"
    replace_text(TABLE, old_name, new_name)

    run()

    assert read_user_labels(TABLE) == {path: new_name for path, label in labels.items() if label == old_name}


@with_and_without_state
@pytest.mark.parametrize("column", ["label", None])
def test_replacing_class_by_new_class_renames_it(column, state, run):
    run(state=state)
    path, class_name = confirm_most_common_class()
    run(state=state)
    replace_text(TABLE, class_name, "kiwifruit", column)
    shutil.copy(TABLE, "edited.csv")

    run(classes=replace_class(class_name, "kiwifruit"), state=state)
    assert read_user_labels(TABLE) == {path: "kiwifruit"}

    if state is not None:
        run("--examples", "edited.csv", classes=replace_class(class_name, "kiwifruit"))
        assert read_user_labels(TABLE) == {path: "kiwifruit"}


def test_corrections_of_removed_class_are_inactive_until_it_is_renamed(run):
    run()
    path, class_name = confirm_most_common_class()
    run()
    new_classes = replace_class(class_name, "owl")

    output = run(classes=new_classes)
    assert f"Inactive corrections of the removed class '{class_name}': 1." in output
    assert (read_user_labels(TABLE), count_learned_examples()) == ({}, 0)

    for _ in range(2):
        run("--rename", f"{class_name}=owl", classes=new_classes)
        assert (read_user_labels(TABLE), count_learned_examples()) == ({path: "owl"}, 1)


@pytest.mark.parametrize("method", ["auto", "tda"])
def test_added_class_keeps_corrections_and_can_be_used_at_once(method, run):
    run("--method", method)
    corrections = correct_images("cat/0.png")
    run("--method", method)
    set_cells(TABLE, "label", {"dog/0.png": "Ant"})

    output = run("--method", method, classes=[*CLASS_NAMES, "ant"])

    assert "Added classes: ant." in output
    assert "(0 new)" in output
    assert read_user_labels(TABLE) == corrections | {"dog/0.png": "ant"}


def sort_only_paths():
    header, *rows = read_rows(TABLE)
    write_rows(TABLE, [header, *([other[0], *row[1:]] for row, other in zip(rows, reversed(rows), strict=True))])


@pytest.mark.parametrize(
    ("edit_table", "arguments", "expected_message"),
    [
        (lambda: set_cells(TABLE, "label", {"cat/1.png": "dgo"}), [], "line 3: Unknown class 'dgo'"),
        (lambda: set_cells(TABLE, "row_id", {"cat/1.png": "1E+19"}), [], "line 3: row_id='1E+19'"),
        (lambda: set_cells(TABLE, "label", {"cat/0.png": "", "copy.png": "owl"}), [], "are the same image"),
        (sort_only_paths, [], "only some columns were sorted"),
        (lambda: None, ["--rename", "cat=dog"], "needs --classes to list 'dog' and not 'cat'"),
        (lambda: None, ["--rename", "cta=dog"], "Did you mean 'cat'"),
    ],
)
def test_invalid_edit_changes_nothing(edit_table, arguments, expected_message, run):
    shutil.copy(PHOTOS / "cat/0.png", PHOTOS / "copy.png")
    run()
    rows = read_rows(TABLE)
    write_rows(TABLE, [rows[0], *sorted(rows[1:])])
    edit_table()
    expected_files = (TABLE.read_bytes(), STATE.read_bytes())

    output = run(*arguments, expected_exit_code=1)

    assert expected_message in output
    assert (TABLE.read_bytes(), STATE.read_bytes()) == expected_files


def test_table_that_is_edited_during_call_is_not_replaced(run, monkeypatch):
    run()
    corrections = {}
    with monkeypatch.context() as patch:
        label_images = DirectoryLabellingJob.label_images

        def edit_and_label_images(job, **options):
            corrections.update(correct_images("cat/0.png"))
            label_images(job, **options)

        patch.setattr(DirectoryLabellingJob, "label_images", edit_and_label_images)
        assert "was edited while" in run(expected_exit_code=1)

    run()

    assert read_user_labels(TABLE) == corrections


def test_api_round_trip_preserves_labels_and_corrections(run, cache_directory):
    run()
    correct_images("cat/0.png")
    run()
    expected_table = TABLE.read_bytes()
    TABLE.unlink()

    Labeller.load(STATE, cache_dir=cache_directory).save(STATE)

    assert "(0 new)" in run()
    assert TABLE.read_bytes() == expected_table


def test_output_table_is_dataset_for_experiments(run, run_cli, make_overrides):
    run("--out", "tables/labels.csv")
    set_cells(Path("tables/labels.csv"), "label", {"cat/0.png": "cat", "dog/0.png": "dog"})

    exit_code, output = run_cli("run", *make_overrides("datasets=[tables/labels.csv]", "imbalances=[1]", "method=tda"))

    assert exit_code == 0, output


def test_version_1_table_follows_moved_and_replaced_images(run):
    run()
    convert_to_version_1(TABLE)
    corrections = correct_images("cat/0.png", "dog/0.png")
    (PHOTOS / "cat/0.png").rename(PHOTOS / "moved.png")
    write_image(PHOTOS / "cat/0.png", seed=99)

    run("--examples", TABLE)

    assert read_user_labels(TABLE) == {"moved.png": corrections["cat/0.png"], "dog/0.png": corrections["dog/0.png"]}


def test_version_1_table_takes_precedence_over_examples(run):
    run()
    set_cells(TABLE, "label", {"cat/0.png": "dog"})
    set_cells(TABLE, "suggested", {"cat/0.png": ""})
    run()
    convert_to_version_1(TABLE)
    Path("examples/cat").mkdir(parents=True)
    shutil.copy(PHOTOS / "cat/0.png", "examples/cat")

    for _ in range(2):
        run("--examples", "examples", "--examples", TABLE)
        assert read_user_labels(TABLE) == {"cat/0.png": "dog"}


def test_version_1_table_without_state_rejects_correction_of_missing_image(run):
    run(state=None)
    convert_to_version_1(TABLE)
    correct_images("cat/0.png")
    (PHOTOS / "cat/0.png").rename(PHOTOS / "moved.png")

    assert "line 2: 'cat/0.png' has been moved" in run(state=None, expected_exit_code=1)


def test_version_1_state_keeps_framing_and_corrections_when_classes_change(run_cli, tmp_path):
    write_inputs(tmp_path)
    shutil.copytree("animals", PHOTOS)
    shutil.copyfile(V1_DIRECTORY / "label_states/auto.state", "auto.state")
    shutil.copyfile(V1_DIRECTORY / "expected/labels_auto.csv", TABLE)
    command = read_yaml(V1_DIRECTORY / "commands.yaml")["label"]["auto"]
    arguments = command.replace("'cat,dog,red fox'", "ant,cat,dog,red_fox").split()

    exit_code, output = run_cli(*arguments)
    assert exit_code == 0, output
    assert read_user_labels(TABLE) == {"cat/0.ppm": "dog", "red_fox/1.ppm": "red_fox"}

    set_cells(TABLE, "label", {"cat/0.ppm": "", "red_fox/1.ppm": ""})
    run_cli(*arguments)
    payload = torch.load("auto.state", weights_only=True)
    assert payload["config"]["framing"] == "standard"
    assert (payload["method_state"]["state_dict"]["_extra_state"]["memory"]["true_labels"] < 0).all()


@pytest.mark.parametrize(
    "cells",
    [
        {"path": "Total", "label": "12", "row_id": "12"},
        {"path": "Total", "confidence": "9.1", "notes": "3"},
        {"label": "cat"},
    ],
)
def test_row_that_names_no_image_stays_below_the_images(cells, run):
    run()
    corrections = correct_images("cat/0.png")
    set_cells(TABLE, "notes", {})
    header, *rows = read_rows(TABLE)
    footer_row = [cells.get(column, "") for column in header]
    write_rows(TABLE, [header, *rows, footer_row])
    write_image(PHOTOS / "zebra/0.png", seed=99)

    output = run()

    assert "Rows that name no image: 1 (first: labels.csv, line 14)." in output
    assert [row[0] for row in read_rows(TABLE)[-2:]] == ["zebra/0.png", footer_row[0]]
    assert read_rows(TABLE)[-1] == footer_row
    assert list(load_label_state(STATE).corrections.labels.values()) == list(corrections.values())
    assert not ORPHAN_TABLE.exists()


def test_corrected_row_with_cleared_path_is_identified_by_row_id(run):
    run()
    corrections = correct_images("cat/0.png")
    set_cells(TABLE, "path", {"cat/0.png": ""})

    run()

    assert read_user_labels(TABLE) == corrections
