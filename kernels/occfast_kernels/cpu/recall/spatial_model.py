"""The spatial method's constants, its model of clean images, and the layout of its work in memory."""

import functools
from typing import NamedTuple

import numpy as np

from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.recall.batch import Batch
from occfast_kernels.cpu.vector import Pointer, Vector, load, store

# Tuned for recognition of faces at 28x23 and of digits. Pixel values are in standard units.
TEMPER = 0.3  # Neighbouring residuals are correlated, so each counts as less than one observation.
COUPLING = 1.0  # The cost of one pixel's length of border between the clear and the covered region.
AREA_COST = 0.05  # The cost of one covered pixel.
CLUTTER, RANGE = 0.4, 8.0  # The share of an occluder that may have any value, and the width of "any".
PLAIN = 0.15  # The deviation of a surface of one colour.
FIRST_STRAYS, LEAST_STRAYS, MOST_STRAYS = 0.05, 0.002, 0.5  # The share of hidden pixels in the clear region.
WILD = 8.0  # A pixel this many times its noise from the mean starts at half the certainty.
FEW = 1e-3  # The weight, in pixels, of the prior on the occluder's colour.
DESCENT_STEPS = 2
STARTS = 8
TINY = 1e-20  # Keeps 0 / 0 at zero.


class Model(NamedTuple):
    """What clean images look like, in standard units."""

    shape: tuple[int, ...]  # (height, width) or (height, width, channels)
    noise: np.ndarray  # (height * width,): the deviation of a visible pixel from the memory
    basis: np.ndarray  # (H, M), in units of the noise
    precision: np.ndarray  # (H,): of the prior on y
    backdrop: np.ndarray  # (channels,): the commonest colour
    backdrop_share: np.ndarray  # (1,): the share of all pixels that have it


def grain(pixels: int) -> float:
    """How many pixels show what one does at 28x23. A finer image has more of them, but not more evidence."""
    return max(1.0, pixels / (28 * 23))


@functools.lru_cache(maxsize=4)
def starts(height: int, width: int) -> np.ndarray:
    """(STARTS, height * width) guesses at the clear region: all, each half, two opposite margins, and the frame."""
    down, across = (np.indices((height, width)) + 0.5) / [[[height]], [[width]]] - 0.5
    margins = abs(down) > 0.25, abs(across) > 0.25, np.maximum(abs(down), abs(across)) > 0.35
    guesses = down < 1, down < 0, down > 0, across < 0, across > 0, *margins
    return np.array(guesses, np.float32).reshape(STARTS, -1)


class Job(NamedTuple):
    """One call. The arrays are float32."""

    batch: Batch
    n_iter: int
    height: int
    width: int
    pixels: int
    channels: int
    units: int
    coupling: float
    mean: np.ndarray
    noise: np.ndarray
    basis: np.ndarray
    precision: np.ndarray
    backdrop: np.ndarray
    backdrop_share: np.ndarray
    starts: np.ndarray
    scratch: int
    scratch_size: int


class State(NamedTuple):
    """One thread's arrays of vectors. A lane holds one start of one image."""

    # One vector a value
    x: Pointer  # The image, mean included
    e: Pointer  # The residual, in units of the noise
    change: Pointer  # Working space
    weighted: Pointer  # Working space
    # One a pixel
    peak: Pointer  # The factor that turns Student's density of e into f
    g: Pointer
    certainty: Pointer  # The probability that it is visible
    coloured: Pointer  # The probability that it is hidden, and has the occluder's colour
    evidence: Pointer  # The log odds of the clear region, from the pixel alone
    clear: Pointer  # The probability of the clear region, given the neighbours too
    # One a unit
    y: Pointer
    gradient: Pointer
    direction: Pointer
    curved: Pointer
    # One a channel
    colour: Pointer
    # Plain floats
    scores: Pointer  # One a lane
    row: Pointer  # The image last read


def state_size(pixels: int, channels: int, units: int) -> int:
    """The floats that `lay_out` needs, in whole vectors."""
    size = pixels * channels
    return (4 * size + 6 * pixels + 4 * units + channels + 1 + -(-size // LANES)) * LANES


@piece
def lay_out(job: Job, x: Pointer) -> State:
    values, pixels, units = job.batch.size * LANES, job.pixels * LANES, job.units * LANES
    peak = x + 4 * values
    y = peak + 6 * pixels
    scores = y + 4 * units + job.channels * LANES
    return State(
        x, x + values, x + 2 * values, x + 3 * values,
        peak, peak + pixels, peak + 2 * pixels, peak + 3 * pixels, peak + 4 * pixels, peak + 5 * pixels,
        y, y + units, y + 2 * units, y + 3 * units,
        y + 4 * units, scores, scores + LANES,
    )  # fmt: skip


@piece
def get(vectors: Pointer, index: int) -> Vector:
    return load(vectors + index * LANES)


@piece
def put(vectors: Pointer, index: int, value: Vector) -> None:
    store(vectors + index * LANES, value)
