import copy

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from occfast import BLT, sequence_loss
from occfast.data import OSMNIST, SHIPPED_DIGITS, to_float
from occfast.study import Recipe, Trainer, evaluate, train

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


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


@pytest.mark.parametrize(("fresh", "expected"), [(True, (0, 0, 1, 1)), (False, (0, 0, 0, 0))])
def test_each_epoch_shows_each_scene_once_in_a_new_order(fresh, expected):
    scenes = Recorded()
    trainer = Trainer(BLT.variant("B", channels=(2,)), scenes, Recipe(4000, batch_size=1000, fresh=fresh))
    for _ in range(trainer.updates):
        trainer.update()
    epochs, batches = zip(*scenes.shown, strict=True)
    assert epochs == expected
    assert sorted(batches[0] + batches[1]) == sorted(batches[2] + batches[3]) == list(range(2000))
    assert batches[0] != batches[2]


def test_the_papers_recipe_is_a_plain_loop_with_adam(model):
    twin, scenes = copy.deepcopy(model), Recorded()
    trainer = Trainer(model, scenes, Recipe.named("paper", batch_size=16))
    optimiser = torch.optim.Adam(twin.parameters(), torch.tensor(0.003), fused=True)  # So that it rounds alike.
    for _ in range(3):
        scores = trainer.update()
        images, labels = scenes.batch(scenes.shown[-1][1])
        logits = twin(to_float(images))
        loss = sequence_loss(logits, labels, "paper")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        torch.testing.assert_close(scores, torch.stack([loss, (logits[:, -1].argmax(1) != labels).float().mean()]))


@pytest.mark.parametrize("device", DEVICES)
def test_a_trainer_goes_on_from_anothers_state_bit_for_bit(model, device):
    first = Trainer(model.to(device), Recorded(), Recipe(80, batch_size=16))
    for _ in range(2):
        first.update()
    second = Trainer(BLT(channels=(8, 8), steps=2, device=device), Recorded(), first.recipe)
    second.restore(first.state, first.done)
    for _ in range(3):
        assert torch.equal(first.update(), second.update())
    torch.testing.assert_close(second.state, first.state, rtol=0, atol=0)


def test_another_models_state_is_refused(model):
    with pytest.raises(ValueError, match="another model"):
        Trainer(model, Recorded(), Recipe(1)).restore(Trainer(BLT(), Recorded(), Recipe(1)).state, 0)


@pytest.mark.parametrize("optimiser", ["muon", "adam"])
def test_an_update_keeps_the_rules_of_a_cuda_graph(model, optimiser):
    """It reads no value on the host, and all that it leaves behind lies in the tensors that were there before."""
    operations = set()

    class Listing(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            operations.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    trainer = Trainer(model, Recorded(), Recipe(80, batch_size=16, optimiser=optimiser, loss="paper"))
    batch, places = trainer._next_batch(), {name: tensor.data_ptr() for name, tensor in trainer.state.items()}
    with Listing():
        trainer._learn(batch)
    assert "_fused_adam_" in operations
    assert not operations & {"_local_scalar_dense", "nonzero", "lift_fresh", "equal", "masked_select"}
    assert places == {name: tensor.data_ptr() for name, tensor in trainer.state.items()}


def test_a_rehearsal_leaves_no_trace(model):
    trainer = Trainer(model, Recorded(), Recipe(80, batch_size=16))
    trainer.update()
    before = copy.deepcopy(trainer.state)
    trainer._rehearse(trainer._next_batch(), 2)
    assert trainer.done == 1
    torch.testing.assert_close(trainer.state, before, rtol=0, atol=0)


@needs_gpu
def test_the_graph_replays_what_eager_updates_do(model):
    captured, eager = (Trainer(copy.deepcopy(model).cuda(), Recorded(), Recipe(160, batch_size=16)) for _ in range(2))
    assert captured._graph is not None
    eager._graph = None
    for _ in range(captured.updates):
        torch.testing.assert_close(captured.update(), eager.update())
    torch.testing.assert_close(captured.state, eager.state)


@needs_gpu
def test_a_gpu_learns_as_well_as_a_cpu():
    model = BLT().cuda()
    assert train(model, OSMNIST(SHIPPED_DIGITS), Recipe(51_200), progress=False).backend == "triton"
    assert evaluate(model, OSMNIST(SHIPPED_DIGITS, train=False), progress=False).error[-1] < 0.18
