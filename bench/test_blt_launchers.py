"""Each launcher on the paper's first layer at batch 500, beside its floor on the same machine.

The floor is the larger of two times: Winograd's products (on a GPU, the direct ones) at the rate of a large matrix
product, and the maps read and written at the rate of a large copy.
"""

import functools
import time

import pytest
import torch

from bench.turns import DEVICE, finished
from occfast.blt.backends import launchers
from occfast_kernels.cell import BatchNorm, LocalNorm, Terms, Wanted

IMAGES, SIDE, WIDTH, LRN = 500, 32, 32, LocalNorm(5, 1.0, 1e-4, 0.5)
MAP = 4 * IMAGES * SIDE * SIDE * WIDTH  # Bytes.
# Products for each output value and input channel, of a convolution and of a transposed one.
PRODUCTS = (36 / 16, 25 / 16) if DEVICE == "cpu" else (9, 9 / 4)
FLOPS = 2 * MAP / 4 * ((2 + WIDTH) * PRODUCTS[0] + WIDTH * PRODUCTS[1])
SOURCES = 1 / 16 + 1 + 1 / 4
# How many times FLOPS and how many times MAP.
WORK = {
    "infer": (1, SOURCES + 1.25),
    "accumulate": (1, SOURCES + 1),
    "activate": (0, 2.25),
    "activate_backward": (0, 3.25),
    "accumulate_backward": (2, 2 + 2 * SOURCES),
}


def _maps(channels, side=SIDE):
    return torch.randn(IMAGES, side, side, channels, device=DEVICE).permute(0, 3, 1, 2)


def _fastest(function):
    times = []
    for _ in range(8):
        start = time.perf_counter()
        finished(function)
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def _rates():
    """FLOP and bytes a second. A 1x1 convolution is the matrix product that PyTorch tunes for every processor."""
    maps, weight = _maps(512, 4), torch.randn(512, 512, 1, 1, device=DEVICE)
    source, target = _maps(4 * WIDTH), _maps(4 * WIDTH)
    flops = 2 * maps.numel() * 512 / _fastest(lambda: torch.conv2d(maps, weight))
    return flops, 2 * source.nbytes / _fastest(lambda: target.copy_(source))


@pytest.mark.parametrize("name", WORK)
def test_launcher(enter, name):
    kernels = launchers("numba" if DEVICE == "cpu" else "triton")
    sources = Terms(_maps(2), _maps(WIDTH), _maps(WIDTH, SIDE // 2))
    weights = Terms(*(torch.randn(WIDTH, source.shape[1], 3, 3, device=DEVICE) for source in sources))
    packed, z, gradient = kernels.pack(weights, torch.float32), _maps(WIDTH), _maps(WIDTH)
    norm, every = BatchNorm(*torch.rand(4, WIDTH, device=DEVICE), 1e-3), Wanted(True, True, True)
    sums = torch.rand(2, WIDTH, device=DEVICE)
    arguments = {
        "infer": (sources, packed, norm, LRN, True),
        "accumulate": (sources, packed),
        "activate": (z, norm, LRN, True),
        "activate_backward": (z, norm, LRN, gradient, sources.top_down),
        "accumulate_backward": (gradient, z, norm, sums, sources, weights, Wanted(False, True, True), every),
    }[name]
    benchmark = enter("A launcher, ms", name, "occfast")
    benchmark.pedantic(finished, (lambda: getattr(kernels, name)(*arguments),), rounds=15, warmup_rounds=2)


@pytest.mark.parametrize("name", WORK)
def test_floor(enter, name):
    benchmark, (products, maps) = enter("A launcher, ms", name, "floor"), WORK[name]
    flops, bandwidth = benchmark.pedantic(_rates)
    benchmark.extra_info["value"] = 1e3 * max(products * FLOPS / flops, maps * MAP / bandwidth)
