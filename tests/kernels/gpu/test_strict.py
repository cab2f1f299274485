"""Each guard of the strict interpreter, on a kernel with the fault that it is there to catch."""

import pytest
import torch
import triton
import triton.language as tl

from tests.kernels.gpu.cells import DEVICE
from tests.kernels.gpu.strict import KernelFault

pytestmark = pytest.mark.skipif(DEVICE == "cuda", reason="with a GPU, nothing is interpreted")


@triton.jit
def copy_kernel(source, target, FAULT: tl.constexpr):
    """Two programs copy 16 values each."""
    lane = tl.arange(0, 16)
    index = tl.program_id(0) * 16 + lane
    if FAULT == "load past the end":
        values = tl.load(source + index + 1)
    elif FAULT == "load before the start":
        values = tl.load(source + index - 1)
    elif FAULT == "no other":
        values = tl.load(source + index, index < 30)
    elif FAULT == "load of another's store":
        values = tl.load(target + lane)
    elif FAULT == "store to another's load":
        values = tl.load(target + 16 + lane)
    elif FAULT == "negative division":
        values = tl.load(source + (index - 1) // 2 + 1)
    elif FAULT == "bfloat16 sum":
        values = tl.load(source + index).to(tl.bfloat16)
        values += values
    else:
        values = tl.load(source + index)
    if FAULT == "store past the end":
        index += 1
    elif FAULT == "two programs, one address":
        index = lane
    elif FAULT == "two lanes, one address":
        index = index // 2
    tl.store(target + index, values)


def copy(fault):
    # The margins are valid memory, so only a guard can notice an access to them.
    source, target = torch.arange(48.0)[8:40], torch.zeros(48)[8:40]
    copy_kernel[(2,)](source, target, fault)
    return source, target


def test_a_sound_kernel_passes():
    assert torch.equal(*copy(None))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("load past the end", "out of bounds: a read"),
        ("load before the start", "out of bounds: a read"),
        ("store past the end", "out of bounds: a write"),
        ("no other", "without `other`"),
        ("two programs, one address", "two stores"),
        ("two lanes, one address", "two stores"),
        ("load of another's store", "a load of an address that this launch stores to"),
        ("store to another's load", "a store to an address that another program loads"),
        ("negative division", "negative index"),
        ("bfloat16 sum", "not emulated"),
    ],
)
def test_a_planted_fault_is_caught(fault, message):
    with pytest.raises(triton.runtime.errors.InterpreterError, match=message) as caught:
        copy(fault)
    assert isinstance(caught.value.__cause__, KernelFault)


@triton.jit
def product_kernel(left, right, out, PRECISION: tl.constexpr):
    index = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(out + index, tl.dot(tl.load(left + index), tl.load(right + index), input_precision=PRECISION))


def product(left, right, precision, dtype=torch.float32):
    out = torch.empty(16, 16, dtype=dtype)
    product_kernel[(1,)](left, right, out, precision)
    return out


def test_tf32_keeps_ten_bits_and_drops_the_rest():
    values = torch.full((16, 16), 1 + 2**-10 + 2**-11 + 2**-12)
    assert (product(values, torch.eye(16), "tf32") == 1 + 2**-10).all()
    assert torch.equal(product(values, torch.eye(16), "ieee"), values)


def test_bfloat16_rounds_to_the_nearest_and_multiplies_exactly():
    values = torch.randn(16, 16)
    assert torch.equal(product(values, torch.eye(16), "ieee", torch.bfloat16), values.bfloat16())
    assert torch.equal(product(values.bfloat16(), 3 * torch.eye(16).bfloat16(), "ieee"), 3 * values.bfloat16().float())


def test_a_fresh_tensor_is_poisoned():
    assert torch.empty(4).isnan().all()
