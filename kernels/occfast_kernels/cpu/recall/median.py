"""The exact median of magnitudes, found by counting. Nothing is moved, and a good guess needs one pass."""

import numpy as np

from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.recall.lanes import (
    count_lanes,
    greatest_magnitude,
    larger,
    least_magnitude,
    magnitude,
    smaller,
)
from occfast_kernels.cpu.vector import Pointer, load, splat, where

_HUGE, _JUST_UNDER = np.float32(3e38), np.float32(1 - 2**-23)
# The share of the values that a threshold near the median passes as it grows by a factor e: 0.43 for Gaussian
# residuals, and less under an occluder.
_SLOPE = 0.35
# Interpolation is quick on smooth distributions and may crawl on others. After this many passes, bisect.
_PATIENCE = 8


@piece
def _split(values: Pointer, length: int, threshold: np.float32) -> tuple[int, np.float32, np.float32]:
    """How many magnitudes are at most `threshold`, the largest of those, and the smallest of the others."""
    count, below, above = 0, splat(0), splat(np.inf)
    for at in range(0, length, LANES):
        value = magnitude(load(values + at))
        within = value <= threshold
        count += count_lanes(within)
        below = larger(where(within, value, 0), below)
        above = smaller(where(within, np.inf, value), above)
    return count, greatest_magnitude(below), least_magnitude(above)


@routine
def median_magnitude(values: Pointer, size: int, length: int, guess: float) -> tuple[np.float32, np.float32]:
    """numpy.median(abs(values[:size])), where zeros pad the values to `length`, a multiple of `LANES`.

    It looks for a threshold that has exactly the lower half at or under it. The middle values lie in [low, high], both
    ends are values of the data once they have moved, and each pass moves one, so ties end the search too.
    Returns the median and that threshold, which is the best guess for values that have changed a little.
    """
    wanted, growth = length - size // 2, np.float32(1 / (_SLOPE * size))
    low, high = np.float32(0), _HUGE
    # How many values a threshold must pass, from just inside each end. Negative until that end has moved.
    to_climb = to_descend = -1
    threshold = np.float32(guess)
    passes = 0
    while True:
        count, below, above = _split(values, length, threshold)
        if count == wanted:
            middle = np.float32(0.5) * (below + above)
            return (below if size % 2 else middle), min(middle, _HUGE)
        if count < wanted:
            low, to_climb = above, wanted - count - 1
        else:
            high, to_descend = below, count - wanted - 1
        if not low < high:
            return high, high

        passes += 1
        if passes >= _PATIENCE:
            threshold = np.sqrt(low) * np.sqrt(high)
        elif to_descend < 0:
            threshold = low + low * np.float32(to_climb) * growth
        elif to_climb < 0:
            threshold = high / (np.float32(1) + np.float32(to_descend) * growth)
        else:
            threshold = low + (high - low) * np.float32(to_climb) / np.float32(max(to_climb + to_descend, 1))
        threshold = max(low, min(threshold, high * _JUST_UNDER))
