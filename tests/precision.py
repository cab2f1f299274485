"""The one rule for how close a kernel must come to float64."""

import torch

# How many times PyTorch's own error a kernel may make. Winograd's transforms make about five times its norm, and
# gather it in the corners of their tiles, which doubles the largest value again.
NORM_FACTOR, LARGEST_FACTOR = 8, 16


def assert_as_precise(got, plain, exact, name="result"):
    """Hold `got` to the error that `plain` (PyTorch at the same precision) makes against `exact` (float64).

    Both the relative norm of the error and its largest value are bounded. Where PyTorch happens to be nearly exact,
    its error is counted as two roundings of `plain`'s dtype.
    """
    assert got.shape == exact.shape, f"{name} has shape {tuple(got.shape)}, not {tuple(exact.shape)}"
    if exact.numel() == 0:
        return
    rounding = torch.finfo(plain.dtype).eps
    got, plain, exact = (value.detach().cpu().double().flatten() for value in (got, plain, exact))
    for measure, order, factor in (("norm", 2, NORM_FACTOR), ("largest value", torch.inf, LARGEST_FACTOR)):
        error, own, size = (torch.linalg.vector_norm(value, order) for value in (got - exact, plain - exact, exact))
        bound = factor * max(own, rounding * size)
        assert error <= bound, f"{name}: the {measure} of the error is {error:.2e} of {size:.2e}; allowed {bound:.2e}"
