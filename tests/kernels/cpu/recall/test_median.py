import numba
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.recall.lanes import halvings
from occfast_kernels.cpu.recall.median import median_magnitude
from occfast_kernels.cpu.vector import load, pointer, store


@numba.njit
def _median(address, size, length, guess):
    return median_magnitude(pointer(address), size, length, guess)[0]


@numba.njit
def _halve(address, length):
    for at in range(0, length, LANES):
        store(pointer(address) + at, halvings(load(pointer(address) + at)))


def assert_exact(values, guess):
    padded = np.zeros(-(-len(values) // LANES) * LANES, np.float32)
    padded[: len(values)] = values
    expected = np.median(np.abs(padded[: len(values)]))
    assert _median(padded.ctypes.data, len(values), len(padded), np.float32(guess)) == expected


FLOATS = st.floats(-(2.0**40), 2.0**40, width=32, allow_subnormal=False)


@settings(max_examples=400)
@given(st.lists(FLOATS | st.sampled_from([0.0, 1.0, -1.0, 2.0]), min_size=1, max_size=70), FLOATS.map(abs))
def test_the_median_is_numpys_from_any_guess(values, guess):
    assert_exact(values, guess)


@pytest.mark.parametrize("size", [1, 2, 449, 450, 10_303, 10_304])
@pytest.mark.parametrize("guess", [0, 1e-30, 0.7, 1e30])
def test_the_median_is_exact_on_hard_distributions(size, guess):
    random = np.random.default_rng(size)
    normal, halves = random.normal(size=size), np.arange(size) % 2
    neighbours = 1 + random.integers(3, size=size) * 2.0**-23
    for values in (normal, normal.round(), normal**15, halves, normal * halves, 0 * normal, 0 * normal + 3, neighbours):
        assert_exact(values, guess)


def test_halvings_reach_float32_precision_and_end_at_zero():
    x = np.linspace(0, 125, 16_000, dtype=np.float32)
    got, ends = x.copy(), np.resize(np.float32([0, 127, 1e30, np.inf]), 16)
    _halve(got.ctypes.data, len(got))
    _halve(ends.ctypes.data, len(ends))
    np.testing.assert_allclose(got, 2.0 ** -np.float64(x), rtol=3e-7)
    np.testing.assert_array_equal(ends[:4], [1, 0, 0, 0])
