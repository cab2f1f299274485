"""Any shape within the model's limits, in any layout, and cut into tiles as a card would cut it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import triton
import triton.language as tl
from hypothesis import given, settings
from hypothesis import strategies as st

from occfast.blt.config import MAX_CHANNELS, MAX_KERNEL_SIZE, MAX_SIDE
from occfast_kernels import gpu
from occfast_kernels.cell import LocalNorm, Terms
from occfast_kernels.gpu import packing, products, windows
from tests.kernels.gpu.cells import DEVICE, DTYPES, FORMS, STRONG_LRN, Cell, precision_setting, pretend
from tests.kernels.gpu.parity import assert_parity, results


@st.composite
def cells(draw):
    widths = st.one_of(st.integers(1, 20), st.integers(21, 140))
    channels = draw(widths)
    inputs = (draw(widths), channels * draw(st.booleans()), draw(widths) * draw(st.booleans()))
    size = draw(st.tuples(st.integers(2, 3), st.integers(1, 9), st.integers(1, 9)))
    kernel_size = draw(st.sampled_from([1, 3, 5, 7] if max(channels, *inputs) < 40 else [1, 3]))
    lrn = st.builds(LocalNorm, st.integers(0, 150), st.floats(0.5, 2), st.floats(0, 0.3), st.floats(0, 1))
    return Cell(channels, inputs, size, kernel_size, draw(st.none() | lrn), draw(st.booleans()), draw(st.booleans()))


@settings(max_examples=20)
@given(cells(), st.sampled_from(list(DTYPES)))
def test_drawn_cells_match_float64(cell, precision):
    assert_parity(cell, precision)


@pytest.mark.parametrize(
    "cell",
    [
        Cell(MAX_CHANNELS, (2, 0, 0), (2, 1, 2), 1, STRONG_LRN),
        Cell(2, (MAX_CHANNELS, 0, MAX_CHANNELS), (1, 2, 3), 1, STRONG_LRN),
        Cell(2, (1, 2, 3), (1, 18, 33), MAX_KERNEL_SIZE, STRONG_LRN),
        Cell(2, (1, 0, 0), (1, 1, MAX_SIDE), 3, None, pixel_gradient=False),
    ],
    ids=["channels", "inputs", "kernel size", "side"],
)
def test_each_limit_of_the_model_is_served(cell):
    assert_parity(cell, "tf32")


@pytest.mark.skipif(DEVICE == "cuda", reason="a card runs its own tiles in the other tests")
@pytest.mark.parametrize(
    ("architecture", "processors", "precision", "cell"),
    [
        ("sm_90", 1, "bf16", replace(FORMS["paper"], size=(5, 9, 12))),
        ("sm_90", 8, "tf32", Cell(16, (2, 0, 16), (3, 9, 12), lrn=STRONG_LRN)),
        ("sm_86", 12, "fp16", Cell(72, (3, 0, 2), (3, 9, 12), lrn=STRONG_LRN)),
    ],
)
def test_a_cards_tiles_and_shares_cover_the_batch(architecture, processors, precision, cell):
    with pretend(architecture, processors):
        assert_parity(cell, precision)


def rearranged(value, layout):
    if isinstance(value, Terms):
        return Terms(*(rearranged(tensor, layout) for tensor in value))
    return layout(value) if torch.is_tensor(value) and value.dim() == 4 else value


def misaligned(values):
    moved = values.new_empty(values.numel() + 1)[1:]
    return moved.as_strided(values.shape, values.stride()).copy_(values)


@pytest.mark.parametrize(
    "layout",
    [
        torch.Tensor.contiguous,
        misaligned,
        lambda x: x.repeat_interleave(2, 3)[..., ::2],
        lambda x: x.mT.contiguous().mT,
    ],
    ids=["contiguous", "misaligned", "sliced", "permuted"],
)
def test_the_layout_changes_no_bit(layout):
    cell = Cell(8, (2, 8, 8), (2, 4, 6))
    tensors = cell.tensors(torch.bfloat16, DEVICE)
    other = SimpleNamespace(**{name: rearranged(value, layout) for name, value in vars(tensors).items()})
    torch.testing.assert_close(results(cell, other, "bf16"), results(cell, tensors, "bf16"), rtol=0, atol=0)


def test_moments_survive_a_large_mean_and_a_constant_channel():
    x = torch.randn(40, 2, 7, 9, device=DEVICE) * torch.tensor([1.0, 0], device=DEVICE).view(2, 1, 1) + 1000.25
    with precision_setting("float32"):
        packed = gpu.pack(Terms(torch.eye(2, device=DEVICE).view(2, 2, 1, 1)), torch.float32)
        _, (mean, variance) = gpu.accumulate(Terms(x), packed)
    exact_variance, exact_mean = torch.var_mean(x.double(), (0, 2, 3), correction=0)
    torch.testing.assert_close(mean.double(), exact_mean, rtol=2e-7, atol=0)
    torch.testing.assert_close(variance.double(), exact_variance, rtol=1e-4, atol=1e-7)


@triton.jit
def last_pixel_kernel(out, tile, count, SIDE: tl.constexpr, CHANNELS: tl.constexpr):
    found = windows.locate(tile, (count, SIDE, SIDE), 16)
    offset, inside = windows.address(found, 1, 1, CHANNELS - 1, CHANNELS, 2)
    tl.store(out + tl.arange(0, 16)[:, None], tl.where(inside, offset, -1))


@pytest.mark.parametrize("images", [1, 31, 65])
def test_pixel_offsets_do_not_overflow(images):
    """The batches have 2**26 windows, nearly 2**31, and over 2**32."""
    count, out = images * MAX_SIDE**2 // 4, torch.zeros(16, dtype=torch.int64, device=DEVICE)
    last_pixel_kernel[(1,)](out, count // 16 - 1, count, MAX_SIDE, MAX_CHANNELS)
    assert out[-1] == images * MAX_SIDE**2 * MAX_CHANNELS - 1
    last_pixel_kernel[(1,)](out, count // 16, count, MAX_SIDE, MAX_CHANNELS)
    assert (out == -1).all()


@triton.jit
def last_weight_kernel(out, P: tl.constexpr):
    block = tl.program_id(0) + P.blocks - 1
    offset, used = products.address_matrix(block, products.patch_values(block, P.depth_blocks - 1, P), P)
    last = tl.max(tl.where(used, offset, -1))
    tl.store(out, last)
    tl.store(out + 1, packing.address_weight(last - P.start, P)[0])


def test_weight_offsets_do_not_overflow():
    cell = products.connections(MAX_CHANNELS, MAX_KERNEL_SIZE, (MAX_CHANNELS, MAX_CHANNELS, 0))
    out, count = torch.zeros(2, dtype=torch.int64, device=DEVICE), (MAX_CHANNELS * MAX_KERNEL_SIZE) ** 2
    last_weight_kernel[(1,)](out, products.lay_out(cell)[1])
    assert out.tolist() == [2 * count - 1, count - 1]
