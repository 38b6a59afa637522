import zlib

import pytest

from ltta import Exporter

from helpers.files import write_image
from helpers.label_states import write_label_state


@pytest.fixture
def image_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "photos"


@pytest.fixture
def make_exporter(image_directory, tiny_backbone, tmp_path):
    """A function that writes `photos.state` and any missing images, and returns an exporter.

    It takes each image's class, or its class and confidence, by relative path.
    """

    def make(predictions, corrections=None, **options):
        ranked_predictions = {
            image_directory / name: (label, 0.9) if isinstance(label, str) else label
            for name, label in predictions.items()
        }
        for path in ranked_predictions:
            if not path.exists():
                write_image(path, seed=zlib.crc32(bytes(path.relative_to(image_directory))))
        class_names = {"cat", "dog", *(name for name, _ in ranked_predictions.values())} - {"(none)"}
        write_label_state(
            tmp_path / "photos.state",
            backbone=tiny_backbone,
            class_names=sorted(class_names),
            predictions=ranked_predictions,
            corrections={image_directory / name: label for name, label in (corrections or {}).items()},
        )
        return Exporter(image_directory, tmp_path / "photos.state", **options)

    return make
