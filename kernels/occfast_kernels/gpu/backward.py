"""From the gradient of y to those of a cell's sources and weights."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import BatchNorm, Gradients, Terms, Wanted
from occfast_kernels.gpu.activation import load_norm, norm_argument
from occfast_kernels.gpu.maps import block_for, blocks, dense, fresh, launch, measure
from occfast_kernels.gpu.packing import fold_matrices, pack_matrices
from occfast_kernels.gpu.products import (
    Connection,
    add_product,
    address_matrix,
    address_target,
    connections,
    constant,
    lay_out,
    load_patches,
)
from occfast_kernels.gpu.tiling import arithmetic_for, choose, input_precision, wave
from occfast_kernels.gpu.windows import locate, sized_kernel, zeros

# Values that a program of `grad_z_kernel` owns: 16 a thread, which is two 16-byte loads or more of each map.
GRAD_Z_BLOCK = 2048


@triton.jit(do_not_specialize=["pixels"])
def grad_z_kernel(
    grad_y: tl.tensor,
    z: tl.tensor,
    norm: tl.tuple,
    sums: tl.tensor,
    grad_z: tl.tensor,
    pixels: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:
    """grad_z = gamma / deviation * (grad_y - (sums[0] + x * sums[1]) / pixels). A program owns PIXELS x BLOCK."""
    channel_blocks: tl.constexpr = (CHANNELS + BLOCK - 1) // BLOCK
    pixel = ((tl.program_id(0) // channel_blocks).to(tl.int64) * PIXELS + tl.arange(0, PIXELS))[:, None]
    channel = (tl.program_id(0) % channel_blocks * BLOCK + tl.arange(0, BLOCK))[None, :]
    offset, inside = pixel * CHANNELS + channel, (pixel < pixels) & (channel < CHANNELS)
    mean, inverse_deviation, gamma, _ = load_norm(norm, channel, CHANNELS)
    grad = tl.load(grad_y + offset, inside, 0.0).to(tl.float32)
    if sums is not None:
        average = tl.load(sums + channel, channel < CHANNELS, 0.0) / pixels
        slope = tl.load(sums + CHANNELS + channel, channel < CHANNELS, 0.0) / pixels * inverse_deviation
        grad -= average + (tl.load(z + offset, inside, 0.0).to(tl.float32) - mean) * slope
    tl.store(grad_z + offset, gamma * inverse_deviation * grad, inside)


@triton.jit
def source_gradient(
    grad_z: tl.tensor,
    matrices: tl.tensor,
    grad: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    P: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    total = zeros(windows, P.target_side * P.target_side * P.output_block)
    total = add_product(total, grad_z, matrices, windows, block, P, PRECISION)
    offset, inside = address_target(windows, block, P)
    tl.store(grad + offset, total, inside)


@sized_kernel
def source_gradient_kernel(
    grad_z: tl.tensor,
    matrices: tl.tensor,
    grads: tl.tuple,
    batch: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """Send grad_z back through each connection. A program owns a tile of windows and one block of one source.

    The PARTS programs of a tile are neighbours, so that all but the first find its patches in the cache.
    """
    windows = locate(tl.program_id(0) // PARTS, batch, height, width, WINDOWS)
    part = tl.program_id(0) % PARTS
    for term in tl.static_range(len(grads)):
        if (part >= 0) & (part < PRODUCTS[term].output_blocks):
            source_gradient(grad_z, matrices, grads[term], windows, part, constant(PRODUCTS[term]), PRECISION)
        part -= PRODUCTS[term].output_blocks


@triton.jit
def matrix_gradient(
    grad_z: tl.tensor,
    source: tl.tensor,
    partial: tl.tensor,
    tiles: tl.tuple,
    size: tl.tuple,
    part: tl.tensor,
    P: tl.constexpr,
    PRECISION: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    output_block, depth_block = part // P.depth_blocks, part % P.depth_blocks
    total = tl.zeros((4 * P.output_block, constant(P.depth_block)), tl.float32)
    for tile in range(tiles[0], tiles[1], tiles[2]):
        windows = locate(tile, size[0], size[1], size[2], WINDOWS)
        offset, inside = address_target(windows, output_block, P)
        grad = tl.load(grad_z + offset, inside, 0.0)
        total = tl.dot(tl.trans(grad), load_patches(source, windows, depth_block, P), total, input_precision=PRECISION)
    matrix_offset, in_matrix = address_matrix(output_block, depth_block, P)
    tl.store(partial + matrix_offset, total, in_matrix)


@triton.jit(do_not_specialize=["batch", "tiles"])
def weight_gradient_kernel(
    grad_z: tl.tensor,
    sources: tl.tuple,
    partials: tl.tensor,
    batch: tl.tensor,
    tiles: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """grad_matrix = grad_z.T @ patches. A program owns one tile of one matrix, summed over one share of the windows.

    The image's size is always a constant here: this loop locates new windows at every turn, and must not divide.
    """
    share, part = tl.program_id(0) // PARTS, tl.program_id(0) % PARTS
    partial = partials + share.to(tl.int64) * PRODUCTS[len(sources) - 1].end
    its_tiles = (share, tiles, tl.num_programs(0) // PARTS)
    for term in tl.static_range(len(sources)):
        parts = PRODUCTS[term].output_blocks * PRODUCTS[term].depth_blocks
        if (part >= 0) & (part < parts):
            matrix_gradient(
                grad_z,
                sources[term],
                partial,
                its_tiles,
                (batch, HEIGHT, WIDTH),
                part,
                constant(PRODUCTS[term]),
                PRECISION,
                WINDOWS,
            )
        part -= parts


def undo_batch_norm(grad_y: Tensor, z: Tensor, norm: BatchNorm, sums: Tensor | None) -> Tensor:
    channels = z.shape[1]
    pixels, block = z.numel() // channels, block_for(channels, 128)
    grad_z = fresh(z.shape, z)
    programs = blocks(pixels, GRAD_Z_BLOCK // block) * blocks(channels, block)
    tensors = (dense(grad_y), dense(z), norm_argument(norm), None if sums is None else sums.contiguous(), grad_z)
    launch(grad_z_kernel, programs, z.device, *tensors, pixels, channels, block, GRAD_Z_BLOCK // block)
    return grad_z


def source_gradients(grad_z: Tensor, terms: list[tuple[Connection, Tensor, Tensor]], arithmetic: str) -> list[Tensor]:
    size, windows = measure(grad_z)
    tiling = choose("convolve", arithmetic, grad_z.device, windows)
    products = lay_out(tuple(connection.reverse() for connection, _, _ in terms), tiling.depth)
    matrices = pack_matrices([weight for _, _, weight in terms], products, grad_z.dtype, arithmetic)
    grads = [fresh(source.shape, grad_z) for _, source, _ in terms]
    parts = sum(product.output_blocks for product in products)
    arguments = (grad_z, matrices, tuple(grads), *size, products, input_precision(arithmetic), parts, tiling.windows)
    programs = blocks(windows, tiling.windows) * parts
    launch(source_gradient_kernel, programs, grad_z.device, *arguments, warps=tiling.warps, stages=tiling.stages)
    return grads


def weight_gradients(grad_z: Tensor, terms: list[tuple[Connection, Tensor, Tensor]], arithmetic: str) -> list[Tensor]:
    batch, _, height, width = grad_z.shape
    _, windows = measure(grad_z)
    tiling = choose("correlate", arithmetic, grad_z.device, windows)
    products = lay_out(tuple(connection for connection, _, _ in terms), tiling.depth)
    parts = sum(product.output_blocks * product.depth_blocks for product in products)
    tiles = blocks(windows, tiling.windows)
    # Each further share is another partial matrix to write and read.
    shares = max(1, min(wave(grad_z.device) // parts, blocks(tiles, 2)))
    partials = grad_z.new_empty((shares, products[-1].end), dtype=torch.float32)
    tensors = (grad_z, tuple(dense(source) for _, source, _ in terms), partials)
    arguments = (*tensors, batch, tiles, height, width, products, input_precision(arithmetic), parts, tiling.windows)
    launch(weight_gradient_kernel, shares * parts, grad_z.device, *arguments, warps=tiling.warps, stages=tiling.stages)
    grads = [weight.new_empty(weight.shape) for _, _, weight in terms]
    fold_matrices(partials, tuple(grads), products)
    return grads


def accumulate_backward(
    grad_y: Tensor,
    z: Tensor,
    norm: BatchNorm,
    sums: Tensor | None,
    sources: Terms,
    weights: Terms,
    want_sources: Wanted,
    want_weights: Wanted,
) -> tuple[Gradients, Gradients]:
    if not any(want_sources + want_weights):
        return Gradients(None, None, None), Gradients(None, None, None)
    grad_z = undo_batch_norm(grad_y, z, norm, sums)
    arithmetic = arithmetic_for(z.dtype, z.device)
    inputs = tuple(0 if source is None else source.shape[1] for source in sources)
    terms: list = list(zip(connections(z.shape[1], weights.bottom_up.shape[-1], inputs), sources, weights, strict=True))
    results = []
    for gradients, wanted in ((source_gradients, want_sources), (weight_gradients, want_weights)):
        chosen = [term for term, want in zip(terms, wanted, strict=True) if want]
        grads = gradients(grad_z, chosen, arithmetic) if chosen else []
        results.append(Gradients(*(grads.pop(0) if want else None for want in wanted)))
    return results[0], results[1]
