"""Saving a state file that another labeller has written to in the meantime."""

import pytest

from ltta import Labeller, UserError
from ltta.labelling.state import load_label_state
from ltta.utils.hashing import hash_file

from helpers.label_tables import read_records, read_user_labels, set_cells


@pytest.fixture
def paths(animal_dataset):
    return sorted(animal_dataset.glob("*/*.png"))[:3]


@pytest.fixture
def state_path(tiny_backbone, paths, tmp_path):
    """A state in which the first image is a cat."""
    labeller = Labeller(["cat", "dog", "owl"], backbone=tiny_backbone, method="zero_shot")
    labeller.correct(paths[0], "cat")
    labeller.save(tmp_path / "state")
    return tmp_path / "state"


def test_save_merges_corrections_and_withdrawals(state_path, paths):
    first, second = Labeller.load(state_path), Labeller.load(state_path)
    first.withdraw(paths[0])
    first.correct(paths[1], "dog")
    first.save(state_path)
    second.correct(paths[2], "owl")
    second.rename_class("dog", "wolf")

    second.save(state_path)

    expected = {hash_file(paths[1]): "wolf", hash_file(paths[2]): "owl"}
    assert load_label_state(state_path).corrections.labels == expected
    assert second.get_corrections() == expected


def test_save_replaces_own_earlier_correction(state_path, paths):
    labeller = Labeller.load(state_path)

    for class_name in ("dog", "owl"):
        labeller.correct(paths[0], class_name)
        labeller.save(state_path)

    assert load_label_state(state_path).corrections.labels == {hash_file(paths[0]): "owl"}


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (lambda labeller, path: labeller.correct(path, "owl"), "'owl', which this labeller has as 'dog'"),
        (lambda labeller, _: labeller.add_classes("fox"), "changed its classes"),
    ],
)
def test_save_rejects_conflict_and_changes_nothing(change, expected_message, state_path, paths):
    first, second = Labeller.load(state_path), Labeller.load(state_path)
    change(first, paths[0])
    first.save(state_path)
    stored_content = state_path.read_bytes()
    second.correct(paths[0], "dog")

    with pytest.raises(UserError, match=expected_message):
        second.save(state_path)

    assert state_path.read_bytes() == stored_content
    assert second.get_corrections() == {hash_file(paths[0]): "dog"}


def test_save_keeps_correction_of_label_command(run_cli, tiny_backbone, animal_dataset, tmp_path):
    arguments = ["label", animal_dataset, "--classes", "cat,dog", "--backbone", tiny_backbone, "--state", "state"]
    table_path = tmp_path / "labels.csv"
    run_cli(*arguments, "--no-gallery")
    labeller = Labeller.load("state")
    corrections = {"cat/0.png": read_records(table_path)["cat/0.png"]["second"]}
    set_cells(table_path, "label", corrections)
    run_cli(*arguments, "--no-gallery")

    labeller.save("state")

    run_cli(*arguments, "--no-gallery", "--overwrite")
    assert read_user_labels(table_path) == corrections
    assert list(load_label_state(tmp_path / "state").corrections.learned_labels.values()) == [corrections["cat/0.png"]]
