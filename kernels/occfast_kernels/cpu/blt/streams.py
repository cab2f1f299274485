"""Which memory to fetch into the cache during each matrix product, so that the transforms never wait for it.

Tiles are taken band by band, and a band is one block of memory. So all maps are passed from first to last value, at a
steady number of bytes a tile, give or take a band.
"""

from typing import NamedTuple

from occfast_kernels.cpu.blt.tiles import SIDE, Grid, Maps
from occfast_kernels.cpu.compiling import piece


class Stream(NamedTuple):
    """Where to fetch from while the first tile is worked on, and how many bytes further for each tile."""

    address: int
    pace: float


@piece
def stream_of(maps: Maps, grid: Grid, group: int, read: bool) -> Stream:
    """The part of `maps` that the next group of tiles will read, or that this group will write."""
    band, bands = (grid.width + SIDE - 1) // SIDE, (grid.height + SIDE - 1) // SIDE
    lead = band if group % band else 0
    if read:
        lead += group + (band + SIDE - 1) // SIDE  # A patch reaches a row into the next band.
    pace = 4 * maps.height * maps.width * maps.channels / (band * bands)
    return Stream(maps.address + int(pace * lead), pace)


@piece
def in_turn(streams: tuple[Stream, ...], first: float, count: float, product: int, products: int) -> tuple[int, float]:
    """The address and number of bytes to fetch in one of some products, which cover `count` tiles of each stream."""
    turns = products // len(streams)
    stream, size = streams[product // turns], count / turns
    return stream.address + int(stream.pace * (first + size * (product % turns))), stream.pace * size
