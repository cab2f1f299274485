import numpy as np
import pytest

from occfast_kernels.cpu.compiling import kernel, routine
from occfast_kernels.cpu.elementary import exp, log
from occfast_kernels.cpu.host import LANES, X86
from occfast_kernels.cpu.threads import count_parts, run_parts, share
from occfast_kernels.cpu.vector import load_first, pointer, rsqrt, store_first, where

EXP, LOG, RSQRT, MIXED, FIRST = range(5)


@routine
def _apply_part(part, parts, job):
    which, source, target, size = job
    first, last = share(-(-size // LANES), part, parts)
    for at in range(first * LANES, last * LANES, LANES):
        x = load_first(pointer(source) + at, size - at)
        if which == EXP:
            x = exp(x)
        elif which == LOG:
            x = log(x)
        elif which == RSQRT:
            x = rsqrt(x)
        elif which == MIXED:
            x = where((x > 1) & ~(x >= 3) | (x != x), 2 * x - 1, -x / 4)
        else:
            x = load_first(pointer(source), 1)
        store_first(pointer(target) + at, x, size - at)


@kernel
def _apply(parts, job):
    run_parts(_apply_part, parts, job)


def apply(which, values):
    values = np.asarray(values, np.float32)
    result = np.full(len(values) + 1, 7, np.float32)
    _apply(count_parts(len(values)), (which, values.ctypes.data, result.ctypes.data, len(values)))
    assert result[-1] == 7, "stored past the end"
    return result[:-1]


@pytest.mark.parametrize(
    ("which", "exact", "values"),
    [
        (EXP, np.exp, np.linspace(-86.9, 88, 10_001)),
        (LOG, np.log, np.geomspace(1e-37, 1e37, 10_001)),
        (LOG, np.log, np.linspace(0.5, 2, 10_001)),
        (RSQRT, lambda x: x**-0.5, np.geomspace(1e-37, 1e37, 10_001)),
    ],
)
def test_functions_reach_float32_precision(which, exact, values):
    values = values.astype(np.float32)
    np.testing.assert_allclose(apply(which, values), exact(values.astype(np.float64)), rtol=4e-7)


def test_exp_underflows_to_zero_and_keeps_nan():
    np.testing.assert_array_equal(apply(EXP, [-88, -1e30, -np.inf, 0, np.nan]), [0, 0, 0, 1, np.nan])


def test_operators_mix_vectors_scalars_and_masks():
    np.testing.assert_array_equal(apply(MIXED, [0, 1, 2, 3, np.nan]), [0, -0.25, 3, -0.75, np.nan])


def test_a_partial_load_reads_zero_in_the_other_lanes():
    np.testing.assert_array_equal(apply(FIRST, [1, 2, 4]), [1, 0, 0])


def test_denormals_count_as_zero_only_inside_a_kernel():
    if not X86:
        pytest.skip("denormals are slow on x86 only")
    assert apply(MIXED, [1e-40])[0] == 0
    assert np.float32(1e-40) / np.float32(4) > 0
