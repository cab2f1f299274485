"""Winograd's F(4x4, 3x3): a 3x3 convolution gives a tile of 4x4 pixels with 36 products instead of 144.

    tile = A' [(G taps G') * (B' patch B)] A            ' transposes, * is elementwise

The patch is the 6x6 input around the tile. Each of the 36 elements is a *plane*, in which the sum over channels is one
matrix product over many tiles. A larger kernel is a sum of shifted 3x3 *blocks*. A transposed convolution reads a
patch in which only every other row and column exists.

The transforms evaluate polynomials at 0, P, -P, Q, -Q and infinity. Each is written for one axis, on vectors of
channels, and applied down the columns and then along the rows.
"""

from typing import Any, NamedTuple

from occfast_kernels.cpu.blt.tiles import RUN, SIDE, Grid, Maps, Tile, corner, following, offset_of, run_from
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import (
    LOCAL_VECTORS,
    Pointer,
    Vector,
    first_lanes,
    keep_rolled,
    load,
    load_first,
    local_vectors,
    pointer,
    splat,
    store,
    store_first,
    where,
)

SPAN = 6
PLANES = SPAN * SPAN

# These points make less than half the rounding error of the usual 1 and 2.
P, Q = 0.625, 1.5
# The Lagrange denominators at 0, P and Q, which the taps carry.
_AT_0, _AT_P, _AT_Q = 1 / (P * Q) ** 2, 1 / (2 * P**2 * (P**2 - Q**2)), 1 / (2 * Q**2 * (Q**2 - P**2))
_P2, _Q2, _P3, _Q3 = P**2, Q**2, P**3, Q**3

Six = tuple[Vector, Vector, Vector, Vector, Vector, Vector]
ROW = SPAN * LANES
assert SPAN * (RUN * SIDE + 2) <= LOCAL_VECTORS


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
def _store_zeros(at: Pointer) -> None:
    for row in range(SPAN):
        store(at + row * LANES, 0)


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
def _halved_patch_to_planes(a: Vector, b: Vector, c: Vector, odd: int) -> Six:
    """B' d, where d is (a, 0, b, 0, c, 0), or (0, a, 0, b, 0, c) if `odd`."""
    first, second = b - _Q2 * a, c - _Q2 * b
    edge = second - _P2 * first
    if odd:
        at_p, at_q = P * first, Q * (b - _P2 * a)
        return splat(0), at_p, -at_p, at_q, -at_q, edge
    at_q = c - _P2 * b
    return edge, second, second, at_q, at_q, splat(0)


@piece
def _planes_to_tile(m: Six) -> tuple[Vector, Vector, Vector, Vector]:
    """A' m. Only its last value depends on m[5]."""
    even_p, odd_p, even_q, odd_q = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return m[0] + even_p + even_q, P * odd_p + Q * odd_q, _P2 * even_p + _Q2 * even_q, m[5] + _P3 * odd_p + _Q3 * odd_q


@piece
def _tile_to_planes(t: Pointer, stride: int) -> Six:
    """A t, the adjoint of `_planes_to_tile`."""
    t0, t1, t2, t3 = load(t), load(t + stride), load(t + 2 * stride), load(t + 3 * stride)
    even_p, odd_p, even_q, odd_q = t0 + _P2 * t2, t1 + _P2 * t3, t0 + _Q2 * t2, t1 + _Q2 * t3
    return t0, even_p + P * odd_p, even_p - P * odd_p, even_q + Q * odd_q, even_q - Q * odd_q, t3


@piece
def taps_to_planes(g: Pointer, stride: int) -> Six:
    """G g."""
    g0, g1, g2 = load(g), load(g + stride), load(g + 2 * stride)
    even_p, odd_p, even_q, odd_q = g0 + _P2 * g2, P * g1, g0 + _Q2 * g2, Q * g1
    at_p = _AT_P * (even_p + odd_p), _AT_P * (even_p - odd_p)
    at_q = _AT_Q * (even_q + odd_q), _AT_Q * (even_q - odd_q)
    return _AT_0 * g0, at_p[0], at_p[1], at_q[0], at_q[1], g2


@piece
def planes_to_taps(m: Six, at: Pointer, stride: int) -> None:
    """Store G' m, the adjoint of `taps_to_planes`."""
    even_p, even_q = _AT_P * (m[1] + m[2]), _AT_Q * (m[3] + m[4])
    store(at, _AT_0 * m[0] + even_p + even_q)
    store(at + stride, P * _AT_P * (m[1] - m[2]) + Q * _AT_Q * (m[3] - m[4]))
    store(at + 2 * stride, m[5] + _P2 * even_p + _Q2 * even_q)


class Planes(NamedTuple):
    """A [plane][tile, channel] array in scratch memory, with the strides of planes and tiles."""

    first: Pointer
    plane: int
    tile: int


@piece
def _lanes(position: int, size: int, count: int) -> int:
    """How many lanes to read of a row: none if it lies outside."""
    return count if (position >= 0) & (position < size) else 0


@piece
def _read(at: Pointer, count: int, blend: Any) -> Vector:
    if blend is None:
        return load_first(at, count)
    distance, own, other, constant = blend
    return where(
        first_lanes(count), own * load_first(at, count) + (other * load_first(at + distance, count) + constant), 0
    )


@piece
def _blend_of_channels(blend: Any, channel: int, channels: int) -> Any:
    if blend is None:
        return None
    distance, at, count = blend[0], blend[1] + channel, channels - channel
    return distance, load_first(at, count), load_first(at + channels, count), load_first(at + 2 * channels, count)


@routine
def transform_patches(
    planes: Planes, grid: Grid, maps: Maps, tile: Tile, count: int, shift: tuple[int, int], blend: Any
) -> None:
    """Write B' patch B for `count` tiles from `tile` on. A patch starts `shift` from its tile.

    `blend` is None, or (distance, k) to read k[0] * maps[i] + k[1] * maps[i + distance] + k[2], with k (3, channels).
    """
    patch, half, down, done = local_vectors(), local_vectors(), maps.width * maps.channels, 0
    while done < count:
        run, length = run_from(grid, tile, count - done)
        top, left = tile.top + shift[0], tile.left + shift[1]
        for channel in range(0, maps.channels, LANES):
            mix, lanes = _blend_of_channels(blend, channel, maps.channels), maps.channels - channel
            at = pointer(maps.address) + ((tile.image * maps.height + top) * down + left * maps.channels + channel)
            for x in range(length * SIDE + 2):
                keep_rolled()
                if (left + x >= 0) & (left + x < maps.width):
                    for y in range(SPAN):
                        store(patch + y * LANES, _read(at + y * down, _lanes(top + y, maps.height, lanes), mix))
                    store_six(half + x * ROW, LANES, _patch_to_planes(load_six(patch, LANES)))
                else:
                    _store_zeros(half + x * ROW)
                at += maps.channels
            for index in range(length):
                keep_rolled()
                for y in range(SPAN):
                    target = planes.first + (y * SPAN * planes.plane + (done + index) * planes.tile + channel)
                    row = load_six(half + (index * SIDE * ROW + y * LANES), ROW)
                    store_six(target, planes.plane, _patch_to_planes(row))
        done, tile = done + length, following(grid, run)


@routine
def transform_halved_patches(
    planes: Planes, grid: Grid, maps: Maps, tile: Tile, count: int, shift: tuple[int, int], skip_edge: bool
) -> None:
    """`transform_patches` for halved maps, of which a patch holds only 3x3 pixels.

    With `skip_edge`, the planes on edge 0 are left unwritten.
    """
    half, down = local_vectors(), maps.width * maps.channels
    for index in range(count):
        top, left = (tile.top + shift[0] + 1) >> 1, (tile.left + shift[1] + 1) >> 1
        origin = pointer(maps.address) + offset_of(maps, tile.image, 2 * top, 2 * left)
        for channel in range(0, maps.channels, LANES):
            for x in range(3):
                at = origin + (x * maps.channels + channel)
                lanes = _lanes(left + x, maps.width, maps.channels - channel)
                a = load_first(at, _lanes(top, maps.height, lanes))
                b = load_first(at + down, _lanes(top + 1, maps.height, lanes))
                c = load_first(at + 2 * down, _lanes(top + 2, maps.height, lanes))
                store_six(half + x * LANES, ROW, _halved_patch_to_planes(a, b, c, shift[0] & 1))
            for y in range(int(skip_edge), SPAN):
                at, target = half + y * ROW, planes.first + (y * SPAN * planes.plane + index * planes.tile + channel)
                row = _halved_patch_to_planes(load(at), load(at + LANES), load(at + 2 * LANES), shift[1] & 1)
                for x in range(SPAN):
                    if x >= skip_edge:
                        store(target + x * planes.plane, row[x])
        tile = following(grid, tile)


@piece
def _has(maps: Maps, position: int, size: int) -> bool:
    """Whether `maps` has this row or column of a tile."""
    return (position < size) & (position & maps.halved == 0)


@routine
def transform_tiles(planes: Planes, grid: Grid, maps: Maps, tile: Tile, count: int) -> None:
    """Write A tile A' for `count` tiles from `tile` on."""
    column, half, done = local_vectors(), local_vectors(), 0
    while done < count:
        run, length = run_from(grid, tile, count - done)
        for channel in range(0, maps.channels, LANES):
            origin = corner(maps, run) + channel
            for x in range(length * SIDE):
                keep_rolled()
                if _has(maps, x, run.columns):
                    for y in range(SIDE):
                        lanes = maps.channels - channel if _has(maps, y, run.rows) else 0
                        store(column + y * LANES, load_first(origin + offset_of(maps, 0, y, 0), lanes))
                    store_six(half + x * ROW, LANES, _tile_to_planes(column, LANES))
                    origin += maps.channels
                else:
                    _store_zeros(half + x * ROW)
            for index in range(length):
                keep_rolled()
                target = planes.first + ((done + index) * planes.tile + channel)
                for y in range(SPAN):
                    row = _tile_to_planes(half + (index * SIDE * ROW + y * LANES), ROW)
                    store_six(target + y * SPAN * planes.plane, planes.plane, row)
        done, tile = done + length, following(grid, run)


@routine
def restore_tiles(maps: Maps, grid: Grid, tile: Tile, count: int, planes: Planes) -> None:
    """Write those pixels of A' planes A that `maps` has, for `count` tiles from `tile` on."""
    half, done = local_vectors(), 0
    while done < count:
        run, length = run_from(grid, tile, count - done)
        for channel in range(0, maps.channels, LANES):
            lanes, origin = maps.channels - channel, corner(maps, run) + channel
            for index in range(length):
                keep_rolled()
                source = planes.first + ((done + index) * planes.tile + channel)
                for y in range(SPAN):
                    row = _planes_to_tile(load_six(source + y * SPAN * planes.plane, planes.plane))
                    for x in range(SIDE):
                        store(half + ((index * SIDE + x) * ROW + y * LANES), row[x])
            for x in range(0, run.columns, 1 + maps.halved):
                keep_rolled()
                column = _planes_to_tile(load_six(half + x * ROW, LANES))
                for y in range(SIDE):
                    if _has(maps, y, run.rows):
                        store_first(origin + offset_of(maps, 0, y, 0), column[y], lanes)
                origin += maps.channels
        done, tile = done + length, following(grid, run)


@piece
def on_edge(plane: int, edge: int) -> bool:
    """Whether a plane lies in row or column `edge`. Halved maps are zero in all planes of one outer edge."""
    return (plane // SPAN == edge) | (plane % SPAN == edge)


def plane_stride(size: int) -> int:
    """An odd number of cache lines that holds `size` values, so that the planes fall into different cache sets."""
    return (-(-size // 16) | 1) * 16
