"""The Python API."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from ltta import Embeddings, Label, Labeller, UserError
from ltta.methods.base import Method
from ltta.utils.hashing import hash_file

from helpers.models import write_tiny_backbone
from helpers.synthetic import make_synthetic_stream

CLASS_NAMES = ["cat", "dog", "red fox"]
DINOV2_EMBED_DIM = 64


@pytest.fixture
def make_labeller(tiny_backbone, tmp_path):
    def make(**options):
        return Labeller(CLASS_NAMES, **{"backbone": tiny_backbone, "cache_dir": tmp_path / "cache", **options})

    return make


def make_embeddings(num_images):
    _, view_embeddings = make_synthetic_stream(num_images, num_views=1)
    return view_embeddings[:, 0]


def make_auxiliary_embeddings(num_images):
    return torch.randn(num_images, DINOV2_EMBED_DIM, generator=torch.Generator().manual_seed(0))


def test_label_single_pil_images_match_online_paths(make_labeller, animal_dataset):
    paths = sorted(animal_dataset.glob("*/*.png"))
    expected = make_labeller().label(paths, online=True)
    labeller = make_labeller()

    actual = [labeller.label(Image.open(path)) for path in paths]

    assert [label.name for label in actual] == [label.name for label in expected]
    assert [label.confidence for label in actual] == pytest.approx([label.confidence for label in expected], abs=1e-3)


def test_label_is_invariant_to_embedding_order_and_array_type(make_labeller):
    embeddings = make_embeddings(200)
    expected = make_labeller().label(embeddings.numpy())

    actual = make_labeller().label(embeddings.flip(0))

    assert actual[::-1] == expected


def test_label_is_invariant_to_embedding_norm_and_dtype(make_labeller):
    embeddings = make_embeddings(200)
    expected = make_labeller().label(embeddings)

    actual = make_labeller().label(3 * embeddings.double())

    assert [label.name for label in actual] == [label.name for label in expected]


def test_label_first_single_embedding_gets_zero_shot_class(make_labeller):
    embeddings = make_embeddings(200)
    expected_name = make_labeller().label(embeddings)[0].zero_shot

    assert make_labeller(closed_set=True).label(embeddings[0]).name == expected_name


def test_label_accepts_empty_list(make_labeller):
    assert make_labeller().label([]) == []


@pytest.mark.parametrize(
    ("images", "expected_message"),
    [
        (np.zeros((2, 7)), r"shapes \[\(2, 32\)\], got \[\(2, 7\)\]"),
        (np.full((2, 32), np.nan), "not finite"),
        (np.zeros((2, 32)), "all zeros"),
        ([3], "got int"),
        (None, "got NoneType"),
        ("", "non-empty"),
        (b"not an image", "image"),
        ([[1.0, 2.0], [3.0]], "one array"),
        (Embeddings(None), "real numbers"),
        (np.ones((2, 32), dtype=complex), "image"),
        (pd.Series([np.nan]), "got float"),
        (pd.DataFrame({"path": ["a.png"]}), "column of paths"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_label_rejects_invalid_input(images, expected_message, make_labeller):
    with pytest.raises(UserError, match=expected_message):
        make_labeller().label(images)


def test_label_requires_auxiliary_embeddings_after_first_use(make_labeller):
    labeller = make_labeller()
    labeller.label(Embeddings(make_embeddings(10), make_auxiliary_embeddings(10)))

    with pytest.raises(UserError, match=r"shapes \[\(10, 32\), \(10, 64\)\]"):
        labeller.label(make_embeddings(10))


@pytest.mark.parametrize("method", ["auto", "ltta", "tda", "dpe"])
def test_label_does_not_update_state_when_learn_is_false(method, make_labeller):
    embeddings = make_embeddings(60)
    labeller = make_labeller(method=method)
    control = make_labeller(method=method)
    labeller.label(embeddings[:20])
    control.label(embeddings[:20])

    single_label = labeller.label(embeddings[20], learn=False)
    labeller.label(embeddings[20:40], learn=False)

    assert isinstance(single_label, Label)
    assert labeller.label(embeddings[40:], online=True) == control.label(embeddings[40:], online=True)


@pytest.mark.parametrize(
    ("method", "class_names", "expected_message"),
    [
        ("tda", ["cat", "dog"], "cannot learn from labelled examples"),
        ("auto", ["cat"], "got 1 for 2 images"),
        ("auto", ["cat", "owl"], "owl"),
        ("auto", [0, 1], "Expected a string in classes, got int"),
    ],
)
def test_teach_rejects_invalid_input(method, class_names, expected_message, make_labeller):
    with pytest.raises(UserError, match=expected_message):
        make_labeller(method=method).teach(make_embeddings(2), class_names)


def test_frequencies_is_empty_before_first_image(make_labeller):
    assert make_labeller().frequencies() == {}


def test_frequencies_sum_to_one(make_labeller):
    labeller = make_labeller()
    labeller.label(make_embeddings(24), online=True)

    frequencies = labeller.frequencies()

    assert list(frequencies) == CLASS_NAMES
    assert sum(frequencies.values()) == pytest.approx(1)


@pytest.mark.parametrize("use_auxiliary_encoder", [False, True])
def test_save_load_round_trip_preserves_predictions(use_auxiliary_encoder, make_labeller, tmp_path):
    auxiliary_embeddings = make_auxiliary_embeddings(100) if use_auxiliary_encoder else None
    embeddings = Embeddings(make_embeddings(100), auxiliary_embeddings)
    labeller = make_labeller()
    labeller.label(embeddings, online=True)

    labeller.save(tmp_path / "state.pt")
    loaded_labeller = Labeller.load(tmp_path / "state.pt", cache_dir=tmp_path / "cache")

    assert loaded_labeller.label(embeddings, online=True) == labeller.label(embeddings, online=True)


def test_load_rejects_changed_backbone_weights(make_labeller, tmp_path):
    backbone_name = write_tiny_backbone(tmp_path / "backbone", seed=0)
    make_labeller(backbone=backbone_name).save(tmp_path / "state.pt")
    write_tiny_backbone(tmp_path / "backbone", seed=1)

    with pytest.raises(UserError, match="Weights mismatch"):
        Labeller.load(tmp_path / "state.pt", cache_dir=tmp_path / "cache")


def test_labeller_imports_no_framework_and_preserves_global_rng(tiny_backbone, animal_dataset, tmp_path):
    image_path = str(animal_dataset / "cat/0.png")
    script = f"""
import sys, torch, ltta
torch.manual_seed(0)
rng_state = torch.get_rng_state()
ltta.Labeller(["ant", "bee"], backbone={tiny_backbone!r}, precision="fp32").label({image_path!r})
assert torch.equal(rng_state, torch.get_rng_state())
assert not {{"hydra", "lightning"}} & sys.modules.keys()
"""

    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)

    assert process.returncode == 0, process.stderr


def read_pixels(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize(
    "convert",
    [
        str,
        lambda path: path.read_bytes(),
        lambda path: io.BytesIO(path.read_bytes()),
        read_pixels,
        lambda path: torch.tensor(read_pixels(path)).permute(2, 0, 1),
    ],
    ids=["str", "bytes", "file", "array", "channels-first tensor"],
)
def test_label_accepts_single_image(convert, make_labeller, animal_dataset):
    path = animal_dataset / "dog/0.png"
    labeller = make_labeller()

    actual = labeller.label(convert(path), learn=False)

    assert actual.confidence == pytest.approx(labeller.label(path, learn=False).confidence, abs=1e-3)


def test_label_accepts_collections(make_labeller, animal_dataset):
    labeller = make_labeller()
    paths = labeller.list_images(animal_dataset)
    expected = [label.confidence for label in labeller.label(paths, learn=False)]
    series = pd.Series(map(str, paths), index=range(100, 124))

    for images in (animal_dataset, series, series.to_numpy(), iter(paths), np.stack(list(map(read_pixels, paths)))):
        actual = [label.confidence for label in labeller.label(images, learn=False)]
        assert actual == pytest.approx(expected, abs=1e-3)


def test_label_accepts_embeddings_as_lists_and_data_frames(make_labeller):
    embeddings = make_embeddings(5)
    labeller = make_labeller()
    expected = labeller.label(embeddings, learn=False)

    for images in (embeddings.tolist(), list(embeddings), pd.DataFrame(embeddings.numpy())):
        assert labeller.label(images, learn=False) == expected


def test_calls_that_learn_nothing_leave_auxiliary_encoder_enabled(make_labeller, animal_dataset):
    labeller = make_labeller()
    labeller.label(make_embeddings(3), learn=False)
    labeller.label(make_embeddings(3)[:0])
    labeller.withdraw(make_embeddings(3))
    with pytest.raises(UserError):
        labeller.label(np.ones((2, 7)))
    with pytest.raises(UserError):
        labeller.teach(make_embeddings(3), ["cat"])

    assert labeller.label(animal_dataset) == make_labeller().label(animal_dataset)


def test_label_online_rejects_method_that_looks_ahead(make_labeller):
    with pytest.raises(UserError, match="later images"):
        make_labeller(method="lame").label(make_embeddings(10), online=True)


def test_interrupted_call_leaves_labeller_unchanged(make_labeller, monkeypatch):
    embeddings = make_embeddings(60)
    labeller = make_labeller()
    control = make_labeller()
    labeller.label(embeddings[:20])
    control.label(embeddings[:20])

    def interrupt(*_args, **_kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("ltta.methods.auto.classifier.fit_rounds", interrupt)
        with pytest.raises(KeyboardInterrupt):
            labeller.label(embeddings[20:])
        with pytest.raises(KeyboardInterrupt):
            labeller.correct(embeddings[0], "cat")

    assert labeller.get_corrections() == {}
    assert labeller.label(embeddings, online=True) == control.label(embeddings, online=True)


@pytest.mark.parametrize("method", ["auto", "tda"])
def test_correct_confirm_and_withdraw(method, make_labeller, animal_dataset):
    paths = Labeller.list_images(animal_dataset)
    labeller = make_labeller(method=method)
    labels = labeller.label(paths, online=True)
    corrected_name = labels[0].runners_up[0][0]

    labeller.correct(paths[0], corrected_name.upper())
    assert labeller.confirm(paths[1:]) == [label.name for label in labels[1:]]
    labeller.withdraw(paths[2:])

    assert labeller.get_corrections() == {hash_file(paths[0]): corrected_name, hash_file(paths[1]): labels[1].name}
    assert labeller.label(paths[0].read_bytes()) == Label(corrected_name, 1.0, (), labels[0].zero_shot)


def test_class_changes_equal_new_labeller(make_labeller, tiny_backbone, tmp_path):
    embeddings = make_embeddings(60)
    labeller = make_labeller(template="a sketch of a {}")
    labeller.label(embeddings)
    labeller.teach(embeddings[:2], np.array(["cat", "dog"]))
    classes = {"ant": "an insect", "kitten": "", "red fox": ""}
    control = Labeller(classes, template="a sketch of a {}", backbone=tiny_backbone, cache_dir=tmp_path / "cache")
    control.label(embeddings)
    control.teach(embeddings[0], "kitten")

    labeller.add_classes({"ant": "an insect"})
    labeller.rename_class("cat", "kitten")
    labeller.remove_classes("dog")

    assert labeller.classes == list(classes)
    assert labeller.get_corrections() == control.get_corrections()
    assert labeller.frequencies() == pytest.approx(control.frequencies(), abs=1e-3)


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda labeller: labeller.add_classes("Cat"), "same class"),
        (lambda labeller: labeller.add_classes([None]), "got NoneType"),
        (lambda labeller: labeller.rename_class("cat", "dog"), "same class"),
        (lambda labeller: labeller.rename_class("cta", "owl"), "Did you mean 'cat'"),
        (lambda labeller: labeller.remove_classes(["cat", "dog"]), "2 to"),
        (lambda labeller: labeller.correct(make_embeddings(1).repeat(2, 1), ["cat", "dog"]), "same image"),
        (lambda labeller: labeller.save(None), "path must be"),
        (lambda labeller: labeller.save("/"), "is a directory"),
        (lambda labeller: labeller.load("missing.state"), "missing.state"),
    ],
)
def test_invalid_call_raises_user_error_and_changes_nothing(call, expected_message, make_labeller):
    labeller = make_labeller()

    with pytest.raises(UserError, match=expected_message):
        call(labeller)

    assert (labeller.classes, labeller.get_corrections()) == (CLASS_NAMES, {})


@pytest.mark.parametrize(
    "options",
    [
        {"classes": None},
        {"classes": [1, 2]},
        {"classes": {"cat": 1, "dog": 2}},
        {"template": 3},
        {"method": 3},
        {"method": dict},
        {"settings": "partner=none"},
        {"settings": {"target": "module.Class"}},
        {"backbone": 3},
        {"weights": 3},
        {"prior": "missing.json"},
        {"device": 0},
        {"cache_dir": 3},
        {"config_directories": None},
    ],
    ids=str,
)
def test_constructor_rejects_invalid_argument(options, tiny_backbone):
    with pytest.raises(UserError):
        Labeller(**{"classes": CLASS_NAMES, "backbone": tiny_backbone, **options})


def test_save_and_load_expand_home_directory_and_accept_numpy_values(tiny_backbone, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    Labeller(np.array(CLASS_NAMES), settings={"memory": np.int64(100)}, backbone=tiny_backbone).save("~/state")

    assert (tmp_path / "state").is_file()
    assert Labeller.load("~/state").classes == CLASS_NAMES


class Reversed(Method):
    def __init__(self, task, scale: float):
        super().__init__(task)
        self.scale = scale

    def predict(self, batch):
        return -self.scale * self.zero_shot(batch.views[:, 0])


def test_method_class_is_used_and_restored(make_labeller, tmp_path):
    embeddings = make_embeddings(10)
    labeller = make_labeller(method=Reversed, settings={"scale": 0.5})
    labels = labeller.label(embeddings)
    labeller.save(tmp_path / "state")

    assert all(label.name != label.zero_shot for label in labels)
    assert Labeller.load(tmp_path / "state", method=Reversed).label(embeddings) == labels


def test_load_keeps_only_corrections_if_method_code_has_changed(make_labeller, tmp_path, monkeypatch):
    embeddings = make_embeddings(10)
    labeller = make_labeller()
    labeller.label(embeddings)
    labeller.correct(embeddings[0], "cat")
    labeller.save(tmp_path / "state")
    monkeypatch.setattr("ltta.settings.method.MethodSettings.compute_source_hash", lambda _: "edited")

    loaded_labeller = Labeller.load(tmp_path / "state")

    assert loaded_labeller.frequencies() == {}
    assert loaded_labeller.get_corrections() == labeller.get_corrections()
