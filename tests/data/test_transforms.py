"""Views, AugMix and corruptions."""

import numpy as np
import open_clip
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from ltta.data.corruptions import apply_corruption
from ltta.data.transforms import ResizeConfig, make_views, resize_and_center_crop
from ltta.settings.validators import IMAGENET_C

DIGEST = "a" * 64
OTHER_DIGEST = "b" * 64


def make_noise_image(width, height):
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (height, width, 3), dtype=np.uint8))


@given(
    width=st.integers(8, 150),
    height=st.integers(8, 150),
    resize_mode=st.sampled_from(["shortest", "squash"]),
    interpolation=st.sampled_from(["bicubic", "bilinear"]),
)
def test_resize_and_center_crop_matches_open_clip(width, height, resize_mode, interpolation):
    # Use mid-range values: where bicubic overshoots, clipping depends on which axis Pillow resizes first.
    image = make_noise_image(width, height).point(lambda value: 64 + value // 2)
    reference_transform = open_clip.image_transform(
        32, is_train=False, mean=(0, 0, 0), std=(1, 1, 1), resize_mode=resize_mode, interpolation=interpolation
    )
    expected = 255 * reference_transform(image).permute(1, 2, 0).numpy()

    actual = resize_and_center_crop(image, ResizeConfig(size=32, interpolation=interpolation, resize_mode=resize_mode))

    absolute_errors = np.abs(np.asarray(actual) - expected)
    assert absolute_errors.max() < 2.01
    assert absolute_errors.mean() < 0.4


@given(width=st.integers(1, 300), height=st.integers(1, 300))
def test_make_views_does_not_depend_on_other_requested_views(width, height):
    image = make_noise_image(width, height)

    all_views = make_views(image, DIGEST, range(4), ResizeConfig(size=16), augment="crop")
    (last_view,) = make_views(image, DIGEST, [3], ResizeConfig(size=16), augment="crop")

    assert np.stack(all_views).shape == (4, 16, 16, 3)
    assert np.array_equal(last_view, all_views[3])


def test_make_views_differs_by_view_index_and_digest():
    image = make_noise_image(60, 50)

    views = make_views(image, DIGEST, [1, 2], ResizeConfig(size=16), augment="crop")
    views += make_views(image, OTHER_DIGEST, [1, 2], ResizeConfig(size=16), augment="crop")

    assert len({view.tobytes() for view in views}) == 4


def test_augmix_perturbs_random_crops_deterministically():
    def make_view_array(augment):
        views = make_views(make_noise_image(60, 50), DIGEST, range(9), ResizeConfig(size=32), augment)
        return np.array(views, dtype=float)

    augmix_views = make_view_array("augmix")

    mean_differences = np.abs(augmix_views - make_view_array("crop")).mean(axis=(1, 2, 3))
    assert mean_differences[0] == 0
    assert 0 < mean_differences[1:].mean() < 30
    assert np.array_equal(augmix_views, make_view_array("augmix"))


def test_gaussian_corruption_level_is_standard_deviation():
    gray_image = Image.new("RGB", (300, 250), (128, 128, 128))

    corrupted = apply_corruption(gray_image, DIGEST, "gaussian:0.1")

    assert np.asarray(corrupted).std() == pytest.approx(0.1 * 255, rel=0.02)


@pytest.mark.parametrize("corruption", ["gaussian:0.2", *(f"{kind}:5" for kind in IMAGENET_C)])
def test_apply_corruption_changes_image_deterministically(corruption):
    pytest.importorskip("imagecorruptions")
    image = make_noise_image(224, 224)

    first_result = apply_corruption(image, DIGEST, corruption)
    second_result = apply_corruption(image, DIGEST, corruption)

    assert first_result.tobytes() != image.tobytes()
    assert first_result.tobytes() == second_result.tobytes()
