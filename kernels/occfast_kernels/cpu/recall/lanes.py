"""The vector instructions that only recall needs."""

from typing import Any

from llvmlite import ir
from numba.core import types

from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.lowering import FLOATS, INTEGERS, call, instruction, mask_type, vector_type
from occfast_kernels.cpu.vector import Vector

# A float32 sum with this keeps the other term in its low bits, rounded to an integer and biased as an exponent is.
_TO_EXPONENT = 1.5 * 2**23 + 127


@instruction(vector_type, vector_type)
def magnitude(builder: Any, value: Any) -> Any:
    return call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, value)


@instruction(vector_type, vector_type, vector_type)
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@instruction(vector_type, vector_type, vector_type)
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@instruction(types.intp, mask_type)
def count_lanes(builder: Any, mask: Any) -> Any:
    bits = builder.zext(builder.bitcast(mask, ir.IntType(LANES)), ir.IntType(64))
    return builder.ctpop(bits)


def _reduce_bits(builder: Any, name: str, value: Any) -> Any:
    """Floats that are not negative sort as their bits do, and integers are reduced without a detour for NaN."""
    bits = call(builder, f"llvm.vector.reduce.{name}.v{LANES}i32", ir.IntType(32), builder.bitcast(value, INTEGERS))
    return builder.bitcast(bits, ir.FloatType())


@instruction(types.float32, vector_type)
def least_magnitude(builder: Any, magnitudes: Any) -> Any:
    return _reduce_bits(builder, "smin", magnitudes)


@instruction(types.float32, vector_type)
def greatest_magnitude(builder: Any, magnitudes: Any) -> Any:
    return _reduce_bits(builder, "smax", magnitudes)


@instruction(vector_type, vector_type, vector_type)
def add_neighbours(builder: Any, a: Any, b: Any) -> Any:
    """a[0] + a[1], a[2] + a[3], and so on through `a` and then `b`."""
    even, odd = (builder.shuffle_vector(a, b, INTEGERS(list(range(first, 2 * LANES, 2)))) for first in (0, 1))
    return builder.fadd(even, odd)


@instruction(vector_type, vector_type)
def _low_bits_as_exponent(builder: Any, value: Any) -> Any:
    return builder.bitcast(builder.shl(builder.bitcast(value, INTEGERS), INTEGERS([23] * LANES)), FLOATS)


@piece
def halvings(x: Vector) -> Vector:
    """2**-x for x of zero or more, to float32's precision, in half the instructions of `exp`. Zero from 127 on."""
    x = smaller(x, 127)
    rounded = _TO_EXPONENT - x
    r = (_TO_EXPONENT - rounded) - x
    # The polynomial with the least relative error on [-1/2, 1/2].
    series = 1 + r * (0.693146978 + r * (0.24022242 + r * (0.0555073376 + r * (0.00967151802 + r * 0.00132647426))))
    return series * _low_bits_as_exponent(rounded)
