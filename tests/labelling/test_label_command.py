"""End-to-end tests of `ltta label`."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import numpy as np
import pillow_heif
import pytest
from filelock import FileLock
from PIL import Image

from ltta.encoders import preprocessing

from helpers.files import read_csv, write_image, write_image_dataset
from helpers.label_tables import read_records, read_user_labels, set_cells
from helpers.processes import spawn_cli

CLASSES = "cat,dog,red fox"


@pytest.fixture
def image_directory(tmp_path):
    return write_image_dataset(tmp_path / "photos")


@pytest.fixture
def model_arguments(tiny_backbone, tmp_path):
    return ["--backbone", tiny_backbone, "--cache-dir", tmp_path / "cache"]


@pytest.fixture
def run_label_command(run_cli, model_arguments, image_directory):
    """A function that runs the command, checks its exit code and returns its output."""

    def run(*arguments, directory=image_directory, classes=CLASSES, expected_exit_code=0):
        exit_code, output = run_cli("label", directory, "--classes", classes, *model_arguments, *arguments)
        assert exit_code == expected_exit_code, output
        return output

    return run


def read_rows_by_path(table_path):
    """Return the cells of each row that do not depend on its path."""
    path_columns = ("path", "row_id", "image_directory")
    return {
        path: {column: cell for column, cell in record.items() if column not in path_columns}
        for path, record in read_records(table_path).items()
    }


def write_unusual_images(directory):
    """Write nine readable images."""
    image = Image.open(write_image(directory / f"é 猫 {'x' * 200}.png", seed=0))
    for extension in ("JPG", "webp", "tiff", "bmp", "gif"):
        image.save(directory / f"a.{extension}")
    pillow_heif.from_pillow(image).save(directory / "a.HEIC")
    image.convert("CMYK").save(directory / "cmyk.jpg")
    Image.fromarray(np.arange(1600, dtype=np.uint16).reshape(40, 40)).save(directory / "16_bit.png")


def write_unreadable_images(directory):
    """Write files with image extensions that cannot be read, and return their names."""
    (directory / "empty.jpg").touch()
    (directory / "also_empty.jpg").touch()
    jpeg = write_image(directory / "truncated.jpg", seed=0).read_bytes()
    (directory / "truncated.jpg").write_bytes(jpeg[:-100])
    Image.new("1", (20_000, 10_000)).save(directory / "huge.png")
    (directory / "broken_link.jpg").symlink_to("missing")
    os.mkfifo(directory / "pipe.jpg")
    return {"empty.jpg", "also_empty.jpg", "truncated.jpg", "huge.png", "broken_link.jpg", "pipe.jpg"}


@pytest.mark.parametrize("method", ["auto", "tda"])
def test_label_is_invariant_to_file_names_and_class_order(method, run_label_command, image_directory, tmp_path):
    renamed_directory = tmp_path / "renamed"
    renamed_directory.mkdir()
    paths = sorted(image_directory.glob("*/*.png"))
    reversed_names = [f"{99 - index}.PNG" for index in range(len(paths))]
    for path, name in zip(paths, reversed_names, strict=True):
        shutil.copy(path, renamed_directory / name)
    shutil.copy(paths[0], renamed_directory / "copy.png")

    run_label_command("--method", method)
    run_label_command(
        "--method", method, "--out", "renamed.csv", directory=renamed_directory, classes="red fox,dog,cat"
    )

    expected = read_rows_by_path(tmp_path / "labels.csv")
    actual = read_rows_by_path(tmp_path / "renamed.csv")
    assert [actual[name] for name in reversed_names] == list(expected.values())
    assert actual["copy.png"] == actual[reversed_names[0]]


def test_label_online_does_not_depend_on_later_files(run_label_command, image_directory, tmp_path):
    run_label_command("--online")
    shutil.rmtree(image_directory / "red_fox")

    run_label_command("--online", "--out", "prefix.csv")

    assert read_csv(tmp_path / "prefix.csv") == read_csv(tmp_path / "labels.csv")[:16]


def test_label_reads_unusual_images_and_lists_unreadable_ones(run_label_command, tmp_path):
    directory = tmp_path / "unusual"
    write_unusual_images(directory)
    unreadable_names = write_unreadable_images(directory)
    for ignored_name in (".DS_Store", "._a.JPG", "Thumbs.db"):
        (directory / ignored_name).touch()
    (directory / "cycle").symlink_to(directory)
    (directory / "parent").symlink_to(tmp_path)

    output = run_label_command(directory=directory)

    skipped_rows = read_rows_by_path(tmp_path / "labels.skipped.csv")
    assert "Labelled: 9 (9 new)" in output
    assert skipped_rows.keys() >= unreadable_names | {"cycle", "parent"}
    assert "million pixels" in skipped_rows["huge.png"]["reason"]
    assert "truncated.jpg" in (tmp_path / "labels.html").read_text()


def test_label_accounts_for_every_file(run_label_command, image_directory, tmp_path):
    Image.new("RGB", (40, 40), "white").save(image_directory / "blank.png")
    for name in ("a.CR2", "b.cr2", "clip.mp4"):
        (image_directory / name).touch()

    output = run_label_command()

    assert "Labelled: 24 (24 new)" in output
    assert "Skipped: 1 " in output
    assert "Not images: 3 (2 .cr2, 1 .mp4)." in output
    assert "blank" in read_rows_by_path(tmp_path / "labels.skipped.csv")["blank.png"]["reason"]


def test_label_online_rejects_method_that_looks_ahead(run_label_command):
    assert "later images" in run_label_command("--online", "--method", "lame", expected_exit_code=1)


def test_label_escapes_class_names_in_csv_and_html(run_label_command, tmp_path):
    run_label_command(classes="=1+1,<b>")

    first_row = read_csv(tmp_path / "labels.csv")[0]
    page = (tmp_path / "labels.html").read_text()
    assert {first_row["label"], first_row["second"]} == {"'=1+1", "<b>"}
    assert "<b></" not in page
    assert "&lt;b&gt;" in page


def test_label_omits_third_column_with_two_classes(run_label_command, tmp_path):
    run_label_command(classes="cat,dog")

    header = (tmp_path / "labels.csv").read_text().splitlines()[0]
    assert (
        header
        == "path,label,confidence,unsure,second,second_confidence,zero_shot_label,suggested,row_id,image_directory"
    )


def test_label_writes_and_replaces_json_lines(run_label_command, tmp_path):
    for _ in range(2):
        run_label_command("--out", "labels.jsonl", "--unsure", "0.9", classes="=1+1,<b>")

    records = [json.loads(line) for line in (tmp_path / "labels.jsonl").read_text().splitlines()]
    assert len(records) == 24
    assert {records[0]["label"], records[0]["second"]} == {"=1+1", "<b>"}
    assert [record["unsure"] for record in records] == [record["confidence"] < 0.9 for record in records]


def test_label_with_state_processes_only_new_or_changed_files(run_label_command, image_directory, tmp_path):
    run_label_command("--state", "state.pt")
    rows_before = read_rows_by_path(tmp_path / "labels.csv")
    write_image(image_directory / "new.png", seed=7)
    write_image(image_directory / "cat/0.png", seed=8)
    (image_directory / "dog/0.png").unlink()

    output = run_label_command("--state", "state.pt")

    rows_after = read_rows_by_path(tmp_path / "labels.csv")
    assert "Labelled: 24 (2 new)" in output
    assert [path for path, row in rows_after.items() if row != rows_before.get(path)] == ["new.png", "cat/0.png"]


def test_label_rejects_mismatched_state(run_label_command, tmp_path):
    run_label_command("--state", "state.pt")
    state_bytes = (tmp_path / "state.pt").read_bytes()

    template_output = run_label_command("--state", "state.pt", "--template", "a {}", expected_exit_code=1)
    method_output = run_label_command("--state", "state.pt", "--method", "tda", expected_exit_code=1)

    assert "different templates" in template_output
    assert "a different method" in method_output
    assert (tmp_path / "state.pt").read_bytes() == state_bytes


def test_label_rejects_locked_state(run_label_command, tmp_path):
    with FileLock(tmp_path / ".state.pt.lock"):
        output = run_label_command("--state", "state.pt", expected_exit_code=1)

    assert "Another process is using state.pt" in output
    assert not (tmp_path / "state.pt").exists()


def test_label_rejects_truncated_state(run_label_command, tmp_path):
    run_label_command("--state", "state.pt")
    state_path = tmp_path / "state.pt"
    state_path.write_bytes(state_path.read_bytes()[:-200])

    assert "corrupt" in run_label_command("--state", "state.pt", expected_exit_code=1)


def test_label_learns_classes_from_examples(run_label_command, tmp_path):
    write_image_dataset(tmp_path / "examples", images_per_class=3)

    run_label_command("--examples", "examples")

    rows = read_csv(tmp_path / "labels.csv")
    correct_count = sum(row["path"].startswith(row["label"].replace(" ", "_") + "/") for row in rows)
    assert correct_count >= 22


def test_label_rejects_examples_of_unknown_class(run_label_command, tmp_path):
    write_image_dataset(tmp_path / "examples", images_per_class=1, class_names=["cats", "dog"])

    assert "Did you mean 'cat'" in run_label_command("--examples", "examples", expected_exit_code=1)


def test_label_discards_edits_only_with_overwrite(run_label_command, tmp_path):
    table_path = tmp_path / "labels.csv"
    run_label_command()
    corrected_name = read_rows_by_path(table_path)["dog/1.png"]["second"]
    set_cells(table_path, "label", {"dog/1.png": corrected_name.upper()})

    # The second call reads the correction from the table that the first one wrote.
    for arguments in (["--examples", table_path], []):
        run_label_command(*arguments)
        assert read_user_labels(table_path) == {"dog/1.png": corrected_name}

    run_label_command("--overwrite")
    assert read_user_labels(table_path) == {}


@pytest.mark.parametrize("file_name", ["labels.csv", "labels.html", "labels.skipped.csv", "labels.missing.csv"])
def test_label_does_not_overwrite_foreign_file(file_name, run_label_command, tmp_path):
    content = "path,label\nmine.jpg,cat\n"
    (tmp_path / file_name).write_text(content)

    output = run_label_command(expected_exit_code=1)

    assert "--overwrite" in output
    assert (tmp_path / file_name).read_text() == content


def test_label_rejects_directory_without_images(run_label_command, tmp_path):
    (tmp_path / "empty").mkdir()

    assert "no images" in run_label_command(directory=tmp_path / "empty", expected_exit_code=1)


def test_label_fails_when_no_image_is_readable(run_label_command, tmp_path):
    (tmp_path / "unreadable").mkdir()
    (tmp_path / "unreadable/a.jpg").touch()

    assert "None of the 1 images" in run_label_command(directory=tmp_path / "unreadable", expected_exit_code=1)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ([], "--classes is missing"),
        (["--classes", CLASSES, "--model", "model"], "either --classes or --model"),
        (["--model", "model", "--method", "tda"], "--method cannot be combined with --model"),
        (["--classes", CLASSES, "--set", "lr=1x"], "Cannot parse --set lr=1x"),
        (["--classes", CLASSES, "--set", "partner"], "Cannot parse --set partner"),
        (["--classes", CLASSES, "--set", "name=x"], "name='x' cannot be overridden"),
        (["--classes", CLASSES, "--set", "method=x"], "method.method"),
        (["--classes", CLASSES, "--rename", "cat"], "Expected OLD=NEW"),
        (["--classes", CLASSES, "--out", "labels.txt"], "--out must be a .csv or .jsonl file"),
        (["--classes", CLASSES, "--state", "labels.html"], "is also an output file"),
    ],
)
def test_label_rejects_invalid_options(arguments, expected_message, run_cli, animal_dataset):
    exit_code, output = run_cli("label", animal_dataset, *arguments)

    assert exit_code == 1
    assert expected_message in output


def test_label_checks_paths_before_importing_torch(tmp_path):
    script = """
import sys
from ltta.cli.main import main
try:
    main(["label", "missing", "--classes", "cat,dog"])
finally:
    print("torch" in sys.modules)
"""

    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)

    assert "missing is not a directory" in process.stderr
    assert process.stdout == "False\n"


def test_label_resumes_after_sigkill(run_label_command, model_arguments, image_directory, tmp_path, monkeypatch):
    new_image_count = 3000
    run_label_command("--state", "state.pt")
    state_bytes = (tmp_path / "state.pt").read_bytes()
    cache_path = min(tmp_path.glob("cache/images*.sqlite"))
    initial_cache_size = cache_path.stat().st_size
    for index in range(new_image_count):
        write_image(image_directory / f"new/{index}.bmp", seed=index)

    # Kill the process shortly after it has started to cache embeddings.
    process = spawn_cli("label", image_directory, "--classes", CLASSES, *model_arguments, "--state", "state.pt")
    while cache_path.stat().st_size == initial_cache_size and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.5)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert (tmp_path / "state.pt").read_bytes() == state_bytes

    load_image = Mock(wraps=preprocessing.load_image)
    monkeypatch.setattr(preprocessing, "load_image", load_image)
    output = run_label_command("--state", "state.pt")

    assert "Labelled: 3,024 (3,000 new)" in output
    assert load_image.call_count < new_image_count


def test_label_uses_external_method_only_with_its_config_directory(
    run_label_command, run_cli, image_directory, tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_configs/method").mkdir(parents=True)
    (tmp_path / "my_configs/method/inverse.yaml").write_text("name: inverse\ntarget: inverse_method.Inverse\n")
    (tmp_path / "inverse_method.py").write_text(
        "from ltta.methods.base import Method\n"
        "class Inverse(Method):\n"
        "    def predict(self, batch):\n"
        "        return -self.zero_shot(batch.views[:, 0])\n"
    )
    arguments = ["--method", "inverse", "--state", "state"]

    run_label_command(*arguments, "--config-dir", "my_configs")
    output = run_label_command(*arguments, "--config-dir", "my_configs")

    assert "Labelled: 24 (0 new)" in output
    assert "Different from zero-shot: 24" in output

    # This is the command that `ltta review` prints when it stops.
    exit_code, output = run_cli("label", image_directory, "--state", "state", "--config-dir", "my_configs")

    assert exit_code == 0, output
    assert "Different from zero-shot: 24" in output
    assert "--state state --config-dir my_configs" in output
    assert "inverse" in run_label_command(*arguments, expected_exit_code=1)
