"""Writing test images, and reading the outputs of commands."""

import csv
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ltta.utils.file_io import atomic_write

REPOSITORY_ROOT = Path(__file__).parents[2]


class InterruptedWriteError(Exception):
    pass


def write_image(path, seed, size=(48, 40), color=None):
    """Write smooth noise around `color`, or around a random color, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    generator = np.random.default_rng(seed)
    mean_color = generator.integers(0, 256, 3) if color is None else np.array(color)
    low_resolution_noise = mean_color + generator.normal(0, 50, (4, 4, 3))
    Image.fromarray(low_resolution_noise.clip(0, 255).astype(np.uint8)).resize(size).save(path)
    return path


def write_image_dataset(directory, images_per_class=8, class_names=("cat", "dog", "red_fox")):
    """Write `<class name>/<index>.png` for each class, each class in its own color, and return `directory`."""
    for label, class_name in enumerate(class_names):
        color = np.roll([200, 60, 60], label)
        for index in range(images_per_class):
            write_image(directory / class_name / f"{index}.png", seed=(label, index), color=color)
    return directory


def write_temporary_file(path):
    """Leave the temporary file of a writer of `path` that was killed, and return its path."""
    with suppress(InterruptedWriteError), atomic_write(path) as temporary_path:
        raise InterruptedWriteError
    temporary_path.write_text("incomplete")
    return temporary_path


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def read_predictions(output_directory):
    """Return the text of each stream's predictions.csv, by stream name."""
    return {path.parent.name: path.read_text() for path in output_directory.glob("streams/*/predictions.csv")}


def read_files(directory):
    """Return the content of each file under `directory` that is not hidden, by relative path."""
    paths = sorted(path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}
