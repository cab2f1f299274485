"""Batch statistics over the ranks of a distributed run.

A group is known by its name, which operators, copies and pickles can carry. The empty name is the default group.
"""

from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, group: str) -> Tensor:
        ctx.group, total = group, values.clone()
        if distributed.is_available() and distributed.is_initialized():
            resolve: Any = distributed.distributed_c10d._resolve_process_group
            distributed.all_reduce(total, group=resolve(group) if group else None)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SumOverRanks.apply(gradient, ctx.group), None


def share_moments(moments: Tensor, count: int, group: str) -> Tensor:
    """From this rank's mean and variance of `count` values, those of all ranks and their count, as (3, C)."""
    mean, variance = moments.double()
    total, count_of_all = _SumOverRanks.apply(torch.stack([count * mean, torch.full_like(mean, count)]), group)
    mean_of_all = total / count_of_all.clamp(min=1)
    scatter = _SumOverRanks.apply(count * (variance + (mean - mean_of_all) ** 2), group)
    return torch.stack([mean_of_all, scatter / count_of_all.clamp(min=1), count_of_all]).to(moments.dtype)


def share_sums(sums: Tensor, count: int, moments: Tensor, group: str) -> Tensor:
    """This rank's share, by its `count`, of BN's backward sums over all ranks. `moments` is from `share_moments`."""
    total: Tensor = _SumOverRanks.apply(sums, group)
    return total * count / moments[2].clamp(min=1)
