"""The datasets that have a config: `configs/registry/datasets/` and `configs/registry/custom_datasets/`."""

import shlex
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Literal, override

from pydantic import BaseModel, ConfigDict

from ltta.utils.file_io import read_yaml
from ltta.utils.paths import REGISTRY_DIRECTORY

SYNTHETIC_DATASETS = {"shapes": 150, "shapes_small": 20}
"""The number of images per class of each dataset that is generated on first use."""
_DEFAULT_DATA_ROOT = Path("data")
# The ImageNet variants can use the descriptions file in ImageNet's directory.
_SHARED_DESCRIPTIONS_DIRECTORY = "imagenet"


class DownloadSpec(BaseModel):
    """One file or archive of a dataset. Destination paths are relative to the dataset directory.

    Attributes:
        url: The source URL.
        checksum: `ALGORITHM:HEX`, if known.
        save_as: The destination of a file that is not an archive.
        inner_archive: The path of an archive inside the archive, which is extracted too.
        archive_root: The directory inside the archive that the keys of `unpack` are relative to.
        unpack: Maps each path to take from the archive to its destination.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    url: str
    checksum: str | None = None
    save_as: str | None = None
    inner_archive: str | None = None
    archive_root: str = ""
    unpack: dict[str, str] = {}

    @property
    def file_name(self) -> str:
        """The last segment of the URL."""
        return self.url.rpartition("/")[2]

    @property
    def destinations(self) -> list[str]:
        """The paths that the download creates."""
        if self.save_as:
            return [self.save_as]
        return list(self.unpack.values())


class DatasetSource(BaseModel):
    """The size and the downloads of a dataset. With nothing else, it is a custom dataset of class directories.

    Attributes:
        title: The name shown in messages and reports.
        directory: The dataset directory, relative to the data root.
        num_classes: The number of classes.
        num_test_images: The size of the complete test split.
        downloads: The files that `ltta data --download` fetches.
        manual_instructions: How to get images that cannot be downloaded automatically. `{directory}` stands for
            the dataset directory.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    title: str
    directory: str
    num_classes: int
    num_test_images: int
    downloads: list[DownloadSpec]
    manual_instructions: str | None = None

    def needs_manual_steps(self, data_root: Path) -> bool:
        """Return whether the test images are absent and cannot be downloaded automatically."""
        return self.manual_instructions is not None and bool(self.find_missing_paths(data_root))

    def find_missing_paths(self, data_root: Path) -> list[Path]:
        """Return the downloads' destinations if the dataset directory is absent or has only hidden entries.

        A directory with any other content may be the user's own dataset of the same name, so it counts as present.
        """
        dataset_directory = data_root / self.directory
        if any(dataset_directory.glob("[!.]*")):
            return []
        return [dataset_directory / path for download in self.downloads for path in download.destinations]


class DatasetSpec(DatasetSource):
    """The layout and the prompts of a benchmark dataset.

    Paths are relative to the dataset directory.

    Attributes:
        paper: The name in the L-TTA paper's tables, if the paper evaluates on it.
        images: The directory that the paths in the split files are relative to, or that holds the class directories.
        test_directory: The directory of the test images, if `images` also holds other files.
        train_images: The directory of the training images, for a layout with class directories.
        layout: `split_list` (CoOp's JSON file), `variant_list` (FGVC Aircraft's text files), `path_lists` (text
            files of paths and labels), `synset_directories` (one directory per WordNet id) or `index_directories`
            (one directory per class index).
        index_file: The file that defines the classes: a split file, or the name of one of timm's synset lists.
        templates: Prompt templates, each with `{}` for the class name.
        descriptions: The file of CuPL descriptions, if one exists.
        description_templates: The templates that are averaged with the descriptions, as in L-TTA's official code,
            if they are not `templates`. `ensemble` stands for CLIP's 80 templates.
    """

    paper: str | None = None
    images: str
    test_directory: str | None = None
    train_images: str | None = None
    layout: Literal["split_list", "variant_list", "path_lists", "synset_directories", "index_directories"]
    index_file: str
    templates: list[str]
    descriptions: str | None = None
    description_templates: list[str] | Literal["ensemble"] | None = None

    @property
    def test_image_subdirectory(self) -> str:
        """The directory that holds the test images."""
        return self.test_directory or self.images

    @property
    def has_split_files(self) -> bool:
        """Whether files list the training, validation and test images."""
        return self.layout not in ("synset_directories", "index_directories")

    @override
    def needs_manual_steps(self, data_root: Path) -> bool:
        image_directory = data_root / self.directory / self.test_image_subdirectory
        return self.manual_instructions is not None and not image_directory.exists()

    @override
    def find_missing_paths(self, data_root: Path) -> list[Path]:
        """Return the paths that are required to load the test split and do not exist."""
        dataset_directory = data_root / self.directory
        required_paths = [dataset_directory / self.test_image_subdirectory]
        if self.has_split_files:
            required_paths.append(dataset_directory / self.index_file)
        return [path for path in required_paths if not path.exists()]

    def find_descriptions_file(self, data_root: Path) -> Path | None:
        """Return the descriptions file in the dataset's or ImageNet's directory, or None if there is none."""
        if not self.descriptions:
            return None
        for directory in (self.directory, _SHARED_DESCRIPTIONS_DIRECTORY):
            path = data_root / directory / self.descriptions
            if path.is_file():
                return path
        return None


@cache
def load_dataset_registry() -> dict[str, DatasetSpec]:
    """Return the specification of each benchmark dataset by name, in sorted order."""
    return _load_configs("datasets", DatasetSpec)


@cache
def load_custom_dataset_registry() -> dict[str, DatasetSource]:
    """Return the sources of the downloadable datasets that are read exactly as a user's own directory is."""
    return _load_configs("custom_datasets", DatasetSource)


def list_dataset_sources() -> dict[str, DatasetSource]:
    """Return every dataset that `ltta data` can download, by name."""
    return {**load_dataset_registry(), **load_custom_dataset_registry()}


def format_download_command(names: Sequence[str], data_root: Path) -> str:
    """Return the shell command that downloads the named datasets to `data_root`."""
    return _format_data_command(["--download", *names], data_root)


def format_setup_advice(names: Sequence[str], data_root: Path) -> str:
    """Return how to get the named datasets: one line for those that can be downloaded, and one for the others."""
    registry = list_dataset_sources()
    manual_names = [name for name in names if registry[name].needs_manual_steps(data_root)]
    downloadable_names = [name for name in names if name not in manual_names]

    lines = []
    if downloadable_names:
        lines.append(f"To download: {format_download_command(downloadable_names, data_root)}")
    if manual_names:
        lines.append(
            f"The images of {', '.join(manual_names)} cannot be downloaded automatically. "
            f"For the manual steps: {_format_data_command(manual_names, data_root)}"
        )
    return "\n".join(lines)


def _load_configs[Source: DatasetSource](directory_name: str, source_type: type[Source]) -> dict[str, Source]:
    paths = sorted((REGISTRY_DIRECTORY / directory_name).glob("*.yaml"))
    return {path.stem: source_type.model_validate(read_yaml(path)) for path in paths}


def _format_data_command(arguments: Sequence[str], data_root: Path) -> str:
    command = ["ltta", "data", *arguments]
    if data_root != _DEFAULT_DATA_ROOT:
        command += ["--data-root", str(data_root)]
    return shlex.join(command)
