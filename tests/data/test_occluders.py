import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from occfast.data import occlude
from occfast.data.occluders import FILLS, SHAPES

IMAGES = np.random.default_rng(0).integers(1, 200, (30, 28, 23), np.uint8)


@given(
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from([(), (1,), (3,)]),
    st.floats(0, 1),
    st.sampled_from(list(SHAPES)),
    st.sampled_from(FILLS),
    st.sampled_from([np.uint8, np.float32, np.float64]),
)
def test_the_share_is_met_and_the_rest_is_untouched(height, width, channels, fraction, shape, fill, dtype):
    images = np.full((3, height, width, *channels), 7, dtype)
    occluded = occlude(images, fraction, shape, fill)
    assert (occluded.images.shape, occluded.images.dtype) == (images.shape, dtype)
    assert (images == 7).all()
    assert (occluded.images[~occluded.mask] == 7).all()
    rounding = 0.5 if shape == "pixels" else max(height, width) / 2
    assert np.abs(occluded.mask.sum(axis=(1, 2)) - fraction * height * width).max() <= rounding + 1e-9


@pytest.mark.parametrize("shape", ["rectangle", "band"])
def test_blocks_are_solid_and_bands_cross_the_image(shape):
    masks = occlude(IMAGES, 0.3, shape).mask
    rows, columns = masks.any(axis=2), masks.any(axis=1)
    np.testing.assert_array_equal(masks, rows[:, :, None] & columns[:, None])
    assert all(np.ptp(np.flatnonzero(lines)) + 1 == lines.sum() for lines in (*rows, *columns))
    down, across = rows.all(axis=1), columns.all(axis=1)
    assert (down ^ across).all() and down.any() and across.any() if shape == "band" else not (down | across).any()


@pytest.mark.parametrize("shape", SHAPES)
def test_the_seed_decides_and_the_fill_does_not_move_the_masks(shape):
    first, again, other = (occlude(IMAGES, 0.3, shape, "noise", seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.images, again.images)
    np.testing.assert_array_equal(first.mask, occlude(IMAGES, 0.3, shape, "black", 1).mask)
    assert (first.mask != other.mask).any()


@pytest.mark.parametrize(
    ("images", "fill", "value"),
    [(IMAGES, "black", 0), (IMAGES, "white", 255), (IMAGES / 255, "white", 1), (IMAGES, 90, 90)],
)
def test_a_plain_fill_has_its_value(images, fill, value):
    occluded = occlude(images, 0.3, fill=fill)
    assert (occluded.images[occluded.mask] == value).all()


def test_a_colour_fills_each_channel():
    occluded = occlude(np.zeros((2, 5, 5, 3), np.uint8), 0.4, fill=(255, 128, 1))
    assert (occluded.images[occluded.mask] == (255, 128, 1)).all()


def test_grey_varies_between_images_and_noise_within_them():
    grey, noise = (occlude(IMAGES, 1, fill=fill).images for fill in ("grey", "noise"))
    assert np.ptp(grey, axis=(1, 2)).max() == 0
    assert np.ptp(grey) > 200
    assert np.ptp(noise, axis=(1, 2)).min() > 200


def test_patches_are_windows_of_the_picture():
    picture = np.arange(40.0 * 50).reshape(40, 50)
    patches = occlude(np.zeros((9, 6, 7)), 1, fill=picture).images
    assert (patches - patches[:, :1, :1] == picture[:6, :7]).all()
    assert len(np.unique(patches[:, 0, 0])) > 1


def test_no_image_is_covered_with_itself():
    for seed in range(8):
        np.testing.assert_array_equal(occlude(IMAGES[:2], 1, fill=IMAGES[:2], seed=seed).images, IMAGES[1::-1])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((IMAGES[0], 0.1), "images must be"),
        ((IMAGES, 30), "fraction must be between 0 and 1, got 30"),
        ((IMAGES, float("nan")), "fraction"),
        ((IMAGES, 0.1, "disc"), "'pixels', 'rectangle', 'band'"),
        ((IMAGES, 0.1, "band", "red"), "black, white, grey, noise"),
        ((IMAGES, 0.1, "band", IMAGES[:, :5]), "or larger"),
        ((IMAGES, 0.1, "band", IMAGES / 255), "units of the images"),
        ((IMAGES, 0.1, "band", 300), "units of the images"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        occlude(*arguments)
