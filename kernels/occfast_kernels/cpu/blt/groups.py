"""How a convolution's tiles are split over threads, and into groups that stay in cache."""

from occfast_kernels.cpu.blt.product import ROWS
from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.threads import count_parts, share


def count_group_parts(tiles: int) -> int:
    return count_parts(-(-tiles // ROWS))


def group_size(values: int) -> int:
    """How many tiles to take at once, if each has this many values in a plane.

    Tuned for 16 to 128 maps and a second-level cache of 1 MB. Fewer tiles read the weights too often.
    """
    return 32 if values <= 64 else 16


@piece
def share_tiles(tiles: int, part: int, parts: int) -> tuple[int, int]:
    """The range of tiles that one part owns, in whole register tiles."""
    first, last = share((tiles + ROWS - 1) // ROWS, part, parts)
    return first * ROWS, min(last * ROWS, tiles)
