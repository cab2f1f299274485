"""Fetching maps into the cache ahead of their use, so that memory works while the processor multiplies.

Tiles are taken band by band, and a band is one block of memory. So all maps are passed from first to last value, at a
steady number of cache lines a tile, give or take a band.
"""

from typing import NamedTuple

from occfast_kernels.cpu.blt.tiles import SIDE, Grid, Maps
from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.vector import keep_rolled, pointer, prefetch

_LINE = 16  # Values.


class Stream(NamedTuple):
    """Where to fetch from while the first tile is worked on, and how many cache lines further for each tile."""

    address: int
    lines: float

    @staticmethod
    def of(maps: Maps, grid: Grid, lead: int) -> "Stream":
        """The part of `maps` that is needed `lead` tiles later."""
        lines = maps.height * maps.width * maps.channels / (_LINE * -(-grid.height // SIDE) * -(-grid.width // SIDE))
        return Stream(maps.address + int(4 * _LINE * lines * lead), lines)


def of_groups(grid: Grid, group: int, read: tuple[Maps, ...], written: tuple[Maps, ...]) -> tuple[Stream, ...]:
    """What to fetch while a group is multiplied: the maps that it will write, and those that the next one reads."""
    band = -(-grid.width // SIDE)
    slack = band if group % band else 0
    ahead = group + slack + -(-band // SIDE)  # A patch reaches a row into the next band.
    return (*(Stream.of(maps, grid, ahead) for maps in read), *(Stream.of(maps, grid, slack) for maps in written))


@piece
def fetch_all(streams: tuple[Stream, ...], first: float, last: float) -> None:
    """Fetch what belongs to the work from tile `first` to tile `last`."""
    for stream in streams:
        for line in range(int(first * stream.lines), int(last * stream.lines)):
            keep_rolled()
            prefetch(pointer(stream.address) + line * _LINE)
