"""The spatial method's fit of the hidden units to the pixels that it trusts."""

from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.recall.spatial_model import DESCENT_STEPS, TINY, Job, State, get, put
from occfast_kernels.cpu.vector import Pointer, Vector, pointer, splat

Four = tuple[Vector, Vector, Vector, Vector]


@piece
def _add_four(sums: Four, matrix: Pointer, offsets: tuple[int, int, int, int], vector: Vector) -> Four:
    a, b = sums[0] + matrix[offsets[0]] * vector, sums[1] + matrix[offsets[1]] * vector
    return a, b, sums[2] + matrix[offsets[2]] * vector, sums[3] + matrix[offsets[3]] * vector


@routine
def _multiply(
    matrix: Pointer, rows: int, row_step: int, depth: int, step: int, source: Pointer, target: Pointer
) -> None:
    """target[i] = sum(matrix[i * row_step + k * step] * source[k] for k in range(depth)), for eight rows at a time."""
    zero = splat(0)
    for row in range(0, rows, 8):
        # Past the end, the last row is computed again.
        last = rows - 1
        i = row, min(row + 1, last), min(row + 2, last), min(row + 3, last)
        j = min(row + 4, last), min(row + 5, last), min(row + 6, last), min(row + 7, last)
        upper_offsets = i[0] * row_step, i[1] * row_step, i[2] * row_step, i[3] * row_step
        lower_offsets = j[0] * row_step, j[1] * row_step, j[2] * row_step, j[3] * row_step
        upper = lower = zero, zero, zero, zero
        for k in range(depth):
            upper = _add_four(upper, matrix + k * step, upper_offsets, get(source, k))
            lower = _add_four(lower, matrix + k * step, lower_offsets, get(source, k))
        for n in range(4):
            put(target, i[n], upper[n])
            put(target, j[n], lower[n])


@routine
def _project_trusted(job: Job, state: State, values: Pointer, hidden: Pointer, sign: float, target: Pointer) -> None:
    """target = basis @ (certainty * values) + sign * precision * hidden."""
    for pixel in range(job.pixels):
        for i in range(pixel * job.channels, (pixel + 1) * job.channels):
            put(state.weighted, i, get(state.certainty, pixel) * get(values, i))
    _multiply(pointer(job.basis.ctypes.data), job.units, job.batch.size, job.batch.size, 1, state.weighted, target)
    for unit in range(job.units):
        put(target, unit, get(target, unit) + sign * job.precision[unit] * get(hidden, unit))


@routine
def _dot(a: Pointer, b: Pointer, count: int) -> Vector:
    total = splat(0)
    for i in range(count):
        total += get(a, i) * get(b, i)
    return total


@routine
def _add_scaled(base: Pointer, factor: Vector, other: Pointer, count: int, target: Pointer) -> None:
    for i in range(count):
        put(target, i, get(base, i) + factor * get(other, i))


@routine
def fit_hidden(job: Job, state: State) -> None:
    """Lower sum(certainty * e**2) + sum(precision * y**2) by a few steps of conjugate gradients."""
    size, units = job.batch.size, job.units
    _project_trusted(job, state, state.e, state.y, -1.0, state.gradient)
    _add_scaled(state.gradient, splat(0), state.gradient, units, state.direction)
    steepness = _dot(state.gradient, state.gradient, units)
    for _ in range(DESCENT_STEPS):
        _multiply(pointer(job.basis.ctypes.data), size, 1, units, size, state.direction, state.change)
        _project_trusted(job, state, state.change, state.direction, 1.0, state.curved)
        step = steepness / (_dot(state.direction, state.curved, units) + TINY)
        _add_scaled(state.y, step, state.direction, units, state.y)
        _add_scaled(state.e, -step, state.change, size, state.e)
        _add_scaled(state.gradient, -step, state.curved, units, state.gradient)
        before, steepness = steepness, _dot(state.gradient, state.gradient, units)
        _add_scaled(state.gradient, steepness / (before + TINY), state.direction, units, state.direction)
