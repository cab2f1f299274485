"""A cell's bottom-up, lateral and top-down terms one by one, which the fused kernels never write out."""

from typing import Any

import torch
from torch import Tensor

from occfast.blt import reference
from occfast.blt.backends import launchers
from occfast.blt.ops import refuse_double_backward
from occfast_kernels.cell import BatchNorm, Terms, Wanted


class _Accumulate(torch.autograd.Function):
    """z alone: the cell's convolutions, followed by a BN that changes nothing."""

    @staticmethod
    def forward(ctx: Any, backend: str, *tensors: Any) -> Tensor:
        ctx.kernels, sources, weights = launchers(backend), Terms(*tensors[:3]), Terms(*tensors[3:])
        ctx.save_for_backward(*tensors)
        z: Tensor = ctx.kernels.accumulate(sources, ctx.kernels.pack(weights, sources.bottom_up.dtype))[0]
        return z

    @staticmethod
    def backward(ctx: Any, grad_z: Tensor) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        tensors, wanted = ctx.saved_tensors, ctx.needs_input_grad[1:]
        one = grad_z.new_ones(grad_z.shape[1], dtype=torch.float32)
        identity = BatchNorm(0 * one, one, one, 0 * one, 0.0)
        terms = Terms(*tensors[:3]), Terms(*tensors[3:]), Wanted(*wanted[:3]), Wanted(*wanted[3:])
        grad_sources, grad_weights = ctx.kernels.accumulate_backward(grad_z, grad_z, identity, None, *terms)
        return None, *grad_sources, *grad_weights


def separate(sources: Terms, weights: Terms, backend: str) -> Terms:
    """The three terms of z, each shaped like z, or None where a term is absent."""

    def accumulate(sources: Terms, weights: Terms) -> Tensor:
        if backend == "reference" or len(sources.bottom_up) == 0:
            return reference.accumulate(sources, weights)
        z: Tensor = _Accumulate.apply(backend, *sources, *weights)
        return z

    lateral = top_down = None
    if sources.lateral is not None and weights.lateral is not None:
        lateral = accumulate(Terms(sources.lateral), Terms(weights.lateral))
    if sources.top_down is not None:
        # A blank bottom-up term gives the launcher the layer's size.
        blank_source, blank_weight = (torch.zeros_like(given.bottom_up[:, :1]) for given in (sources, weights))
        top_down = accumulate(Terms(blank_source, None, sources.top_down), Terms(blank_weight, None, weights.top_down))
    return Terms(accumulate(Terms(sources.bottom_up), Terms(weights.bottom_up)), lateral, top_down)
