"""BN, ReLU, LRN and pooling on one tile, forward and backward.

    a = ReLU(scale * z + shift)
    state = a * base ** -beta,  where base = bias + alpha * (the sum of a ** 2 over a window of channels)

Each step is a pass over the tile's 16 pixels in a small workspace. There the pixels have zeros between them, so that
a window can slide past the first and last channel. Pixels outside the image are zero, and so never win a pooling.
"""

import math
from typing import NamedTuple

from occfast_kernels.cell import BatchNorm, LocalNorm
from occfast_kernels.cpu.blt.tiles import PIXELS, SIDE, Maps, Tile, corner, whole_vectors
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.elementary import exp, log
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import (
    Pointer,
    Vector,
    load,
    load_first,
    pointer,
    rsqrt,
    splat,
    store,
    store_first,
    where,
)

# The workspace's buffers, of 16 pixels each. The first holds a row for each of BN's coefficients instead.
_COEFFICIENTS, _ACTIVE, _SUMMANDS, _WINDOWS, _DIRECT, _BUFFERS = range(6)
_SCALE, _SHIFT, _MEAN, _INVERSE, SUM_Y, SUM_XY = range(6)


class Activation(NamedTuple):
    """The addresses of BN's four tensors, LRN's constants (radius -1 for none), and the workspace's pixel stride."""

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
        radius, bias, alpha, power = (-1, 1, 0, 0) if lrn is None else lrn
        radius = min(radius, channels - 1)
        addresses = mean.data_ptr(), variance.data_ptr(), gamma.data_ptr(), beta.data_ptr()
        stride = whole_vectors(channels) + whole_vectors(radius)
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
def _inside(tile: Tile, pixel: int) -> bool:
    return (pixel >> 2 < tile.rows) & (pixel & 3 < tile.columns)


@piece
def _pixel_offset(pixel: int, width: int, channels: int) -> int:
    return ((pixel >> 2) * width + (pixel & 3)) * channels


@piece
def _in_window(window: int, member: int) -> int:
    """The tile's pixel that is a given member of one of its four pooling windows, both in row order."""
    return (window >> 1) * 2 * SIDE + (window & 1) * 2 + (member >> 1) * SIDE + (member & 1)


@routine
def _rectify(workspace: Pointer, activation: Activation, tile: Tile, z: Pointer, width: int, stride: int) -> None:
    """Write a and its squares. The pixels of z are `stride` values apart, and its rows `width` pixels."""
    active, squares = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _SUMMANDS)
    for channel in range(0, activation.channels, LANES):
        scale = load(workspace + (_SCALE * activation.stride + channel))
        shift = load(workspace + (_SHIFT * activation.stride + channel))
        for pixel in range(PIXELS):
            a = splat(0)
            if _inside(tile, pixel):
                y = (
                    scale
                    * load_first(z + (_pixel_offset(pixel, width, stride) + channel), activation.channels - channel)
                    + shift
                )
                a = where(y < 0, 0, y)
            store(active + (pixel * activation.stride + channel), a)
            store(squares + (pixel * activation.stride + channel), a * a)


@routine
def _sum_windows(workspace: Pointer, activation: Activation) -> None:
    """Add up the summands over each channel's window."""
    summands, windows = _buffer(workspace, activation, _SUMMANDS), _buffer(workspace, activation, _WINDOWS)
    stride = activation.stride
    for pixel in range(0, PIXELS, 4):
        for channel in range(0, activation.channels, LANES):
            at = pixel * stride + channel
            s0 = s1 = s2 = s3 = splat(0)
            for neighbour in range(at - activation.radius, at + activation.radius + 1):
                s0 += load(summands + neighbour)
                s1 += load(summands + (neighbour + stride))
                s2 += load(summands + (neighbour + 2 * stride))
                s3 += load(summands + (neighbour + 3 * stride))
            store(windows + at, s0)
            store(windows + (at + stride), s1)
            store(windows + (at + 2 * stride), s2)
            store(windows + (at + 3 * stride), s3)


@piece
def _base(workspace: Pointer, activation: Activation, at: int) -> Vector:
    return activation.bias + activation.alpha * load(_buffer(workspace, activation, _WINDOWS) + at)


@piece
def _damping(base: Vector, activation: Activation) -> Vector:
    """base ** -beta."""
    if activation.power == 0.5:
        return rsqrt(base)
    if activation.power == 0:
        return splat(1)
    return exp(-activation.power * log(base))


@piece
def _beats(candidate: Vector, best: Vector) -> Vector:
    """Pooling's choice, as PyTorch makes it: the first of equal values, and NaN before any number."""
    return (candidate > best) | (candidate != candidate)


@routine
def activate_tile(
    workspace: Pointer,
    activation: Activation,
    tile: Tile,
    z: Pointer,
    width: int,
    stride: int,
    state: Maps,
    pooled: Maps,
) -> None:
    """Write a tile's state, if that is kept, and its pooled state. For z, see `_rectify`."""
    _rectify(workspace, activation, tile, z, width, stride)
    if activation.radius >= 0:
        _sum_windows(workspace, activation)
    active, channels = _buffer(workspace, activation, _ACTIVE), activation.channels
    state_corner, pooled_corner = corner(state, tile), corner(pooled, tile)
    for window in range(4):
        if not _inside(tile, _in_window(window, 0)):
            continue
        for channel in range(0, channels, LANES):
            best = splat(0)
            for member in range(4):
                pixel = _in_window(window, member)
                at = pixel * activation.stride + channel
                value = load(active + at) * _damping(_base(workspace, activation, at), activation)
                best = where(_beats(value, best), value, best)
                if state.address and _inside(tile, pixel):
                    store_first(
                        state_corner + (_pixel_offset(pixel, state.width, channels) + channel),
                        value,
                        channels - channel,
                    )
            offset = ((window >> 1) * pooled.width + (window & 1)) * channels + channel
            store_first(pooled_corner + offset, best, channels - channel)


@routine
def _gather_gradient(
    workspace: Pointer, activation: Activation, tile: Tile, grad_state: Maps, grad_pooled: Maps
) -> None:
    """With g the state's whole gradient, write g * base ** -beta as direct, and g * state / base as the summands."""
    active, direct = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _DIRECT)
    summands, channels = _buffer(workspace, activation, _SUMMANDS), activation.channels
    state_corner, pooled_corner = corner(grad_state, tile), corner(grad_pooled, tile)
    for window in range(4):
        for channel in range(0, channels, LANES):
            best = winner = from_pooling = splat(0)
            for member in range(4):
                at = _in_window(window, member) * activation.stride + channel
                damping = _damping(_base(workspace, activation, at), activation)
                store(direct + at, damping)
                value = load(active + at) * damping
                wins = _beats(value, best)
                best, winner = where(wins, value, best), where(wins, member, winner)
            if grad_pooled.address and _inside(tile, _in_window(window, 0)):
                offset = ((window >> 1) * grad_pooled.width + (window & 1)) * channels + channel
                from_pooling = load_first(pooled_corner + offset, channels - channel)
            for member in range(4):
                pixel = _in_window(window, member)
                at = pixel * activation.stride + channel
                gradient = where(winner == member, from_pooling, 0)
                if grad_state.address and _inside(tile, pixel):
                    offset = _pixel_offset(pixel, grad_state.width, channels) + channel
                    gradient += load_first(state_corner + offset, channels - channel)
                gradient *= load(direct + at)
                store(direct + at, gradient)
                store(summands + at, gradient * load(active + at) / _base(workspace, activation, at))


@routine
def activate_tile_backward(
    workspace: Pointer, activation: Activation, tile: Tile, z: Maps, grad_state: Maps, grad_pooled: Maps, grad_y: Maps
) -> None:
    """Write a tile's grad_y, and leave its sums of grad_y and grad_y * x in the workspace's rows SUM_Y and SUM_XY.

    grad_y = [a > 0] * (g * base ** -beta - 2 * alpha * beta * a * (the window's sum of g * state / base))
    """
    z_corner, target, channels, stride = corner(z, tile), corner(grad_y, tile), activation.channels, activation.stride
    _rectify(workspace, activation, tile, z_corner, z.width, channels)
    if activation.radius >= 0:
        _sum_windows(workspace, activation)
    _gather_gradient(workspace, activation, tile, grad_state, grad_pooled)
    if activation.radius >= 0:
        _sum_windows(workspace, activation)
    active, direct = _buffer(workspace, activation, _ACTIVE), _buffer(workspace, activation, _DIRECT)
    windows, coupling = _buffer(workspace, activation, _WINDOWS), splat(2 * activation.alpha * activation.power)
    for channel in range(0, channels, LANES):
        mean = load(workspace + (_MEAN * stride + channel))
        sum_y = sum_xy = splat(0)
        for pixel in range(PIXELS):
            if _inside(tile, pixel):
                at, offset = pixel * stride + channel, _pixel_offset(pixel, z.width, channels) + channel
                a = load(active + at)
                gradient = where(a <= 0, 0, load(direct + at) - coupling * a * load(windows + at))
                store_first(target + offset, gradient, channels - channel)
                sum_y += gradient
                sum_xy += gradient * (load_first(z_corner + offset, channels - channel) - mean)
        store(workspace + (SUM_Y * stride + channel), sum_y)
        store(workspace + (SUM_XY * stride + channel), sum_xy * load(workspace + (_INVERSE * stride + channel)))
