"""Weights into Winograd's planes, and their gradients back out."""

from typing import NamedTuple

from torch import Tensor

from occfast_kernels.cpu.blt.winograd import (
    PLANES,
    ROW,
    SPAN,
    load_six,
    on_edge,
    planes_to_taps,
    store_six,
    taps_to_planes,
)
from occfast_kernels.cpu.compiling import kernel, piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.threads import count_parts, run_parts, share
from occfast_kernels.cpu.vector import (
    Mask,
    first_lanes,
    load,
    load_strided,
    local_vectors,
    pointer,
    splat,
    store,
    store_strided,
)


class Taps(NamedTuple):
    """A weight tensor, seen as the correlation that takes `inputs` channels to `outputs`. Strides count elements."""

    address: int
    size: int
    inputs: int
    outputs: int
    input_stride: int
    output_stride: int
    y_stride: int
    x_stride: int

    @staticmethod
    def of(weight: Tensor, transposed: bool) -> "Taps":
        """See a float32 weight as `conv2d` does, or as `conv_transpose2d` does: mirrored, with its channels swapped."""
        (first, second, size, _), (first_stride, second_stride, y, x) = weight.shape, weight.stride()
        if transposed:
            last_tap = weight.data_ptr() + 4 * (size - 1) * (y + x)
            return Taps(last_tap, size, first, second, first_stride, second_stride, -y, -x)
        return Taps(weight.data_ptr(), size, second, first, second_stride, first_stride, y, x)


class Matrices(NamedTuple):
    """A matrix for each plane: the address of the first, and the strides of planes and rows in elements."""

    address: int
    plane: int
    row: int


def count_blocks(size: int) -> int:
    """How many 3x3 blocks cover a kernel."""
    return (-(-size // 3)) ** 2


@piece
def block_corner(size: int, block: int) -> tuple[int, int]:
    """The first tap of a 3x3 block. A lone tap sits in the middle of its block, where it fills the fewest planes."""
    y, x = divmod(block, (size + 2) // 3)
    return (-1, -1) if size == 1 else (3 * y, 3 * x)


@piece
def block_shift(size: int, block: int) -> tuple[int, int]:
    """How far from a tile its patch for a block starts."""
    y, x = block_corner(size, block)
    return y - size // 2, x - size // 2


@piece
def fills(size: int, plane: int) -> bool:
    """Whether a kernel of this size can be non-zero in a plane."""
    return size > 1 or not (on_edge(plane, 0) or on_edge(plane, SPAN - 1))


@piece
def _lanes_of_tap(taps: Taps, y: int, x: int, count: int) -> Mask:
    return first_lanes(count if min(y, x) >= 0 and max(y, x) < taps.size else 0)


@routine
def _pack_part(part: int, parts: int, job: tuple[Taps, Matrices, int, bool]) -> None:
    taps, packed, rows, direct = job
    first, last = share(rows, part, parts)
    block_taps, half = local_vectors(), local_vectors()
    for row in range(first, last):
        block, channel = divmod(row, taps.inputs)
        top, left = block_corner(taps.size, block)
        for output in range(0, taps.outputs, LANES):
            source = pointer(taps.address) + (channel * taps.input_stride + output * taps.output_stride)
            target = pointer(packed.address) + (row * packed.row + output)
            taken, stride = (target, packed.plane) if direct else (block_taps, LANES)
            for y in range(3):
                for x in range(3):
                    lanes = _lanes_of_tap(taps, top + y, left + x, taps.outputs - output)
                    at = source + ((top + y) * taps.y_stride + (left + x) * taps.x_stride)
                    store(taken + (y * SPAN + x) * stride, load_strided(at, taps.output_stride, lanes))
            if not direct:
                for x in range(3):
                    store_six(half + x * LANES, ROW, taps_to_planes(block_taps + x * LANES, ROW))
                for y in range(SPAN):
                    store_six(target + y * SPAN * packed.plane, packed.plane, taps_to_planes(half + y * ROW, LANES))


@kernel
def _pack(parts: int, job: tuple[Taps, Matrices, int, bool]) -> None:
    run_parts(_pack_part, parts, job)


def pack_taps(taps: Taps, packed: Matrices, direct: bool = False) -> None:
    """packed[plane][block * inputs + input, output] = G taps G', or the taps themselves for a `direct` convolution."""
    rows = count_blocks(taps.size) * taps.inputs
    _pack(count_parts(rows // 8), (taps, packed, rows, direct))


@routine
def _unpack_part(part: int, parts: int, job: tuple[Taps, Matrices, int, int, int]) -> None:
    taps, sums, copies, copy_stride, blocks = job
    first, last = share(taps.outputs * blocks, part, parts)
    planes, half = local_vectors(), local_vectors()
    for index in range(first, last):
        output, block = divmod(index, blocks)
        top, left = block_corner(taps.size, block)
        for channel in range(0, taps.inputs, LANES):
            source = pointer(sums.address) + (output * sums.row + block * taps.inputs + channel)
            for plane in range(PLANES):
                total = splat(0)
                for copy in range(copies):
                    total += load(source + (copy * copy_stride + plane * sums.plane))
                store(planes + plane * LANES, total)
            for x in range(SPAN):
                planes_to_taps(load_six(planes + x * LANES, ROW), half + x * LANES, ROW)
            target = pointer(taps.address) + (channel * taps.input_stride + output * taps.output_stride)
            for y in range(3):
                planes_to_taps(load_six(half + y * ROW, LANES), planes, LANES)
                for x in range(3):
                    lanes = _lanes_of_tap(taps, top + y, left + x, taps.inputs - channel)
                    at = target + ((top + y) * taps.y_stride + (left + x) * taps.x_stride)
                    store_strided(at, taps.input_stride, load(planes + x * LANES), lanes)


@kernel
def _unpack(parts: int, job: tuple[Taps, Matrices, int, int, int]) -> None:
    run_parts(_unpack_part, parts, job)


def unpack_taps(taps: Taps, sums: Matrices, copies: int, copy_stride: int) -> None:
    """taps = G' sums G, where sums[plane][output, block * inputs + input] is added up over copies, in their order."""
    blocks = count_blocks(taps.size)
    _unpack(count_parts(taps.outputs * blocks * min(copies, 8) // 8), (taps, sums, copies, copy_stride, blocks))
