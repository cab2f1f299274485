import importlib.util

import pytest
import torch

collect_ignore_glob = [] if importlib.util.find_spec("triton") else ["test_*.py"]


@pytest.fixture(autouse=True)
def _poison_fresh_tensors():
    """In deterministic mode `torch.empty` is full of NaN, so that reading what was never written fails."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(autouse=True)
def _without_onednn():
    """Its bfloat16 weight gradient for a narrow map can hold stray memory, which is no yardstick."""
    torch.backends.mkldnn.enabled = False
    yield
    torch.backends.mkldnn.enabled = True
