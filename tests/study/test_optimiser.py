import copy

import pytest
import torch

from occfast import BLT
from occfast.study.optimiser import Optimiser, orthogonalise


def give_gradients(*models):
    for weights in zip(*(model.parameters() for model in models), strict=True):
        gradient = torch.randn_like(weights[0])
        for weight in weights:
            weight.grad = gradient.clone()


@pytest.mark.parametrize("shape", [(32, 288), (32, 18)])
def test_orthogonalising_keeps_the_directions_and_evens_out_their_lengths(shape):
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    inner = left.T @ orthogonalise(left * torch.logspace(0, -2, min(shape)) @ right) @ right.T
    torch.testing.assert_close(inner, inner.diag().diag(), atol=1e-3, rtol=0)
    assert 0.65 < inner.diag().min() < inner.diag().max() < 1.25
    assert not orthogonalise(torch.zeros(shape)).any()


def test_adam_is_pytorchs():
    model = BLT(channels=(4, 4))
    twin = copy.deepcopy(model)
    ours, theirs = Optimiser(model, "adam"), torch.optim.Adam(twin.parameters(), 0.003)
    ours.rate.fill_(0.003)
    for _ in range(3):
        give_gradients(model, twin)
        ours.step()
        theirs.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_muon_is_pytorchs_on_the_flattened_kernels():
    model = BLT(channels=(8,))
    weight = model.layers[0].lateral
    start = weight.detach().flatten(1).clone()
    flat = start.clone().requires_grad_()
    ours = Optimiser(model, "muon")
    theirs = torch.optim.Muon([flat], 0.01, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")
    ours.rate.fill_(0.01)
    for _ in range(3):
        give_gradients(model)
        flat.grad = weight.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    assert (weight.flatten(1) - flat).norm() < 0.05 * (flat - start).norm()  # PyTorch orthogonalises in bfloat16.
