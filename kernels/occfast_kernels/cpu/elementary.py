"""exp and log on vectors, to about float32's precision."""

import math
from typing import Any

from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.lowering import FLOATS, INTEGERS, instruction, vector_type
from occfast_kernels.cpu.vector import Vector, where

_LN2 = math.log(2)
_LN2_HIGH = 45426 / 65536  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = _LN2 - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # A float32 sum with this keeps the other term, rounded to an integer, in its low bits.
_SQRT_HALF_BITS = 0x3F3504F3


def _integers(value: int) -> Any:
    return INTEGERS([value] * LANES)


@instruction(vector_type, vector_type)
def _two_to_the_low_bits(builder: Any, rounded: Any) -> Any:
    biased = builder.add(builder.bitcast(rounded, INTEGERS), _integers(127))
    return builder.bitcast(builder.shl(biased, _integers(23)), FLOATS)


@instruction(vector_type, vector_type)
def _nearest_exponent(builder: Any, value: Any) -> Any:
    """The n for which value / 2**n lies between sqrt(1/2) and sqrt(2)."""
    shifted = builder.sub(builder.bitcast(value, INTEGERS), _integers(_SQRT_HALF_BITS))
    return builder.sitofp(builder.ashr(shifted, _integers(23)), FLOATS)


@piece
def exp(x: Vector) -> Vector:
    """e**x for x up to 88. Zero below -87, where the result would be denormal."""
    rounded = x * (1 / _LN2) + _ROUNDER
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))))))
    return where(x < -87, 0, series * _two_to_the_low_bits(rounded))


@piece
def log(x: Vector) -> Vector:
    """The natural logarithm, for x between 1e-37 and 1e37."""
    n = _nearest_exponent(x)
    mantissa = x * _two_to_the_low_bits(_ROUNDER - n)
    s = (mantissa - 1) / (mantissa + 1)
    t = s * s
    return n * _LN2 + s * (2 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7 + t * (2 / 9)))))
