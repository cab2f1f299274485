import importlib.util
import os

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile("occfast", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("occfast")

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

HAS_TRITON = importlib.util.find_spec("triton") is not None
if HAS_TRITON and not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"
    from tests.kernels.gpu import strict

    strict.install()


@pytest.fixture(params=["numba", pytest.param("triton", marks=pytest.mark.skipif(not HAS_TRITON, reason="no Triton"))])
def backend(request):
    """Each kernel back end, in full float32 precision."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield request.param


@pytest.fixture
def device(backend):
    return torch.device("cuda" if backend == "triton" and torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _poison_fresh_memory(monkeypatch):
    """Fill the CPU kernels' outputs and scratch with NaN, so that reading what was never written fails."""
    from occfast_kernels.cpu import memory

    empty, scratch = memory.empty, memory.scratch

    def poisoned_scratch(size):
        address = scratch(size)
        memory._local.block[:size] = float("nan")
        return address

    monkeypatch.setattr(memory, "empty", lambda *layout: empty(*layout).fill_(torch.nan))
    monkeypatch.setattr(memory, "scratch", poisoned_scratch)
