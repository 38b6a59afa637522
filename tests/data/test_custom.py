import json
import unicodedata

import pytest

from ltta.data.custom import load_custom_dataset
from ltta.data.factory import load_dataset
from ltta.encoders.prompts import build_prompts
from ltta.errors import UserError

from helpers.files import write_image, write_image_dataset


@pytest.fixture
def dataset_directory(tmp_path):
    return write_image_dataset(tmp_path / "custom", images_per_class=1, class_names=("b", "a"))


@pytest.fixture
def image_files(tmp_path):
    for name in ("a.png", "b.png"):
        (tmp_path / name).touch()


def test_custom_dataset_uses_default_template(dataset_directory, tmp_path):
    prompts = build_prompts(load_dataset(str(dataset_directory), tmp_path), "cupl")

    assert prompts.kind == "plain"
    assert prompts.class_prompts == [["a photo of a a."], ["a photo of a b."]]


def test_custom_dataset_reads_templates_and_descriptions(dataset_directory, tmp_path):
    (dataset_directory / "templates.txt").write_text("an x-ray of {}\n\n")
    (dataset_directory / "descriptions.json").write_text('{"A": "first", "b": ["second"]}')

    prompts = build_prompts(load_dataset(dataset_directory.name, data_root=tmp_path), "cupl")

    assert prompts.kind == "cupl"
    assert prompts.class_prompts == [["an x-ray of a", "first"], ["an x-ray of b", "second"]]


def test_load_custom_dataset_rejects_template_without_placeholder(dataset_directory):
    (dataset_directory / "templates.txt").write_text("an x-ray")

    with pytest.raises(UserError, match=r"templates\.txt.*'an x-ray'"):
        load_custom_dataset(dataset_directory)


def test_load_custom_dataset_rejects_image_outside_class_directories(dataset_directory):
    write_image(dataset_directory / "unassigned.jpg", seed=0)

    with pytest.raises(UserError, match=r"unassigned\.jpg"):
        load_custom_dataset(dataset_directory)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("path,label\na.png,café\nb.png,dog\n", "utf-8"),
        ("Path;Label\r\n\r\na.png;café\r\n;\r\nb.png ; dog\r\n", "cp1252"),
        ("My photos, 2026\n\nclass\tnote\tFILE_NAME\ndog\tx\tb.png\ncafé\t\ta.png", "utf-16"),
        ('"path","label"\n"a.png","café"\nb.png,dog\nb.png,dog', "utf-8-sig"),
    ],
)
def test_load_dataset_accepts_common_csv_dialects(text, encoding, image_files, tmp_path):
    csv_path = tmp_path / "labels.csv"
    csv_path.write_bytes(text.encode(encoding))

    dataset = load_dataset(str(csv_path), tmp_path)

    assert dataset.class_names == ["café", "dog"]
    assert dataset.labels == [0, 1]
    assert dataset.paths == [tmp_path / "a.png", tmp_path / "b.png"]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("a.png,cat\nb.png,dog", "no header"),
        ("path,label\na.png,cat\nb.png,", "line 3: the row lacks a path or a label"),
        ("path,label\na.png,cat\na.png,dog", "line 3: a.png has two different labels"),
        ("path,label\na.png,cat, small\nb.png,dog", "line 2: the row has more cells"),
        ("path,label\na.png,cat\nc.png,dog", "line 3: there is no file 'c.png'"),
        ('path,label\na.png,"cat\nb.png,dog"', "line 2: the label spans several lines"),
        ("a.png,cat\npath,label\nb.png,dog", "line 1: this image is above the header"),
        ("path,label\na.png,cat\nb.png,CAT", "1 classes"),
    ],
)
def test_load_dataset_rejects_ambiguous_csv(text, expected_message, image_files, tmp_path):
    csv_path = tmp_path / "labels.csv"
    csv_path.write_text(text)

    with pytest.raises(UserError, match=expected_message):
        load_dataset(str(csv_path), tmp_path)


def test_load_dataset_partitions_test_split_without_validation_split(animal_dataset, tmp_path):
    datasets = {split: load_dataset(str(animal_dataset), tmp_path, split) for split in ("test", "val", "rest")}

    assert datasets["val"].count_per_class().tolist() == [2, 2, 2]
    assert sorted(datasets["val"].paths + datasets["rest"].paths) == datasets["test"].paths


def test_table_matches_decomposed_file_and_class_names(tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "chêne")
    image_paths = [tmp_path / "b.png", tmp_path / decomposed_name / f"{decomposed_name}.png", tmp_path / "d.png"]
    image_paths[1].parent.mkdir()
    for path in image_paths:
        path.touch()
    table_path = tmp_path / "labels.csv"
    table_path.write_text(f"path,label\nb.png,birch\nchêne/chêne.png,chêne\nd.png,{decomposed_name}")

    dataset = load_custom_dataset(table_path)

    assert dataset.paths == image_paths
    assert dataset.class_names == ["birch", "chêne"]
    assert dataset.labels == [0, 1, 1]


def test_decomposed_directory_names_keep_their_order_and_prompts(tmp_path):
    decomposed_name = unicodedata.normalize("NFD", "érable")
    directory = write_image_dataset(tmp_path / "trees", images_per_class=1, class_names=("fir", decomposed_name))
    (directory / "descriptions.json").write_text(json.dumps({"érable": "red", "fir": "green"}))

    prompts = build_prompts(load_custom_dataset(directory), "cupl")

    assert prompts.class_prompts == [[f"a photo of a {decomposed_name}.", "red"], ["a photo of a fir.", "green"]]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("path,label,suggested,image_directory\na.png,cat,cat,photos\nb.png,dog,,photos", id="current"),
        pytest.param("path,label,suggested\na.png,cat,cat\nb.png,dog,", id="version_1"),
    ],
)
def test_label_table_paths_start_from_its_image_directory(text, tmp_path):
    expected_paths = [tmp_path / "photos" / name for name in ("a.png", "b.png")]
    (tmp_path / "photos").mkdir()
    for path in expected_paths:
        path.touch()
    (tmp_path / "labels.csv").write_text(text)

    assert load_custom_dataset(tmp_path / "labels.csv").paths == expected_paths


def test_numeric_directory_names_require_templates_or_descriptions(tmp_path):
    directory = write_image_dataset(tmp_path / "flowers", images_per_class=1, class_names=("1", "2"))

    with pytest.raises(UserError, match=r"only digits.*\['1', '2'\].*templates\.txt"):
        load_custom_dataset(directory)

    (directory / "templates.txt").write_text("the number {}")
    assert build_prompts(load_custom_dataset(directory), "cupl").class_prompts == [["the number 1"], ["the number 2"]]

    (directory / "templates.txt").unlink()
    (directory / "descriptions.json").write_text('{"1": "a rose", "2": "a tulip"}')
    assert load_custom_dataset(directory).load_descriptions() == [["a rose"], ["a tulip"]]


def test_ten_digit_directories_are_accepted(tmp_path):
    directory = write_image_dataset(tmp_path / "mnist", images_per_class=1, class_names=tuple("0123456789"))

    assert build_prompts(load_custom_dataset(directory), "cupl").class_prompts[7] == ["a photo of a 7."]


def test_synset_directories_are_prompted_by_name(tmp_path):
    directory = write_image_dataset(tmp_path / "fish", images_per_class=1, class_names=("n01440764", "n01443537"))

    prompts = build_prompts(load_custom_dataset(directory), "cupl")

    assert prompts.class_prompts == [["a photo of a tench."], ["a photo of a goldfish."]]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [('{"a": "x",\n}', "line [12]: invalid JSON"), ("[]", "JSON object"), ('{"a": [1], "b": "x"}', "entry of 'a'")],
)
def test_load_descriptions_rejects_malformed_file(text, expected_message, dataset_directory):
    (dataset_directory / "descriptions.json").write_text(text)

    with pytest.raises(UserError, match=expected_message):
        load_custom_dataset(dataset_directory).load_descriptions()
