"""Runs the parts of a kernel side by side, on PyTorch's own threads.

A second pool would lose a core to PyTorch's workers, which spin for milliseconds after each parallel operation.
Borrowing them costs about a microsecond, follows `torch.set_num_threads`, and is safe for concurrent callers.

    @routine
    def _scale_part(part, parts, job):
        first, last = share(job.count, part, parts)
        ...

    @kernel
    def scale(parts, job):
        run_parts(_scale_part, parts, job)

    scale(count_parts(job.count), job)
"""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import llvmlite.binding
import torch
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.host import X86
from occfast_kernels.cpu.lowering import INT32, call

_INT64 = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
_DENORMALS_AS_ZERO = 0x8040

# `torch_parallel_for` belongs to PyTorch's stable C interface.
_library = ctypes.CDLL(str(next((Path(torch.__file__).parent / "lib").glob("*torch_cpu.[sd][oly]*"))))
_parallel_for = ctypes.cast(_library.torch_parallel_for, ctypes.c_void_p).value
llvmlite.binding.add_symbol("occfast_parallel_for", _parallel_for)

_forked = False


def _note_fork() -> None:
    global _forked
    _forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def count_parts(items: int) -> int:
    """How many parts to split `items` units of work into: one a thread, and none of them empty.

    A forked process gets one, because GNU OpenMP's threads do not survive a fork and it would wait for them for ever.
    """
    return 1 if _forked else max(1, min(items, torch.get_num_threads()))


@piece
def share(items: int, part: int, parts: int) -> tuple[int, int]:
    """The range of items that one part owns."""
    return items * part // parts, items * (part + 1) // parts


@intrinsic
def run_parts(typing_context: Any, function: Any, parts: Any, job: Any) -> Any:
    """Call `function(part, parts, job)` for each part, with denormals counted as zero. It must not raise."""
    signature = typing_context.resolve_function_type(function, (types.intp, types.intp, job), {})

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shared = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, values[1:]))
        callback_type = ir.FunctionType(ir.VoidType(), [_INT64, _INT64, _BYTES])
        callback = ir.Function(builder.module, callback_type, builder.module.get_unique_name("run_parts"))
        callback.linkage = "internal"

        inner = ir.IRBuilder(callback.append_basic_block())
        first, last, address = callback.args
        arguments = cgutils.unpack_tuple(inner, inner.load(inner.bitcast(address, shared.type)), 2)
        compiled = function.dispatcher.get_compile_result(signature)
        context.add_linking_libs([compiled.library])
        with _denormals_as_zero(inner), cgutils.for_range_slice(inner, first, last, _INT64(1)) as (part, _):
            context.call_internal_no_propagate(inner, compiled.fndesc, signature, [part, *arguments])
        inner.ret_void()

        # With a single part, PyTorch calls back on the caller's thread.
        call(builder, "occfast_parallel_for", INT32, _INT64(0), values[1], _INT64(1), callback, shared)
        return context.get_dummy_value()

    return types.void(function, types.intp, job), emit


@contextlib.contextmanager
def _denormals_as_zero(builder: Any) -> Iterator[None]:
    """Arithmetic on denormals is up to a hundred times slower on x86, and not on Arm."""
    if not X86:
        yield
        return
    before, during = builder.alloca(INT32), builder.alloca(INT32)
    call(builder, "llvm.x86.sse.stmxcsr", ir.VoidType(), before)
    builder.store(builder.or_(builder.load(before), INT32(_DENORMALS_AS_ZERO)), during)
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), during)
    yield
    call(builder, "llvm.x86.sse.ldmxcsr", ir.VoidType(), before)
