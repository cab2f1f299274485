"""Teaches Numba three types (vector, mask, pointer) and how to define an instruction on them."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import CPointer
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, lower_cast, models, register_model

from occfast_kernels.cpu.host import LANES

INT32 = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(INT32, LANES)
BITS = ir.VectorType(ir.IntType(1), LANES)


class _LanesType(types.Type):
    pass


class _PointerType(CPointer):
    """A subclass, so that pointer arithmetic does not leak into other users of Numba."""


vector_type = _LanesType("occfast.Vector")
mask_type = _LanesType("occfast.Mask")
pointer_type = _PointerType(types.float32)
pointer_type.name = "occfast.Pointer"
register_model(_PointerType)(models.PointerModel)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS if numba_type == vector_type else BITS)


def broadcast(builder: Any, scalar: Any) -> Any:
    """Emit a vector with the LLVM value `scalar` in every lane."""
    first = builder.insert_element(ir.VectorType(scalar.type, LANES)(ir.Undefined), scalar, INT32(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


@lower_cast(types.Number, vector_type)
def _scalar_to_vector(context: Any, builder: Any, source: Any, target: Any, value: Any) -> Any:
    return broadcast(builder, context.cast(builder, value, source, types.float32))


def call(builder: Any, name: str, result: Any, *arguments: Any, flags: tuple[str, ...] = ()) -> Any:
    """Emit a call to an LLVM intrinsic or a C function."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, fastmath=flags)


def emit_prefetch(builder: Any, at: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), at, INT32(0), INT32(2), INT32(1))


def instruction(result: Any, *parameters: Any, operators: tuple[Any, ...] = ()) -> Callable[[Callable[..., Any]], Any]:
    """Make `emit(builder, *llvm_values)` a function of compiled code, or the meaning of some operators.

    A scalar given for a vector is broadcast. Unlike `numba.extending.overload`, this compiles nothing of its own,
    which keeps the first call of a kernel short.
    """

    def define(emit: Callable[..., Any]) -> Any:
        for function in operators or (emit,):

            class Template(AbstractTemplate):
                key = function

                def generic(self, given: tuple[Any, ...], keywords: Any) -> Any:
                    fits = len(given) == len(parameters) and all(map(_accepts, parameters, given))
                    ours = not operators or any(isinstance(one, _LanesType | _PointerType) for one in given)
                    return result(*parameters) if fits and ours else None

            infer_global(function, types.Function(Template))

            @lower_builtin(function, *parameters)
            def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                value = emit(builder, *values)
                return context.get_dummy_value() if result == types.void else value

        return emit

    return define


def _accepts(parameter: Any, given: Any) -> bool:
    if isinstance(parameter, types.Integer):
        return isinstance(given, types.Integer)
    takes_scalars = parameter == vector_type or isinstance(parameter, types.Float)
    return bool(given == parameter) or (takes_scalars and isinstance(given, types.Number))
