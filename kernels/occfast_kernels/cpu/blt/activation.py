"""BN, ReLU, LRN and pooling on a run of tiles, forward and backward.

    a = ReLU(scale * z + shift)
    state = a * base ** -beta,  where base = bias + alpha * (the sum of a ** 2 over a channel's neighbourhood)

Each pass goes over a *strip*, which is a row of pooling windows, and takes a vector of channels at a window's four
*members* at once. For a member outside the image one inside stands in, which changes neither the maximum nor what is
stored. Between passes the pixels wait in a small workspace, with zeros between them, so that a neighbourhood can reach
past the first and last channel.
"""

from typing import NamedTuple

from occfast_kernels.cell import BatchNorm, LocalNorm
from occfast_kernels.cpu.blt.norm import Norm, read_norm
from occfast_kernels.cpu.blt.tiles import RUN, SIDE, Maps, Tile, corner, whole_vectors
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.elementary import exp, log
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import (
    SLIDE_REACH,
    Pointer,
    Vector,
    keep_rolled,
    larger_unsigned,
    load,
    load_first,
    local_vectors,
    prefetch,
    rsqrt,
    slide,
    splat,
    store,
    store_first,
    where,
)

_PIXELS = 2 * SIDE * RUN
# The workspace's buffers, each for the pixels of one strip. The first holds BN's coefficients and sums instead.
_COEFFICIENTS, _ACTIVE, _SQUARES, _DIRECT, _COUPLED, _BUFFERS = range(6)
_SCALE, _SHIFT, _MEAN, _INVERSE, SUM_Y, SUM_XY = range(6)


class Activation(NamedTuple):
    """BN, LRN's constants (`power` 0 for none), and the workspace's pixel stride."""

    channels: int
    norm: Norm
    radius: int
    bias: float
    alpha: float
    power: float
    stride: int

    @staticmethod
    def of(norm: BatchNorm, lrn: LocalNorm | None) -> "Activation":
        channels = norm.mean.shape[0]
        radius, bias, alpha, power = (0, 1, 0, 0) if lrn is None else lrn
        radius = min(radius, channels - 1)
        stride = whole_vectors(channels) + whole_vectors(max(radius, 1))
        return Activation(channels, Norm.of(norm), radius, float(bias), float(alpha), float(power), stride)


def workspace_size(activation: Activation) -> int:
    return _BUFFERS * _PIXELS * activation.stride


@piece
def _buffer(workspace: Pointer, activation: Activation, which: int) -> Pointer:
    return workspace + which * _PIXELS * activation.stride


@routine
def prepare_workspace(workspace: Pointer, activation: Activation) -> None:
    """Zero the workspace, and fold BN into a scale and a shift."""
    stride = activation.stride
    for at in range(0, _BUFFERS * _PIXELS * stride, LANES):
        store(workspace + at, 0)
    for channel in range(activation.channels):
        mean, inverse, gamma, beta = read_norm(activation.norm, channel)
        workspace[_MEAN * stride + channel] = mean
        workspace[_INVERSE * stride + channel] = inverse
        workspace[_SCALE * stride + channel] = gamma * inverse
        workspace[_SHIFT * stride + channel] = beta - mean * workspace[_SCALE * stride + channel]


@piece
def _strip(run: Tile, y: int) -> Tile:
    """The row of windows that starts `y` pixels down a run."""
    return Tile(run.image, run.top + y, run.left, min(2, run.rows - y), run.columns)


@piece
def _windows(strip: Tile) -> int:
    return (strip.columns + 1) >> 1


@piece
def _inside(strip: Tile, window: int, member: int) -> bool:
    """Whether the image has a member of a window. They count from 0 to 3 in row order."""
    return (member < 2 or strip.rows == 2) & (member & 1 == 0 or 2 * window + 1 < strip.columns)


@piece
def _member(maps: Maps, strip: Tile, window: int, member: int) -> Pointer:
    down = (strip.rows - 1) * maps.width * maps.channels if member >> 1 else 0
    right = maps.channels if member & 1 and _inside(strip, window, 1) else 0
    return corner(maps, strip) + (2 * window * maps.channels + right + down)


@piece
def _fetch_ahead(maps: Maps, at: Pointer) -> Pointer:
    """Give `at`, and fetch the same place in the next band. Fetches in bursts would overflow the processor's queue."""
    prefetch(at + (SIDE >> maps.halved) * maps.width * maps.channels)
    return at


@piece
def _rectify(workspace: Pointer, activation: Activation, z: Maps, strip: Tile) -> None:
    """Write a and its squares."""
    stride = activation.stride
    for channel in range(0, z.channels, LANES):
        scale, shift = load(workspace + (_SCALE * stride + channel)), load(workspace + (_SHIFT * stride + channel))
        for window in range(_windows(strip)):
            keep_rolled()
            for member in range(4):
                pixel = _fetch_ahead(z, _member(z, strip, window, member) + channel)
                y = scale * load_first(pixel, z.channels - channel) + shift
                a, at = where(y <= 0, 0, y), (4 * window + member) * stride + channel
                store(_buffer(workspace, activation, _ACTIVE) + at, a)
                store(_buffer(workspace, activation, _SQUARES) + at, a * a)


@piece
def _sum_neighbours(sums: Pointer, summands: Pointer, weight: Vector, activation: Activation) -> None:
    """For each member of a window, `weight` times the sum of the summands over each channel's neighbourhood.

    The weight goes on each term, because the processor multiplies and adds in units that would otherwise be idle.
    """
    near = local_vectors()
    for member in range(4):
        store(sums + member * LANES, weight * load(summands + member * activation.stride))
        for side in range(3):
            store(
                near + (3 * member + side) * LANES, load(summands + (member * activation.stride + (side - 1) * LANES))
            )
    for distance in range(1, min(activation.radius, SLIDE_REACH) + 1):
        keep_rolled()
        for member in range(4):
            at, total = near + 3 * member * LANES, sums + member * LANES
            low, own, high = load(at), load(at + LANES), load(at + 2 * LANES)
            store(total, load(total) + weight * (slide(low, own, LANES - distance) + slide(own, high, distance)))
    for distance in range(SLIDE_REACH + 1, activation.radius + 1):
        keep_rolled()
        for member in range(4):
            at, total = summands + member * activation.stride, sums + member * LANES
            store(total, load(total) + weight * (load(at + -distance) + load(at + distance)))


@piece
def _normalize_locally(bases: Pointer, dampings: Pointer, squares: Pointer, activation: Activation) -> None:
    """For each member of a window, base and base ** -beta."""
    _sum_neighbours(bases, squares, splat(activation.alpha), activation)
    for at in range(0, 4 * LANES, LANES):
        store(bases + at, activation.bias + load(bases + at))
    if activation.power == 0.5:
        for at in range(0, 4 * LANES, LANES):
            store(dampings + at, rsqrt(load(bases + at)))
    elif activation.power == 0:
        for at in range(0, 4 * LANES, LANES):
            store(dampings + at, 1)
    else:
        for at in range(0, 4 * LANES, LANES):
            store(dampings + at, exp(-activation.power * log(load(bases + at))))


@piece
def _activate_strip(workspace: Pointer, activation: Activation, strip: Tile, state: Maps, pooled: Maps) -> None:
    active, squares = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _SQUARES)
    bases, dampings, stride = local_vectors(), local_vectors(), activation.stride
    for channel in range(0, pooled.channels, LANES):
        for window in range(_windows(strip)):
            first, count, best = 4 * window * stride + channel, pooled.channels - channel, splat(0)
            _normalize_locally(bases, dampings, squares + first, activation)
            for member in range(4):
                value = load(active + (first + member * stride)) * load(dampings + member * LANES)
                best = larger_unsigned(best, value)
                if state.address:
                    store_first(_fetch_ahead(state, _member(state, strip, window, member) + channel), value, count)
            store_first(_fetch_ahead(pooled, corner(pooled, strip) + (window * pooled.channels + channel)), best, count)


@routine
def activate_run(
    workspace: Pointer, activation: Activation, z: Maps, z_run: Tile, run: Tile, state: Maps, pooled: Maps
) -> None:
    """Write a run's state, if that is kept, and its pooled state. `z_run` is its place in z."""
    for y in range(0, run.rows, 2):
        _rectify(workspace, activation, z, _strip(z_run, y))
        _activate_strip(workspace, activation, _strip(run, y), state, pooled)


@piece
def _gather_gradient(
    workspace: Pointer, activation: Activation, strip: Tile, grad_state: Maps, grad_pooled: Maps
) -> None:
    """With g the state's whole gradient, write g * base ** -beta as direct, and g * state / base as coupled."""
    active, squares = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _SQUARES)
    bases, dampings, values, stride = local_vectors(), local_vectors(), local_vectors(), activation.stride
    for channel in range(0, activation.channels, LANES):
        count = activation.channels - channel
        for window in range(_windows(strip)):
            first, best = 4 * window * stride + channel, splat(0)
            _normalize_locally(bases, dampings, squares + first, activation)
            for member in range(4):
                value = load(active + (first + member * stride)) * load(dampings + member * LANES)
                store(values + member * LANES, value)
                best = larger_unsigned(best, value)
            unclaimed = splat(0)
            if grad_pooled.address:
                unclaimed = load_first(
                    _fetch_ahead(grad_pooled, corner(grad_pooled, strip) + (window * grad_pooled.channels + channel)),
                    count,
                )
            for member in range(4):
                at, value = first + member * stride, load(values + member * LANES)
                g, unclaimed = where(value < best, 0, unclaimed), where(value < best, unclaimed, 0)
                if grad_state.address and _inside(strip, window, member):
                    g += load_first(
                        _fetch_ahead(grad_state, _member(grad_state, strip, window, member) + channel), count
                    )
                store(_buffer(workspace, activation, _DIRECT) + at, g * load(dampings + member * LANES))
                store(_buffer(workspace, activation, _COUPLED) + at, g * value / load(bases + member * LANES))


@piece
def _write_gradient(workspace: Pointer, activation: Activation, z: Maps, strip: Tile, grad_y: int) -> None:
    """grad_y = [a > 0] * (direct - 2 * alpha * beta * a * (the neighbourhood's sum of coupled))."""
    active, direct = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _DIRECT)
    sums, stride, coupling = local_vectors(), activation.stride, splat(2 * activation.alpha * activation.power)
    for channel in range(0, z.channels, LANES):
        count, rows = z.channels - channel, workspace + channel
        mean, sum_y, sum_xy = load(rows + _MEAN * stride), splat(0), splat(0)
        for window in range(_windows(strip)):
            first = 4 * window * stride + channel
            _sum_neighbours(sums, _buffer(workspace, activation, _COUPLED) + first, coupling, activation)
            for member in range(3, -1, -1):  # A stand-in has no gradient, and the pixel itself is stored after it.
                at, pixel = first + member * stride, _member(z, strip, window, member) + channel
                a = load(active + at)
                gradient = where(a <= 0, 0, load(direct + at) - a * load(sums + member * LANES))
                store_first(_fetch_ahead(z, pixel + ((grad_y - z.address) >> 2)), gradient, count)
                sum_y += gradient
                sum_xy += gradient * (load_first(pixel, count) - mean)
        store(rows + SUM_Y * stride, load(rows + SUM_Y * stride) + sum_y)
        store(rows + SUM_XY * stride, load(rows + SUM_XY * stride) + sum_xy * load(rows + _INVERSE * stride))


@routine
def activate_run_backward(
    workspace: Pointer, activation: Activation, z: Maps, run: Tile, grad_state: Maps, grad_pooled: Maps, grad_y: Maps
) -> None:
    """Write a run's grad_y. Add its sums of grad_y and grad_y * x to the workspace's rows SUM_Y and SUM_XY."""
    for y in range(0, run.rows, 2):
        strip = _strip(run, y)
        _rectify(workspace, activation, z, strip)
        _gather_gradient(workspace, activation, strip, grad_state, grad_pooled)
        _write_gradient(workspace, activation, z, strip, grad_y.address)
