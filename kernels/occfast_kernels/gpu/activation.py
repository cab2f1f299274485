"""From z to the state and the pooled state.

a      = ReLU(gamma * (z - mean) / sqrt(variance + eps) + beta)
state  = a * gain,  where gain = (bias + alpha * (a ** 2) @ band) ** -beta
pooled = the largest state among a window's corners
"""

from dataclasses import dataclass
from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm
from occfast_kernels.gpu.maps import dense, fresh, launch, measure
from occfast_kernels.gpu.tiling import arithmetic_for, block_for, blocks, choose
from occfast_kernels.gpu.windows import address, from_the_end, has_corner, locate, sized_kernel

# The most channels that one tile holds. In a wider layer, LRN reads a block's neighbours from memory,
# in rings of the next 16 channels to either side.
WIDEST, RING = 64, tl.constexpr(16)


@dataclass(frozen=True, eq=False)
class Activation:
    """The compile-time constants of a layer's activation. Like a `Product`, it is known by its identity."""

    channels: int
    block: int
    blocks: int
    bits: int  # that the product with the band keeps of each value: 8, 16 or 24
    has_lrn: bool
    rings: int  # that LRN reads
    radius: int
    bias: float
    alpha: float
    beta: float


@cache
def describe(channels: int, lrn: LocalNorm | None, dtype: torch.dtype, arithmetic: str) -> Activation:
    block = block_for(channels, WIDEST)
    count = blocks(channels, block)
    bits = 8 if dtype == torch.bfloat16 else 24 if arithmetic == "ieee" else 16
    radius, bias, alpha, beta = lrn or (0, 1, 0, 0)
    radius = min(radius, channels)
    rings = blocks(min(radius, (count - 1) * block), RING.value)
    constants = (radius, float(bias), float(alpha), float(beta))
    return Activation(channels, block, count, bits, lrn is not None, rings, *constants)


@triton.jit
def channels_of(block: tl.tensor, A: tl.constexpr) -> tl.tensor:
    return (block * A.block + tl.arange(0, A.block))[None, :]


@triton.jit
def in_ring(column: tl.tensor, ring: tl.tensor, A: tl.constexpr) -> tl.tensor:
    """The channel in each column of a ring, counted from its block's first. Some may be negative."""
    return column - (ring + 1) * RING + column // RING * (A.block + 2 * ring * RING)


@triton.jit
def channels_around(block: tl.tensor, ring: tl.tensor, A: tl.constexpr) -> tl.tensor:
    return (block * A.block + in_ring(tl.arange(0, 2 * RING), ring, A))[None, :]


@triton.jit
def load_norm(norm: tl.tuple, channel: tl.tensor, CHANNELS: tl.constexpr) -> tl.tuple:
    """A `BatchNorm`'s mean, 1 / deviation, gamma and beta. Channels that do not exist give y = 0."""
    mean, variance, gamma, beta, eps = norm
    exists = channel.to(tl.uint32) < CHANNELS
    return (
        tl.load(mean + channel, exists, 0.0),
        tl.rsqrt(tl.load(variance + channel, exists, 1.0) + tl.cast(eps, tl.float32)),
        tl.load(gamma + channel, exists, 0.0),
        tl.load(beta + channel, exists, 0.0),
    )


@triton.jit
def rectify(z: tl.tensor, loaded_norm: tl.tuple) -> tl.tensor:
    mean, inverse_deviation, gamma, beta = loaded_norm
    # The mean goes first: folded into beta, a large one would cost the result its precision.
    return tl.maximum((z - mean) * (gamma * inverse_deviation) + beta, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def sum_nearby(values: tl.tensor, ring: tl.tensor, A: tl.constexpr) -> tl.tensor:
    """values @ band: for each channel of a block, the sum within the radius, over a ring or else over the block.

    The band is exact in bfloat16, which has float32's range. For TF32's precision a value goes in as two bfloat16
    terms. Unlike one of TF32, they are taken from where a product left them, with no exchange between threads.
    """
    columns: tl.constexpr = values.shape[1]
    if A.bits == 16:
        terms = tl.join(values, values - values.to(tl.bfloat16).to(tl.float32))
        values = tl.reshape(tl.permute(terms, (0, 2, 1)), (values.shape[0], 2 * values.shape[1]))
    source = tl.arange(0, values.shape[1]) % columns
    if ring is not None:
        source = in_ring(source, ring, A)
    band = (tl.abs(source[:, None] - tl.arange(0, A.block)[None, :]) <= A.radius).to(tl.float32)
    dtype: tl.constexpr = tl.float32 if A.bits == 24 else tl.bfloat16
    return tl.dot(values.to(dtype), band.to(dtype), input_precision="ieee")


@triton.jit
def gain_of(squares: tl.tensor, A: tl.constexpr) -> tl.tuple:
    """base ** -beta and base ** (-beta - 1), where base = bias + alpha * squares."""
    base = A.bias + A.alpha * squares
    if A.beta == 0.5:
        gain = tl.rsqrt(base)
        return gain, gain * gain * gain
    else:
        gain = tl.exp2(-A.beta * tl.log2(base))
        return gain, gain / base


@triton.jit
def load_corner(
    values: tl.tensor, windows: tl.tuple, corner: tl.tensor, channel: tl.tensor, A: tl.constexpr
) -> tl.tensor:
    offset, inside = address(windows, corner // 2, corner % 2, channel, A.channels, 2)
    return tl.load(values + offset, inside, 0.0).to(tl.float32)


@triton.jit
def load_gain(
    a: tl.tensor, z: tl.tensor, norm: tl.tuple, windows: tl.tuple, corner: tl.tensor, block: tl.tensor, A: tl.constexpr
) -> tl.tuple:
    """`gain_of` a block whose activations are `a`, reading those of its neighbours from `z`."""
    squares = sum_nearby(a * a, None, A)
    if A.rings > 0:
        for ring in range(A.rings):
            channel = channels_around(block, ring, A)
            nearby = rectify(load_corner(z, windows, corner, channel, A), load_norm(norm, channel, A.channels))
            squares += sum_nearby(nearby * nearby, ring, A)
    return gain_of(squares, A)


@triton.jit
def activate_corners(
    corners: tl.tuple,
    z: tl.tensor,
    norm: tl.tuple,
    state: tl.tensor,
    pooled: tl.tensor,
    keep_state: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    A: tl.constexpr,
) -> None:
    """Store the state, if it is kept, and the pooled state. `z` is needed only where LRN reaches past the block."""
    channel = channels_of(block, A)
    loaded_norm = load_norm(norm, channel, A.channels)
    dtype: tl.constexpr = pooled.dtype.element_ty
    for corner in tl.static_range(4):
        a = rectify(corners[corner], loaded_norm)
        if A.has_lrn:
            a *= load_gain(a, z, norm, windows, corner, block, A)[0]
        # No state is negative, so zero loses. Rounded at once, 16-bit values go two to a register.
        a = tl.where(has_corner(windows, corner), a, 0.0).to(dtype)
        if keep_state != 0:
            place, exists = address(windows, corner // 2, corner % 2, channel, A.channels, 2)
            tl.store(state + place, a, exists)
        if corner == 0:
            largest = a
        else:
            largest = tl.maximum(largest.to(tl.float32), a.to(tl.float32), propagate_nan=tl.PropagateNan.ALL).to(dtype)
    offset, inside = address(windows, 0, 0, channel, A.channels, 1)
    tl.store(pooled + offset, largest, inside)


@sized_kernel
def activate_kernel(
    z: tl.tensor,
    norm: tl.tuple,
    state: tl.tensor,
    pooled: tl.tensor,
    keep_state: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    A: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """A program owns a tile of windows and a block of channels."""
    windows = locate(from_the_end() // A.blocks, (count, height, width), WINDOWS)
    block = from_the_end() % A.blocks
    channel = channels_of(block, A)
    # All four loads come before any store, so that they are in flight together.
    corners = (
        load_corner(z, windows, 0, channel, A),
        load_corner(z, windows, 1, channel, A),
        load_corner(z, windows, 2, channel, A),
        load_corner(z, windows, 3, channel, A),
    )
    activate_corners(corners, z, norm, state, pooled, keep_state, windows, block, A)


def norm_argument(norm: BatchNorm) -> tuple[Tensor, Tensor, Tensor, Tensor, float]:
    return (*norm[:4], float(norm.eps))


def fresh_outputs(like: Tensor, channels: int, keep_state: bool) -> tuple[Tensor | None, Tensor]:
    batch, _, height, width = like.shape
    state = fresh((batch, channels, height, width), like) if keep_state else None
    return state, fresh((batch, channels, blocks(height, 2), blocks(width, 2)), like)


def output_arguments(state: Tensor | None, pooled: Tensor) -> tuple[Tensor, Tensor, int]:
    """Whether the state is kept is a run-time flag: compiled without its stores, the inference kernel spills."""
    return pooled if state is None else state, pooled, int(state is not None)


def activate(z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool) -> tuple[Tensor | None, Tensor]:
    size, device = measure(z), z.device
    arithmetic = arithmetic_for(z.dtype, device)
    activation = describe(z.shape[1], lrn, z.dtype, arithmetic)
    tiling = choose("activate", arithmetic, device, size[0], wide=activation.block == WIDEST)
    state, pooled = fresh_outputs(z, activation.channels, keep_state)
    programs = blocks(size[0], tiling.windows) * activation.blocks
    arguments = (dense(z), norm_argument(norm), *output_arguments(state, pooled), *size, activation, tiling.windows)
    launch(activate_kernel, programs, device, tiling, *arguments)
    return state, pooled
