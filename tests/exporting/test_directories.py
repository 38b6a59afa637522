"""The format `directories`."""

import os
import shutil
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from filelock import FileLock
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.datasets.folder import IMG_EXTENSIONS

from ltta import UserError
from ltta.data.custom import load_custom_dataset
from ltta.exporting.image_files import IMAGE_FOLDER_EXTENSIONS

from helpers.files import read_csv, read_files, write_image
from helpers.images import encode_image, make_photo

LABELS = {"a.png": "cat", "b.png": "cat", "trip/c.png": "dog"}
MODES = ["copy", "symlink", "hardlink"]
DATASET = Path("dataset")


def list_exported_images():
    return [name for name in read_files(DATASET) if name != "images.csv"]


@pytest.mark.parametrize("mode", MODES)
def test_export_is_readable_and_sources_are_unchanged(make_exporter, image_directory, mode):
    exporter = make_exporter(LABELS)
    sources = read_files(image_directory)

    result = exporter.write_directories(DATASET, mode=mode)

    assert result.class_counts == {"cat": 2, "dog": 1}
    assert ImageFolder(DATASET).targets == list(load_custom_dataset(DATASET).labels) == [0, 0, 1]
    assert (DATASET / "dog/c.png").read_bytes() == sources["trip/c.png"]
    assert (DATASET / "dog/c.png").is_symlink() == (mode == "symlink")
    assert (DATASET / "dog/c.png").samefile(image_directory / "trip/c.png") == (mode != "copy")
    assert read_csv(DATASET / "images.csv")[2]["source"] == "trip/c.png"
    assert read_files(image_directory) == sources


@pytest.mark.parametrize(
    ("options", "expected_names"),
    [
        ({}, ["cat/certain.png", "cat/unsure.png", "dog/corrected.png"]),
        ({"min_confidence": 0.8}, ["cat/certain.png", "dog/corrected.png"]),
        ({"reviewed_only": True}, ["dog/corrected.png"]),
        ({"reviewed_only": True, "none_class": "other"}, ["dog/corrected.png", "other/rejected.png"]),
        ({"reviewed_only": True, "none_class": "DOG"}, ["dog/corrected.png", "dog/rejected.png"]),
    ],
)
def test_selection_options(make_exporter, options, expected_names):
    predictions = {
        "certain.png": ("cat", 0.8),
        "unsure.png": ("cat", 0.4),
        "corrected.png": ("(none)", 0.4),
        "outlier.png": ("(none)", 0.9),
        "rejected.png": ("cat", 0.9),
    }
    exporter = make_exporter(predictions, {"corrected.png": "dog", "rejected.png": "(none)"}, **options)

    result = exporter.write_directories(DATASET)

    assert list_exported_images() == expected_names
    assert result.class_counts.total() + result.excluded_counts.total() == len(predictions)


def test_empty_selection_keeps_previous_export(make_exporter):
    make_exporter(LABELS).write_directories(DATASET)

    with pytest.raises(UserError, match="No image is left to export: 3 not reviewed"):
        make_exporter(LABELS, reviewed_only=True).write_directories(DATASET)

    assert len(list_exported_images()) == 3


def test_equal_file_names_stay_distinct_ignoring_case(make_exporter):
    names = ["1/img.png", "2/img.png", "3/IMG.PNG", "4/é.png", "5/e\u0301.png", f"{'猫' * 83}.png", f"{'猫' * 82}.png"]
    names.append(os.fsdecode(b"latin\xe9.png"))

    make_exporter(dict.fromkeys(names, "cat")).write_directories(DATASET)

    assert len({name.casefold() for name in list_exported_images()}) == len(names)
    assert len(set(read_files(DATASET / "cat").values())) == len(names)


def test_identical_files_are_exported_once(make_exporter, image_directory):
    shutil.copy(write_image(image_directory / "a.png", seed=0), image_directory / "z.png")

    result = make_exporter({"a.png": "cat", "z.png": "cat"}).write_directories(DATASET)

    assert list_exported_images() == ["cat/a.png"]
    assert result.excluded_counts == {"identical to another file": 1}


def test_class_names_become_distinct_direct_subdirectories(make_exporter):
    class_names = ["../up", "..", "/root", "a/b", "a b", "a:b", "a\\b", ".hidden", "CON", "@eaDir", "猫" * 200, "end."]

    make_exporter({f"{index}.png": name for index, name in enumerate(class_names)}).write_directories(DATASET)

    assert sorted(path.name for path in Path().iterdir()) == ["dataset", "photos", "photos.state"]
    assert len(ImageFolder(DATASET).classes) == len(load_custom_dataset(DATASET).class_names) == len(class_names)
    assert (DATASET / "a b/4.png").exists()
    index_text = (DATASET / "images.csv").read_text(encoding="utf-8-sig")
    assert all(name in index_text for name in class_names)


def test_classes_named_like_splits_are_read_as_classes(make_exporter):
    make_exporter({"a.png": "train", "b.png": "test"}).write_directories(DATASET)

    assert len(load_custom_dataset(DATASET).class_names) == 2


def test_extensions_match_torchvision():
    assert set(IMG_EXTENSIONS) == IMAGE_FOLDER_EXTENSIONS


@pytest.mark.parametrize("mode", ["copy", "symlink"])
def test_image_folder_decodes_every_format(make_exporter, image_directory, mode):
    image_directory.mkdir()
    photo = make_photo()
    photo.save(image_directory / "gif.gif")
    photo.save(image_directory / "avif.avif")
    photo.save(image_directory / "jfif.jfif", "JPEG")
    photo.save(image_directory / "pnm.pnm", "PPM")
    pillow_heif.from_pillow(photo).save(image_directory / "heic.HEIC")
    pillow_heif.from_pillow(photo.rotate(180)).save(image_directory / "misnamed.jpg")
    (image_directory / "truncated.jpg").write_bytes(encode_image(photo, "JPEG", quality=90)[:-200])
    (image_directory / "trailer.jpg").write_bytes(encode_image(photo, "JPEG") + b"video")
    Image.fromarray(np.asarray(photo)[..., 0].astype(np.uint16) * 100 + 300).save(image_directory / "deep.png")
    sources = read_files(image_directory)

    make_exporter(dict.fromkeys(sources, "cat")).write_directories(DATASET, mode=mode)

    exported = read_files(DATASET / "cat")
    assert list(exported) == [
        *("avif.jpg", "deep.png", "gif.png", "heic.jpg", "jfif.jpg"),
        *("misnamed.jpg", "pnm.ppm", "trailer.jpg", "truncated.jpg"),
    ]
    assert [name for name in exported if exported[name] in sources.values()] == ["jfif.jpg", "pnm.ppm", "trailer.jpg"]
    assert all(np.asarray(image).std() > 20 for image, _ in ImageFolder(DATASET))
    assert read_files(image_directory) == sources


@pytest.mark.parametrize("second_mode", MODES)
@pytest.mark.parametrize("first_mode", MODES)
def test_rerun_equals_fresh_export(make_exporter, image_directory, first_mode, second_mode):
    make_exporter(LABELS).write_directories(DATASET, mode=first_mode)
    (DATASET / "templates.txt").write_text("a {}")
    (DATASET / "dog/.DS_Store").touch()
    # Another image takes over the name a.png, and b.png is retouched in place.
    (image_directory / "a.png").rename(image_directory / "moved.png")
    write_image(image_directory / "a.png", seed=1)
    write_image(image_directory / "b.png", seed=2)
    exporter = make_exporter(LABELS | {"moved.png": "cat"}, corrections={"trip/c.png": "cat"})
    sources = read_files(image_directory)

    exporter.write_directories(DATASET, mode=second_mode)
    exporter.write_directories("fresh", mode=second_mode)

    assert read_files(DATASET) == read_files(Path("fresh")) | {"templates.txt": b"a {}"}
    assert ImageFolder(DATASET).classes == ["cat"]
    assert read_files(image_directory) == sources


def test_rerun_writes_only_changes(make_exporter):
    make_exporter(LABELS).write_directories(DATASET)

    assert make_exporter(LABELS).write_directories(DATASET).file_changes == (0, 4, 0)
    assert make_exporter(LABELS, {"a.png": "dog"}).write_directories(DATASET).file_changes == (2, 2, 1)


def test_interrupted_export_resumes(make_exporter, monkeypatch):
    exporter = make_exporter(LABELS)
    original_copy = Path.copy

    def copy_or_interrupt(source, target):
        if len(list_exported_images()) == 2:
            raise KeyboardInterrupt
        original_copy(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "copy", copy_or_interrupt)
        exporter.write_directories(DATASET)

    assert exporter.write_directories(DATASET).file_changes == (2, 2, 0)


@pytest.mark.parametrize(
    ("name", "message"), [("cat/a.png", "was modified after"), ("dog/own.png", "was not written by ltta export")]
)
def test_rerun_preserves_user_images(make_exporter, name, message):
    make_exporter(LABELS).write_directories(DATASET)
    write_image(DATASET / name, seed=5)
    previous_files = read_files(DATASET)

    with pytest.raises(UserError, match=message):
        make_exporter(LABELS, {"a.png": "dog"}).write_directories(DATASET)

    assert read_files(DATASET) == previous_files


def test_export_of_other_images_is_not_replaced(make_exporter, image_directory):
    make_exporter(LABELS).write_directories(DATASET)
    shutil.rmtree(image_directory)

    with pytest.raises(UserError, match="an export of other images"):
        make_exporter({"other.png": "cat"}).write_directories(DATASET)


@pytest.mark.parametrize(
    ("output_name", "message"),
    [
        ("photos", "inside the image directory"),
        ("photos/dataset", "inside the image directory"),
        (".", "contains the source"),
        ("photos.state", "is a file"),
    ],
)
def test_invalid_output_directory(make_exporter, output_name, message):
    with pytest.raises(UserError, match=message):
        make_exporter(LABELS).write_directories(output_name)


def test_output_directory_linked_from_image_directory_is_rejected(make_exporter, image_directory):
    make_exporter(LABELS).write_directories(DATASET)
    (image_directory / "link").symlink_to(DATASET.absolute())

    with pytest.raises(UserError, match="contains the source"):
        make_exporter(LABELS).write_directories(DATASET)


def test_linked_class_directory_is_not_written_through(make_exporter):
    DATASET.mkdir()
    Path("elsewhere").mkdir()
    (DATASET / "cat").symlink_to(Path("elsewhere").absolute())

    with pytest.raises(UserError, match="leads outside"):
        make_exporter(LABELS).write_directories(DATASET)


def test_concurrent_export_is_rejected(make_exporter):
    with FileLock(DATASET / ".ltta-export.lock"), pytest.raises(UserError, match="Another export"):
        make_exporter(LABELS).write_directories(DATASET)


def test_corrupt_manifest_is_reported(make_exporter):
    make_exporter(LABELS).write_directories(DATASET)
    (DATASET / ".ltta-directories.json").write_text("[")

    with pytest.raises(UserError, match="is corrupt"):
        make_exporter(LABELS).write_directories(DATASET)


def test_version_1_manifest_opens(make_exporter):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/formats/v1/export", DATASET)

    result = make_exporter(LABELS).write_label_studio(DATASET)

    assert result.file_changes == (2, 0, 0)
