"""A channel's mean and variance, merged stably from those of groups of tiles."""

import numpy as np
from numpy.typing import NDArray

from occfast_kernels.cpu.blt.tiles import SIDE, Grid, Maps, Tile, corner, following
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import Pointer, Vector, load_first, local_vectors, splat, store

Moments = NDArray[np.float64]
_COUNT, _MEAN, _SCATTER = range(3)


def empty_moments(parts: int, channels: int) -> Moments:
    """For each part and channel: the count, the mean and the sum of squared deviations from it."""
    return np.zeros((parts, 3, channels + 2 * 16))  # Room for whole vectors, and a gap between the parts' cache lines.


@piece
def _deviations(
    grid: Grid, z: Maps, tile: Tile, count: int, channel: int, centre: Vector
) -> tuple[int, Vector, Vector]:
    """The number of pixels in `count` tiles, and the sums of their deviations from `centre` and of the squares."""
    pixels, total, squares = 0, splat(0), splat(0)
    for _ in range(count):
        tile_total = tile_squares = splat(0)
        for y in range(SIDE):
            for x in range(SIDE):
                if (y < tile.rows) & (x < tile.columns):
                    at = corner(z, tile) + ((y * z.width + x) * z.channels + channel)
                    deviation = load_first(at, z.channels - channel) - centre
                    tile_total += deviation
                    tile_squares += deviation * deviation
        pixels, total, squares = pixels + tile.rows * tile.columns, total + tile_total, squares + tile_squares
        tile = following(grid, tile)
    return pixels, total, squares


@piece
def _merge(moments: Moments, part: int, channel: int, before: float, added: float, mean: float, scatter: float) -> None:
    """Chan's rule: join `added` values with this mean and scatter to the `before` that a part has."""
    gap, weight = mean - moments[part, _MEAN, channel], added / (before + added)
    moments[part, _MEAN, channel] += weight * gap
    moments[part, _SCATTER, channel] += scatter + before * weight * gap * gap


@routine
def add_tiles(moments: Moments, part: int, grid: Grid, z: Maps, tile: Tile, count: int) -> None:
    """Merge in `count` tiles of z. Their sums are centred on the mean of the first of them."""
    before, added, own = moments[part, _COUNT, 0], 0, local_vectors()
    for channel in range(0, z.channels, LANES):
        added, total, _ = _deviations(grid, z, tile, 1, channel, splat(0))
        centre = total / added
        added, total, squares = _deviations(grid, z, tile, count, channel, centre)
        store(own, centre)
        store(own + LANES, total / added)
        store(own + 2 * LANES, squares - total * total / added)
        for lane in range(LANES):
            mean = np.float64(own[lane]) + own[LANES + lane]
            _merge(moments, part, channel + lane, before, added, mean, max(own[2 * LANES + lane], 0))
    moments[part, _COUNT, 0] += added


@routine
def merge_parts(result: Pointer, moments: Moments, channels: int) -> None:
    """Write the mean and the biased variance, as (2, channels)."""
    for channel in range(channels):
        count = moments[0, _COUNT, 0]
        for part in range(1, len(moments)):
            added = moments[part, _COUNT, 0]
            _merge(moments, 0, channel, count, added, moments[part, _MEAN, channel], moments[part, _SCATTER, channel])
            count += added
        result[channel], result[channels + channel] = moments[0, _MEAN, channel], moments[0, _SCATTER, channel] / count
