import json
from pathlib import Path

import pytest

from ltta.data.registry import format_setup_advice, load_dataset_registry

from helpers.benchmarks import write_benchmark_dataset
from helpers.files import write_image


def test_data_command_reports_cars_without_training_images(run_cli, tmp_path, monkeypatch):
    registry = load_dataset_registry()
    monkeypatch.setitem(registry, "cars", registry["cars"].model_copy(update={"num_classes": 3, "num_test_images": 6}))
    write_benchmark_dataset("cars", tmp_path / "data")
    split_path = tmp_path / "data/stanford_cars/split_zhou_StanfordCars.json"
    training_rows = [["cars_train/1.jpg", 2, "ant"]]
    split_path.write_text(
        json.dumps(json.loads(split_path.read_text()) | {"train": training_rows, "val": training_rows})
    )

    exit_code, output = run_cli("data", "cars")

    assert exit_code == 1
    assert "incomplete" in output
    assert "cars_train/1.jpg (sweeps need the val split)" in output
    assert "cars_train.tgz" in output

    write_image(split_path.with_name("cars_train") / "1.jpg", seed=0)
    assert run_cli("data", "cars")[0] == 0


def test_setup_advice_separates_datasets_that_cannot_be_downloaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data/sun397/SUN397").mkdir(parents=True)

    download_line, manual_line = format_setup_advice(["cars", "dtd", "sun397", "ucf101"], Path("data")).splitlines()

    # Only the split file of SUN397 is missing, and that can be downloaded.
    assert download_line == "To download: ltta data --download dtd sun397"
    assert manual_line.endswith("For the manual steps: ltta data cars ucf101")


@pytest.mark.parametrize(
    ("name", "url_suffix", "expected_prefix"),
    [
        ("food101", "split_zhou_food101.json", "sha256:7c3d456c4f34"),
        ("sun397", "split_zhou_sun397.json", "sha256:9847f9ef6110"),
        ("imagenet_lt", "ImageNet_LT_train.txt", "sha256:efdbdad4f050"),
        ("imagenet_v2", "matched-frequency.tar.gz", "sha256:f0c37fdf9259"),
    ],
)
def test_download_is_pinned_to_checksum(name, url_suffix, expected_prefix):
    (download,) = [
        download for download in load_dataset_registry()[name].downloads if download.url.endswith(url_suffix)
    ]

    assert download.checksum.startswith(expected_prefix)
    assert "/main/" not in download.url
