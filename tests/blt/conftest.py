import pytest
import torch

from tests.blt.parity import clear_input, network


@pytest.fixture
def model(backend, device):
    """A small network with all three connections, in training mode."""
    return network(backend=backend).to(device)


@pytest.fixture
def x(model):
    return clear_input(model)


@pytest.fixture
def without_onednn(monkeypatch):
    """oneDNN's 16-bit gradient of a transposed convolution is wrong on tiny maps, which would spoil the yardstick."""
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
