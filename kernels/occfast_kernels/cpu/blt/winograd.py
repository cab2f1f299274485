"""Winograd's F(4x4, 3x3): a 3x3 convolution gives a tile of 4x4 pixels with 36 products instead of 144.

    tile = A' [(G taps G') * (B' patch B)] A            ' transposes, * is elementwise

The patch is the 6x6 input around the tile. Each of the 36 elements is a *plane*, in which the sum over channels is one
matrix product over many tiles. A larger kernel is a sum of shifted 3x3 *blocks*. A transposed convolution reads a
patch in which only every other row and column exists.

The transforms evaluate polynomials at 0, P, -P, Q, -Q and infinity. Each is written for one axis, on vectors of
channels, and applied down the columns and then along the rows.
"""

from typing import Any

from numba.core import cgutils

from occfast_kernels.cpu.blt.tiles import SIDE, Grid, Maps, Tile, offset_of
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.lowering import FLOATS, instruction, pointer_type
from occfast_kernels.cpu.vector import Pointer, Vector, first_lanes, load, load_first, pointer, splat, store, where

SPAN = 6
PLANES = SPAN * SPAN

# These points make less than half the rounding error of the usual 1 and 2.
P, Q = 0.625, 1.5
# The Lagrange denominators at 0, P and Q, which the taps carry.
_AT_0, _AT_P, _AT_Q = 1 / (P * Q) ** 2, 1 / (2 * P**2 * (P**2 - Q**2)), 1 / (2 * Q**2 * (Q**2 - P**2))
_P2, _Q2, _P3, _Q3 = P**2, Q**2, P**3, Q**3

Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]
ROW = SPAN * LANES


@instruction(pointer_type)
def between_axes(builder: Any) -> Any:
    """Room on the stack for 6x6 vectors, `ROW` values to a row."""
    return builder.bitcast(cgutils.alloca_once(builder, FLOATS, PLANES), FLOATS.element.as_pointer())


@piece
def load_six(at: Pointer, stride: int) -> Six:
    far = at + 3 * stride
    return load(at), load(at + stride), load(at + 2 * stride), load(far), load(far + stride), load(far + 2 * stride)


@piece
def store_six(at: Pointer, stride: int, values: Six) -> None:
    store(at, values[0])
    store(at + stride, values[1])
    store(at + 2 * stride, values[2])
    store(at + 3 * stride, values[3])
    store(at + 4 * stride, values[4])
    store(at + 5 * stride, values[5])


@piece
def _patch_to_planes(d: Six) -> Six:
    """B' d."""
    even_p, odd_p = d[4] - _Q2 * d[2], d[3] - _Q2 * d[1]
    even_q, odd_q = d[4] - _P2 * d[2], d[3] - _P2 * d[1]
    return (
        even_p - _P2 * (d[2] - _Q2 * d[0]),
        even_p + P * odd_p,
        even_p - P * odd_p,
        even_q + Q * odd_q,
        even_q - Q * odd_q,
        d[5] - _Q2 * d[3] - _P2 * odd_p,
    )


@piece
def _planes_to_tile(m: Six, at: Pointer, stride: int) -> None:
    """Store A' m. Only its last value depends on m[5]."""
    even_p, odd_p, even_q, odd_q = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    store(at, m[0] + even_p + even_q)
    store(at + stride, P * odd_p + Q * odd_q)
    store(at + 2 * stride, _P2 * even_p + _Q2 * even_q)
    store(at + 3 * stride, m[5] + _P3 * odd_p + _Q3 * odd_q)


@piece
def _tile_to_planes(t0: Vector, t1: Vector, t2: Vector, t3: Vector) -> Six:
    """A t, the adjoint of `_planes_to_tile`."""
    even_p, odd_p, even_q, odd_q = t0 + _P2 * t2, t1 + _P2 * t3, t0 + _Q2 * t2, t1 + _Q2 * t3
    return t0, even_p + P * odd_p, even_p - P * odd_p, even_q + Q * odd_q, even_q - Q * odd_q, t3


@piece
def taps_to_planes(g0: Vector, g1: Vector, g2: Vector) -> Six:
    """G g."""
    even_p, odd_p, even_q, odd_q = g0 + _P2 * g2, P * g1, g0 + _Q2 * g2, Q * g1
    at_p, at_q = (
        (_AT_P * (even_p + odd_p), _AT_P * (even_p - odd_p)),
        (_AT_Q * (even_q + odd_q), _AT_Q * (even_q - odd_q)),
    )
    return _AT_0 * g0, at_p[0], at_p[1], at_q[0], at_q[1], g2


@piece
def planes_to_taps(m: Six, at: Pointer, stride: int) -> None:
    """Store G' m, the adjoint of `taps_to_planes`."""
    even_p, even_q = _AT_P * (m[1] + m[2]), _AT_Q * (m[3] + m[4])
    store(at, _AT_0 * m[0] + even_p + even_q)
    store(at + stride, P * _AT_P * (m[1] - m[2]) + Q * _AT_Q * (m[3] - m[4]))
    store(at + 2 * stride, m[5] + _P2 * even_p + _Q2 * even_q)


@piece
def _has(maps: Maps, position: int, size: int) -> bool:
    """Whether `maps` has this row or column of the grid."""
    return (position >= 0) & (position < size) & (position & maps.halved == 0)


@piece
def _row(grid: Grid, maps: Maps, y: int, count: int) -> tuple[int, int]:
    """Where a row starts in its image, and how many lanes of it to read: none of a row that does not exist."""
    return (offset_of(maps, 0, y, 0), count) if _has(maps, y, grid.height) else (0, 0)


@piece
def _read(at: Pointer, row: tuple[int, int], blend: Any) -> Vector:
    offset, count = row
    if blend is None:
        return load_first(at + offset, count)
    distance, own, other, constant = blend
    blended = own * load_first(at + offset, count) + (other * load_first(at + (offset + distance), count) + constant)
    return where(first_lanes(count), blended, 0)


@piece
def transform_patch(
    planes: Pointer, plane: int, grid: Grid, maps: Maps, tile: Tile, shift: tuple[int, int], channel: int, blend: Any
) -> None:
    """Write B' patch B for one vector of channels, `plane` values apart. The patch starts `shift` from the tile.

    `blend` is None, or (distance, own, other, constant) to read own * maps[i] + other * maps[i + distance] + constant.
    """
    top, left, count = tile.top + shift[0], tile.left + shift[1], maps.channels - channel
    r0, r1, r2 = _row(grid, maps, top, count), _row(grid, maps, top + 1, count), _row(grid, maps, top + 2, count)
    r3, r4, r5 = _row(grid, maps, top + 3, count), _row(grid, maps, top + 4, count), _row(grid, maps, top + 5, count)
    half, zero = between_axes(), splat(0)
    for x in range(SPAN):
        column = (zero, zero, zero, zero, zero, zero)
        if _has(maps, left + x, grid.width):
            at = pointer(maps.address) + (offset_of(maps, tile.image, 0, left + x) + channel)
            upper = _read(at, r0, blend), _read(at, r1, blend), _read(at, r2, blend)
            column = _patch_to_planes(upper + (_read(at, r3, blend), _read(at, r4, blend), _read(at, r5, blend)))  # noqa: RUF005
        store_six(half + x * LANES, ROW, column)
    for y in range(SPAN):
        store_six(planes + y * SPAN * plane, plane, _patch_to_planes(load_six(half + y * ROW, LANES)))


@routine
def transform_tile(planes: Pointer, plane: int, grid: Grid, maps: Maps, tile: Tile) -> None:
    """Write A tile A' for all channels, `plane` values apart."""
    half, zero = between_axes(), splat(0)
    for channel in range(0, maps.channels, LANES):
        top, count = tile.top, maps.channels - channel
        r0, r1 = _row(grid, maps, top, count), _row(grid, maps, top + 1, count)
        r2, r3 = _row(grid, maps, top + 2, count), _row(grid, maps, top + 3, count)
        for x in range(SIDE):
            column = (zero, zero, zero, zero, zero, zero)
            if _has(maps, x, tile.columns):
                at = pointer(maps.address) + (offset_of(maps, tile.image, 0, tile.left + x) + channel)
                column = _tile_to_planes(
                    _read(at, r0, None), _read(at, r1, None), _read(at, r2, None), _read(at, r3, None)
                )
            store_six(half + x * LANES, ROW, column)
        for y in range(SPAN):
            at = half + y * ROW
            row = _tile_to_planes(load(at), load(at + LANES), load(at + 2 * LANES), load(at + 3 * LANES))
            store_six(planes + (y * SPAN * plane + channel), plane, row)


@routine
def restore_tile(pixels: Pointer, stride: int, planes: Pointer, plane: int, channels: int) -> None:
    """Write the 16 pixels of A' planes A, `stride` values apart."""
    half = between_axes()
    for channel in range(0, channels, LANES):
        for x in range(SPAN):
            _planes_to_tile(load_six(planes + (x * plane + channel), SPAN * plane), half + x * LANES, ROW)
        for y in range(SIDE):
            _planes_to_tile(load_six(half + y * ROW, LANES), pixels + (y * SIDE * stride + channel), stride)


@piece
def on_edge(plane: int, edge: int) -> bool:
    """Whether a plane lies in row or column `edge`. Halved maps are zero in all planes of one outer edge."""
    return (plane // SPAN == edge) | (plane % SPAN == edge)


def plane_stride(size: int) -> int:
    """An odd number of cache lines that holds `size` values, so that the planes fall into different cache sets."""
    return (-(-size // 16) | 1) * 16
