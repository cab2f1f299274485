"""A convolution as one matrix product, with a row for each pooling window.

    target[window, (corner, output)] = patch[window, (down, across, input)] @ matrix[(corner, output), :].T

The patch is all of the source that the window's corners read: 4x4 pixels for a 3x3 kernel, and 2x2 for its transposed
form, whose four output parities are the four corners. So 32 channels make a product 128 wide, which fills a tensor
core; a source pixel is loaded 4 times and not 9; and a stereo image's patch has 32 values, with no padding.
"""

from dataclasses import astuple, dataclass
from functools import cache
from typing import Any

import triton
import triton.language as tl

from occfast_kernels.gpu.maps import block_for, blocks
from occfast_kernels.gpu.windows import address

# Four corners of this many channels make a tile 128 wide.
CHANNEL_BLOCK = 32


@dataclass(frozen=True)
class Connection:
    """One connection in one direction, from a source of `inputs` channels to a target of `outputs` channels.

    A map's side is its pixels along a window's edge: 2 at the cell's own size, 1 at the pooled size. `transposed`
    means that the weights are (inputs, outputs, k, k) and applied as by `conv_transpose2d`.
    """

    inputs: int
    outputs: int
    kernel_size: int
    source_side: int = 2
    target_side: int = 2
    transposed: bool = False

    def reverse(self) -> "Connection":
        """The connection that carries the gradient back, through the same weights."""
        return Connection(
            self.outputs, self.inputs, self.kernel_size, self.target_side, self.source_side, not self.transposed
        )


@dataclass(frozen=True)
class Product(Connection):
    """A connection's matrix and its tiles. Triton keys its cache on the fields, so nothing here is a property."""

    span: int = 0  # pixels along the patch's edge
    margin: int = 0  # of which this many come before the window
    depth: int = 0  # values in a patch
    pitch: int = 0  # values between the matrix's rows: the depth, padded with zeros
    start: int = 0  # where the matrix starts and ends in the buffer that the cell's connections share
    end: int = 0
    output_block: int = 0
    output_blocks: int = 0
    depth_block: int = 0
    depth_blocks: int = 0


@cache
def connections(channels: int, kernel_size: int, inputs: tuple[int, ...]) -> tuple[Connection | None, ...]:
    """A cell's bottom-up, lateral and top-down connections, given their sources' channels, 0 where absent."""
    return tuple(
        Connection(count, channels, kernel_size, side, transposed=side == 1) if count else None
        for count, side in zip(inputs, (2, 2, 1), strict=True)
    )


@cache
def lay_out(
    present: tuple[Connection | None, ...], depth_block: int = 16, channel_block: int = CHANNEL_BLOCK
) -> tuple[Product, ...]:
    """Put the connections' matrices end to end, and cut them into tiles. The layout does not depend on the tiles."""
    products: list[Product] = []
    for connection in filter(None, present):
        radius = connection.kernel_size // 2
        if connection.source_side == 2:
            span, margin = 2 * radius + connection.target_side, radius
        else:
            span, margin = radius + 1, radius // 2
        depth = span * span * connection.inputs
        pitch = 16 * blocks(depth, 16)
        start = products[-1].end if products else 0
        end = start + connection.target_side**2 * connection.outputs * pitch
        if end >= 2**31:
            raise ValueError(
                f"a layer of {connection.outputs} channels and kernel size {connection.kernel_size} packs into "
                f"{end:,} values, and the Triton back end takes under 2**31: use a narrower layer or a smaller kernel"
            )
        wide, deep = block_for(connection.outputs, channel_block), block_for(depth, depth_block)
        tiles = (wide, blocks(connection.outputs, wide), deep, blocks(depth, deep))
        products.append(Product(*astuple(connection) + (span, margin, depth, pitch, start, end) + tiles))  # noqa: RUF005
    return tuple(products)


@triton.constexpr_function
def constant(value: Any) -> Any:
    """Triton 3.6 forgets that a constant's field or item is a constant."""
    return value


@triton.jit
def load_patches(source: tl.tensor, windows: tl.tuple, block: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """One block of each window's patch, as (windows, depth_block), with zeros outside the image."""
    k = (block * P.depth_block + tl.arange(0, P.depth_block))[None, :]
    pixel = k // P.inputs
    down, across = pixel // P.span - P.margin, pixel % P.span - P.margin
    offset, inside = address(windows, down, across, k % P.inputs, P.inputs, P.source_side)
    if P.depth % P.depth_block != 0:
        inside &= k < P.depth
    return tl.load(source + offset, inside, 0.0)


@triton.jit
def columns(block: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The corner and the output channel of each column in a block of the target."""
    column = tl.arange(0, P.target_side * P.target_side * P.output_block)
    return column // P.output_block, block * P.output_block + column % P.output_block


@triton.jit
def address_target(windows: tl.tuple, block: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The offsets and mask of a block of the target, as (windows, corners * output_block)."""
    corner, output = columns(block, P)
    return address(windows, corner[None, :] // 2, corner[None, :] % 2, output[None, :], P.outputs, P.target_side)


@triton.jit
def address_matrix(output_block: tl.tensor, depth_block: tl.tensor, P: tl.constexpr) -> tl.tuple:
    """The offsets and mask of a tile of the matrix, as (corners * output_block, depth_block)."""
    corner, output = columns(output_block, P)
    k = (depth_block * P.depth_block + tl.arange(0, P.depth_block))[None, :]
    offset = P.start + (corner * P.outputs + output)[:, None] * P.pitch + k
    return offset, (output < P.outputs)[:, None] & (k < P.pitch)


@triton.jit
def add_product(
    total: tl.tensor,
    source: tl.tensor,
    matrices: tl.tensor,
    windows: tl.tuple,
    block: tl.tensor,
    P: tl.constexpr,
    PRECISION: tl.constexpr,
) -> tl.tensor:
    """total + patches @ matrix.T, for one block of output channels."""
    for step in range(P.depth_blocks):
        offset, inside = address_matrix(block, step, P)
        matrix = tl.load(matrices + offset, inside, 0.0)
        total = tl.dot(load_patches(source, windows, step, P), tl.trans(matrix), total, input_precision=PRECISION)
    return total
