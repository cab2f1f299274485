"""BN's statistics and parameters, as the kernels read them."""

import math
from typing import NamedTuple

from occfast_kernels.cell import BatchNorm
from occfast_kernels.cpu.compiling import piece
from occfast_kernels.cpu.vector import pointer


class Norm(NamedTuple):
    """A `BatchNorm`, with its tensors' addresses."""

    mean: int
    variance: int
    gamma: int
    beta: int
    eps: float

    @staticmethod
    def of(norm: BatchNorm) -> "Norm":
        mean, variance, gamma, beta, eps = norm
        return Norm(mean.data_ptr(), variance.data_ptr(), gamma.data_ptr(), beta.data_ptr(), float(eps))


@piece
def read_norm(norm: Norm, channel: int) -> tuple[float, float, float, float]:
    """A channel's mean, 1 / deviation, gamma and beta."""
    inverse = 1 / math.sqrt(pointer(norm.variance)[channel] + norm.eps)
    return pointer(norm.mean)[channel], inverse, pointer(norm.gamma)[channel], pointer(norm.beta)[channel]
