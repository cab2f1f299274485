"""What a back end offers for one BLT cell, which is one layer at one step.

    z      = conv(below, B) + conv(own, L) + conv_transpose(above, T)
    y      = gamma * x + beta,  where x = (z - mean) / sqrt(variance + eps)
    state  = LRN(ReLU(y))
    pooled = maxpool(state)

Maps are (N, C, H, W) in shape. A launcher takes tensors with any strides and alignment, never changes them, and
returns fresh ones: maps channels-last and in the dtype of the maps it got, weight gradients contiguous and in their
weight's dtype, statistics in float32. N is at least 1. The caller has validated shapes, dtypes and devices.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor


class Terms(NamedTuple):
    """One tensor for each of a cell's connections, or None where it is absent.

    As sources: (N, C_below, H, W), (N, C, H, W) and (N, C_above, ceil(H / 2), ceil(W / 2)), all of one dtype.
    As weights: (C, C_below, k, k), (C, C, k, k) and (C_above, C, k, k), with k odd.
    """

    bottom_up: Tensor
    lateral: Tensor | None = None
    top_down: Tensor | None = None


class Gradients(NamedTuple):
    """The gradient of each tensor in a `Terms`, or None where it was not wanted."""

    bottom_up: Tensor | None
    lateral: Tensor | None
    top_down: Tensor | None


class Wanted(NamedTuple):
    """Which gradients of a `Terms` to compute. False for an absent term."""

    bottom_up: bool
    lateral: bool
    top_down: bool


class BatchNorm(NamedTuple):
    """The statistics and parameters that turn z into y. Each tensor is (C,), float32 and contiguous."""

    mean: Tensor
    variance: Tensor
    gamma: Tensor
    beta: Tensor
    eps: float


class LocalNorm(NamedTuple):
    """LRN(a)[c] = a[c] * (bias + alpha * sum(a[c - radius .. c + radius] ** 2)) ** -beta, with bias > 0, alpha >= 0."""

    radius: int
    bias: float
    alpha: float
    beta: float


class Launchers(Protocol):
    """The functions of `occfast_kernels.cpu.blt` and of `occfast_kernels.gpu`."""

    def pack(self, weights: Terms, dtype: torch.dtype, keep_ties: bool = False) -> Any:
        """Lay the weights out for `infer` and `accumulate` on maps of `dtype`.

        The result serves sources that have the same terms as `weights`, or the bottom-up term alone. With
        `keep_ties` it serves only `accumulate`, which is then slower but rounds all pixels alike: equal neighbourhoods
        give equal values of z, and blank ones give zero.
        """

    def infer(
        self, sources: Terms, packed: Any, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool
    ) -> tuple[Tensor | None, Tensor]:
        """Run the whole cell with known statistics. Return the state (None unless kept) and the pooled state."""

    def accumulate(self, sources: Terms, packed: Any) -> tuple[Tensor, Tensor]:
        """Return z, and its mean and biased variance over N, H and W as one (2, C) tensor."""

    def activate(
        self, z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool
    ) -> tuple[Tensor | None, Tensor]:
        """Return the state (None unless kept) and the pooled state."""

    def activate_backward(
        self, z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, grad_state: Tensor | None, grad_pooled: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return grad_y, and the sums over N, H and W of grad_y and of grad_y * x as one (2, C) tensor.

        At least one of the two gradients is given. A tie in a pooling window goes to its first pixel in row order.
        """

    def accumulate_backward(
        self,
        grad_y: Tensor,
        z: Tensor,
        norm: BatchNorm,
        sums: Tensor | None,
        sources: Terms,
        weights: Terms,
        want_sources: Wanted,
        want_weights: Wanted,
    ) -> tuple[Gradients, Gradients]:
        """Return the gradients of the sources and of the weights.

            grad_z = gamma / sqrt(variance + eps) * (grad_y - (sums[0] + x * sums[1]) / (N * H * W))

        `sums` is None when the statistics did not come from the batch, and then counts as zero.
        """
