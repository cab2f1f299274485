"""From the gradients of the state and the pooled state to the gradient of y, recomputing the state from z.

g      = grad_state + (grad_pooled where this corner was the largest)
pull   = g * a * base ** (-beta - 1)
grad_y = g * gain - 2 * alpha * beta * a * (pull @ band),  where a > 0
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm
from occfast_kernels.gpu.activation import (
    activation_for,
    channels_of,
    load_corner,
    load_gain,
    load_norm,
    norm_argument,
    rectify,
    sum_nearby,
)
from occfast_kernels.gpu.maps import blocks, dense, fresh, launch, measure
from occfast_kernels.gpu.tiling import arithmetic_for, choose
from occfast_kernels.gpu.windows import address, locate, sized_kernel


@triton.jit
def find_largest(
    z: tl.tensor, norm: tl.tuple, loaded_norm: tl.tuple, windows: tl.tuple, block: tl.tensor, A: tl.constexpr
) -> tl.tensor:
    """The corner whose state is largest, and the first of equals."""
    largest = tl.zeros((windows[0].shape[0], A.block), tl.float32)
    winner = tl.zeros(largest.shape, tl.int32)
    for corner in range(4):
        offset, inside = address(windows, corner // 2, corner % 2, channels_of(block, A), A.channels, 2)
        a = rectify(tl.load(z + offset, inside, 0.0).to(tl.float32), loaded_norm)
        if A.has_lrn:
            a *= load_gain(a, z, norm, windows, corner, block, A)[0]
        larger = inside & (a > largest)
        largest, winner = tl.where(larger, a, largest), tl.where(larger, corner, winner)
    return winner


@triton.jit
def sum_pulls(
    own: tl.tensor, pulls: tl.tensor, windows: tl.tuple, corner: tl.tensor, block: tl.tensor, A: tl.constexpr
) -> tl.tensor:
    """pull @ band, reading the neighbouring blocks from `pulls`."""
    total = sum_nearby(own, 0, A)
    if A.reach > 0:
        for other in range(tl.maximum(block - A.reach, 0), tl.minimum(block + A.reach + 1, A.blocks)):
            if other != block:
                total += sum_nearby(load_corner(pulls, windows, corner, other, A), other - block, A)
    return total


@sized_kernel
def activate_backward_kernel(
    z: tl.tensor,
    norm: tl.tuple,
    grad_state: tl.tensor,
    grad_pooled: tl.tensor,
    pulls: tl.tensor,
    grad_y: tl.tensor,
    partials: tl.tensor,
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    A: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """A program owns a tile of windows and a block of channels, and that tile's column of the (2, C, tiles) partials.

    When LRN reaches across blocks, a first launch without `grad_y` only fills `pulls`.
    """
    tile, block = tl.program_id(0) // A.blocks, tl.program_id(0) % A.blocks
    windows, channel = locate(tile, batch, height, width, WINDOWS), channels_of(block, A)
    loaded_norm = load_norm(norm, channel, A.channels)
    if grad_pooled is not None:
        pooled_offset, pooled_inside = address(windows, 0, 0, channel, A.channels, 1)
        from_pool = tl.load(grad_pooled + pooled_offset, pooled_inside, 0.0).to(tl.float32)
        winner = find_largest(z, norm, loaded_norm, windows, block, A)
    total, weighted = tl.zeros((WINDOWS, A.block), tl.float32), tl.zeros((WINDOWS, A.block), tl.float32)
    for corner in range(4):
        offset, inside = address(windows, corner // 2, corner % 2, channel, A.channels, 2)
        values = tl.load(z + offset, inside, 0.0).to(tl.float32)
        a = rectify(values, loaded_norm)
        if grad_state is not None:
            grad = tl.load(grad_state + offset, inside, 0.0).to(tl.float32)
        else:
            grad = tl.zeros(a.shape, tl.float32)
        if grad_pooled is not None:
            grad += tl.where(winner == corner, from_pool, 0.0)
        if A.has_lrn:
            gain, slope = load_gain(a, z, norm, windows, corner, block, A)
            pull = grad * a * slope
            if grad_y is None:
                tl.store(pulls + offset, pull, inside)
            else:
                grad = grad * gain - (2 * A.alpha * A.beta) * a * sum_pulls(pull, pulls, windows, corner, block, A)
        if grad_y is not None:
            # Outside the image, nothing was loaded, so the gradient is zero already.
            grad = tl.where(a <= 0, 0.0, grad)
            tl.store(grad_y + offset, grad, inside)
            total += grad
            weighted += grad * (values - loaded_norm[0])
    if grad_y is not None:
        tiles = tl.num_programs(0) // A.blocks
        partials += channel.to(tl.int64) * tiles + tile
        tl.store(partials, tl.sum(total, 0, keep_dims=True), channel < A.channels)
        weighted_sum = tl.sum(weighted, 0, keep_dims=True) * loaded_norm[1]
        tl.store(partials + tiles.to(tl.int64) * A.channels, weighted_sum, channel < A.channels)


def activate_backward(
    z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, grad_state: Tensor | None, grad_pooled: Tensor | None
) -> tuple[Tensor, Tensor]:
    size, windows = measure(z)
    activation = activation_for(z.shape[1], lrn, z)
    tiling = choose("activate", arithmetic_for(z.dtype, z.device), z.device, windows)
    tiles = blocks(windows, tiling.windows)
    grads = [None if grad is None else dense(grad) for grad in (grad_state, grad_pooled)]
    pulls = fresh(z.shape, z, torch.float32) if activation.reach else None
    inputs = (dense(z), norm_argument(norm), *grads, pulls)
    grad_y, partials = fresh(z.shape, z), z.new_empty((2, activation.channels, tiles), dtype=torch.float32)
    for outputs in [(None, None), (grad_y, partials)] if activation.reach else [(grad_y, partials)]:
        arguments = (*inputs, *outputs, *size, activation, tiling.windows)
        programs = tiles * activation.blocks
        launch(activate_backward_kernel, programs, z.device, *arguments, warps=tiling.warps, stages=tiling.stages)
    return grad_y, partials.sum(2)
