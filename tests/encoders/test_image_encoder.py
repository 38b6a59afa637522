import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import open_clip
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from ltta.cache.file_hashes import hash_image_files
from ltta.data.image_io import ImageReadError, ImageRecord, decode_image, find_images
from ltta.data.transforms import ResizeConfig, TransformConfig
from ltta.encoders.backbones import resolve_backbone
from ltta.encoders.image_encoder import EncodingRequest, ImageEncoder, make_cache_key, precompute_embeddings
from ltta.encoders.timm_backbones import resolve_auxiliary_encoder

from helpers import fixture_inputs
from helpers.files import write_image
from helpers.models import write_tiny_backbone

CPU = torch.device("cpu")
DEFAULT_TRANSFORM = TransformConfig()


@pytest.fixture
def unreadable_image(tmp_path):
    path = tmp_path / "unreadable.png"
    path.write_text("not an image")
    return hash_image_files([path], tmp_path)[0]


def test_get_embeddings_matches_open_clip(family_backbone, images, tmp_path):
    model, _, preprocess = open_clip.create_model_and_transforms(family_backbone.name)
    model.eval()
    with torch.no_grad():
        inputs = [preprocess(Image.open(image.path)) for image in images]
        expected = torch.stack([model.encode_image(pixels[None], normalize=True) for pixels in inputs])

    actual = ImageEncoder(family_backbone, "fp32", CPU, tmp_path).get_embeddings(images, 1, DEFAULT_TRANSFORM)

    assert_close(actual, expected, atol=1e-3, rtol=0)


def test_get_embeddings_loads_no_model_when_cached(encoder, images, tmp_path, monkeypatch):
    embeddings = encoder.get_embeddings(images, 3, DEFAULT_TRANSFORM)
    monkeypatch.delattr("ltta.encoders.backbones.BackboneSpec.load_model")

    actual = ImageEncoder(encoder.backbone, "fp32", CPU, tmp_path).get_embeddings(images[::-1], 2, DEFAULT_TRANSFORM)

    assert torch.equal(actual, embeddings.flip(0)[:, :2])


def test_get_embeddings_decodes_each_image_once(encoder, images, monkeypatch):
    decode_image_spy = Mock(wraps=decode_image)
    monkeypatch.setattr("ltta.data.image_io.decode_image", decode_image_spy)

    encoder.get_embeddings(images, 16, DEFAULT_TRANSFORM)

    assert decode_image_spy.call_count == len(images)


def test_get_embeddings_rejects_file_modified_after_hashing(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("ltta.cache.file_hashes._MIN_FILE_AGE_NS", 0)
    path = write_image(tmp_path / "image.bmp", seed=0)
    stale_images = hash_image_files([path], tmp_path)

    write_image(path, seed=1)

    assert hash_image_files([path], tmp_path) != stale_images
    with pytest.raises(ImageReadError, match="changed"):
        encoder.get_embeddings(stale_images, 1, DEFAULT_TRANSFORM)


def zero_one_entry(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE entries SET value = zeroblob(128) WHERE rowid = 2")


def overwrite_file(path):
    path.write_bytes(b"invalid" * 999)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:20_000])


@pytest.mark.parametrize("corrupt_cache", [zero_one_entry, overwrite_file, truncate_file])
def test_get_embeddings_recomputes_corrupt_cache(corrupt_cache, encoder, images):
    expected = encoder.get_embeddings(images, 1, DEFAULT_TRANSFORM)
    corrupt_cache(encoder.cache.path)

    actual = encoder.get_embeddings(images, 1, DEFAULT_TRANSFORM)

    assert_close(actual, expected)


def test_cache_misses_when_any_input_changes(encoder, images, tmp_path):
    def count_misses(backbone=encoder.backbone, precision="fp32", num_views=2, transform_config=DEFAULT_TRANSFORM):
        request = EncodingRequest(ImageEncoder(backbone, precision, CPU, tmp_path), num_views)
        return precompute_embeddings([request], images[:1], transform_config)

    other_weights = resolve_backbone(write_tiny_backbone(tmp_path / "other", seed=1))
    other_mean = replace(encoder.backbone, mean=(0.5, 0.5, 0.5))
    other_resize_mode = replace(encoder.backbone, resize_config=ResizeConfig(32, resize_mode="squash"))

    assert count_misses() == 1
    assert count_misses() == 0
    assert count_misses(backbone=other_weights) == 1
    assert count_misses(backbone=other_mean) == 1
    assert count_misses(backbone=other_resize_mode) == 1
    assert count_misses(precision="bf16") == 1
    assert count_misses(num_views=3) == 1
    assert count_misses(transform_config=TransformConfig(is_custom=True)) == 1
    assert count_misses(transform_config=TransformConfig(corruption="gaussian:0.1")) == 1
    assert count_misses(transform_config=TransformConfig(augment="augmix")) == 1
    assert count_misses(transform_config=TransformConfig(framing="whole")) == 1
    assert count_misses(transform_config=TransformConfig(reject_blank=True)) == 1


@pytest.mark.parametrize(("view_index", "expected_suffix"), [(0, "0"), (12, "12augmix")])
def test_make_cache_key_matches_stored_format(view_index, expected_suffix, tmp_path):
    image = ImageRecord(path=tmp_path / "image.png", digest="a" * 32 + "b" * 32, decoder_version=1)
    transform_config = TransformConfig(is_custom=True, corruption="gaussian:0.1", augment="augmix")

    actual = make_cache_key(image, view_index, transform_config)

    assert actual == f"{'a' * 32} 1 gaussian:0.1 {expected_suffix}"


@pytest.mark.parametrize("name_template", ["local-dir:{}/vit", "timm:{}/dinov2"])
def test_version_1_cache_is_reused(name_template, tmp_path, monkeypatch):
    fixture_inputs.write_inputs(tmp_path)
    cache_dir = shutil.copytree(fixture_inputs.FIXTURE_DIRECTORY / "formats/v1/cache", tmp_path / "cache")
    backbone = resolve_auxiliary_encoder(name_template.format(tmp_path))
    transform_config = TransformConfig(is_custom=True)
    encoder = ImageEncoder(backbone, "fp32", CPU, cache_dir)
    # The stored run sampled a long-tailed subset of the images.
    cached_images = [
        image
        for image in hash_image_files(find_images(tmp_path / "animals"), cache_dir)
        if encoder.cache.find_existing_keys([make_cache_key(image, 0, transform_config)])
    ]
    assert cached_images
    expected = ImageEncoder(backbone, "fp32", CPU, tmp_path).get_embeddings(cached_images, 1, transform_config)
    monkeypatch.delattr("ltta.encoders.image_encoder.create_backend")

    actual = encoder.get_embeddings(cached_images, 1, transform_config)

    assert_close(actual, expected)


def test_precompute_embeddings_saves_progress_on_error(encoder, animal_dataset, unreadable_image, tmp_path):
    images = hash_image_files(find_images(animal_dataset), tmp_path)
    requests = [EncodingRequest(encoder, num_views=1)]

    with pytest.raises(ImageReadError):
        precompute_embeddings(requests, [*images, unreadable_image], DEFAULT_TRANSFORM)

    assert precompute_embeddings(requests, images, DEFAULT_TRANSFORM) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="worker processes are used only on Linux")
def test_precompute_embeddings_in_processes_matches_threads(
    encoder, animal_dataset, unreadable_image, tmp_path, monkeypatch
):
    images = hash_image_files(find_images(animal_dataset), tmp_path)
    transform_config = TransformConfig(augment="augmix")
    expected = encoder.get_embeddings(images, 3, transform_config)
    expected_rng_state = torch.get_rng_state()
    monkeypatch.setattr("ltta.encoders.image_encoder.choose_worker_count", lambda *_, **__: 2)
    uncached_encoder = ImageEncoder(encoder.backbone, "fp32", CPU, tmp_path / "other")
    requests = [EncodingRequest(uncached_encoder, num_views=3)]
    errors = []

    precompute_embeddings(requests, [unreadable_image, *images], transform_config, on_error=errors.append)

    assert [error.path for error in errors] == [unreadable_image.path]
    assert torch.equal(torch.get_rng_state(), expected_rng_state)
    monkeypatch.delattr("ltta.encoders.image_encoder.preprocess_group")  # any cache miss now fails
    assert_close(uncached_encoder.get_embeddings(images, 3, transform_config), expected)
