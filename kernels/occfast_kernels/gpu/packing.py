"""Weights into the order in which `products` reads them, (output, tap, input), and their gradients back out of it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import Terms
from occfast_kernels.gpu.maps import launch
from occfast_kernels.gpu.products import Product, connections, constant, lay_out
from occfast_kernels.gpu.tiling import BRIEF, arithmetic_for, block_for, blocks, brief_block

# Values that a program loads at a time. Packing is one load deep; folding loops, so it keeps more in flight.
PACK_BLOCK, FOLD_BLOCK = 512, 4096


class Packed(NamedTuple):
    weights: Tensor
    channels: int
    kernel_size: int
    arithmetic: str
    keep_ties: bool


@triton.jit
def address_weight(index: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The offset and mask, in PyTorch's tensor, of the weights at `index` in the packed order."""
    taps: tl.constexpr = P.kernel_size * P.kernel_size
    input, tap, output = index % P.inputs, index // P.inputs % taps, index // (P.inputs * taps)
    pair = input * P.outputs + output if P.transposed else output * P.inputs + input
    return pair * taps + tap, output < P.outputs


@triton.jit
def round_to_tf32(values: tl.tensor) -> tl.tensor:
    """A tensor core drops the last 13 bits. Adding half of their range first makes that round to the nearest."""
    nudged = (values.to(tl.uint32, bitcast=True) + 0x1000).to(tl.float32, bitcast=True)
    return tl.where(tl.abs(values) < 1e38, nudged, values)


@triton.jit
def pack_kernel(
    weights: tl.tuple, packed: tl.tensor, PRODUCTS: tl.constexpr, TF32: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """A program owns one block of each connection's weights."""
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    for term in tl.static_range(len(weights)):
        offset, inside = address_weight(index, constant(PRODUCTS[term]))
        values = tl.load(weights[term] + offset, inside, 0.0).to(tl.float32)
        tl.store(packed + PRODUCTS[term].start + index, round_to_tf32(values) if TF32 else values, inside)


@triton.jit
def fold(
    partials: tl.tensor,
    grad: tl.tensor,
    shares: tl.tensor,
    index: tl.tensor,
    P: tl.constexpr,
    SIZE: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    # From a source of the pooled size each tap serves one corner only, so a share has one row and not four.
    used: tl.constexpr = P.source_side * P.source_side
    total = tl.zeros((ROWS, index.shape[0]), tl.float32)
    offset, inside = address_weight(index, P)
    for first in range(0, shares * used, ROWS):
        row = (first + tl.arange(0, ROWS))[:, None]
        rows = partials + P.start + row.to(tl.int64) * (4 // used) * SIZE
        total += tl.load(rows + index[None, :], inside[None, :] & (row < shares * used), 0.0)
    tl.store(grad + offset, tl.sum(total, 0), inside)


@triton.jit(do_not_specialize=["shares"])
def fold_kernel(
    partials: tl.tensor,
    grads: tl.tuple,
    shares: tl.tensor,
    PRODUCTS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Sum (shares, corners, packed weights) over its first two axes. A program owns a block of one gradient."""
    size: tl.constexpr = PRODUCTS[len(grads) - 1].end
    index = (tl.program_id(0) // len(grads)).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    for term in tl.static_range(len(grads)):
        if tl.program_id(0) % len(grads) == term:
            fold(partials, grads[term], shares, index, constant(PRODUCTS[term]), size, ROWS)


def pack_weights(
    weights: Sequence[Tensor], products: tuple[Product, ...], dtype: torch.dtype, arithmetic: str
) -> Tensor:
    packed = weights[0].new_empty(products[-1].end, dtype=dtype)
    count = max(map(Tensor.numel, weights))
    block = brief_block(PACK_BLOCK, count, packed.device)
    programs = blocks(count, block)
    contiguous = tuple(map(Tensor.contiguous, weights))
    launch(pack_kernel, programs, packed.device, BRIEF, contiguous, packed, products, arithmetic == "tf32", block)
    return packed


def fold_gradients(partials: Tensor, weights: Sequence[Tensor], products: tuple[Product, ...]) -> tuple[Tensor, ...]:
    grads = tuple(weight.new_empty(weight.shape) for weight in weights)
    shares = partials.shape[0]
    rows = block_for(4 * shares, 128)
    count = max(map(Tensor.numel, grads))
    block = brief_block(FOLD_BLOCK // rows, count, partials.device)
    programs = len(grads) * blocks(count, block)
    launch(fold_kernel, programs, partials.device, BRIEF, partials, grads, shares, products, rows, block)
    return grads


def pack(weights: Terms, dtype: torch.dtype, keep_ties: bool = False) -> Packed:
    bottom_up, lateral, top_down = weights
    channels, below, kernel_size, _ = bottom_up.shape
    inputs = (below, 0 if lateral is None else channels, 0 if top_down is None else top_down.shape[0])
    arithmetic = arithmetic_for(dtype, bottom_up.device)
    products = lay_out(connections(channels, kernel_size, inputs))
    packed = pack_weights([weight for weight in weights if weight is not None], products, dtype, arithmetic)
    return Packed(packed, channels, kernel_size, arithmetic, keep_ties)
