"""Direct convolution, in the planes of `winograd` but with no transform.

    tile[y, x] = the sum over i and j of patch[y + i, x + j] @ taps[i, j]

Plane SPAN * y + x holds row y and column x of a patch, of a tile or of a 3x3 block of taps. A 3x3 kernel takes four
times Winograd's products. In return every pixel is rounded alike, so equal neighbourhoods give equal results. A 1x1
kernel, whose tap is the middle one of its block, takes no more.
"""

from occfast_kernels.cpu.blt.tiles import Grid, Maps, Tile, corner, following, offset_of
from occfast_kernels.cpu.blt.winograd import SPAN, Planes
from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.vector import keep_rolled, load, load_first, pointer, store, store_first


@piece
def margin_of(size: int) -> int:
    """How many rows and columns at each edge of a block, and of its patch, a kernel of this size leaves unused."""
    return int(size == 1)


@routine
def copy_patches(
    planes: Planes, grid: Grid, maps: Maps, tile: Tile, count: int, shift: tuple[int, int], margin: int
) -> None:
    """Write the patches of `count` tiles from `tile` on, with zeros where `maps` has no pixel."""
    for index in range(count):
        for row in range(margin, SPAN - margin):
            keep_rolled()
            y = tile.top + shift[0] + row
            for column in range(margin, SPAN - margin):
                keep_rolled()
                x = tile.left + shift[1] + column
                present = (y >= 0) & (y < grid.height) & (x >= 0) & (x < grid.width) & ((y | x) & maps.halved == 0)
                source = pointer(maps.address) + offset_of(maps, tile.image, y, x)
                target = planes.first + ((row * SPAN + column) * planes.plane + index * planes.tile)
                for channel in range(0, maps.channels, LANES):
                    keep_rolled()
                    store(target + channel, load_first(source + channel, maps.channels - channel if present else 0))
        tile = following(grid, tile)


@routine
def copy_tiles(maps: Maps, grid: Grid, tile: Tile, count: int, planes: Planes) -> None:
    """Write `count` tiles from `tile` on to `maps`."""
    for index in range(count):
        for y in range(tile.rows):
            keep_rolled()
            for x in range(tile.columns):
                keep_rolled()
                source = planes.first + ((y * SPAN + x) * planes.plane + index * planes.tile)
                target = corner(maps, tile) + offset_of(maps, 0, y, x)
                for channel in range(0, maps.channels, LANES):
                    keep_rolled()
                    store_first(target + channel, load(source + channel), maps.channels - channel)
        tile = following(grid, tile)
