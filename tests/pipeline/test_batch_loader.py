import pytest
import torch
from PIL import Image

from ltta.cache.file_hashes import hash_image_files
from ltta.data.image_io import BlankImageError, create_record, find_images
from ltta.data.transforms import TransformConfig

from helpers.images import make_photo


@pytest.fixture
def images(animal_dataset, tmp_path):
    return hash_image_files(find_images(animal_dataset)[:2], tmp_path)


def test_load_batch_embeds_all_views_by_default(create_pipeline, images):
    batch = create_pipeline(num_views=3).batch_loader.load_batch(images)

    assert batch.views.shape == (2, 3, 32)
    assert batch.partner is None
    assert batch.pixels is None


def test_load_batch_embeds_only_first_view_when_method_needs_pixels(create_pipeline, images):
    batch = create_pipeline(num_views=3, needs=["pixels"]).batch_loader.load_batch(images)

    assert batch.views.shape == (2, 1, 32)
    assert batch.pixels.shape == (2, 3, 32, 32, 3)


def test_fill_cache_covers_both_encoders(create_pipeline, images, monkeypatch):
    batch_loader = create_pipeline(num_views=3, auxiliary_encoder_name="dinov2_s").batch_loader

    miss_count = batch_loader.fill_cache(images)
    monkeypatch.delattr("ltta.encoders.image_encoder.preprocess_group")  # any cache miss now fails
    batch = batch_loader.load_batch(images)

    assert miss_count == 2
    assert batch.views.shape == (2, 3, 32)
    assert batch.partner.shape == (2, 64)


@pytest.mark.parametrize(
    ("needs", "num_views", "expected"), [(["embeddings"], 16, 256), (["pixels"], 16, 16), (["pixels"], 512, 1)]
)
def test_chunk_size_bounds_views_in_memory(needs, num_views, expected, create_pipeline):
    assert create_pipeline(num_views=num_views, needs=needs).batch_loader.chunk_size == expected


@pytest.mark.parametrize(("framing", "expected_to_differ"), [("standard", False), ("whole", True)])
def test_whole_framing_shows_outer_fifth_to_every_encoder(framing, expected_to_differ, create_pipeline):
    empty_frame = make_photo().resize((640, 360))
    occupied_frame = empty_frame.copy()
    occupied_frame.paste("red", (0, 0, 100, 360))
    pipeline = create_pipeline(TransformConfig(framing=framing), auxiliary_encoder_name="dinov2_s", needs=["pixels"])

    batch = pipeline.batch_loader.load_batch([create_record(empty_frame), create_record(occupied_frame)])

    for first, second in (batch.views, batch.partner, batch.pixels):
        assert torch.allclose(first.float(), second.float(), atol=1e-6) != expected_to_differ


def test_blank_image_is_rejected_even_if_an_experiment_cached_it(create_pipeline, images):
    images = [*images, create_record(Image.new("RGB", (9, 9), "navy"))]
    create_pipeline().batch_loader.fill_cache(images)
    errors = []

    create_pipeline(TransformConfig(reject_blank=True)).batch_loader.fill_cache(images, on_error=errors.append)

    assert [type(error) for error in errors] == [BlankImageError]


@pytest.mark.parametrize(("file_name", "mode", "expected_miss_count"), [("a.jpg", "RGB", 0), ("a.png", "RGBA", 1)])
def test_entries_of_first_decoder_are_used_only_for_unchanged_pixels(
    file_name, mode, expected_miss_count, create_pipeline, tmp_path
):
    make_photo().convert(mode).save(tmp_path / file_name)
    (image,) = hash_image_files([tmp_path / file_name], tmp_path)
    batch_loader = create_pipeline().batch_loader
    batch_loader.encoder.cache.put({f"{image.digest[:32]} 0 none 0": bytes(128)})

    assert batch_loader.fill_cache([image]) == expected_miss_count
