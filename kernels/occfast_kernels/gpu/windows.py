"""Finding pixels. A tile's rows are 2x2 pooling windows, numbered in the order of the pooled map's pixels.

A window's four pixels are its corners, numbered 0 to 3 in row order. On an odd side, some lie outside the image.
"""

import triton
import triton.language as tl

# `count` is the batch's number of windows. Sizes are run-time values unless `maps.measure` says otherwise, so that a
# new batch or image size compiles nothing.
sized_kernel = triton.jit(do_not_specialize=["count", "height", "width", "keep_state"])


@triton.jit
def locate_rows(tile: tl.tensor, rows: tl.tensor, size: tl.tuple, WINDOWS: tl.constexpr) -> tl.tuple:
    """The image, row and column of some of a tile's windows, as columns, followed by the height and width."""
    count, height, width = size
    # Triton passes a count from 2**31 on in 64 bits. Below that, 32-bit division is several times quicker.
    number: tl.constexpr = tl.uint64 if count.dtype.primitive_bitwidth == 64 else tl.uint32
    window = (tl.cast(tile, number) * WINDOWS + rows.to(number))[:, None]
    down, across = tl.cast((height + 1) // 2, number), tl.cast((width + 1) // 2, number)
    # Past the batch's end, a row far above the image fails the test that every access makes anyway.
    row = tl.where(window < count.to(number), (window // across % down).to(tl.int32), -(2**28))
    return window // across // down, row, (window % across).to(tl.int32), height, width


@triton.jit
def locate(tile: tl.tensor, size: tl.tuple, WINDOWS: tl.constexpr) -> tl.tuple:
    return locate_rows(tile, tl.arange(0, WINDOWS), size, WINDOWS)


@triton.jit
def from_the_end() -> tl.tensor:
    """The program's number, counted backwards: the end of what the last kernel wrote is still in the cache."""
    return tl.num_programs(0) - 1 - tl.program_id(0)


@triton.jit
def count_tiles(count: tl.tensor, WINDOWS: tl.constexpr) -> tl.tensor:
    return ((count - 1) // WINDOWS + 1).to(tl.int32)


@triton.jit
def address(
    windows: tl.tuple,
    down: tl.tensor,
    across: tl.tensor,
    channel: tl.tensor,
    CHANNELS: tl.constexpr,
    SIDE: tl.constexpr,
) -> tl.tuple:
    """The offset of `channel` in the pixel `down` and `across` from each window's first, and whether it exists.

    The map has SIDE x SIDE pixels a window: 2 for the cell's own size, 1 for the pooled size.
    """
    image, row, column, height, width = windows
    rows = (height * SIDE + 1) // 2
    columns = (width * SIDE + 1) // 2
    first = (image.to(tl.int64) * rows + row * SIDE) * columns + column * SIDE
    offset = first * CHANNELS + ((tl.cast(down, tl.int64) * columns + across) * CHANNELS + channel)
    # As an unsigned number, a negative coordinate is too large.
    inside = ((row * SIDE + down).to(tl.uint32) < rows) & ((column * SIDE + across).to(tl.uint32) < columns)
    return offset, inside & (tl.cast(channel, tl.uint32) < CHANNELS)


@triton.jit
def has_corner(windows: tl.tuple, corner: tl.tensor) -> tl.tensor:
    """False where an odd side cuts the corner off. With even sides that are compiled in, this costs nothing."""
    _, row, column, height, width = windows
    in_rows = (2 * row + corner // 2 < height) | (height % 2 == 0)
    return in_rows & ((2 * column + corner % 2 < width) | (width % 2 == 0))


@triton.jit
def zeros(windows: tl.tuple, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.zeros((windows[0].shape[0], COLUMNS), tl.float32)


@triton.jit
def split_corners(tile: tl.tensor) -> tl.tuple:
    """Split (windows, 4 * channels) into the four corners. In a tensor core's layout, no value changes thread."""
    left, right = tl.split(tl.permute(tl.reshape(tile, (tile.shape[0], 2, 2, tile.shape[1] // 4)), (0, 3, 1, 2)))
    top_left, bottom_left = tl.split(left)
    top_right, bottom_right = tl.split(right)
    return top_left, top_right, bottom_left, bottom_right
