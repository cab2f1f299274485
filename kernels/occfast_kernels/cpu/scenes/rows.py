"""Instructions on a row of 32 bytes. A set of the row's pixels is an integer with one bit a pixel, leftmost lowest."""

from typing import Any

from llvmlite import ir
from numba.core import types

from occfast_kernels.cpu.lowering import INT32, instruction

ROW = 32
_BYTES = ir.VectorType(ir.IntType(8), ROW)
_FLAGS = ir.VectorType(ir.IntType(1), ROW)


def _row_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _BYTES.as_pointer())


@instruction(types.int64, types.intp)
def non_zero_pixels(builder: Any, address: Any) -> Any:
    flags = builder.icmp_unsigned("!=", builder.load(_row_at(builder, address), align=1), _BYTES(None))
    return builder.zext(builder.bitcast(flags, INT32), ir.IntType(64))


@instruction(types.void, types.intp)
def clear_row(builder: Any, address: Any) -> None:
    builder.store(_BYTES(None), _row_at(builder, address), align=1)


@instruction(types.void, types.intp, types.intp, types.int64)
def copy_pixels(builder: Any, source: Any, target: Any, pixels: Any) -> None:
    """Copy a set of pixels from one row to another. Both rows are read whole."""
    new, old = (builder.load(_row_at(builder, address), align=1) for address in (source, target))
    flags = builder.bitcast(builder.trunc(pixels, INT32), _FLAGS)
    builder.store(builder.select(flags, new, old), _row_at(builder, target), align=1)


@instruction(types.int64, types.int64)
def count_pixels(builder: Any, pixels: Any) -> Any:
    return builder.ctpop(pixels)
