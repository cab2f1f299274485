"""What lets every line of the check run without a GPU. The times that result mean nothing."""

from unittest import mock

import torch

from tests.kernels.gpu import strict

_RESULTS = {
    "CUDAGraph": mock.DEFAULT,
    "Stream": mock.DEFAULT,
    "current_stream": mock.create_autospec(torch.cuda.Stream, instance=True),
    "get_device_name": "no GPU",
    "graph": mock.MagicMock(),
    "max_memory_allocated": 2,
    "memory_allocated": 1,
    "reset_peak_memory_stats": None,
    "stream": mock.MagicMock(),
    "synchronize": None,
}


def stand_in_for_the_gpu():
    """The stand-ins have the real functions' signatures, so a wrong call still fails."""
    strict.install()
    torch.compiler.set_stance("force_eager")
    for name, result in _RESULTS.items():
        stand_in = mock.create_autospec(getattr(torch.cuda, name))
        if result is not mock.DEFAULT:
            stand_in.return_value = result
        setattr(torch.cuda, name, stand_in)
