"""The matrix product at the heart of every convolution, tiled into vector registers."""

from typing import Any

from numba.core import cgutils, types

from occfast_kernels.cpu.compiling import routine
from occfast_kernels.cpu.host import LANES, REGISTERS
from occfast_kernels.cpu.lowering import FLOATS, broadcast, emit_prefetch, instruction, pointer_type
from occfast_kernels.cpu.vector import Pointer

# A register tile has up to three vectors in each row, and leaves a quarter of the registers for the operands.
ROWS = REGISTERS // 4

_LONGEST_SUM = 128  # Longer sums are taken in pieces, which round less and keep `b` in the first-level cache.
_LINE = 64
Matrix = tuple[Pointer, int]  # The first value, and the stride of the rows.
_MATRIX = (pointer_type, types.intp)


def _register_tile(vectors: int) -> Any:
    """Define the instruction that computes `ROWS` rows and `vectors` vectors of `multiply`."""

    def emit(builder: Any, *arguments: Any) -> None:
        out, out_row, a, a_row, a_step, b, b_row, depth, add, ahead, pace = arguments
        index = depth.type

        def vector_at(matrix: Any, row: Any, stride: Any, vector: int) -> Any:
            offset = builder.add(builder.mul(row, stride), index(vector * LANES))
            return builder.bitcast(builder.gep(matrix, [offset]), FLOATS.as_pointer())

        places = [(row, vector) for row in range(ROWS) for vector in range(vectors)]
        sums = {place: cgutils.alloca_once_value(builder, FLOATS(None)) for place in places}
        rows_of_a = [builder.gep(a, [builder.mul(index(row), a_row)]) for row in range(ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            emit_prefetch(builder, builder.inttoptr(builder.add(ahead, builder.mul(loop.index, pace)), a.type))
            right = [builder.load(vector_at(b, loop.index, b_row, vector), align=4) for vector in range(vectors)]
            for row in range(ROWS):
                left = broadcast(builder, builder.load(builder.gep(rows_of_a[row], [builder.mul(loop.index, a_step)])))
                for vector in range(vectors):
                    term, total = builder.fmul(left, right[vector], flags=["contract"]), sums[row, vector]
                    builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        targets = {(row, vector): vector_at(out, index(row), out_row, vector) for row, vector in places}
        with builder.if_then(add):
            for place in places:
                builder.store(
                    builder.fadd(builder.load(sums[place]), builder.load(targets[place], align=4)), sums[place]
                )
        for place in places:
            builder.store(builder.load(sums[place]), targets[place], align=4)

    return instruction(
        types.void, *_MATRIX, *_MATRIX, types.intp, *_MATRIX, types.intp, types.boolean, types.intp, types.intp
    )(emit)


_one_wide, _two_wide, _three_wide = (_register_tile(vectors) for vectors in (1, 2, 3))


def whole_rows(count: int) -> int:
    """Round a number of rows up to whole register tiles."""
    return -(-count // ROWS) * ROWS


@routine
def multiply(
    out: Matrix, a: Matrix, a_step: int, b: Matrix, shape: tuple[int, int, int], add: bool, fetch: tuple[int, float]
) -> None:
    """out[i, j] = the sum over k of a[i, k * a_step] * b[k, j], plus the old out[i, j] if `add`.

    `shape` counts i, j and k. Rows are rounded up to `ROWS` and columns to `LANES`: the buffers must have that room,
    and what they hold there reaches only the same room in `out`. Meanwhile the bytes that `fetch` gives by address and
    number are brought into the cache, evenly, because fetches in bursts overflow the processor's queue.
    """
    rows, columns, depth = shape
    tiles = (rows + ROWS - 1) // ROWS * ((columns + 3 * LANES - 1) // (3 * LANES))
    column, ahead, pace = 0, fetch[0], min(int(fetch[1] / max(tiles * depth, 1)) + 1, _LINE)
    while column < columns:
        remaining = (columns - column + LANES - 1) // LANES
        vectors = 2 if remaining == 4 else min(remaining, 3)
        for start in range(0, max(depth, 1), _LONGEST_SUM):
            steps, right, onto = min(depth - start, _LONGEST_SUM), b[0] + (start * b[1] + column), add or start > 0
            for row in range(0, rows, ROWS):
                target, left = out[0] + (row * out[1] + column), a[0] + (row * a[1] + start * a_step)
                if vectors == 3:
                    _three_wide(target, out[1], left, a[1], a_step, right, b[1], steps, onto, ahead, pace)
                elif vectors == 2:
                    _two_wide(target, out[1], left, a[1], a_step, right, b[1], steps, onto, ahead, pace)
                else:
                    _one_wide(target, out[1], left, a[1], a_step, right, b[1], steps, onto, ahead, pace)
                ahead += pace * steps
        column += vectors * LANES
