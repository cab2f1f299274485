import copy

import pytest
import torch

from occfast import BLT
from occfast.data import OSMNIST, SHIPPED_DIGITS
from occfast.study import Recipe, train


@pytest.mark.parametrize("optimiser", ["muon", "adam"])
def test_the_loss_falls_on_the_kernels(optimiser):
    model = BLT(channels=(8, 8), steps=2)
    training = train(model, OSMNIST(SHIPPED_DIGITS), Recipe(6000, optimiser=optimiser), progress=False)
    assert (training.images, training.backend, model.training) == (6016, "numba", False)
    first, _, last = training.metrics
    assert (first.update, last.update) == (32, 94)
    assert last.loss < 0.95 * first.loss
    assert last.error < first.error
    assert last.lateral_sum == pytest.approx(sum(layer.lateral.sum().item() for layer in model.layers))
    assert last.top_down_sum == pytest.approx(model.layers[0].top_down.sum().item())


def test_frozen_and_unused_weights_stay():
    model = BLT(channels=(4, 4), steps=1)
    model.readout.weight.requires_grad_(False)
    before = copy.deepcopy(model.state_dict())
    train(model, OSMNIST(SHIPPED_DIGITS), Recipe(128), progress=False)
    same = {name for name, value in model.state_dict().items() if torch.equal(value, before[name])}
    assert same == {"readout.weight", "layers.0.lateral", "layers.0.top_down", "layers.1.lateral"}


@pytest.mark.parametrize("arguments", [{"in_channels": 1}, {"image_size": 28}])
def test_scenes_of_another_shape_are_refused_before_a_folder_is_claimed(tmp_path, arguments):
    with pytest.raises(ValueError, match=r"shape \(2, 32, 32\), but the model takes"):
        train(BLT(**arguments), OSMNIST(SHIPPED_DIGITS), Recipe(1), tmp_path)
    assert not any(tmp_path.iterdir())


def test_too_few_outputs_are_refused():
    with pytest.raises(ValueError, match="10 classes, but the model has num_classes=3"):
        train(BLT(num_classes=3), OSMNIST(SHIPPED_DIGITS), Recipe(1))
