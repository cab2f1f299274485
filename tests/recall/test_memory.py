import functools
import multiprocessing
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError

from occfast import RobustRecall
from occfast.data import occlude, read_digits
from occfast.recall import base, reference
from tests.recall.pictures import pictures, rms

TRAINING, CLEAN = pictures()[0], pictures(each=4, seed=1)[0]
OCCLUDED = occlude(CLEAN, 0.1).images


@pytest.fixture(params=["paper", "spatial"])
def memory(request):
    return RobustRecall(9, method=request.param).fit(TRAINING)


@pytest.mark.parametrize("center", [True, False])
def test_the_paper_method_is_the_reference_in_the_images_units(center):
    memory = RobustRecall(9, method="paper", center=center).fit(TRAINING)
    assert memory.mean_.any() == center
    rows = OCCLUDED.reshape(len(OCCLUDED), -1)
    got, exact = memory.recall(rows), reference.paper(rows - memory.mean_, memory.encoder_, memory.decoder_, 50)
    np.testing.assert_allclose(got.restored, exact.restored + memory.mean_, atol=1e-3)
    np.testing.assert_allclose(got.certainty, exact.certainty, atol=1e-4)
    np.testing.assert_allclose(got.sigma, exact.sigma, rtol=1e-4)
    reconstruction = exact.restored @ memory.encoder_.T @ memory.decoder_ + memory.mean_
    np.testing.assert_allclose(got.reconstruction, reconstruction, atol=1e-3)


def test_no_iterations_give_the_simple_associative_memory(memory):
    rows, pca = OCCLUDED.reshape(len(OCCLUDED), -1), PCA(9, svd_solver="full").fit(TRAINING.reshape(60, -1))
    result = memory.set_params(n_iter=0).recall(rows)
    np.testing.assert_array_equal(result.restored, rows)
    np.testing.assert_allclose(result.reconstruction, pca.inverse_transform(pca.transform(rows)), atol=1e-3)


@pytest.mark.parametrize("shape", [(16, 13), (16, 13, 3)])
@pytest.mark.parametrize(("method", "fraction"), [("paper", 0.1), ("auto", 0.4)])
def test_the_occluder_is_found_and_removed(shape, method, fraction):
    clean = pictures(shape, seed=1)[0]
    occluded = occlude(clean, fraction)
    result = RobustRecall(9, method=method).fit(pictures(shape)[0]).recall(occluded.images)
    assert result.restored.shape == result.reconstruction.shape == result.certainty.shape == clean.shape
    assert rms(result.restored, clean) < rms(occluded.images, clean) / 10
    assert result.certainty[occluded.mask].mean() < 0.05 < 0.7 < result.certainty[~occluded.mask].mean()
    assert 1 < np.median(result.sigma) < 4, "the pictures' noise is 2"


def test_a_plain_backdrop_is_not_taken_for_an_occluder():
    digits = read_digits(train=False).images
    certainty = RobustRecall().fit(digits[:1000]).recall(digits[1000:1200]).certainty
    assert certainty[digits[1000:1200] == 0].mean() > 0.9


@pytest.mark.parametrize("value", [-9999, 1e9])
def test_wild_values_are_occluders_like_any_other(value):
    restored = RobustRecall(9).fit(TRAINING).transform(occlude(np.float32(CLEAN), 0.2, fill=value).images)
    assert rms(restored, CLEAN) < 3


def test_auto_needs_to_know_the_shape():
    def restore(training, **settings):
        return RobustRecall(9, **settings).fit(training).transform(OCCLUDED.reshape(len(OCCLUDED), -1))

    rows = TRAINING.reshape(len(TRAINING), -1)
    np.testing.assert_array_equal(restore(rows), restore(TRAINING, method="paper"))
    np.testing.assert_array_equal(restore(rows, image_shape=(16, 13)), restore(TRAINING, method="spatial"))
    assert not np.allclose(restore(rows), restore(TRAINING))


@pytest.mark.parametrize(("scale", "offset"), [(1 / 255, 0), (1e-30, 0), (1e30, 0), (1, 1e6)])
def test_the_units_make_no_difference(memory, scale, offset):
    expected = memory.recall(OCCLUDED)
    got = memory.fit(TRAINING * float(scale) + offset).recall(OCCLUDED * float(scale) + offset)
    np.testing.assert_allclose((got.restored - offset) / scale, expected.restored, atol=1e-2)
    np.testing.assert_allclose(got.certainty, expected.certainty, atol=1e-3)
    np.testing.assert_allclose(got.sigma / scale, expected.sigma, rtol=1e-3)


def test_wide_integers_keep_their_low_bits():
    images = OCCLUDED.astype(np.int64) + 10**10
    memory = RobustRecall(3).fit(images)
    np.testing.assert_array_equal(memory.transform(images), memory.transform(images.astype(np.float64)))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "f2", "u2", "i8", ">f4", ">f8"])
def test_every_dtype_and_layout_gives_the_same_floats(memory, dtype):
    images = np.asfortranarray(OCCLUDED[::-1].astype(dtype))[::-1]
    images.flags.writeable = False
    restored = memory.transform(images)
    assert restored.dtype == (np.float64 if dtype.endswith("8") else np.float32)
    np.testing.assert_array_equal(np.float32(restored), memory.transform(OCCLUDED))


def test_lists_tensors_and_empty_batches_are_taken(memory):
    for images in (list(OCCLUDED), torch.tensor(OCCLUDED)):
        np.testing.assert_array_equal(memory.transform(images), memory.transform(OCCLUDED))
    assert memory.recall(OCCLUDED[:0]).restored.shape == (0, 16, 13)


def test_an_image_is_restored_alike_in_any_batch_and_on_any_threads(memory, monkeypatch, request):
    alone = np.concatenate([memory.transform(image[None]) for image in OCCLUDED])
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    monkeypatch.setattr(base, "_CHUNK", 1)
    for threads in (1, 2, 3):
        torch.set_num_threads(threads)
        np.testing.assert_array_equal(memory.transform(OCCLUDED[:23]), alone[:23])
    with ThreadPoolExecutor(4) as callers:
        np.testing.assert_array_equal(np.concatenate(list(callers.map(memory.transform, np.split(OCCLUDED, 8)))), alone)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_can_recall(memory):
    expected = memory.transform(OCCLUDED)
    with multiprocessing.get_context("fork").Pool(1) as worker:
        np.testing.assert_array_equal(worker.apply_async(memory.transform, [OCCLUDED]).get(60), expected)


def test_memory_beyond_the_output_does_not_grow_with_the_images(memory, monkeypatch):
    monkeypatch.setattr(base, "_CHUNK", 20_000)
    memory.set_params(n_iter=1).transform(OCCLUDED)
    extra = []
    for count in (1000, 8000):
        images = np.resize(OCCLUDED.astype(np.int16), (count, 16, 13))
        tracemalloc.start()
        output = memory.transform(images)
        extra.append(tracemalloc.get_traced_memory()[1] - output.nbytes)
        tracemalloc.stop()
    assert extra[1] < extra[0] + 20_000


def test_weights_changed_in_place_are_used():
    memory = RobustRecall(9, method="paper").fit(TRAINING)
    memory.transform(OCCLUDED)
    memory.decoder_[:] = 0
    expected = reference.paper(OCCLUDED.reshape(24, -1) - memory.mean_, memory.encoder_, memory.decoder_, 1)
    np.testing.assert_allclose(memory.recall(OCCLUDED).sigma, expected.sigma, rtol=1e-5)


@settings(max_examples=150)
@given(st.data(), array_shapes(min_dims=1, max_dims=3, max_side=5), st.sampled_from(["paper", "auto"]), st.booleans())
def test_any_small_images_give_finite_answers(data, shape, method, center):
    training, images = (data.draw(arrays(np.uint8, (data.draw(st.integers(1, 6)), *shape))) for _ in range(2))
    result = RobustRecall(method=method, center=center).fit(training).recall(images)
    assert all(np.isfinite(array).all() for array in vars(result).values())
    assert 0 <= result.certainty.min() <= result.certainty.max() <= 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_pixel_that_is_not_finite_is_refused(memory, value):
    images = np.float32(OCCLUDED)
    images[17, -1, -1] = value
    for call in (memory.transform, memory.recall, memory.fit):
        with pytest.raises(ValueError, match="image 17 of X contains NaN or infinity"):
            call(images)
    assert np.isfinite(memory.transform(OCCLUDED)).all()


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (OCCLUDED.swapaxes(1, 2), r"shape \(13, 16\), but the memory was fitted on \(16, 13\)"),
        (np.zeros((2, 16, 13, 3)), r"shape \(16, 13, 3\)"),
        (np.zeros((2, 100)), "100 features.* expecting 208"),
        (OCCLUDED[0], "one image: pass a batch"),
        (OCCLUDED * 1e20, "over 1e.09 times the training set's spread"),
    ],
)
def test_images_unlike_the_training_set_are_refused(memory, images, message):
    with pytest.raises(ValueError, match=message):
        memory.transform(images)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"n_components": 61}, "n_components=61 is too many .* use 60 or fewer"),
        ({"n_components": 0}, "n_components == 0, must be >= 1"),
        ({"n_components": 0.9}, "n_components must be an instance of int"),
        ({"n_iter": -1}, "n_iter == -1, must be >= 0"),
        ({"method": "best"}, "method must be one of 'auto', 'paper', 'spatial', got 'best'"),
        ({"method": "spatial"}, "needs images"),
        ({"image_shape": (16, 14)}, r"image_shape is \(16, 14\)"),
        ({"image_shape": 208}, "image_shape must be"),
    ],
)
def test_a_bad_setting_is_named(setting, message):
    with pytest.raises((ValueError, TypeError), match=message):
        RobustRecall(**setting).fit(TRAINING.reshape(60, -1))


@pytest.mark.parametrize("name", ["transform", "recall", "save"])
def test_an_unfitted_memory_says_so(name):
    with pytest.raises(NotFittedError):
        getattr(RobustRecall(), name)(OCCLUDED)
