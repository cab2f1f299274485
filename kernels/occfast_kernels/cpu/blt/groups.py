"""How a convolution's tiles are split over threads, and into groups that stay in cache."""

import os

from occfast_kernels.cpu.blt.product import ROWS
from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.threads import count_parts, share


def plan_groups(tiles: int, per_tile: int, weights: int) -> tuple[int, int]:
    """The number of parts, and of tiles in a group, given one plane's values for each tile and for the weights."""
    return count_parts(-(-tiles // ROWS)), int(os.environ.get("G", 16))


@piece
def share_tiles(tiles: int, part: int, parts: int) -> tuple[int, int]:
    """The range of tiles that one part owns, in whole register tiles."""
    first, last = share((tiles + ROWS - 1) // ROWS, part, parts)
    return first * ROWS, min(last * ROWS, tiles)
