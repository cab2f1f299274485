"""Weights into the matrices of `products`, and those matrices' gradients back into the weights' shape.

Along each axis, the patch's pixel `d` (counted from the window's first) reaches the target's pixel `p` through

    tap = radius + (d * stride - p)      in a convolution
    tap = radius - (d * stride - p)      in a transposed one

where the stride is 2 for a source of the pooled size, and otherwise 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.cell import Terms
from occfast_kernels.gpu.maps import blocks, launch
from occfast_kernels.gpu.products import Product, connections, constant, lay_out
from occfast_kernels.gpu.tiling import arithmetic_for, block_size

PACK_BLOCK = 512
FOLD_BLOCK = 64


class Packed(NamedTuple):
    matrices: Tensor
    channels: int
    kernel_size: int
    arithmetic: str


@triton.jit
def weight_offset(output: tl.tensor, input: tl.tensor, tap: tl.tensor, P: tl.constexpr) -> tl.tensor:
    pair = input * P.outputs + output if P.transposed else output * P.inputs + input
    return pair * P.kernel_size * P.kernel_size + tap


@triton.jit
def tap_between(patch_pixel: tl.tensor, target_pixel: tl.tensor, P: tl.constexpr) -> tl.tensor:
    distance = (patch_pixel - P.margin) * (2 // P.source_side) - target_pixel
    return P.kernel_size // 2 + (-distance if P.transposed else distance)


@triton.jit
def patch_pixel_of(tap: tl.tensor, target_pixel: tl.constexpr, P: tl.constexpr) -> tl.tuple:
    """The inverse of `tap_between`, and whether there is one: at stride 2, a tap serves only one parity."""
    distance = P.kernel_size // 2 - tap if P.transposed else tap - P.kernel_size // 2
    halvings: tl.constexpr = 2 - P.source_side
    return ((distance + target_pixel) >> halvings) + P.margin, (distance + target_pixel) & halvings == 0


@triton.jit
def pack_one(weight: tl.tensor, matrices: tl.tensor, index: tl.tensor, P: tl.constexpr, TF32: tl.constexpr) -> None:
    row, k = index // P.pitch, index % P.pitch
    corner, pixel = row // P.outputs, k // P.inputs
    down, across = tap_between(pixel // P.span, corner // 2, P), tap_between(pixel % P.span, corner % 2, P)
    inside = index < P.end - P.start
    used = inside & (k < P.depth) & (down >= 0) & (down < P.kernel_size) & (across >= 0) & (across < P.kernel_size)
    offset = weight_offset(row % P.outputs, k % P.inputs, down * P.kernel_size + across, P)
    value = tl.load(weight + offset, used, 0.0).to(tl.float32)
    if TF32:
        # A tensor core drops the last 13 bits. Adding half of their range first rounds to the nearest.
        rounded = (value.to(tl.uint32, bitcast=True) + 0x1000).to(tl.float32, bitcast=True)
        value = tl.where(tl.abs(value) < 1e38, rounded, value)
    tl.store(matrices + P.start + index, value, inside)


@triton.jit
def pack_kernel(
    weights: tl.tuple, matrices: tl.tensor, PRODUCTS: tl.constexpr, TF32: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """A program writes one block of each connection's matrix."""
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for term in tl.static_range(len(weights)):
        pack_one(weights[term], matrices, index, constant(PRODUCTS[term]), TF32)


@triton.jit
def fold_one(
    partials: tl.tensor, grad: tl.tensor, shares: tl.tensor, index: tl.tensor, P: tl.constexpr, SIZE: tl.constexpr
) -> None:
    taps: tl.constexpr = P.kernel_size * P.kernel_size
    input, tap, output = index % P.inputs, index // P.inputs % taps, index // (P.inputs * taps)
    total = tl.zeros((16, index.shape[0]), tl.float32)
    for first in range(0, shares, 16):
        share = (first + tl.arange(0, 16))[:, None]
        for corner in tl.static_range(4):
            down, in_rows = patch_pixel_of(tap // P.kernel_size, corner // 2, P)
            across, in_columns = patch_pixel_of(tap % P.kernel_size, corner % 2, P)
            offset = P.start + (corner * P.outputs + output) * P.pitch + (down * P.span + across) * P.inputs + input
            used = (in_rows & in_columns & (output < P.outputs))[None, :] & (share < shares)
            total += tl.load(partials + share.to(tl.int64) * SIZE + offset[None, :], used, 0.0)
    tl.store(grad + weight_offset(output, input, tap, P), tl.sum(total, 0), output < P.outputs)


@triton.jit(do_not_specialize=["shares"])
def fold_kernel(
    partials: tl.tensor,
    grads: tl.tuple,
    shares: tl.tensor,
    PRODUCTS: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """grad[weight] = sum of the partial matrices wherever `pack_kernel` put that weight. A program owns a block."""
    index = tl.program_id(0) // len(grads) * BLOCK + tl.arange(0, BLOCK)
    for term in tl.static_range(len(grads)):
        if tl.program_id(0) % len(grads) == term:
            fold_one(partials, grads[term], shares, index, constant(PRODUCTS[term]), SIZE)


def pack_matrices(
    weights: Sequence[Tensor], products: tuple[Product, ...], dtype: torch.dtype, arithmetic: str
) -> Tensor:
    matrices = weights[0].new_empty(products[-1].end, dtype=dtype)
    block = block_size(PACK_BLOCK, matrices.device)
    programs = blocks(max(product.end - product.start for product in products), block)
    contiguous = tuple(weight.contiguous() for weight in weights)
    launch(pack_kernel, programs, matrices.device, contiguous, matrices, products, arithmetic == "tf32", block)
    return matrices


def fold_matrices(partials: Tensor, grads: tuple[Tensor, ...], products: tuple[Product, ...]) -> None:
    """Fill `grads` from `partials`, each row of which is laid out like the packed matrices."""
    shares, size = partials.shape
    block = block_size(FOLD_BLOCK, partials.device)
    programs = len(grads) * blocks(max(grad.numel() for grad in grads), block)
    launch(fold_kernel, programs, partials.device, partials, grads, shares, products, size, block)


def pack(weights: Terms, dtype: torch.dtype) -> Packed:
    bottom_up, lateral, top_down = weights
    channels, below, kernel_size, _ = bottom_up.shape
    inputs = (below, 0 if lateral is None else channels, 0 if top_down is None else top_down.shape[0])
    arithmetic = arithmetic_for(dtype, bottom_up.device)
    products = lay_out(connections(channels, kernel_size, inputs))
    matrices = pack_matrices([weight for weight in weights if weight is not None], products, dtype, arithmetic)
    return Packed(matrices, channels, kernel_size, arithmetic)
