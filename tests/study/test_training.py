import copy

import pytest
import torch

from occfast import BLT
from occfast.data import OSMNIST, SHIPPED_DIGITS
from occfast.study import Recipe, Trainer, train


class Recorded(OSMNIST):
    def __init__(self):
        super().__init__(SHIPPED_DIGITS, train=False, scenes_per_digit=1, fresh=True)
        self.shown = []

    def batch(self, indices):
        self.shown.append((int(self._epoch), list(indices)))
        return super().batch(indices)


@pytest.fixture
def model():
    return BLT(channels=(8, 8), steps=2)


def test_the_loss_falls_on_the_kernels(model):
    training = train(model, OSMNIST(SHIPPED_DIGITS), Recipe(6000), progress=False)
    assert (training.images, len(training.losses), training.backend, model.training) == (6016, 94, "numba", False)
    assert sum(training.losses[-10:]) < 0.93 * sum(training.losses[:10])


def test_each_epoch_shows_each_scene_once_in_a_new_order():
    scenes = Recorded()
    trainer = Trainer(BLT.variant("B", channels=(2,)), scenes, Recipe(4000, batch_size=1000))
    for _ in range(trainer.updates):
        trainer.update()
    epochs, batches = zip(*scenes.shown, strict=True)
    assert epochs == (0, 0, 1, 1)
    assert sorted(batches[0] + batches[1]) == sorted(batches[2] + batches[3]) == list(range(2000))
    assert batches[0] != batches[2]


def test_a_trainer_goes_on_from_anothers_state_bit_for_bit(model):
    first = Trainer(model, Recorded(), Recipe(80, batch_size=16))
    for _ in range(2):
        first.update()
    second = Trainer(copy.deepcopy(model), Recorded(), first.recipe)
    second.optimiser.load_state_dict(copy.deepcopy(first.optimiser.state_dict()))
    second.schedule.load_state_dict(first.schedule.state_dict())
    second.done = first.done
    for _ in range(3):
        assert torch.equal(first.update(), second.update())
    torch.testing.assert_close(second.model.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("name", "value"), [("images", 0), ("batch_size", 1.5), ("learning_rate", 0), ("seed", -1)])
def test_a_bad_recipe_is_refused(name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        Recipe(**{"images": 10, name: value})


def test_too_few_outputs_are_refused():
    with pytest.raises(ValueError, match="10 classes, but the model has num_classes=3"):
        train(BLT(num_classes=3), Recorded(), Recipe(1))
