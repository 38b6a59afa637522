"""End-to-end tests of `ltta export`, on states that `ltta label` and `Labeller` wrote."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from ltta import Exporter, Labeller, UserError
from ltta.labelling.state import lock_state_file

from helpers.files import REPOSITORY_ROOT, read_csv, read_files, write_image, write_image_dataset, write_temporary_file
from helpers.label_tables import read_records, set_cells

TABLE_PATH = Path("birds.csv")


@pytest.fixture
def run_label_command(run_cli, tiny_backbone, image_directory):
    """A function that labels the images. It has been called once."""

    def run():
        options = ["--backbone", tiny_backbone, "--state", "photos.state", "--out", TABLE_PATH, "--no-gallery"]
        exit_code, output = run_cli("label", "photos", "--classes", "cat,dog,red fox", "--closed-set", *options)
        assert exit_code == 0, output

    write_image_dataset(image_directory)
    run()
    return run


@pytest.fixture
def run_export_command(run_cli):
    """A function that exports directories, checks the exit code and returns the output."""

    def run(*arguments, directory="photos", expected_exit_code=0):
        options = ["--state", "photos.state", "--format", "directories", "--out", "dataset"]
        exit_code, output = run_cli("export", directory, *options, *arguments)
        assert exit_code == expected_exit_code, output
        return output

    return run


def read_exported_labels():
    return {row["source"]: row["label"] for row in read_csv(Path("dataset/images.csv"))}


def test_export_matches_label_table_and_needs_no_state_lock(run_label_command, run_export_command):
    state_content = Path("photos.state").read_bytes()

    with lock_state_file(Path("photos.state")):
        output = run_export_command()

    assert "Exported: 24." in output
    assert read_exported_labels() == {path: record["label"] for path, record in read_records(TABLE_PATH).items()}
    assert Path("photos.state").read_bytes() == state_content


def test_manual_examples_run(make_exporter, run_cli, make_overrides):
    make_exporter({f"{name}{index}.png": name for name in ("cat", "dog") for index in range(8)})
    page_text = (REPOSITORY_ROOT / "docs/export.md").read_text()

    for command in re.findall(r"^ltta ((?:export|run) .+)", page_text, re.MULTILINE):
        name, *arguments = shlex.split(command)
        exit_code, output = run_cli(name, *(make_overrides(*arguments) if name == "run" else arguments))
        assert exit_code == 0, f"{command}\n{output}"
    (python_code,) = re.findall(r"```python\n(.*?)```", page_text, re.DOTALL)
    exec(python_code, {})

    assert Path("out/results.csv").exists()


@pytest.mark.parametrize(("column", "cell"), [("label", "(none)"), ("suggested", ""), ("label", "unknown class")])
def test_unread_table_edit_stops_export(run_label_command, run_export_command, column, cell):
    set_cells(TABLE_PATH, column, {"cat/0.png": cell})

    output = run_export_command(expected_exit_code=1)

    assert "birds.csv has edits that are not in photos.state" in output
    assert not Path("dataset").exists()
    run_export_command("--ignore-table-edits")


def test_edits_that_were_read_do_not_stop_export(run_label_command, run_export_command):
    set_cells(TABLE_PATH, "label", {"cat/0.png": "(none)"})
    set_cells(TABLE_PATH, "suggested", {"cat/1.png": ""})
    shutil.copy(TABLE_PATH, "backup.csv")
    run_label_command()

    output = run_export_command("--reviewed-only")

    assert list(read_exported_labels()) == ["cat/1.png"]
    assert "Excluded: 23 (22 not reviewed, 1 labelled (none))." in output


def test_table_in_another_directory_is_checked_on_request(run_label_command, run_export_command):
    set_cells(TABLE_PATH, "suggested", {"cat/0.png": ""})
    Path("tables").mkdir()
    TABLE_PATH.move_into("tables")

    assert "has edits" in run_export_command("--table", "tables/birds.csv", expected_exit_code=1)


def test_moved_changed_and_new_images(run_label_command, run_export_command, image_directory):
    (image_directory / "cat/0.png").rename(image_directory / "moved.png")
    write_image(image_directory / "cat/1.png", seed=100)
    write_image(image_directory / "new.png", seed=101)
    (image_directory / "unreadable.png").write_text("text")

    output = run_export_command()
    assert "have no label in photos.state: 3" in output
    assert read_exported_labels().keys() & {"moved.png", "cat/1.png", "new.png"} == {"moved.png"}

    assert "Excluded: 1 (1 without a label)" in run_export_command("--predict-missing")
    assert len(read_exported_labels()) == 25


def test_state_of_python_labeller(tiny_backbone, image_directory):
    labeller = Labeller(["cat", "dog"], backbone=tiny_backbone, closed_set=True)
    labels = labeller.label(write_image_dataset(image_directory))
    labeller.save("photos.state")

    with pytest.raises(UserError, match="has no label for any image"):
        Exporter(image_directory, "photos.state")
    Exporter(image_directory, "photos.state", predict_missing=True).write_directories("dataset")

    assert sorted(read_exported_labels().values()) == sorted(label.name for label in labels)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--state", "missing.state"], "Cannot read the state"),
        (["--state", "photos/a.png"], "is corrupt"),
        (["--min-confidence", "80"], "from 0 to 1"),
        (["--min-confidence", "nan"], "from 0 to 1"),
        (["--validation", "20"], "between 0 and 1"),
        (["--seed", "1"], "Add --validation"),
        (["--none-class", " "], "must be a class name"),
        (["--url-prefix", "/photos"], "applies only to --format label-studio"),
        (["--table", "missing.csv"], "Cannot read missing.csv"),
    ],
)
def test_invalid_arguments(make_exporter, run_export_command, tmp_path, arguments, message):
    make_exporter({"a.png": "cat"})
    previous_files = read_files(tmp_path)

    assert message in run_export_command(*arguments, expected_exit_code=1)
    assert read_files(tmp_path) == previous_files


def test_invalid_python_choices(make_exporter):
    exporter = make_exporter({"a.png": "cat"})

    with pytest.raises(UserError, match="Choose from: copy, hardlink, symlink"):
        exporter.write_directories("dataset", mode="move")
    with pytest.raises(UserError, match="Did you mean 'lightroom'"):
        exporter.write_xmp("photos", sidecar_names="Lightroom")


@pytest.mark.parametrize(
    ("method_name", "output_name", "file_name"),
    [
        ("write_directories", "dataset", ".ltta-directories.json"),
        ("write_label_studio", "project", ".ltta-label-studio.json"),
        ("write_xmp", "sidecars", "a.png.xmp"),
        ("write_xmp", "photos", "a.png.xmp"),
    ],
)
def test_rerun_removes_temporary_file_of_killed_export(method_name, output_name, file_name, make_exporter, tmp_path):
    export = getattr(make_exporter({"a.png": "cat"}), method_name)
    export(output_name)
    (tmp_path / output_name / "a.png.xmp").unlink(missing_ok=True)
    temporary_path = write_temporary_file(tmp_path / output_name / file_name)

    export(output_name)

    assert not temporary_path.exists()


def test_large_image_is_exported_without_pillow_warning(make_exporter, monkeypatch, recwarn):
    exporter = make_exporter({"a.png": "cat"})
    monkeypatch.setattr("PIL.Image.MAX_IMAGE_PIXELS", 48 * 40 - 1)

    exporter.write_directories("dataset")
    exporter.write_xmp("sidecars")

    assert not [warning for warning in recwarn if "decompression bomb" in str(warning.message)]
