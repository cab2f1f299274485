"""The forward kernels: z = conv(below, B) + conv(own, L) + conv_transpose(above, T), in one accumulator."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm, Terms
from occfast_kernels.gpu.activation import (
    WIDEST,
    activate,
    activate_corners,
    activation_for,
    fresh_outputs,
    norm_argument,
)
from occfast_kernels.gpu.maps import blocks, dense, fresh, launch, measure
from occfast_kernels.gpu.packing import Packed
from occfast_kernels.gpu.products import (
    CHANNEL_BLOCK,
    Product,
    add_product,
    address_target,
    connections,
    constant,
    lay_out,
)
from occfast_kernels.gpu.tiling import Tiling, choose, input_precision
from occfast_kernels.gpu.windows import locate, sized_kernel, split_corners, zeros


@triton.jit
def add_terms(
    sources: tl.tuple,
    matrices: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """A block of z, as (windows, 4 * channels)."""
    z = zeros(windows, 4 * PRODUCTS[0].output_block)
    for term in tl.static_range(len(sources)):
        z = add_product(z, sources[term], matrices, windows, block, constant(PRODUCTS[term]), PRECISION)
    return z


@sized_kernel
def infer_kernel(
    sources: tl.tuple,
    matrices: tl.tensor,
    norm: tl.tuple,
    state: tl.tensor,
    pooled: tl.tensor,
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    A: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """The whole cell. A program owns a tile of windows and a block of channels, which is all of them under LRN."""
    windows = locate(tl.program_id(0) // A.blocks, batch, height, width, WINDOWS)
    block = tl.program_id(0) % A.blocks
    corners = split_corners(add_terms(sources, matrices, windows, block, PRODUCTS, PRECISION))
    activate_corners(corners, None, norm, state, pooled, windows, block, A)


@sized_kernel
def accumulate_kernel(
    sources: tl.tuple,
    matrices: tl.tensor,
    z: tl.tensor,
    partials: tl.tensor,
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """z, and for each channel and tile its count, mean and sum of squared deviations, as (C, 3, tiles).

    A program owns a tile of windows and a block of channels.
    """
    P: tl.constexpr = PRODUCTS[0]
    tile, block = tl.program_id(0) // P.output_blocks, tl.program_id(0) % P.output_blocks
    windows = locate(tile, batch, height, width, WINDOWS)
    values = add_terms(sources, matrices, windows, block, PRODUCTS, PRECISION).to(z.dtype.element_ty)
    offset, inside = address_target(windows, block, P)
    tl.store(z + offset, values, inside)
    if partials is not None:
        _, row, column, _, _ = windows
        count = tl.sum(tl.where(row < 0, 0, tl.minimum(height - 2 * row, 2) * tl.minimum(width - 2 * column, 2)))
        # These are the moments of z as it was stored, so that a constant channel normalises to zero.
        stored = tl.reshape(values.to(tl.float32), (WINDOWS, 4, values.shape[1] // 4))
        counted = tl.reshape(inside, stored.shape)
        mean = tl.sum(tl.sum(tl.where(counted, stored, 0.0), 1), 0) / count
        deviation = tl.where(counted, stored - mean[None, None, :], 0.0)
        channel = block * P.output_block + tl.arange(0, P.output_block)
        tiles = tl.num_programs(0) // P.output_blocks
        partials += channel.to(tl.int64) * 3 * tiles + tile
        tl.store(partials, count.to(tl.float32), channel < P.outputs)
        tl.store(partials + tiles, mean, channel < P.outputs)
        tl.store(partials + 2 * tiles, tl.sum(tl.sum(deviation * deviation, 1), 0), channel < P.outputs)


@triton.jit(do_not_specialize=["tiles"])
def merge_kernel(partials: tl.tensor, moments: tl.tensor, tiles: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Merge the tiles' moments, a channel a program: squares = sum(squares_i + count_i * (mean_i - mean) ** 2)."""
    channel = tl.program_id(0)
    partials += channel.to(tl.int64) * 3 * tiles
    pivot = tl.load(partials + tiles)
    counts, sums, squares = (
        tl.zeros((BLOCK,), tl.float32),
        tl.zeros((BLOCK,), tl.float32),
        tl.zeros((BLOCK,), tl.float32),
    )
    for first in range(0, tiles, BLOCK):
        tile = first + tl.arange(0, BLOCK)
        count = tl.load(partials + tile, tile < tiles, 0.0)
        counts += count
        sums += count * (tl.load(partials + tiles + tile, tile < tiles, 0.0) - pivot)
    total = tl.sum(counts)
    mean = pivot + tl.sum(sums) / total
    for first in range(0, tiles, BLOCK):
        tile = first + tl.arange(0, BLOCK)
        gap = tl.load(partials + tiles + tile, tile < tiles, 0.0) - mean
        squares += tl.load(partials + 2 * tiles + tile, tile < tiles, 0.0)
        squares += tl.load(partials + tile, tile < tiles, 0.0) * gap * gap
    tl.store(moments + channel, mean)
    tl.store(moments + tl.num_programs(0) + channel, tl.sum(squares) / total)


def plan(
    sources: Terms, packed: Packed, windows: int, channel_block: int = CHANNEL_BLOCK
) -> tuple[tuple[Tensor, ...], tuple[Product, ...], Tiling]:
    """The sources that are present, their products and the launch configuration."""
    tiling = choose("convolve", packed.arithmetic, packed.matrices.device, windows, channel_block > CHANNEL_BLOCK)
    inputs = tuple(0 if source is None else source.shape[1] for source in sources)
    products = lay_out(connections(packed.channels, packed.kernel_size, inputs), tiling.depth, channel_block)
    return tuple(dense(source) for source in sources if source is not None), products, tiling


def convolve(sources: Terms, packed: Packed, want_moments: bool) -> tuple[Tensor, Tensor | None]:
    below = sources.bottom_up
    size, windows = measure(below)
    maps, products, tiling = plan(sources, packed, windows)
    tiles = blocks(windows, tiling.windows)
    z = fresh((len(below), packed.channels, *below.shape[2:]), below)
    partials = z.new_empty((packed.channels, 3, tiles), dtype=torch.float32) if want_moments else None
    arguments = (
        maps,
        packed.matrices,
        z,
        partials,
        *size,
        products,
        input_precision(packed.arithmetic),
        tiling.windows,
    )
    programs = tiles * products[0].output_blocks
    launch(accumulate_kernel, programs, z.device, *arguments, warps=tiling.warps, stages=tiling.stages)
    return z, partials


def accumulate(sources: Terms, packed: Packed) -> tuple[Tensor, Tensor]:
    z, partials = convolve(sources, packed, want_moments=True)
    assert partials is not None
    moments = partials.new_empty((2, packed.channels))
    launch(merge_kernel, packed.channels, z.device, partials, moments, partials.shape[2], 1024)
    return z, moments


def infer(
    sources: Terms, packed: Packed, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool
) -> tuple[Tensor | None, Tensor]:
    if lrn is not None and packed.channels > WIDEST:
        return activate(convolve(sources, packed, want_moments=False)[0], norm, lrn, keep_state)
    below = sources.bottom_up
    size, windows = measure(below)
    activation = activation_for(packed.channels, lrn, below, CHANNEL_BLOCK if lrn is None else WIDEST)
    maps, products, tiling = plan(sources, packed, windows, activation.block)
    state, pooled = fresh_outputs(below, packed.channels, keep_state)
    tensors = (maps, packed.matrices, norm_argument(norm), state, pooled)
    arguments = (*tensors, *size, products, input_precision(packed.arithmetic), activation, tiling.windows)
    programs = blocks(windows, tiling.windows) * activation.blocks
    launch(infer_kernel, programs, below.device, *arguments, warps=tiling.warps, stages=tiling.stages)
    return state, pooled
