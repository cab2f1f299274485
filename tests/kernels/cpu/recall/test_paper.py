import math
import statistics

import numpy as np
import pytest

from occfast.recall import reference
from occfast_kernels.cpu.recall import paper
from tests.kernels.cpu.recall.calls import assert_results_as_precise, call


def problem(images, size, units, tied=True):
    """Rows near a subspace, with outliers, and weights. All are exact in float32."""
    random = np.random.default_rng(size)
    encoder = np.linalg.qr(random.normal(size=(size, units)))[0].T
    decoder = encoder if tied else encoder + random.normal(0, 0.02 / size**0.5, encoder.shape)
    x = random.normal(0, (size / units) ** 0.5, (images, units)) @ encoder + random.normal(0, 0.3, (images, size))
    x[:, : size // 6] = 3
    return [np.float64(np.float32(array)) for array in (x, encoder, decoder)]


def test_the_reference_is_the_papers_equations():
    x, encoder, decoder = problem(1, 10, 2, tied=False)
    x_hat = list(x[0])
    for _ in range(3):
        y = [sum(encoder[h, m] * x_hat[m] for m in range(10)) for h in range(2)]
        z = [sum(decoder[h, m] * y[h] for h in range(2)) for m in range(10)]
        squares = [(x[0, m] - z[m]) ** 2 for m in range(10)]
        sigma = 1.4826 * (1 + 5 / 9) * statistics.median(map(math.sqrt, squares))
        beta = [math.exp(-square / (2 * sigma**2)) for square in squares]
        x_hat = [beta[m] * x[0, m] + (1 - beta[m]) * z[m] for m in range(10)]
    for got, expected in zip(reference.paper(x, encoder, decoder, 3), (x_hat, beta, sigma), strict=True):
        np.testing.assert_allclose(got[0], expected, rtol=1e-12)


@pytest.mark.parametrize("n_iter", [1, 50])
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize(
    ("images", "size", "units"), [(9, 2, 1), (23, 47, 3), (8, 48, 1), (13, 49, 5), (7, 450, 17), (5, 10_304, 50)]
)
def test_the_kernel_matches_the_reference(images, size, units, tied, n_iter):
    arrays = problem(images, size, units, tied)
    plain = reference.paper(*map(np.float32, arrays), n_iter)
    assert_results_as_precise(call(paper.recall, *arrays, n_iter), plain, reference.paper(*arrays, n_iter))


@pytest.mark.parametrize("size", [20, 21])
@pytest.mark.parametrize("row", ["zero median", "ties", "constant", "mean"])
def test_ties_and_zero_medians_match_the_reference(size, row):
    weights = np.eye(2, size)
    x = {
        "zero median": np.arange(size) % 4 == 0,
        "ties": np.arange(size) % 3 - 1,
        "constant": np.full(size, 5),
        "mean": np.zeros(size),
    }[row][None].astype(np.float64)
    got, exact = call(paper.recall, x, weights, weights, 4), reference.paper(x, weights, weights, 4)
    assert_results_as_precise(got, reference.paper(*map(np.float32, (x, weights, weights)), 4), exact)
    if row in ("zero median", "mean"):
        assert got.sigma == 0
        np.testing.assert_array_equal(got.certainty, exact.certainty)


def test_no_iterations_leave_the_image_alone():
    x, encoder, decoder = problem(3, 20, 2)
    result = call(paper.recall, x, encoder, decoder, 0)
    np.testing.assert_array_equal(result.restored, x)
    assert (result.certainty == 1).all()


def test_weights_of_another_size_are_refused():
    x, encoder, decoder = problem(3, 20, 2)
    with pytest.raises(ValueError, match="do not fit 20 pixels"):
        call(paper.recall, x, encoder, decoder[:, 1:], 1)
