"""A channel's mean and variance, merged stably from those of its tiles."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from occfast_kernels.cpu.blt.tiles import SIDE, Tile
from occfast_kernels.cpu.blt.winograd import between_axes
from occfast_kernels.cpu.compiling import routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import Pointer, load, splat, store

Moments = NDArray[np.float64]
_COUNT, _MEAN, _SCATTER = range(3)


def empty_moments(parts: int, channels: int) -> Moments:
    """For each part and channel: the count, the mean and the sum of squared deviations from it."""
    return np.zeros((parts, 3, channels + 2 * 16))  # Room for whole vectors, and a gap between the parts' cache lines.


@routine
def add_tile(moments: Moments, part: int, tile: Tile, pixels: Pointer, stride: int, channels: int) -> None:
    """Merge in the pixels of a tile, `stride` values apart, by Chan's rule."""
    added, before = tile.rows * tile.columns, moments[part, _COUNT, 0]
    weight, own = added / (before + added), between_axes()
    moments[part, _COUNT, 0] += added
    for channel in range(0, channels, LANES):
        total = scatter = splat(0)
        for y in range(tile.rows):
            for x in range(tile.columns):
                total += load(pixels + ((y * SIDE + x) * stride + channel))
        mean = total / added
        for y in range(tile.rows):
            for x in range(tile.columns):
                deviation = load(pixels + ((y * SIDE + x) * stride + channel)) - mean
                scatter += deviation * deviation
        store(own, mean)
        store(own + LANES, scatter)
        for lane in range(LANES):
            gap = own[lane] - moments[part, _MEAN, channel + lane]
            moments[part, _MEAN, channel + lane] += weight * gap
            moments[part, _SCATTER, channel + lane] += own[LANES + lane] + before * weight * gap * gap


def merge_parts(moments: Moments, channels: int) -> Tensor:
    """The mean and the biased variance, as (2, channels)."""
    counts, means, scatters = moments[:, _COUNT, :1], moments[:, _MEAN, :channels], moments[:, _SCATTER, :channels]
    total = counts.sum()
    with np.errstate(all="ignore"):  # Infinite input gives NaN, silently as in PyTorch.
        mean = (counts * means).sum(0) / total
        variance = (scatters + counts * (means - mean) ** 2).sum(0) / total
        return torch.from_numpy(np.array([mean, variance], np.float32))
