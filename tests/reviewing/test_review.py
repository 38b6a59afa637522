"""The `Review` API, and the state that it shares with `ltta label`."""

import shutil
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest

from ltta import Labeller, UserError
from ltta.labelling.journal import get_journal_path
from ltta.labelling.state import load_label_state
from ltta.reviewing.relabeller import Relabeller
from ltta.utils.hashing import hash_file

from helpers.files import write_image
from helpers.label_tables import read_records, read_user_labels

STATE_PATH = Path("photos.state")


def get_corrections(review):
    corrected_images = review.list_images("corrected")
    return {image.path.relative_to(review.image_directory).as_posix(): image.label.name for image in corrected_images}


def get_predictions(review):
    return [image.prediction for image in review.list_images(order="path")]


def answer_audit(review, count):
    """Answer with the class that each image's directory is named after."""
    for _ in range(count):
        image = review.get_audit_image()
        review.answer_audit(image, image.path.parent.name)


def test_review_starts_with_labels_of_table(review):
    records = read_records(Path("labels.csv"))

    assert [image.label.name for image in review.list_images(order="path")] == [r["label"] for r in records.values()]


def test_correction_is_readable_at_once_and_state_is_one_file_after_close(review, labelled_directory):
    review.correct("cat/0.png", "(None)")

    expected = {hash_file(labelled_directory / "cat/0.png"): "(none)"}
    assert Labeller.load(STATE_PATH).get_corrections() == expected
    review.close()
    assert not get_journal_path(STATE_PATH).exists()
    assert Labeller.load(STATE_PATH).get_corrections() == expected
    with pytest.raises(UserError, match="closed"):
        review.correct("cat/0.png", "cat")


def test_relabel_learns_corrections_and_returns_changed_images(review, run_label_command):
    previous_predictions = get_predictions(review)
    review.correct([f"cat/{index}.png" for index in range(5)], "dog")
    review.correct([f"dog/{index}.png" for index in range(5)], "cat")
    assert review.needs_relabel

    changed_images = review.relabel()

    assert not review.needs_relabel
    assert changed_images == [
        image
        for image, previous in zip(review.list_images(order="path"), previous_predictions, strict=True)
        if not image.is_corrected and image.label.name != previous.name
    ]
    assert changed_images == review.list_images("changed", order="path") != []
    expected_names = [image.label.name for image in review.list_images(order="path")]
    review.close()
    run_label_command()
    assert [record["label"] for record in read_records(Path("labels.csv")).values()] == expected_names


def test_correction_during_relabel_is_kept_for_next_pass(review, monkeypatch):
    relabel = Relabeller.relabel

    def correct_and_relabel(relabeller):
        thread = threading.Thread(target=review.correct, args=["cat/1.png", "red fox"])
        thread.start()
        thread.join()
        relabel(relabeller)

    monkeypatch.setattr(Relabeller, "relabel", correct_and_relabel)
    review.correct("cat/0.png", "dog")
    review.relabel()
    monkeypatch.setattr(Relabeller, "relabel", relabel)

    assert review.needs_relabel
    assert get_corrections(review) == {"cat/0.png": "dog", "cat/1.png": "red fox"}


def test_correction_during_save_stays_in_journal(review, monkeypatch):
    save = Relabeller.save
    review.correct("cat/0.png", "dog")

    with monkeypatch.context() as patch:
        patch.setattr(Relabeller, "save", lambda *args: (review.correct("cat/1.png", "red fox"), save(*args)))
        review.save()

    assert sorted(load_label_state(STATE_PATH).corrections.labels.values()) == ["dog", "red fox"]


def test_failed_write_changes_nothing(review, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail)
        with pytest.raises(UserError, match="No space left"):
            review.correct("cat/0.png", "dog")

    assert (get_corrections(review), review.undo_description) == ({}, None)


def test_edit_waits_until_class_change_is_saved(review, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ltta.labelling.state.save_state", Mock(side_effect=UserError("No space left")))
        with pytest.raises(UserError, match="No space left"):
            review.rename_class("red fox", "fox")
        with pytest.raises(UserError, match="class change could not be written"):
            review.correct("cat/0.png", "fox")
    assert load_label_state(STATE_PATH).corrections.labels == {}

    review.save()
    review.correct("cat/0.png", "fox")

    state = load_label_state(STATE_PATH)
    assert list(state.corrections.get_active_labels(state.config.label_names).values()) == ["fox"]


def test_undo_reverts_edits_and_class_changes_in_order(review):
    states = []
    edits = [
        lambda: review.correct(["cat/0.png", "cat/1.png"], ["dog", "red fox"]),
        lambda: review.withdraw("cat/0.png"),
        lambda: review.rename_class("red fox", "fox"),
        lambda: review.add_class("owl"),
        lambda: review.correct("cat/1.png", "owl"),
        lambda: review.confirm("dog/0.png"),
    ]
    for edit in edits:
        states.append((review.classes, get_corrections(review)))
        edit()
    assert states[4] == (["cat", "dog", "fox", "owl"], {"cat/1.png": "fox"})

    for expected_state in reversed(states):
        review.undo()
        assert (review.classes, get_corrections(review)) == expected_state
    with pytest.raises(UserError, match="nothing to undo"):
        review.undo()


def test_label_command_takes_classes_and_corrections_from_state(review, run_label_command):
    review.rename_class("red fox", "fox")
    review.add_class("owl")
    review.correct(["cat/0.png", "dog/0.png"], ["owl", "fox"])
    assert "Another process is using photos.state" in run_label_command(expected_exit_code=1)
    review.close()

    output = run_label_command()

    assert "Classes: 4 (cat, dog, fox, owl)" in output
    assert read_user_labels(Path("labels.csv")) == {"cat/0.png": "owl", "dog/0.png": "fox"}


def test_new_images_copies_and_unreadable_files(open_review, labelled_directory):
    new_path = write_image(labelled_directory / "new.png", seed=99)
    shutil.copy(labelled_directory / "cat/0.png", labelled_directory / "copy.png")
    (labelled_directory / "empty.png").touch()
    open_review().close()
    review = open_review(unsure=1)

    review.correct("copy.png", "dog")

    assert [image.path for image in review.list_images("new")] == [new_path]
    assert get_corrections(review) == {"cat/0.png": "dog", "copy.png": "dog"}
    assert len(review.list_images()) == 26
    assert not any(image.is_corrected for image in review.list_images("unsure"))


def test_list_images_orders_and_filters(review):
    review.correct(["cat/0.png", "dog/0.png"], "(none)")

    confidences = [image.label.confidence for image in review.list_images(order="confidence")]
    names = [image.label.name for image in review.list_images()]

    assert confidences == sorted(confidences)
    assert names == sorted(names, key=[*review.classes, "(none)"].index)
    assert len(review.list_images("corrected", label="(NONE)")) == 2
    assert review.list_images(similar_to="dog/3.png")[0] == review.get_image("dog/3.png")


def test_select_next_returns_each_uncorrected_image_once(review):
    review.correct(range(4), "cat")

    images = review.select_next(100, exclude=[4, 5])

    assert sorted(image.id for image in images) == list(range(6, 24))


def test_method_without_examples_keeps_other_labels(run_label_command, open_review, tiny_backbone):
    STATE_PATH.unlink()
    run_label_command("--classes", "cat,dog", "--backbone", tiny_backbone, "--method", "tda", "--overwrite")
    review = open_review()

    review.correct("cat/0.png", "dog")

    assert review.relabel() == []
    review.add_class("owl")
    review.close()
    assert "Classes: 3 (cat, dog, owl)" in run_label_command()
    assert read_user_labels(Path("labels.csv")) == {"cat/0.png": "dog"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda review: review.correct("missing.png", "cat"), "not a readable image"),
        (lambda review: review.correct(-1, "cat"), "no image with id=-1"),
        (lambda review: review.correct(0, "cta"), "Did you mean 'cat'"),
        (lambda review: review.correct([0, 1], ["cat"]), "one class name per image"),
        (lambda review: review.add_class("Cat"), "the same class"),
        (lambda review: review.rename_class("cat", "(none)"), "cannot be a class name"),
        (lambda review: review.list_images("unsur"), "Unknown subset"),
        (lambda review: review.select_next(0), "positive integer"),
        (lambda review: review.answer_audit(0, "cat"), "open audit"),
    ],
)
def test_invalid_call_raises(call, message, review):
    with pytest.raises(UserError, match=message):
        call(review)

    assert review.undo_description is None


def test_corrupt_journal_is_reported(open_review):
    get_journal_path(STATE_PATH).write_text("{")

    with pytest.raises(UserError, match=r"journal .* is corrupt"):
        open_review()


def test_audit_samples_only_predictions_and_learns_nothing_until_finished(review):
    review.correct([f"cat/{index}.png" for index in range(4)], "cat")
    review.start_audit(seed=0)
    predictions = get_predictions(review)
    right_count = sum(
        image.label.name == image.path.parent.name.replace("_", " ")
        for image in review.list_images()
        if not image.is_corrected
    )

    answer_audit(review, 20)
    review.relabel()

    report = review.get_audit_report()
    assert review.get_audit_image() is None
    assert get_predictions(review) == predictions
    assert (report.population_size, report.corrected_count) == (20, 4)
    assert report.accuracy == (right_count / 20,) * 3
    assert report.class_counts == {"cat": (8, 8, 8), "dog": (8, 8, 8), "red fox": (8, 8, 8), "(none)": (0, 0, 0)}

    review.finish_audit()
    review.relabel()
    assert get_predictions(review) != predictions
    assert review.get_audit_report().accuracy == report.accuracy


def test_audit_answer_can_be_undone_and_correction_ends_audit(review):
    review.start_audit()
    answer_audit(review, 1)
    second_image = review.get_audit_image()
    answer_audit(review, 1)

    review.undo()
    assert (review.get_audit_image(), review.get_audit_report().answer_count) == (second_image, 1)

    review.correct(second_image, "dog")
    assert (review.get_audit_image(), review.get_audit_report().is_open) == (None, False)


@pytest.mark.parametrize("adds_image", [False, True])
def test_reopened_audit_continues_only_on_same_labels(adds_image, open_review, labelled_directory):
    with open_review() as review:
        review.start_audit()
        answer_audit(review, 3)
        next_image = review.get_audit_image()
    if adds_image:
        write_image(labelled_directory / "new.png", seed=99)

    review = open_review()

    assert review.get_audit_report().answer_count == 3
    assert review.get_audit_image() == (None if adds_image else next_image)
