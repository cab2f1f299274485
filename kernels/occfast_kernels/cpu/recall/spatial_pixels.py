"""The spatial method's judgement of the pixels: the occluder's colour, each pixel alone, and then the regions."""

import math

from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.elementary import exp, log
from occfast_kernels.cpu.recall.lanes import larger, magnitude, smaller
from occfast_kernels.cpu.recall.spatial_model import (
    AREA_COST,
    CLUTTER,
    FEW,
    LEAST_STRAYS,
    MOST_STRAYS,
    PLAIN,
    RANGE,
    TEMPER,
    Job,
    State,
    get,
    put,
)
from occfast_kernels.cpu.vector import Pointer, Vector, rsqrt, splat

_STUDENT_PEAK = 2 / math.pi


@piece
def _student(squared: Vector) -> Vector:
    """The density of Student's t with three degrees of freedom and unit variance, given the squared value."""
    root = 1 / (1 + squared)
    return root * root * _STUDENT_PEAK


@piece
def _colour_distance(job: Job, state: State, pixel: int) -> Vector:
    """The squared distance from `state.colour`, averaged over the channels."""
    total = splat(0)
    for channel in range(job.channels):
        difference = get(state.x, pixel * job.channels + channel) - get(state.colour, channel)
        total += difference * difference
    return total * (1 / job.channels)


@piece
def _squared_residual(job: Job, state: State, pixel: int) -> Vector:
    total = splat(0)
    for i in range(pixel * job.channels, (pixel + 1) * job.channels):
        total += get(state.e, i) * get(state.e, i)
    return total * (1 / job.channels)


@routine
def allow_for_backdrop(job: Job, state: State) -> None:
    """Raise f where a pixel has the backdrop's colour. Otherwise a plain backdrop would pass for a plain occluder."""
    for channel in range(job.channels):
        put(state.colour, channel, splat(job.backdrop[channel]))
    for pixel in range(job.pixels):
        likeness = _student(_colour_distance(job, state, pixel) * PLAIN**-2)
        put(state.peak, pixel, 1 / job.noise[pixel] + likeness * (job.backdrop_share[0] / (PLAIN * _STUDENT_PEAK)))


@routine
def fit_occluder(job: Job, state: State) -> Vector:
    """Set the occluder's colour, and return its variance. With no pixel to go by, that is the broadest."""
    count = splat(FEW)
    for pixel in range(job.pixels):
        count += get(state.coloured, pixel)
    for channel in range(job.channels):
        total = splat(FEW * job.backdrop[channel])
        for pixel in range(job.pixels):
            total += get(state.coloured, pixel) * get(state.x, pixel * job.channels + channel)
        put(state.colour, channel, total / count)
    total = splat(FEW * RANGE**2 / 12)
    for pixel in range(job.pixels):
        total += get(state.coloured, pixel) * _colour_distance(job, state, pixel)
    return total / count + PLAIN**2


@routine
def weigh_pixels(job: Job, state: State, variance: Vector, strays: Vector) -> None:
    """Judge each pixel alone. `certainty` and `coloured` are left as they would be for a clear and a hidden one."""
    inverse_deviation = rsqrt(variance)
    inverse_variance = inverse_deviation * inverse_deviation
    for pixel in range(job.pixels):
        visible = (1 - strays) * _student(_squared_residual(job, state, pixel)) * get(state.peak, pixel)
        coloured = (1 - CLUTTER) * inverse_deviation * _student(_colour_distance(job, state, pixel) * inverse_variance)
        g = coloured + CLUTTER / RANGE
        inverse_g, p = 1 / g, visible + strays * g
        put(state.g, pixel, g)
        put(state.evidence, pixel, TEMPER * log(p * inverse_g) + AREA_COST)
        put(state.certainty, pixel, visible / p)
        put(state.coloured, pixel, coloured * inverse_g)


@routine
def _propagate(job: Job, source: Pointer, lines: int, line_step: int, length: int, step: int, target: Pointer) -> None:
    """Add to each pixel's log odds what the rest of its line says: max-product belief propagation, exact on a chain."""
    most = splat(job.coupling)
    for line in range(lines):
        first = line * line_step
        message = splat(0)
        for i in range(first, first + length * step, step):
            belief = get(source, i) + message
            put(target, i, belief)
            message = larger(smaller(belief, most), -most)
        message = splat(0)
        for i in range(first + (length - 1) * step, first - 1, -step):
            put(target, i, get(target, i) + message)
            message = larger(smaller(get(source, i) + message, most), -most)


@routine
def fit_regions(job: Job, state: State) -> Vector:
    """Find the clear region, finish `certainty` and `coloured`, and return the share of strays in the region."""
    _propagate(job, state.evidence, job.height, job.width, job.width, 1, state.change)
    _propagate(job, state.change, job.width, 1, job.height, job.width, state.clear)
    area, hidden = splat(1), splat(0)
    for pixel in range(job.pixels):
        clear = 1 / (1 + exp(smaller(-get(state.clear, pixel), 80)))
        certainty = clear * get(state.certainty, pixel)
        put(state.clear, pixel, clear)
        put(state.certainty, pixel, certainty)
        put(state.coloured, pixel, (1 - certainty) * get(state.coloured, pixel))
        area += clear
        hidden += clear - certainty
    return larger(smaller(hidden / area, MOST_STRAYS), LEAST_STRAYS)


@routine
def score(job: Job, state: State) -> Vector:
    """The log posterior of the regions and of y, up to a constant."""
    total = splat(0)
    for row in range(job.height):
        likelihood, border = splat(0), splat(0)
        for column in range(job.width):
            pixel = row * job.width + column
            clear = get(state.clear, pixel)
            likelihood += clear * get(state.evidence, pixel) + TEMPER * log(get(state.g, pixel))
            border += magnitude(clear - get(state.clear, pixel - min(column, 1)))
            border += magnitude(clear - get(state.clear, pixel - min(row, 1) * job.width))
        total += likelihood - job.coupling * border
    for unit in range(job.units):
        total -= 0.5 / job.channels * job.precision[unit] * get(state.y, unit) * get(state.y, unit)
    return total
