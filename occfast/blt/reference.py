"""One BLT cell in plain PyTorch: the equations of Ernst et al. (2020), against which the kernels are checked."""

import torch
import torch.nn.functional as F
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm, Terms


def accumulate(sources: Terms, weights: Terms) -> Tensor:
    """z = conv(below, B) + conv(own previous state, L) + conv_transpose(previous state above, T)."""
    padding = weights.bottom_up.shape[-1] // 2
    z = F.conv2d(sources.bottom_up, weights.bottom_up, padding=padding)
    if sources.lateral is not None and weights.lateral is not None:
        z = z + F.conv2d(sources.lateral, weights.lateral, padding=padding)
    if sources.top_down is not None and weights.top_down is not None:
        even = [1 - size % 2 for size in z.shape[2:]]
        z = z + F.conv_transpose2d(sources.top_down, weights.top_down, stride=2, padding=padding, output_padding=even)
    return z


def moments(z: Tensor) -> Tensor:
    """Each channel's mean and biased variance over the batch, as (2, C). Zero for an empty batch."""
    count = max(z[:, 0].numel(), 1)
    mean = z.sum((0, 2, 3)) / count
    return torch.stack([mean, (z - mean.view(-1, 1, 1)).square().sum((0, 2, 3)) / count])


def activate(z: Tensor, norm: BatchNorm, lrn: LocalNorm | None) -> Tensor:
    """state = LRN(ReLU(BN(z)))."""
    mean, variance, gamma, beta = (values.view(-1, 1, 1) for values in norm[:4])
    a = F.relu(gamma * (z - mean) * torch.rsqrt(variance + norm.eps) + beta)
    if lrn is None:
        return a
    radius, channels = min(lrn.radius, a.shape[1]), a.shape[1]
    squares = F.pad(a * a, (0, 0, 0, 0, radius, radius))
    window = sum(squares[:, shift : shift + channels] for shift in range(2 * radius + 1))
    return a * (lrn.bias + lrn.alpha * window) ** -lrn.beta


def pool(state: Tensor) -> Tensor:
    return F.max_pool2d(state, 2, ceil_mode=True)
