"""Make Triton's interpreter round as a GPU does, and refuse what a GPU would get wrong.

This patches private parts of Triton. test_strict.py shows each guard catching a planted fault on the installed version.
"""

import dataclasses
import functools

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle

NOBODY, SEVERAL = 0, -1


class KernelFault(Exception):
    pass


class Buffer:
    """A tensor that was passed to the running kernel, and which program (from 1) wrote and read each element."""

    def __init__(self, tensor):
        self.start, self.item = tensor.data_ptr(), tensor.element_size()
        length = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        self.end = self.start + length * self.item
        self.writer, self.reader = np.zeros(length, np.int32), np.zeros(length, np.int32)

    def read(self, index, program):
        if self.writer[index].any():
            raise KernelFault("race: a load of an address that this launch stores to")
        earlier = self.reader[index]
        self.reader[index] = np.where((earlier == NOBODY) | (earlier == program), program, SEVERAL)

    def write(self, index, program):
        written, lanes = self.writer[index].any(), np.arange(index.size, dtype=np.int32)
        self.writer[index] = lanes  # Of two lanes with one address, only one reads its number back.
        if written or (self.writer[index] != lanes).any():
            raise KernelFault("race: two stores to one address")
        if ((self.reader[index] != NOBODY) & (self.reader[index] != program)).any():
            raise KernelFault("race: a store to an address that another program loads")
        self.writer[index] = program


buffers = {}
lang_is_patched = set()


def wraps(owner, name):
    """Replace `owner.name` by the decorated function, which gets the original as its first argument."""

    def decorate(function):
        original = getattr(owner, name)
        setattr(owner, name, lambda *arguments, **keywords: function(original, *arguments, **keywords))

    return decorate


def tensors_in(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)


def widened(handle):
    """The interpreter keeps bfloat16 as its bits, in uint16."""
    if handle.dtype.scalar != tl.bfloat16:
        return handle
    return TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)


def truncated_to_tf32(values):
    return (values.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def emulate_rounding():
    @wraps(InterpreterBuilder, "cast_impl")
    def cast(original, builder, source, dtype):
        if dtype.scalar != tl.bfloat16:
            return original(builder, widened(source), dtype)
        rounded = torch.from_numpy(widened(source).data.astype(np.float32)).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), tl.bfloat16)

    @wraps(InterpreterBuilder, "create_dot")
    def dot(original, builder, left, right, total, precision, *rest):
        a, b = (widened(operand).data.astype(np.float32) for operand in (left, right))
        if a.shape[-1] < 16:
            raise KernelFault("a tensor core needs a depth of 16")
        if left.dtype.scalar == tl.float32 and precision.name == "TF32":
            a, b = truncated_to_tf32(a), truncated_to_tf32(b)
        # Like a GPU and unlike BLAS, einsum rounds all rows alike.
        product = np.einsum("mk,nk->mn", np.ascontiguousarray(a), np.ascontiguousarray(b.T))
        return TensorHandle(product + total.data, total.dtype.scalar)

    @wraps(InterpreterBuilder, "binary_op")
    def arithmetic(original, builder, left, right, operation):
        if left.dtype.scalar == tl.bfloat16:
            raise KernelFault("bfloat16 arithmetic is not emulated: widen to float32 first")
        return original(builder, left, right, operation)

    @wraps(InterpreterBuilder, "create_idiv")
    def divide(original, builder, left, right):
        if (left.data < 0).any():
            raise KernelFault("division of a negative index")
        return original(builder, left, right)

    InterpreterBuilder.create_maxnumf = lambda builder, left, right: builder.binary_op(left, right, np.fmax)
    InterpreterBuilder.create_minnumf = lambda builder, left, right: builder.binary_op(left, right, np.fmin)


def guard_memory():
    def check(builder, pointers, mask, access):
        addresses = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if not addresses.size:
            return
        first, last = int(addresses.min()), int(addresses.max())
        buffer = next((buffer for buffer in buffers.values() if buffer.start <= first and last < buffer.end), None)
        if buffer is None:
            raise KernelFault(f"out of bounds: a {access.__name__} outside the kernel's tensors")
        program = 1 + np.ravel_multi_index(builder.grid_idx, builder.grid_dim)
        access(buffer, ((addresses - buffer.start) // buffer.item).astype(np.intp), program)

    @wraps(GridExecutor, "_init_args_hst")
    def start(original, executor, *given):
        arguments, keywords = original(executor, *given)
        buffers.clear()
        for tensor in tensors_in([arguments, list(keywords.values())]):
            buffers[tensor.data_ptr(), tensor.shape] = Buffer(tensor)
        return arguments, keywords

    @wraps(InterpreterBuilder, "create_masked_load")
    def load(original, builder, pointers, mask, other, *rest):
        if other is None and not mask.data.all():
            raise KernelFault("a masked load without `other` is undefined")
        check(builder, pointers, mask, Buffer.read)
        return original(builder, pointers, mask, other, *rest)

    @wraps(InterpreterBuilder, "create_masked_store")
    def store(original, builder, pointers, values, mask, *rest):
        check(builder, pointers, mask, Buffer.write)
        return original(builder, pointers, values, mask, *rest)


def mend_and_quicken():
    @wraps(interpreter, "_patch_lang_tensor")
    def allow_run_time_loop_bounds(original, tensor, scope):
        original(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda bound: int(bound.handle.data.item()))

    @wraps(interpreter, "_patch_lang")
    def patch_once_a_launch(original, function):
        # Triton patches its whole language again on every call of an inline function, which takes most of the time.
        key = function.__globals__["__name__"].startswith("triton")
        if key not in lang_is_patched:
            lang_is_patched.add(key)
            return original(function)

    @wraps(GridExecutor, "__call__")
    def launch(original, *arguments, **keywords):
        lang_is_patched.clear()
        with np.errstate(all="ignore"):
            return original(*arguments, **keywords)

    # Triton builds its table of NumPy's types anew at every look-up.
    numpy_type = functools.cache(interpreter._get_np_dtype)
    interpreter._get_np_dtype = lambda dtype: np.dtype(np.uint64) if dtype.scalar.is_ptr() else numpy_type(dtype.scalar)

    # The interpreter computes these checks and then ignores them.
    builder = interpreter.interpreter_builder
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)


@functools.cache
def install():
    emulate_rounding()
    guard_memory()
    mend_and_quicken()
