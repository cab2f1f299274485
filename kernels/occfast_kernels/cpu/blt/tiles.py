"""The geometry that all kernels share: channels-last maps, cut into tiles of 4x4 pixels."""

from typing import NamedTuple

from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import Pointer, pointer

SIDE = 4
RUN = 4  # The most tiles in a run: neighbours in a band, which share their bookkeeping and their halo.


class Grid(NamedTuple):
    """The size of a layer, and its number of tiles in the whole batch."""

    height: int
    width: int
    tiles: int


class Maps(NamedTuple):
    """A dense (N, height, width, channels) array, laid over a grid. The address is 0 where it is absent.

    With `halved` 1 it has half the grid's size, rounded up, and its pixels sit on the grid's even rows and columns.
    """

    address: int
    height: int
    width: int
    channels: int
    halved: int


class Tile(NamedTuple):
    """The place of a tile or of a run on the grid, and how many of its rows and columns lie inside."""

    image: int
    top: int
    left: int
    rows: int
    columns: int


def count_tiles(images: int, height: int, width: int) -> int:
    return images * -(-height // SIDE) * -(-width // SIDE)


def whole_vectors(count: int) -> int:
    """Round a number of values up to whole vectors."""
    return -(-count // LANES) * LANES


@piece
def locate(grid: Grid, index: int) -> Tile:
    across, down = (grid.width + SIDE - 1) // SIDE, (grid.height + SIDE - 1) // SIDE
    band, column = divmod(index, across)
    image, row = divmod(band, down)
    top, left = row * SIDE, column * SIDE
    return Tile(image, top, left, min(SIDE, grid.height - top), min(SIDE, grid.width - left))


@piece
def following(grid: Grid, tile: Tile) -> Tile:
    """The tile after a tile or a run, found without a division."""
    image, top, left = tile.image, tile.top, tile.left + tile.columns
    if left >= grid.width:
        top, left = top + SIDE, 0
        if top >= grid.height:
            image, top = image + 1, 0
    return Tile(image, top, left, min(SIDE, grid.height - top), min(SIDE, grid.width - left))


@piece
def run_from(grid: Grid, tile: Tile, most: int) -> tuple[Tile, int]:
    """The longest run of at most `most` tiles that starts with `tile`, and their number."""
    columns = min(grid.width - tile.left, SIDE * min(most, RUN))
    return Tile(tile.image, tile.top, tile.left, tile.rows, columns), (columns + SIDE - 1) >> 2


@piece
def offset_of(maps: Maps, image: int, y: int, x: int) -> int:
    """Where the grid's pixel (y, x) starts in `maps`."""
    return ((image * maps.height + (y >> maps.halved)) * maps.width + (x >> maps.halved)) * maps.channels


@piece
def corner(maps: Maps, tile: Tile) -> Pointer:
    """A tile's first pixel."""
    return pointer(maps.address) + offset_of(maps, tile.image, tile.top, tile.left)
