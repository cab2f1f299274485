import pytest

from tests.blt.parity import clear_input, network


@pytest.fixture
def model(backend, device):
    """A small network with all three connections, in training mode."""
    return network(backend=backend).to(device)


@pytest.fixture
def x(model):
    return clear_input(model)
