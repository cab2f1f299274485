"""Recall with a model of the occluder and of its extent. docs/recall-spatial.md derives it.

    visible pixel   f = t(x; mean + y @ basis, noise)                    t: Student's density, three degrees of freedom
    hidden pixel    g = (1 - CLUTTER) t(x; colour, variance) + CLUTTER / RANGE
    clear region    p = (1 - strays) f + strays g                        in the covered region, g alone
    score           TEMPER * log likelihood - COUPLING * border - AREA_COST * covered area + log prior(y)

Each iteration fits y, then the occluder's colour and variance, then the regions and the share of strays. Every image is
started from eight guesses at the clear region, and keeps the result with the best score.

Each lane of a vector holds one start of one image, so the code reads as if it were scalar.
"""

import math

import numpy as np

from occfast_kernels.cpu import memory
from occfast_kernels.cpu.compiling import kernel, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.memory import GAP
from occfast_kernels.cpu.recall.batch import Batch, read_image, write_image
from occfast_kernels.cpu.recall.spatial_hidden import fit_hidden
from occfast_kernels.cpu.recall.spatial_model import (
    COUPLING,
    FIRST_STRAYS,
    STARTS,
    TINY,
    WILD,
    Job,
    Model,
    State,
    grain,
    lay_out,
    starts,
    state_size,
)
from occfast_kernels.cpu.recall.spatial_pixels import allow_for_backdrop, fit_occluder, fit_regions, score, weigh_pixels
from occfast_kernels.cpu.threads import count_parts, run_parts, share
from occfast_kernels.cpu.vector import pointer, splat, store


def recall(batch: Batch, mean: np.ndarray, model: Model, n_iter: int) -> None:
    """Fill in the batch's results, for `n_iter` of one or more. `mean` is the batch's, in standard units."""
    height, width = model.shape[:2]
    pixels, channels, units = height * width, math.prod(model.shape[2:]), len(model.basis)
    if pixels * channels != batch.size:
        raise ValueError(f"the model is for images of shape {model.shape}, got rows of {batch.size} values")
    sizes = batch.size, pixels, units * batch.size, units, channels, 1
    mean, noise, basis, precision, backdrop, backdrop_share = (
        np.require(array, np.float32, ("C", "A", "W")).reshape(size)
        for array, size in zip((mean, *model[1:]), sizes, strict=True)
    )
    parts = count_parts(-(-batch.n_images * STARTS // max(LANES, STARTS)))
    each = GAP + state_size(pixels, channels, units)
    job = Job(
        batch, n_iter, height, width, pixels, channels, units, COUPLING * math.sqrt(grain(pixels)),
        mean, noise, basis, precision, backdrop, backdrop_share, starts(height, width),
        memory.scratch(parts * each), each,
    )  # fmt: skip
    _recall(parts, job)


@routine
def _begin(job: Job, state: State, lane: int, start: int) -> None:
    """Give a lane the image in `state.row`, and one of the starts."""
    for pixel in range(job.pixels):
        squares = np.float32(0)
        for i in range(pixel * job.channels, (pixel + 1) * job.channels):
            e = state.row[i] / job.noise[pixel]
            state.x[i * LANES + lane], state.e[i * LANES + lane] = state.row[i] + job.mean[i], e
            squares += e * e
        state.certainty[pixel * LANES + lane] = job.starts[start, pixel] / (1 + squares / (job.channels * WILD**2))
        state.coloured[pixel * LANES + lane] = 1 - job.starts[start, pixel]
    for unit in range(job.units):
        state.y[unit * LANES + lane] = 0


@routine
def _finish(job: Job, state: State, lane: int, image: int) -> None:
    """Write a lane's result. Its sigma is the root mean square of the residuals that it trusts."""
    z, certainties = state.change, state.weighted
    # Not x - e, which a wild pixel's rounding would swamp.
    for i in range(job.batch.size):
        z[i] = 0
    for unit in range(job.units):
        y, basis = state.y[unit * LANES + lane], pointer(job.basis.ctypes.data) + unit * job.batch.size
        for i in range(job.batch.size):
            z[i] += y * basis[i]
    squares, count = 0.0, TINY
    for pixel in range(job.pixels):
        certainty = state.certainty[pixel * LANES + lane]
        for i in range(pixel * job.channels, (pixel + 1) * job.channels):
            z[i], certainties[i] = z[i] * job.noise[pixel], certainty
            squares += certainty * (state.e[i * LANES + lane] * job.noise[pixel]) ** 2
            count += certainty
    write_image(job.batch, image, z, certainties, math.sqrt(squares / count))


@routine
def _recall_part(part: int, parts: int, job: Job) -> None:
    state = lay_out(job, pointer(job.scratch) + part * job.scratch_size + GAP)
    first, last = share(job.batch.n_images, part, parts)
    best = -np.inf
    for base in range(first * STARTS, last * STARTS, LANES):
        # Spare lanes of the last vector repeat the last image.
        for lane in range(LANES):
            image, start = divmod(base + lane, STARTS)
            if start == 0 and image < last:
                read_image(job.batch, image, state.row)
            _begin(job, state, lane, start)

        allow_for_backdrop(job, state)
        strays = splat(FIRST_STRAYS)
        for _ in range(job.n_iter):
            fit_hidden(job, state)
            weigh_pixels(job, state, fit_occluder(job, state), strays)
            strays = fit_regions(job, state)

        store(state.scores, score(job, state))
        for lane in range(min(LANES, last * STARTS - base)):
            image, start = divmod(base + lane, STARTS)
            if start == 0 or state.scores[lane] > best:
                best = state.scores[lane]
                _finish(job, state, lane, image)


@kernel
def _recall(parts: int, job: Job) -> None:
    run_parts(_recall_part, parts, job)
