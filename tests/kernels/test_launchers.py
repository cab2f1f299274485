"""Each launcher of each back end against the reference in float64."""

import importlib
from typing import NamedTuple

import pytest
import torch

from occfast.blt import reference
from occfast_kernels.cell import BatchNorm, LocalNorm, Terms, Wanted
from tests.precision import assert_as_precise

STRONG = LocalNorm(radius=5, bias=1.0, alpha=0.3, beta=0.5)


class Shape(NamedTuple):
    images: int
    height: int
    width: int
    below: int
    channels: int
    above: int | None
    size: int
    lateral: bool = True
    lrn: LocalNorm | None = STRONG


SHAPES = [
    Shape(2, 8, 8, 2, 32, 32, 3),
    Shape(2, 4, 4, 32, 32, None, 3),
    Shape(3, 7, 5, 3, 19, 5, 3, lrn=LocalNorm(2, 2.0, 0.5, 0.75)),
    Shape(1, 6, 9, 17, 6, 35, 5, lrn=LocalNorm(40, 0.5, 0.1, 1.0)),
    Shape(2, 3, 10, 1, 70, 3, 1, lrn=LocalNorm(18, 1.0, 0.2, 0.5)),
    Shape(2, 5, 2, 5, 3, 2, 7, lateral=False, lrn=None),
    Shape(5, 1, 1, 4, 1, None, 3, lateral=False, lrn=LocalNorm(0, 1.0, 1.0, 0.5)),
]


@pytest.fixture
def launchers(backend):
    return importlib.import_module({"numba": "occfast_kernels.cpu.blt", "triton": "occfast_kernels.gpu"}[backend])


def draw(shape):
    n, height, width, below, channels, above, size = shape[:7]
    sources = Terms(
        torch.randn(n, below, height, width),
        torch.randn(n, channels, height, width) if shape.lateral else None,
        torch.randn(n, above, (height + 1) // 2, (width + 1) // 2) if above else None,
    )
    weights = Terms(
        torch.randn(channels, below, size, size),
        torch.randn(channels, channels, size, size) if shape.lateral else None,
        torch.randn(above, channels, size, size) if above else None,
    )
    z = reference.accumulate(sources, weights)
    norm = BatchNorm(
        z.mean((0, 2, 3)), z.var((0, 2, 3), correction=0), torch.randn(channels), torch.randn(channels), 1e-3
    )
    return sources, weights, z, norm


def moved(values, to):
    """A copy of a named tuple with its tensors on another device or in another dtype."""
    return type(values)(*(value.to(to, copy=True) if torch.is_tensor(value) else value for value in values))


def check(got, compute):
    """Compare results with `compute(dtype)` in float32 and in float64."""
    for index, triple in enumerate(zip(got, compute(torch.float32), compute(torch.float64), strict=True)):
        if triple[2] is None:
            assert triple[0] is None
        else:
            assert_as_precise(*triple, name=f"result {index}")
            assert triple[0].dim() != 4 or triple[0].dtype == torch.float32


@pytest.mark.parametrize("shape", SHAPES, ids=str)
class TestAgainstFloat64:
    @pytest.mark.parametrize("keep_ties", [False, True])
    def test_accumulate(self, launchers, device, shape, keep_ties):
        sources, weights, _, _ = draw(shape)

        def compute(dtype):
            z = reference.accumulate(moved(sources, dtype), moved(weights, dtype))
            return z, torch.stack([z.mean((0, 2, 3)), z.std((0, 2, 3), correction=0)])

        packed = launchers.pack(moved(weights, device), torch.float32, keep_ties)
        z, moments = launchers.accumulate(moved(sources, device), packed)
        assert z.is_contiguous(memory_format=torch.channels_last)
        check((z, torch.stack([moments[0], moments[1].sqrt()])), compute)

    @pytest.mark.parametrize("first_step", [False, True])
    def test_infer(self, launchers, device, shape, first_step):
        sources, weights, _, norm = draw(shape)
        sources = Terms(sources.bottom_up) if first_step else sources

        def compute(dtype):
            z = reference.accumulate(moved(sources, dtype), moved(weights, dtype))
            state = reference.activate(z, moved(norm, dtype), shape.lrn)
            return None if first_step else state, reference.pool(state)

        packed = launchers.pack(moved(weights, device), torch.float32)
        check(launchers.infer(moved(sources, device), packed, moved(norm, device), shape.lrn, not first_step), compute)

    def test_activate(self, launchers, device, shape):
        _, _, z, norm = draw(shape)

        def compute(dtype):
            state = reference.activate(z.to(dtype), moved(norm, dtype), shape.lrn)
            return state, reference.pool(state)

        check(launchers.activate(z.to(device), moved(norm, device), shape.lrn, True), compute)

    @pytest.mark.parametrize("given", [(True, True), (True, False), (False, True)], ids=str)
    def test_activate_backward(self, launchers, device, shape, given):
        _, _, z, norm = draw(shape)
        upstream = [
            torch.randn_like(like) if use else None for like, use in zip((z, reference.pool(z)), given, strict=True)
        ]

        def compute(dtype):
            leaf, cast = z.to(dtype, copy=True).requires_grad_(), moved(norm, dtype)
            leaves = [leaf, cast.beta.requires_grad_(), cast.gamma.requires_grad_()]
            state = reference.activate(leaf, cast, shape.lrn)
            pairs = zip((state, reference.pool(state)), upstream, strict=True)
            grad_z, *sums = torch.autograd.grad(sum((out * g).sum() for out, g in pairs if g is not None), leaves)
            return grad_z / (cast.gamma * (cast.variance + cast.eps).rsqrt()).view(-1, 1, 1), torch.stack(sums)

        on_device = [None if gradient is None else gradient.to(device) for gradient in upstream]
        check(launchers.activate_backward(z.to(device), moved(norm, device), shape.lrn, *on_device), compute)

    @pytest.mark.parametrize("batch_statistics", [True, False])
    def test_accumulate_backward(self, launchers, device, shape, batch_statistics):
        sources, weights, z, norm = draw(shape)
        grad_y, sums = torch.randn_like(z), torch.randn(2, shape.channels) * batch_statistics
        # Without batch statistics, each term is asked for only one of its two gradients.
        masks = ((True, True, True),) * 2 if batch_statistics else ((False, True, False), (True, False, True))
        wanted = [Wanted(*(w and s is not None for w, s in zip(mask, sources, strict=True))) for mask in masks]

        def compute(dtype):
            leaves = moved(sources, dtype) + moved(weights, dtype)
            leaves = [leaf if leaf is None else leaf.requires_grad_() for leaf in leaves]
            mean, variance, gamma, sum_y, sum_xy = (v.to(dtype).view(-1, 1, 1) for v in (*norm[:3], *sums))
            inverse = (variance + norm.eps).rsqrt()
            grad_z = gamma * inverse * (grad_y - (sum_y + (z - mean) * inverse * sum_xy) / z[:, 0].numel())
            reference.accumulate(Terms(*leaves[:3]), Terms(*leaves[3:])).backward(grad_z)
            return [leaf.grad if want else None for leaf, want in zip(leaves, wanted[0] + wanted[1], strict=True)]

        given = grad_y.to(device), z.to(device), moved(norm, device), sums.to(device) if batch_statistics else None
        got = launchers.accumulate_backward(*given, moved(sources, device), moved(weights, device), *wanted)
        check(got[0] + got[1], compute)


@pytest.mark.parametrize("size", [1, 3, 5])
def test_with_ties_kept_equal_neighbourhoods_give_equal_values(launchers, device, size):
    below, weight = torch.randn(1, 19, 1, 1).repeat(1, 1, 13, 22), torch.randn(5, 19, size, size)
    below[..., :2], below[..., 11:] = torch.randn(1, 19, 13, 2), 0
    packed = launchers.pack(Terms(weight.to(device)), torch.float32, keep_ties=True)
    z, _ = launchers.accumulate(Terms(below.to(device)), packed)
    assert (z[..., 2:-2, 4:9] == z[..., 2:3, 4:5]).all()
    assert not z[..., 13:].any()


def test_a_tie_sends_the_gradient_to_the_first_pixel(launchers, device):
    one, zero = torch.ones(1, device=device), torch.zeros(1, device=device)
    z, grad_pooled = torch.ones(1, 1, 3, 3, device=device), torch.tensor([[[[1.0, 2], [3, 4]]]], device=device)
    grad_y, _ = launchers.activate_backward(z, BatchNorm(zero, one, one, zero, 0.0), None, None, grad_pooled)
    assert grad_y.flatten().tolist() == [1, 0, 2, 0, 0, 0, 3, 0, 4]
