"""From the gradient of y to those of a cell's sources and weights."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import BatchNorm, Gradients, Terms, Wanted
from occfast_kernels.gpu.activation import load_norm, norm_argument
from occfast_kernels.gpu.maps import dense, fresh, launch, measure
from occfast_kernels.gpu.packing import fold_gradients, pack_weights
from occfast_kernels.gpu.products import (
    Connection,
    add_product,
    address_matrix,
    address_target,
    columns,
    connections,
    constant,
    lay_out,
    load_patches,
    patch_values,
)
from occfast_kernels.gpu.tiling import (
    BRIEF,
    arithmetic_for,
    block_for,
    blocks,
    brief_block,
    choose,
    input_precision,
    wave,
)
from occfast_kernels.gpu.windows import count_tiles, from_the_end, locate, sized_kernel, zeros

# Values that a program of `grad_z_kernel` owns: 16 a thread, which is two 16-byte loads or more of each map.
GRAD_Z_BLOCK = 2048

# A connection, its source and its weights.
Term = tuple[Connection, Tensor, Tensor]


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
    pixel = ((from_the_end() // channel_blocks).to(tl.int64) * PIXELS + tl.arange(0, PIXELS))[:, None]
    channel = (from_the_end() % channel_blocks * BLOCK + tl.arange(0, BLOCK))[None, :]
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
    packed: tl.tensor,
    grad: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    P: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    total = zeros(windows, P.corners * P.output_block)
    total = add_product(total, grad_z, packed, windows, block, P, PRECISION)
    offset, inside = address_target(windows, block, P)
    tl.store(grad + offset, total, inside)


@sized_kernel
def source_gradient_kernel(
    grad_z: tl.tensor,
    packed: tl.tensor,
    grads: tl.tuple,
    count: tl.tensor,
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
    windows = locate(tl.program_id(0) // PARTS, (count, height, width), WINDOWS)
    part = tl.program_id(0) % PARTS
    for term in tl.static_range(len(grads)):
        if (part >= 0) & (part < PRODUCTS[term].blocks):
            source_gradient(grad_z, packed, grads[term], windows, part, constant(PRODUCTS[term]), PRECISION)
        part -= PRODUCTS[term].blocks


@triton.jit
def matrix_gradient(
    grad_z: tl.tensor,
    source: tl.tensor,
    partials: tl.tensor,
    share: tl.tuple,
    size: tl.tuple,
    part: tl.tensor,
    P: tl.constexpr,
    SIZE: tl.constexpr,
    PRECISION: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    block = part // P.depth_blocks
    values = patch_values(block, part % P.depth_blocks, P)
    total = tl.zeros((constant(P.corners * P.output_block), constant(P.depth_block)), tl.float32)
    for tile in range(share[0], count_tiles(size[0], WINDOWS), share[1]):
        windows = locate(tile, size, WINDOWS)
        offset, inside = address_target(windows, block, P)
        # Transposing the values instead would load float32 a value at a time.
        grad = tl.load(grad_z + tl.trans(offset), tl.trans(inside), 0.0)
        total = tl.dot(grad, load_patches(source, windows, values, P), total, input_precision=PRECISION)
    row = share[0].to(tl.int64) * 4
    if P.source_side == 2:
        row = row + columns(block, P)[0][:, None]
    weight, used = address_matrix(block, values, P)
    tl.store(partials + row * SIZE + weight, total, used)


@sized_kernel
def weight_gradient_kernel(
    grad_z: tl.tensor,
    sources: tl.tuple,
    partials: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    PARTS: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """grad_matrix = grad_z.T @ patches, stored as (shares, corners, packed weights) for `fold_kernel` to sum.

    A program owns one tile of one matrix, summed over one share of the windows.
    """
    SIZE: tl.constexpr = PRODUCTS[len(sources) - 1].end
    share, part = (tl.program_id(0) // PARTS, tl.num_programs(0) // PARTS), tl.program_id(0) % PARTS
    size = (count, height, width)
    for term in tl.static_range(len(sources)):
        parts = PRODUCTS[term].blocks * PRODUCTS[term].depth_blocks
        if (part >= 0) & (part < parts):
            matrix_gradient(
                grad_z, sources[term], partials, share, size, part, constant(PRODUCTS[term]), SIZE, PRECISION, WINDOWS
            )
        part -= parts


def undo_batch_norm(grad_y: Tensor, z: Tensor, norm: BatchNorm, sums: Tensor | None) -> Tensor:
    channels = z.shape[1]
    pixels, block = z.numel() // channels, block_for(channels, 128)
    grad_z = fresh(z.shape, z)
    rows = brief_block(GRAD_Z_BLOCK // block, pixels, z.device)
    programs = blocks(pixels, rows) * blocks(channels, block)
    tensors = (dense(grad_y), dense(z), norm_argument(norm), None if sums is None else sums.contiguous(), grad_z)
    launch(grad_z_kernel, programs, z.device, BRIEF, *tensors, pixels, channels, block, rows)
    return grad_z


def source_gradients(grad_z: Tensor, terms: list[Term], arithmetic: str) -> tuple[Tensor, ...]:
    size, device = measure(grad_z), grad_z.device
    forward, sources, weights = zip(*terms, strict=True)
    tiling = choose("source_gradient", arithmetic, device, size[0])
    products = lay_out(tuple(map(Connection.reverse, forward)), tiling.depth)
    packed = pack_weights(weights, products, grad_z.dtype, arithmetic)
    grads = tuple([fresh(source.shape, grad_z) for source in sources])
    parts = sum([product.blocks for product in products])
    arguments = (grad_z, packed, grads, *size, products, input_precision(arithmetic), parts, tiling.windows)
    programs = blocks(size[0], tiling.windows) * parts
    launch(source_gradient_kernel, programs, device, tiling, *arguments)
    return grads


def weight_gradients(grad_z: Tensor, terms: list[Term], arithmetic: str) -> tuple[Tensor, ...]:
    size, device = measure(grad_z), grad_z.device
    forward, sources, weights = zip(*terms, strict=True)
    tiling = choose("weight_gradient", arithmetic, device, size[0])
    products = lay_out(forward, tiling.depth)
    parts = sum([product.blocks * product.depth_blocks for product in products])
    # Each further share is another partial gradient to write and read, so it must take two tiles at least.
    shares = max(1, min(wave(tiling, device) // parts, blocks(size[0], 2 * tiling.windows)))
    partials = grad_z.new_empty((shares, 4, products[-1].end), dtype=torch.float32)
    tensors = (grad_z, tuple(map(dense, sources)), partials)
    arguments = (*tensors, *size, products, input_precision(arithmetic), parts, tiling.windows)
    launch(weight_gradient_kernel, shares * parts, device, tiling, *arguments)
    return fold_gradients(partials, weights, products)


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
        grads = iter(gradients(grad_z, chosen, arithmetic) if chosen else ())
        results.append(Gradients(*(next(grads) if want else None for want in wanted)))
    return results[0], results[1]
