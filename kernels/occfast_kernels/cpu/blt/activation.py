"""BN, ReLU, LRN and pooling on one tile, forward and backward.

    a = ReLU(scale * z + shift)
    state = a * base ** -beta,  where base = bias + alpha * (the sum of a ** 2 over a channel's neighbourhood)

The unit of work is a pooling window: one vector of channels at its four member pixels. A member outside the image
stands in the place of one inside, which changes neither the maximum nor what is stored. Between passes the pixels wait
in a small workspace, with zeros between them, so that a neighbourhood can reach past the first and last channel.
"""

import math
from typing import NamedTuple

from occfast_kernels.cell import BatchNorm, LocalNorm
from occfast_kernels.cpu.blt.tiles import PIXELS, Maps, Tile, corner, whole_vectors
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.elementary import exp, log
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import (
    SLIDE_REACH,
    Pointer,
    Vector,
    keep_rolled,
    larger,
    load,
    load_first,
    local_vectors,
    pointer,
    rsqrt,
    slide,
    splat,
    store,
    store_first,
    where,
)

# The workspace's buffers, of 16 pixels each. The first holds a row for each of BN's coefficients instead.
_COEFFICIENTS, _ACTIVE, _SQUARES, _DIRECT, _COUPLED, _BUFFERS = range(6)
_SCALE, _SHIFT, _MEAN, _INVERSE, SUM_Y, SUM_XY = range(6)


class Activation(NamedTuple):
    """The addresses of BN's four tensors, LRN's constants (`power` 0 for none), and the workspace's pixel stride."""

    channels: int
    mean: int
    variance: int
    gamma: int
    beta: int
    eps: float
    radius: int
    bias: float
    alpha: float
    power: float
    stride: int

    @staticmethod
    def of(norm: BatchNorm, lrn: LocalNorm | None) -> "Activation":
        mean, variance, gamma, beta, eps = norm
        channels = mean.shape[0]
        radius, bias, alpha, power = (0, 1, 0, 0) if lrn is None else lrn
        radius = min(radius, channels - 1)
        addresses = mean.data_ptr(), variance.data_ptr(), gamma.data_ptr(), beta.data_ptr()
        stride = whole_vectors(channels) + whole_vectors(max(radius, 1))
        return Activation(channels, *addresses, float(eps), radius, float(bias), float(alpha), float(power), stride)


def workspace_size(activation: Activation) -> int:
    return _BUFFERS * PIXELS * activation.stride


@piece
def _buffer(workspace: Pointer, activation: Activation, which: int) -> Pointer:
    return workspace + which * PIXELS * activation.stride


@routine
def prepare_workspace(workspace: Pointer, activation: Activation) -> None:
    """Zero the workspace, and fold BN into a scale and a shift."""
    stride = activation.stride
    for at in range(0, _BUFFERS * PIXELS * stride, LANES):
        store(workspace + at, 0)
    for channel in range(activation.channels):
        mean = pointer(activation.mean)[channel]
        inverse = 1 / math.sqrt(pointer(activation.variance)[channel] + activation.eps)
        workspace[_MEAN * stride + channel] = mean
        workspace[_INVERSE * stride + channel] = inverse
        workspace[_SCALE * stride + channel] = pointer(activation.gamma)[channel] * inverse
        workspace[_SHIFT * stride + channel] = (
            pointer(activation.beta)[channel] - mean * workspace[_SCALE * stride + channel]
        )


@piece
def _inside(tile: Tile, window: int, member: int) -> bool:
    """Whether the image has a member of one of a tile's windows. Both count from 0 to 3 in row order."""
    return ((window & 2) + (member >> 1) < tile.rows) & (2 * (window & 1) + (member & 1) < tile.columns)


@piece
def _member(maps: Maps, tile: Tile, window: int, member: int) -> Pointer:
    y, x = (window & 2) + (member >> 1), 2 * (window & 1) + (member & 1)
    y, x = min(y, tile.rows - 1) if member >> 1 else y, min(x, tile.columns - 1) if member & 1 else x
    return corner(maps, tile) + (y * maps.width + x) * maps.channels


@piece
def _pooled(maps: Maps, tile: Tile, window: int) -> Pointer:
    return corner(maps, tile) + ((window >> 1) * maps.width + (window & 1)) * maps.channels


@piece
def _rectify(workspace: Pointer, activation: Activation, z: Maps, tile: Tile) -> None:
    """Write a and its squares."""
    stride = activation.stride
    for window in range(4):
        for channel in range(0, z.channels if _inside(tile, window, 0) else 0, LANES):
            scale, shift = load(workspace + (_SCALE * stride + channel)), load(workspace + (_SHIFT * stride + channel))
            for member in range(4):
                y = scale * load_first(_member(z, tile, window, member) + channel, z.channels - channel) + shift
                a, at = where(y <= 0, 0, y), (4 * window + member) * stride + channel
                store(_buffer(workspace, activation, _ACTIVE) + at, a)
                store(_buffer(workspace, activation, _SQUARES) + at, a * a)


@piece
def _sum_neighbours(sums: Pointer, summands: Pointer, activation: Activation) -> None:
    """For each member of a window, add up the summands over each channel's neighbourhood."""
    for member in range(4):
        store(sums + member * LANES, load(summands + member * activation.stride))
    for distance in range(1, min(activation.radius, SLIDE_REACH) + 1):
        keep_rolled()
        for member in range(4):
            at, total = summands + member * activation.stride, sums + member * LANES
            pair = slide(load(at + -LANES), load(at), LANES - distance) + slide(load(at), load(at + LANES), distance)
            store(total, load(total) + pair)
    for distance in range(SLIDE_REACH + 1, activation.radius + 1):
        keep_rolled()
        for member in range(4):
            at, total = summands + member * activation.stride, sums + member * LANES
            store(total, load(total) + (load(at + -distance) + load(at + distance)))


@piece
def _normalize_locally(bases: Pointer, dampings: Pointer, squares: Pointer, activation: Activation) -> None:
    """For each member of a window, base and base ** -beta."""
    _sum_neighbours(bases, squares, activation)
    for at in range(0, 4 * LANES, LANES):
        store(bases + at, activation.bias + activation.alpha * load(bases + at))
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
def activate_tile(
    workspace: Pointer, activation: Activation, z: Maps, z_tile: Tile, tile: Tile, state: Maps, pooled: Maps
) -> None:
    """Write a tile's state, if that is kept, and its pooled state. `z_tile` is its place in z."""
    _rectify(workspace, activation, z, z_tile)
    active, squares = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _SQUARES)
    bases, dampings, stride = local_vectors(), local_vectors(), activation.stride
    for window in range(4):
        for channel in range(0, z.channels if _inside(tile, window, 0) else 0, LANES):
            first, count, best = 4 * window * stride + channel, z.channels - channel, splat(0)
            _normalize_locally(bases, dampings, squares + first, activation)
            for member in range(4):
                value = load(active + (first + member * stride)) * load(dampings + member * LANES)
                best = larger(best, value)
                if state.address:
                    store_first(_member(state, tile, window, member) + channel, value, count)
            store_first(_pooled(pooled, tile, window) + channel, best, count)


@piece
def _gather_gradient(
    workspace: Pointer, activation: Activation, tile: Tile, grad_state: Maps, grad_pooled: Maps
) -> None:
    """With g the state's whole gradient, write g * base ** -beta as direct, and g * state / base as coupled."""
    active, squares = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _SQUARES)
    bases, dampings, stride = local_vectors(), local_vectors(), activation.stride
    for window in range(4):
        for channel in range(0, activation.channels if _inside(tile, window, 0) else 0, LANES):
            first, count = 4 * window * stride + channel, activation.channels - channel
            _normalize_locally(bases, dampings, squares + first, activation)
            best = unclaimed = splat(0)
            for member in range(4):
                best = larger(best, load(active + (first + member * stride)) * load(dampings + member * LANES))
            if grad_pooled.address:
                unclaimed = load_first(_pooled(grad_pooled, tile, window) + channel, count)
            for member in range(4):
                at, damping = first + member * stride, load(dampings + member * LANES)
                value = load(active + at) * damping
                g, unclaimed = where(value < best, 0, unclaimed), where(value < best, unclaimed, 0)
                if grad_state.address and _inside(tile, window, member):
                    g += load_first(_member(grad_state, tile, window, member) + channel, count)
                store(_buffer(workspace, activation, _DIRECT) + at, g * damping)
                store(_buffer(workspace, activation, _COUPLED) + at, g * value / load(bases + member * LANES))


@piece
def activate_tile_backward(
    workspace: Pointer, activation: Activation, z: Maps, tile: Tile, grad_state: Maps, grad_pooled: Maps, grad_y: Maps
) -> None:
    """Write a tile's grad_y. Add its sums of grad_y and grad_y * x to the workspace's rows SUM_Y and SUM_XY.

    grad_y = [a > 0] * (g * base ** -beta - 2 * alpha * beta * a * (the neighbourhood's sum of g * state / base))
    """
    _rectify(workspace, activation, z, tile)
    _gather_gradient(workspace, activation, tile, grad_state, grad_pooled)
    active, direct = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _DIRECT)
    sums, stride, coupling = local_vectors(), activation.stride, splat(2 * activation.alpha * activation.power)
    for window in range(4):
        for channel in range(0, z.channels if _inside(tile, window, 0) else 0, LANES):
            first, count, rows = 4 * window * stride + channel, z.channels - channel, workspace + channel
            _sum_neighbours(sums, _buffer(workspace, activation, _COUPLED) + first, activation)
            mean, sum_y, sum_xy = load(rows + _MEAN * stride), splat(0), splat(0)
            for member in range(3, -1, -1):  # A stand-in has no gradient, and the pixel itself is stored after it.
                at = first + member * stride
                a = load(active + at)
                gradient = where(a <= 0, 0, load(direct + at) - coupling * a * load(sums + member * LANES))
                store_first(_member(grad_y, tile, window, member) + channel, gradient, count)
                sum_y += gradient
                sum_xy += gradient * (load_first(_member(z, tile, window, member) + channel, count) - mean)
            store(rows + SUM_Y * stride, load(rows + SUM_Y * stride) + sum_y)
            store(rows + SUM_XY * stride, load(rows + SUM_XY * stride) + sum_xy * load(rows + _INVERSE * stride))
