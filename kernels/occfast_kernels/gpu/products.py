"""A convolution as one matrix product, with a row for each pooling window.

    target[window, (corner, output)] = patch[window, (down, across, input)] @ matrix[(corner, output), :].T

The patch is all of the source that the corners read: 4x4 pixels for a 3x3 kernel, and 2x2 for its transposed form,
whose four output parities are the four corners. So 32 channels make a product 128 wide, which fills a tensor core; a
source pixel is loaded 4 times and not 9; and a stereo image's patch has 32 values, with no padding.

The matrix is never stored. Its tiles are gathered from the packed weights, (output, tap, input), with zeros where a
pixel is beyond a corner's reach. A wider layer fills its tile with two corners or one, and so multiplies fewer zeros.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import triton
import triton.language as tl

from occfast_kernels.gpu.tiling import block_for, blocks
from occfast_kernels.gpu.windows import address

# Columns in a tile of the target: with 128 rows, half of the registers of four warps.
COLUMNS = 128


class Connection(NamedTuple):
    """One connection in one direction, from a source of `inputs` channels to a target of `outputs` channels.

    A map's side is its pixels along a window's edge: 2 at the cell's own size, 1 at the pooled size. `transposed`
    means that the weights are (inputs, outputs, k, k) and applied as by `conv_transpose2d`.
    """

    inputs: int
    outputs: int
    kernel_size: int
    source_side: int
    target_side: int
    transposed: bool

    def reverse(self) -> "Connection":
        """The connection that carries the gradient back, through the same weights."""
        return Connection(
            self.outputs, self.inputs, self.kernel_size, self.target_side, self.source_side, not self.transposed
        )


@dataclass(frozen=True, eq=False)
class Product:
    """A `Connection` cut into tiles. Each is made once and then known by its identity, which keeps a launch quick.

    Triton keys its cache on the fields, so nothing here is a property.
    """

    inputs: int
    outputs: int
    kernel_size: int
    source_side: int
    target_side: int
    transposed: bool
    start: int  # where the weights start and end in the buffer that the cell's connections share
    end: int
    corners: int  # a block of the target holds this many corners of `output_block` channels
    output_block: int
    turns: int  # blocks that cover all corners
    blocks: int  # blocks that cover the target
    span: int  # pixels across a block's patch
    margin: int  # how far the patch starts before the block's first corner
    depth: int  # values in the patch
    depth_block: int
    depth_blocks: int


@cache
def connections(channels: int, kernel_size: int, inputs: tuple[int, ...]) -> tuple[Connection | None, ...]:
    """A cell's bottom-up, lateral and top-down connections, given their sources' channels, 0 where absent."""
    return tuple(
        Connection(count, channels, kernel_size, side, 2, transposed=side == 1) if count else None
        for count, side in zip(inputs, (2, 2, 1), strict=True)
    )


@cache
def lay_out(
    present: tuple[Connection | None, ...], depth_block: int = 16, fixed_corners: int | None = None
) -> tuple[Product, ...]:
    """Put the connections' weights end to end, and cut their products into tiles. The first does not depend on these.

    A block holds as many corners as fill its columns, or `fixed_corners` however wide that makes it.
    """
    products: list[Product] = []
    for connection in filter(None, present):
        inputs, outputs, size, source_side, target_side, _ = connection
        output_block = block_for(outputs, COLUMNS)
        corners = fixed_corners or min(target_side**2, COLUMNS // output_block)
        turns = target_side**2 // corners
        if source_side == 2:
            rows, span, margin = size + (corners > 2), size + (corners > 1), size // 2
        else:
            rows, span, margin = size // 2 + 1, size // 2 + 1, size // 4
        depth = rows * span * inputs
        deep = block_for(depth, depth_block)
        start = products[-1].end if products else 0
        place = (start, start + 16 * blocks(outputs * size * size * inputs, 16))
        target = (corners, output_block, turns, turns * blocks(outputs, output_block))
        products.append(Product(*connection, *place, *target, span, margin, depth, deep, blocks(depth, deep)))
    return tuple(products)


@triton.constexpr_function
def constant(value: Any) -> Any:
    """Triton 3.6 forgets that a constant's field or item is a constant."""
    return value


@triton.jit
def first_corner(block: tl.tensor, P: tl.constexpr) -> tl.tensor:
    return block % P.turns * P.corners


@triton.jit
def columns(block: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The corner and the output channel of each column in a block of the target."""
    column = tl.arange(0, P.corners * P.output_block)
    corner = first_corner(block, P) + column // P.output_block
    return corner, block // P.turns * P.output_block + column % P.output_block


@triton.jit
def patch_values(block: tl.tensor, step: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """For one step through a block's patch: each value's pixel, counted from the window's first, and its channel."""
    k = (step * P.depth_block + tl.arange(0, P.depth_block))[None, :]
    pixel = k // P.inputs
    down, across = pixel // P.span - P.margin, pixel % P.span - P.margin
    if P.turns > 1 and P.source_side == 2:
        down += first_corner(block, P) // 2
        across += first_corner(block, P) % 2
    if P.depth % P.depth_block != 0:
        down = tl.where(k < P.depth, down, -(2**15))  # above every image, and out of every tap's reach
    return down, across, k % P.inputs


@triton.jit
def load_patches(source: tl.tensor, windows: tl.tuple, values: tl.tuple, P: tl.constexpr) -> tl.tensor:
    """Those `patch_values` of each window, as (windows, depth_block), with zeros outside the image."""
    offset, inside = address(windows, values[0], values[1], values[2], P.inputs, P.source_side)
    return tl.load(source + offset, inside, 0.0)


@triton.jit
def address_target(windows: tl.tuple, block: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The offsets and mask of a block of the target, as (windows, corners * output_block)."""
    corner, output = columns(block, P)
    return address(windows, corner[None, :] // 2, corner[None, :] % 2, output[None, :], P.outputs, P.target_side)


@triton.jit
def address_matrix(block: tl.tensor, values: tl.tuple, P: tl.constexpr) -> tl.tuple:
    """The offsets in the packed weights, and the mask, of a tile of the matrix: (corners * output_block, depth_block).

    Along each axis, the source's pixel d reaches the target's pixel p through the tap radius + (d * stride - p), with
    the bracket negated in a transposed convolution. The stride is 2 for a source of the pooled size, and otherwise 1.
    """
    corner, output = columns(block, P)
    corner, output = corner[:, None], output[:, None]
    sign: tl.constexpr = -1 if P.transposed else 1
    stride: tl.constexpr = sign * 2 // P.source_side
    row, column = P.kernel_size // 2 - sign * (corner // 2), P.kernel_size // 2 - sign * (corner % 2)
    down, across = values[0] * stride, values[1] * stride
    first = P.start + ((output.to(tl.int64) * P.kernel_size + row) * P.kernel_size + column) * P.inputs
    reached = ((row + down).to(tl.uint32) < P.kernel_size) & ((column + across).to(tl.uint32) < P.kernel_size)
    return first + ((down * P.kernel_size + across) * P.inputs + values[2]), reached & (output < P.outputs)


@triton.jit
def add_product(
    total: tl.tensor,
    source: tl.tensor,
    packed: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    P: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """total + patches @ matrix.T, for one block of the target."""
    # The grid has one axis, so this multiplies by 1. A loop whose length the compiler sees is unrolled, and spills.
    for step in range(P.depth_blocks * tl.num_programs(1) if P.depth_blocks > 1 else 1):
        values = patch_values(block, step, P)
        offset, inside = address_matrix(block, values, P)
        matrix = tl.load(packed + offset, inside, 0.0)
        total = tl.dot(load_patches(source, windows, values, P), tl.trans(matrix), total, input_precision=PRECISION)
    return total
