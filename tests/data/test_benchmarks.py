import pytest

from ltta.data.benchmarks import load_benchmark
from ltta.data.factory import load_dataset
from ltta.data.registry import load_dataset_registry
from ltta.data.verification import verify_dataset
from ltta.encoders.prompts import build_prompts
from ltta.errors import UserError

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import write_image


@pytest.mark.parametrize("name", load_dataset_registry())
def test_load_dataset_reads_layout_and_detects_partial_copy(name, tmp_path):
    spec = load_dataset_registry()[name]
    expected_class_count = 3 if spec.has_split_files else spec.num_classes
    write_benchmark_dataset(name, tmp_path)

    dataset = load_dataset(name, tmp_path)
    problems = verify_dataset(name, tmp_path)

    assert len(dataset.paths) == 6
    assert all(path.is_file() for path in dataset.paths)
    assert len(set(dataset.labels)) == 3
    assert len(dataset.class_names) == expected_class_count
    assert dataset.paper_name is None
    assert f"the test split has 6 images instead of {spec.num_test_images:,}" in problems


@pytest.mark.parametrize(("split", "expected"), [("test", "Pets"), ("train", None)])
def test_load_benchmark_sets_paper_name_only_for_complete_test_split(split, expected, tmp_path, monkeypatch):
    registry = load_dataset_registry()
    monkeypatch.setitem(registry, "pets", registry["pets"].model_copy(update={"num_classes": 3, "num_test_images": 6}))
    write_benchmark_dataset("pets", tmp_path)

    assert load_benchmark("pets", tmp_path, split).paper_name == expected


@pytest.mark.parametrize(
    ("name", "directory_name", "expected_label", "expected_class_name"),
    [
        ("imagenet", "n01443537", 1, "goldfish"),
        ("imagenet_sketch", "n15075141", 999, "toilet paper"),
        ("imagenet_a", "n01498041", 0, "stingray"),
        ("imagenet_a", "n12267677", 199, "acorn"),
        ("imagenet_r", "n01484850", 1, "great white shark"),
        ("imagenet_v2", "10", 10, "brambling"),
    ],
)
def test_load_benchmark_maps_imagenet_directories_by_id(
    name, directory_name, expected_label, expected_class_name, tmp_path
):
    spec = load_dataset_registry()[name]
    write_image(tmp_path / spec.directory / spec.images / directory_name / "a.jpg", seed=0)

    dataset = load_benchmark(name, tmp_path)

    assert dataset.labels == [expected_label]
    assert dataset.class_names[expected_label] == expected_class_name


def test_load_benchmark_rejects_unknown_synset_directory(tmp_path):
    write_image(tmp_path / "imagenet-adversarial/imagenet-a/n01440764/a.jpg", seed=0)

    with pytest.raises(UserError, match="not a class of ImageNet-A"):
        load_benchmark("imagenet_a", tmp_path)


def test_load_benchmark_reports_corrupt_split_file(tmp_path):
    write_benchmark_dataset("pets", tmp_path)
    (tmp_path / "oxford_pets/split_zhou_OxfordPets.json").write_text("{")

    with pytest.raises(UserError, match=r"corrupt.*ltta data pets --download"):
        load_benchmark("pets", tmp_path)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("plain", ["a photo of a sea lion."]),
        ("template", ["a photo of a sea lion, a type of pet."]),
        ("cupl", ["a photo of a sea lion, a type of pet.", "sea_lion it is."]),
    ],
)
def test_benchmark_prompts_use_registry_templates_and_descriptions(kind, expected, tmp_path):
    write_benchmark_dataset("pets", tmp_path)

    prompts = build_prompts(load_benchmark("pets", tmp_path), kind)

    assert prompts.kind == kind
    assert prompts.class_prompts[0] == expected


def test_benchmark_prompts_fall_back_to_template_without_descriptions(tmp_path):
    write_benchmark_dataset("pets", tmp_path)
    (tmp_path / "oxford_pets/CuPL_prompts_oxfordpets.json").unlink()

    assert build_prompts(load_benchmark("pets", tmp_path), "cupl").kind == "template"
