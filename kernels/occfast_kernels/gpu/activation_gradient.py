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
    WIDEST,
    channels_around,
    channels_of,
    describe,
    load_corner,
    load_gain,
    load_norm,
    norm_argument,
    rectify,
    sum_nearby,
)
from occfast_kernels.gpu.maps import dense, fresh, launch, measure
from occfast_kernels.gpu.tiling import arithmetic_for, blocks, choose, wave
from occfast_kernels.gpu.windows import address, count_tiles, has_corner, locate_rows, sized_kernel


@triton.jit
def locate_pixels(tile: tl.tensor, size: tl.tuple, WINDOWS: tl.constexpr) -> tl.tuple:
    """The window and the corner of each row of a tile whose rows are pixels, ordered (window // 4, corner, window % 4).

    A tensor core gives a thread rows r and r + 8, so in this order only two threads share a window.
    """
    row = tl.arange(0, 4 * WINDOWS)
    return locate_rows(tile, row // 16 * 4 + row % 4, size, WINDOWS), (row // 4 % 4)[:, None]


@triton.jit
def is_pooled(state: tl.tensor) -> tl.tensor:
    """Whether each pixel is the largest of its window, and the first of equals."""
    corners, corner = (
        tl.reshape(state, (state.shape[0] // 16, 4, 4, state.shape[1])),
        tl.arange(0, 4)[None, :, None, None],
    )
    first = tl.min(tl.where(corners == tl.max(corners, 1, keep_dims=True), corner, 4), 1, keep_dims=True)
    return tl.reshape(corner == first, state.shape)


@triton.jit
def sum_pulls(
    own: tl.tensor, pulls: tl.tensor, windows: tl.tuple, corner: tl.tensor, block: tl.tensor, A: tl.constexpr
) -> tl.tensor:
    """pull @ band, reading the block's neighbours from `pulls`."""
    total = sum_nearby(own, None, A)
    if A.rings > 0:
        for ring in range(A.rings):
            total += sum_nearby(load_corner(pulls, windows, corner, channels_around(block, ring, A), A), ring, A)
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
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    A: tl.constexpr,
    WINDOWS: tl.constexpr,
    STAGES: tl.constexpr,
) -> None:
    """A program owns a block of channels over a share of the tiles, and that share of the (2, C, shares) partials.

    When LRN reaches across blocks, a first launch without `grad_y` only fills `pulls`.
    """
    share, shares = tl.program_id(0) // A.blocks, tl.num_programs(0) // A.blocks
    block = tl.program_id(0) % A.blocks
    channel = channels_of(block, A)
    loaded_norm = load_norm(norm, channel, A.channels)
    total = tl.zeros((4 * WINDOWS, channel.shape[1]), tl.float32)
    weighted = tl.zeros_like(total)
    for tile in tl.range(share, count_tiles(count, WINDOWS), shares, num_stages=STAGES):
        windows, corner = locate_pixels(tile, (count, height, width), WINDOWS)
        offset, inside = address(windows, corner // 2, corner % 2, channel, A.channels, 2)
        values = tl.load(z + offset, inside, 0.0).to(tl.float32)
        a = rectify(values, loaded_norm)
        state = a
        if A.has_lrn:
            gain, slope = load_gain(a, z, norm, windows, corner, block, A)
            state = a * gain
        grad = tl.zeros_like(a) if grad_state is None else tl.load(grad_state + offset, inside, 0.0).to(tl.float32)
        if grad_pooled is not None:
            pooled_offset, _ = address(windows, 0, 0, channel, A.channels, 1)
            from_pool = tl.load(grad_pooled + pooled_offset, inside, 0.0).to(tl.float32)
            grad += tl.where(is_pooled(tl.where(has_corner(windows, corner), state, 0.0)), from_pool, 0.0)
        if A.has_lrn:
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
        partials += channel * shares + share
        tl.store(partials, tl.sum(total, 0, keep_dims=True), channel < A.channels)
        weighted_sum = tl.sum(weighted, 0, keep_dims=True) * loaded_norm[1]
        tl.store(partials + A.channels * shares, weighted_sum, channel < A.channels)


def activate_backward(
    z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, grad_state: Tensor | None, grad_pooled: Tensor | None
) -> tuple[Tensor, Tensor]:
    size, device = measure(z), z.device
    arithmetic = arithmetic_for(z.dtype, device)
    activation = describe(z.shape[1], lrn, z.dtype, arithmetic)
    tiling = choose("activate_backward", arithmetic, device, size[0], wide=activation.block == WIDEST)
    shares = min(blocks(wave(tiling, device), activation.blocks), blocks(size[0], tiling.windows))
    grads = [None if grad is None else dense(grad) for grad in (grad_state, grad_pooled)]
    pulls = fresh(z.shape, z, torch.float32) if activation.rings else None
    inputs = (dense(z), norm_argument(norm), *grads, pulls)
    grad_y, partials = fresh(z.shape, z), z.new_empty((2, activation.channels, shares), dtype=torch.float32)
    for outputs in [(None, None), (grad_y, partials)] if activation.rings else [(grad_y, partials)]:
        arguments = (*inputs, *outputs, *size, activation, tiling.windows, tiling.stages)
        launch(activate_backward_kernel, shares * activation.blocks, device, tiling, *arguments)
    return grad_y, partials.sum(2)
