"""What holds for every kind of set."""

import pytest
import torch
from torch.utils.data import DataLoader

from occfast import BLT, sequence_loss
from occfast.data import OSMNIST, OSYCB, ImageFolder, export_png, open_scenes, read_digits, to_float
from occfast.study import Recipe, evaluate, train
from tests.data.idx import write_digits
from tests.data.ycb.test_dataset import VERSION_1


@pytest.fixture(scope="module", params=[OSMNIST, OSYCB, ImageFolder])
def scenes(request, tmp_path_factory):
    root, options = tmp_path_factory.mktemp("set"), {}
    if request.param is OSMNIST:
        digits, options = read_digits(train=False), {"scenes_per_digit": 1}
        write_digits(root, digits.images[:12], digits.labels[:12])
    elif request.param is OSYCB:
        root = VERSION_1
    else:
        export_png(OSYCB(VERSION_1, colour=True), root, progress=False)
    scenes = open_scenes(root, **options)
    assert type(scenes) is request.param
    return scenes


@pytest.fixture
def model(scenes):
    return BLT(scenes.image_shape[0], len(scenes.classes), channels=(8, 8), steps=2)


def test_a_blt_learns_a_set_by_heart_through_the_batch_method(scenes, model):
    train(model, scenes, Recipe(12 * 80), progress=False)
    assert evaluate(model, scenes, progress=False).error[-1] == 0


def test_a_blt_learns_through_a_data_loader_with_workers(scenes, model):
    loader = DataLoader(scenes, batch_size=6, shuffle=True, num_workers=2, persistent_workers=True)
    optimiser, losses = torch.optim.Adam(model.parameters(), 0.002), []
    for _ in range(30):
        for images, labels in loader:
            losses.append(sequence_loss(model(images), labels))
            optimiser.zero_grad()
            losses[-1].backward()
            optimiser.step()
    assert sum(losses[-4:]) < sum(losses[:4]) / 2


def test_a_spawned_worker_gives_the_batch_methods_scenes(scenes):
    [(images, labels)] = DataLoader(scenes, batch_size=12, num_workers=1, multiprocessing_context="spawn")
    expected = scenes.batch(slice(None))
    assert torch.equal(images, to_float(expected.images))
    assert torch.equal(labels, expected.labels)


def test_changing_a_batch_leaves_the_set_as_it_was(scenes):
    for read in (scenes.batch, scenes.details):
        before = [values.clone() for values in read(slice(3))]
        for values in read(slice(3)):
            values.add_(1)
        assert all(map(torch.equal, read(slice(3)), before))


def test_a_batch_may_be_empty(scenes):
    assert scenes.batch([]).images.shape == (0, *scenes.image_shape)
    assert scenes.details([]).occluders.shape == (0, 2)
