import copy

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Subset

from occfast.data import OSMNIST, SHIPPED_DIGITS, read_digits, to_float
from tests.data.idx import write_digits


@pytest.fixture(scope="module")
def scenes():
    return OSMNIST(SHIPPED_DIGITS, train=False)


def test_a_scene_is_a_float_pair_with_its_digits_label(scenes):
    image, label = scenes[2003]
    assert (len(scenes), image.shape, image.dtype) == (20_000, (2, 32, 32), torch.float32)
    assert label == read_digits(train=False).labels[3]
    assert torch.equal(image, scenes.batch([2003]).images[0] / 255)


def test_statistics_are_those_of_the_papers_rules(scenes):
    images, labels = scenes.batch(slice(None))
    occlusion, occluders = scenes.details(slice(None))
    assert 0.2 <= occlusion.min() < occlusion.max() <= 0.8
    assert (occlusion.mean(), occlusion.std()) == pytest.approx((0.54, 0.13), abs=0.01)
    assert images.numpy().mean() == pytest.approx(53.2, abs=1)
    assert (torch.column_stack([labels, occluders]).sort().values.diff() > 0).all()


def test_scenes_stay_the_same_in_every_release(scenes):
    assert scenes.batch([0, 19_999]).images.sum((1, 2, 3)).tolist() == [111156, 105230]


def test_a_scene_depends_on_neither_order_nor_threads(scenes):
    order, threads = np.random.default_rng(0).permutation(500), torch.get_num_threads()
    expected = scenes.batch(slice(500)).images[order]
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            assert torch.equal(scenes.batch(order).images, expected)
    finally:
        torch.set_num_threads(threads)


def test_seed_split_and_repeat_each_change_the_scene(tmp_path):
    digits = read_digits(train=False)
    for train in (True, False):
        write_digits(tmp_path, digits.images[:50], digits.labels[:50], train)
    first = OSMNIST(tmp_path)
    others = (first[0], first[50], OSMNIST(tmp_path, seed=1)[0], OSMNIST(tmp_path, train=False)[0])
    assert len({image.numpy().tobytes() for image, _ in others}) == 4


def test_mono_is_the_left_eye(scenes):
    mono = OSMNIST(SHIPPED_DIGITS, train=False, stereo=False)
    assert torch.equal(mono.batch(slice(100)).images, scenes.batch(slice(100)).images[:, :1])
    assert mono.masks([0]).visible.shape == (1, 3, 1, 32, 32)


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_follow_the_epoch(scenes, start):
    fresh = copy.deepcopy(OSMNIST(SHIPPED_DIGITS, train=False, fresh=True))
    assert torch.equal(fresh.batch(slice(64)).images, scenes.batch(slice(64)).images)
    workers = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": start}
    loader = DataLoader(Subset(fresh, range(64)), batch_size=64, **workers)
    epochs = []
    for epoch in range(2):
        fresh.set_epoch(epoch)
        [(images, labels)] = loader
        assert torch.equal(images, to_float(fresh.batch(slice(64)).images))
        assert torch.equal(labels, scenes.batch(slice(64)).labels)
        epochs.append(images)
    assert not torch.equal(*epochs)


def test_a_fixed_set_ignores_the_epoch(scenes):
    before = scenes[0][0]
    scenes.set_epoch(3)
    assert torch.equal(scenes[0][0], before)


def test_parameters_shape_the_masks_and_the_occlusion():
    scenes = OSMNIST(SHIPPED_DIGITS, train=False, occluders=3, disparity=2, occlusion=(0.6, 0.7))
    (images, _), (occlusion, _), (whole, visible) = (
        get(slice(200)) for get in (scenes.batch, scenes.details, scenes.masks)
    )
    assert 0.6 <= occlusion.min() < occlusion.max() <= 0.7
    assert torch.equal(visible.sum(1), (images > 0).long())
    assert torch.equal(visible[:, 3], whole[:, 3])
    torch.testing.assert_close(occlusion, 1 - visible[:, 0].sum((1, 2, 3)) / whole[:, 0].sum((1, 2, 3)))
    for k in range(4):
        assert torch.equal(whole[:, k, 0, :, 2 * k :], whole[:, k, 1, :, : 32 - 2 * k])


def test_indices_of_every_kind_agree(scenes):
    expected = scenes.batch([19_998, 19_999]).images
    for indices in (slice(-2, None), range(-2, 0), torch.tensor([-2, -1]), np.array([19_998, 19_999], np.uint16)):
        assert torch.equal(scenes.batch(indices).images, expected)
    assert scenes.batch([]).images.shape == (0, 2, 32, 32)


@pytest.mark.parametrize(
    ("indices", "error"),
    [([20_000], IndexError), ([-20_001], IndexError), ([0.5], TypeError), ([True], TypeError), (3, TypeError)],
)
def test_bad_indices_are_refused(scenes, indices, error):
    with pytest.raises(error, match=r"ind(ex|ices)"):
        scenes.batch(indices)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("occlusion", (0.8, 0.2)),
        ("occlusion", (20, 80)),
        ("occlusion", 0.5),
        ("occluders", 10),
        ("occluders", 0),
        ("disparity", 0.5),
        ("seed", -1),
        ("scenes_per_digit", 0),
    ],
)
def test_bad_arguments_are_named(name, value):
    with pytest.raises(ValueError, match=f"^{name}"):
        OSMNIST(SHIPPED_DIGITS, train=False, **{name: value})


def test_an_unreachable_range_is_refused(tmp_path):
    write_digits(tmp_path, np.full((3, 28, 28), 255), [0, 1, 2])
    with pytest.raises(ValueError, match="scene 4: widen the range"):
        OSMNIST(tmp_path, occlusion=(0, 0.1)).batch(slice(4, None))
