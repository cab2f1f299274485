"""Explicit SIMD: a vector of `LANES` float32 values, a mask over its lanes, and a pointer to float32.

Vectors take `+ - * /` and comparisons, with each other and with scalars. A product and a sum may fuse; NaN and
infinity are kept. Masks take `& | ~`. A pointer takes `+` (in elements) and `[]`. All of it exists only in compiled
code, where each function is called without its `builder` argument.
"""

import operator
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types

from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.host import LANES, NATIVE_LANES, X86
from occfast_kernels.cpu.lowering import (
    FLOATS,
    INT32,
    INTEGERS,
    broadcast,
    call,
    emit_prefetch,
    instruction,
    mask_type,
    pointer_type,
    vector_type,
)

Vector: TypeAlias = Any
Mask: TypeAlias = Any
Pointer: TypeAlias = Any

LOCAL_VECTORS = 108
_SUFFIX = f"v{LANES}f32"


def _define_operators() -> None:
    for name in ("add", "sub", "mul", "truediv"):
        emit = getattr(ir.IRBuilder, "f" + name.removeprefix("true"))
        operators = (getattr(operator, name), getattr(operator, "i" + name))
        instruction(vector_type, vector_type, vector_type, operators=operators)(
            lambda builder, a, b, emit=emit: emit(builder, a, b, flags=["contract"])
        )
    for name, symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
        emit = ir.IRBuilder.fcmp_unordered if name == "ne" else ir.IRBuilder.fcmp_ordered
        instruction(mask_type, vector_type, vector_type, operators=(getattr(operator, name),))(
            lambda builder, a, b, emit=emit, symbol=symbol: emit(builder, symbol, a, b)
        )
    instruction(vector_type, vector_type, operators=(operator.neg,))(ir.IRBuilder.fneg)
    instruction(mask_type, mask_type, mask_type, operators=(operator.and_, operator.iand))(ir.IRBuilder.and_)
    instruction(mask_type, mask_type, mask_type, operators=(operator.or_, operator.ior))(ir.IRBuilder.or_)
    instruction(mask_type, mask_type, operators=(operator.invert,))(ir.IRBuilder.not_)
    instruction(pointer_type, pointer_type, types.intp, operators=(operator.add, operator.iadd))(
        lambda builder, at, offset: builder.gep(at, [offset])
    )


_define_operators()


@instruction(pointer_type, types.intp)
def pointer(builder: Any, address: Any) -> Any:
    """The float32 values at `address`, such as `tensor.data_ptr()` or `array.ctypes.data`."""
    return builder.inttoptr(address, ir.FloatType().as_pointer())


@instruction(types.intp, pointer_type)
def address_of(builder: Any, at: Any) -> Any:
    return builder.ptrtoint(at, ir.IntType(64))


def _do_nothing(builder: Any, *operands: Any) -> None:
    """Emit an empty instruction that LLVM cannot see through."""
    signature = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
    nothing = ir.InlineAsm(signature, "", ",".join("r" * len(operands)), side_effect=True)
    builder.call(nothing, operands, attrs=("convergent", "readnone"))


@instruction(pointer_type)
def local_vectors(builder: Any) -> Any:
    """Room on the stack for `LOCAL_VECTORS` vectors. They live in registers if all loops over them unroll."""
    # LLVM spills vectors across cache lines and pages unless something else makes it align the stack.
    with builder.goto_entry_block():
        _do_nothing(builder, builder.alloca(FLOATS))
        room = builder.alloca(ir.ArrayType(FLOATS, LOCAL_VECTORS))
    return builder.bitcast(room, FLOATS.element.as_pointer())


@instruction(types.void)
def keep_rolled(builder: Any) -> None:
    """Stop LLVM from unrolling the enclosing loop, which slows a loop that runs only a few times."""
    _do_nothing(builder)


@instruction(vector_type, vector_type)
def splat(builder: Any, scalar: Any) -> Any:
    """The scalar in every lane."""
    return scalar


@instruction(mask_type, types.intp)
def first_lanes(builder: Any, count: Any) -> Any:
    """The mask of the first `count` lanes: none if it is negative, all if it exceeds `LANES`."""
    return builder.icmp_signed("<", INTEGERS(list(range(LANES))), broadcast(builder, builder.trunc(count, INT32)))


@instruction(vector_type, pointer_type)
def load(builder: Any, at: Any) -> Any:
    return builder.load(builder.bitcast(at, FLOATS.as_pointer()), align=4)


@instruction(types.void, pointer_type, vector_type)
def store(builder: Any, at: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(at, FLOATS.as_pointer()), align=4)


@instruction(vector_type, pointer_type, mask_type)
def _load_masked(builder: Any, at: Any, mask: Any) -> Any:
    return call(builder, f"llvm.masked.load.{_SUFFIX}.p0", FLOATS, at, INT32(4), mask, FLOATS(None))


@instruction(types.void, pointer_type, vector_type, mask_type)
def _store_masked(builder: Any, at: Any, value: Any, mask: Any) -> None:
    call(builder, f"llvm.masked.store.{_SUFFIX}.p0", ir.VoidType(), value, at, INT32(4), mask)


# Masked loads are as fast as whole ones with AVX, and masked stores with AVX-512. Elsewhere a branch avoids them.
_FAST_MASKED_LOAD, _FAST_MASKED_STORE = X86 and LANES >= 8, X86 and LANES == 16


@piece
def load_first(at: Pointer, count: int) -> Vector:
    """Load the first `count` lanes, and zero for the others, whose memory is not touched."""
    if not _FAST_MASKED_LOAD and count >= LANES:
        return load(at)
    return _load_masked(at, first_lanes(count))


@piece
def store_first(at: Pointer, value: Vector, count: int) -> None:
    """Store the first `count` lanes."""
    if not _FAST_MASKED_STORE and count >= LANES:
        store(at, value)
    else:
        _store_masked(at, value, first_lanes(count))


def _strided(builder: Any, at: Any, stride: Any) -> Any:
    offsets = builder.mul(
        ir.VectorType(stride.type, LANES)([4 * lane for lane in range(LANES)]), broadcast(builder, stride)
    )
    addresses = builder.add(broadcast(builder, builder.ptrtoint(at, stride.type)), offsets)
    return builder.inttoptr(addresses, ir.VectorType(at.type, LANES))


@instruction(vector_type, pointer_type, types.intp, mask_type)
def load_strided(builder: Any, at: Any, stride: Any, mask: Any) -> Any:
    """Load `at[lane * stride]` into the lanes of the mask, and zero into the others. Slow."""
    name = f"llvm.masked.gather.{_SUFFIX}.v{LANES}p0"
    return call(builder, name, FLOATS, _strided(builder, at, stride), INT32(4), mask, FLOATS(None))


@instruction(types.void, pointer_type, types.intp, vector_type, mask_type)
def store_strided(builder: Any, at: Any, stride: Any, value: Any, mask: Any) -> None:
    """Store the lanes of the mask at `at[lane * stride]`. Slow."""
    name = f"llvm.masked.scatter.{_SUFFIX}.v{LANES}p0"
    call(builder, name, ir.VoidType(), value, _strided(builder, at, stride), INT32(4), mask)


@instruction(types.void, pointer_type)
def prefetch(builder: Any, at: Any) -> None:
    """Start to bring a cache line into the second-level cache. Any address is safe."""
    emit_prefetch(builder, at)


@instruction(vector_type, mask_type, vector_type, vector_type)
def where(builder: Any, mask: Any, if_set: Any, otherwise: Any) -> Any:
    return builder.select(mask, if_set, otherwise)


@instruction(vector_type, vector_type, vector_type)
def larger_unsigned(builder: Any, a: Any, b: Any) -> Any:
    """The larger of two values whose sign bits are clear, or NaN if either is."""
    bits = (builder.bitcast(value, INTEGERS) for value in (a, b))
    return builder.bitcast(call(builder, f"llvm.umax.v{LANES}i32", INTEGERS, *bits), FLOATS)


# How far `slide` reaches. Only AVX-512 has the instruction, and only there is every unaligned load a slow one.
SLIDE_REACH = LANES if X86 and LANES == NATIVE_LANES == 16 else 0


@instruction(vector_type, vector_type, vector_type, types.intp)
def slide(builder: Any, low: Any, high: Any, distance: Any) -> Any:
    """The lanes from `distance` on of two vectors side by side, for a distance up to `SLIDE_REACH`."""
    if not SLIDE_REACH:
        return low
    rows = [INTEGERS(list(range(first, first + LANES))) for first in range(LANES + 1)]
    table = cgutils.global_constant(builder, "slides", ir.ArrayType(INTEGERS, len(rows))(rows))
    lanes = builder.load(builder.gep(table, [INT32(0), distance]))
    return call(builder, "llvm.x86.avx512.vpermi2var.ps.512", FLOATS, low, lanes, high)


@instruction(vector_type, vector_type)
def rsqrt(builder: Any, value: Any) -> Any:
    """1 / sqrt(value) for positive values, to about one unit in the last place."""
    flags = ("afn", "arcp", "contract", "reassoc")
    return builder.fdiv(
        FLOATS([1.0] * LANES), call(builder, f"llvm.sqrt.{_SUFFIX}", FLOATS, value, flags=flags), flags=flags
    )
