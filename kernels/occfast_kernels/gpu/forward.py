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
    describe,
    fresh_outputs,
    norm_argument,
    output_arguments,
)
from occfast_kernels.gpu.maps import dense, fresh, launch, measure
from occfast_kernels.gpu.moments import merge, store_moments
from occfast_kernels.gpu.packing import Packed
from occfast_kernels.gpu.products import Product, add_product, address_target, connections, constant, lay_out
from occfast_kernels.gpu.tiling import Tiling, blocks, choose, input_precision
from occfast_kernels.gpu.windows import locate, sized_kernel, split_corners, zeros


@triton.jit
def add_terms(
    sources: tl.tuple,
    packed: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """A block of z, as (windows, corners * channels)."""
    z = zeros(windows, PRODUCTS[0].corners * PRODUCTS[0].output_block)
    # The bottom-up term goes last. Where it is one step deep, it then reuses the others' shared memory.
    for term in tl.static_range(len(sources) - 1, -1, -1):
        z = add_product(z, sources[term], packed, windows, block, constant(PRODUCTS[term]), PRECISION)
    return z


@sized_kernel
def infer_kernel(
    sources: tl.tuple,
    packed: tl.tensor,
    norm: tl.tuple,
    state: tl.tensor,
    pooled: tl.tensor,
    keep_state: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    A: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """The whole cell. A program owns a tile of windows, with all of their channels."""
    windows = locate(tl.program_id(0), (count, height, width), WINDOWS)
    corners = split_corners(add_terms(sources, packed, windows, 0, PRODUCTS, PRECISION))
    activate_corners(corners, None, norm, state, pooled, keep_state, windows, 0, A)


@sized_kernel
def accumulate_kernel(
    sources: tl.tuple,
    packed: tl.tensor,
    z: tl.tensor,
    partials: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    PRODUCTS: tl.constexpr,
    PRECISION: tl.constexpr,
    WINDOWS: tl.constexpr,
) -> None:
    """z and its partial moments. A program owns one block of a tile of windows."""
    P: tl.constexpr = PRODUCTS[0]
    tile, block = tl.program_id(0) // P.blocks, tl.program_id(0) % P.blocks
    windows = locate(tile, (count, height, width), WINDOWS)
    values = add_terms(sources, packed, windows, block, PRODUCTS, PRECISION).to(z.dtype.element_ty)
    offset, inside = address_target(windows, block, P)
    tl.store(z + offset, values, inside)
    if partials is not None:
        # These are the moments of z as it was stored, so that a constant channel normalises to zero.
        store_moments(partials, values.to(tl.float32), inside, windows, tile, block, P)


def plan(
    sources: Terms, packed: Packed, tiling: Tiling, fixed_corners: int | None
) -> tuple[tuple[Tensor, ...], tuple[Product, ...]]:
    """The sources that are present, and their products."""
    inputs = tuple([0 if source is None else source.shape[1] for source in sources])
    products = lay_out(connections(packed.channels, packed.kernel_size, inputs), tiling.depth, fixed_corners)
    return tuple([dense(source) for source in sources if source is not None]), products


def convolve(sources: Terms, packed: Packed, want_moments: bool) -> tuple[Tensor, Tensor | None]:
    below = sources.bottom_up
    size, device = measure(below), below.device
    tiling = choose("accumulate", packed.arithmetic, device, size[0])
    # Corners that share a block meet their taps at other places in the patch, and so round otherwise.
    maps, products = plan(sources, packed, tiling, 1 if packed.keep_ties else None)
    tiles, (batch, _, height, width) = blocks(size[0], tiling.windows), below.shape
    z, partials = fresh((batch, packed.channels, height, width), below), None
    if want_moments:
        partials = z.new_empty((packed.channels, 3, tiles * products[0].turns), dtype=torch.float32)
    arguments = (maps, packed.weights, z, partials, *size, products, input_precision(packed.arithmetic), tiling.windows)
    launch(accumulate_kernel, tiles * products[0].blocks, device, tiling, *arguments)
    return z, partials


def accumulate(sources: Terms, packed: Packed) -> tuple[Tensor, Tensor]:
    z, partials = convolve(sources, packed, want_moments=True)
    assert partials is not None
    return z, merge(partials)


def infer(
    sources: Terms, packed: Packed, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool
) -> tuple[Tensor | None, Tensor]:
    if packed.channels > WIDEST:
        return activate(convolve(sources, packed, want_moments=False)[0], norm, lrn, keep_state)
    below = sources.bottom_up
    size, device = measure(below), below.device
    activation = describe(packed.channels, lrn, below.dtype, packed.arithmetic)
    tiling = choose("infer", packed.arithmetic, device, size[0], wide=activation.block == WIDEST)
    maps, products = plan(sources, packed, tiling, fixed_corners=4)
    state, pooled = fresh_outputs(below, packed.channels, keep_state)
    tensors = (maps, packed.weights, norm_argument(norm), *output_arguments(state, pooled))
    arguments = (*tensors, *size, products, input_precision(packed.arithmetic), activation, tiling.windows)
    launch(infer_kernel, blocks(size[0], tiling.windows), device, tiling, *arguments)
    return state, pooled
