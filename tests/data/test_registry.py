import csv
from importlib.resources import files
from pathlib import Path

import pytest

from ltta.data.registry import format_download_command, load_dataset_registry


def test_registry_paper_names_match_published_results():
    with (files("ltta.reporting") / "paper_results.csv").open(newline="") as file:
        published_names = {row["dataset"] for row in csv.DictReader(file)}

    paper_names = [spec.paper for spec in load_dataset_registry().values() if spec.paper]

    assert len(paper_names) == 15
    assert len(set(paper_names)) == 15
    assert set(paper_names) <= published_names


@pytest.mark.parametrize("name", load_dataset_registry())
def test_registry_downloads_provide_every_required_path(name):
    spec = load_dataset_registry()[name]
    required_paths = set()
    if not spec.manual_instructions:
        required_paths.add(spec.test_image_subdirectory)
    if spec.has_split_files:
        required_paths.add(spec.index_file)
    if spec.descriptions:
        required_paths.add(spec.descriptions)

    destinations = {destination for download in spec.downloads for destination in download.destinations}

    assert required_paths <= destinations


@pytest.mark.parametrize(
    ("data_root", "expected"),
    [("data", "ltta data --download dtd pets"), ("my data", "ltta data --download dtd pets --data-root 'my data'")],
)
def test_format_download_command_omits_default_data_root(data_root, expected):
    assert format_download_command(["dtd", "pets"], Path(data_root)) == expected
