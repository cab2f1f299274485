"""One cell on either kernel back end, as PyTorch operators with a gradient. Autograd over the cells is BPTT.

The operators are functional. An empty tensor stands for a result that was not asked for.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from occfast.blt import ranks
from occfast.blt.backends import launchers
from occfast_kernels.cell import BatchNorm, Launchers, LocalNorm, Terms, Wanted


class Cell(NamedTuple):
    """The arguments of every operator. Without `mean` and `variance` the statistics are the batch's.

    With a `group` they are those of the batches of all its ranks. `keep_ties` is that of the back end's `pack`.
    """

    below: Tensor
    own: Tensor | None
    above: Tensor | None
    bottom_up: Tensor
    lateral: Tensor | None
    top_down: Tensor | None
    gamma: Tensor
    beta: Tensor
    mean: Tensor | None
    variance: Tensor | None
    eps: float
    lrn: list[float]
    keep_state: bool
    backend: str
    group: str | None
    keep_ties: bool = False

    @property
    def sources(self) -> Terms:
        return Terms(self.below, self.own, self.above)

    @property
    def weights(self) -> Terms:
        return Terms(self.bottom_up, self.lateral, self.top_down)

    @property
    def local_norm(self) -> LocalNorm | None:
        return LocalNorm(int(self.lrn[0]), *self.lrn[1:]) if self.lrn else None

    @property
    def count(self) -> int:  # type: ignore[override]
        """How many values each channel has."""
        return self.below.shape[0] * self.below.shape[2] * self.below.shape[3]

    def norm(self, mean: Any, variance: Any) -> BatchNorm:
        mean, variance, gamma, beta = (values.contiguous() for values in (mean, variance, self.gamma, self.beta))
        return BatchNorm(mean, variance, gamma, beta, self.eps)


_CELL = (
    "Tensor below, Tensor? own, Tensor? above, Tensor bottom_up, Tensor? lateral, Tensor? top_down, Tensor gamma, "
    "Tensor beta, Tensor? mean, Tensor? variance, float eps, float[] lrn, bool keep_state, str backend, str? group, "
    "bool keep_ties=False"
)
_DIFFERENTIABLE, _TENSORS = 8, 10  # How many of the first arguments are.

_library = torch.library.Library("occfast", "DEF")
_library.define(f"infer({_CELL}) -> (Tensor state, Tensor pooled)")
_library.define(f"cell({_CELL}) -> (Tensor state, Tensor pooled, Tensor z, Tensor moments)")
_library.define(
    f"cell_backward(Tensor? grad_state, Tensor? grad_pooled, Tensor z, Tensor moments, bool[] wanted, {_CELL})"
    f" -> ({', '.join(['Tensor'] * _DIFFERENTIABLE)})"
)
infer = torch.ops.occfast.infer.default
cell = torch.ops.occfast.cell.default
cell_backward = torch.ops.occfast.cell_backward.default


def _empty_maps(like: Tensor, *shape: int) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last)


def _cell_shapes(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    c = Cell(*arguments)
    (images, _, height, width), channels = c.below.shape, c.gamma.shape[0]
    state = _empty_maps(c.below, images, channels, height, width) if c.keep_state else c.below.new_empty(0)
    pooled = _empty_maps(c.below, images, channels, (height + 1) // 2, (width + 1) // 2)
    moments = c.gamma.new_zeros(3 if c.mean is None and c.group is not None else 2, channels)
    return state, pooled, _empty_maps(c.below, images, channels, height, width), moments


def _infer_shapes(*arguments: Any) -> tuple[Tensor, Tensor]:
    return _cell_shapes(*arguments)[:2]


def _backward_shapes(_: Any, __: Any, z: Tensor, ___: Any, wanted: list[bool], *arguments: Any) -> tuple[Tensor, ...]:
    return tuple(
        z.new_empty(0) if not want else _empty_maps(like, *like.shape) if index < 3 else like.new_zeros(like.shape)
        for index, (like, want) in enumerate(zip(arguments, wanted, strict=False))
    )


def _kernels_for(c: Cell) -> Launchers:
    """An exported program keeps none of the model's checks of dtype and device, and the CPU kernels read raw memory."""
    if c.backend == "numba":
        for name, given in zip(Cell._fields, c[:_TENSORS], strict=False):
            if isinstance(given, Tensor) and not (given.dtype == torch.float32 and given.is_cpu):
                got = f"{given.dtype} on {given.device}"
                raise TypeError(f"{name} is {got}, but this program was exported for torch.float32 on the CPU")
    return launchers(c.backend)


def _infer(*arguments: Any) -> tuple[Tensor, Tensor]:
    c = Cell(*arguments)
    if c.count == 0:
        return _infer_shapes(*c)
    kernels = _kernels_for(c)
    packed = kernels.pack(c.weights, c.below.dtype)
    state, pooled = kernels.infer(c.sources, packed, c.norm(c.mean, c.variance), c.local_norm, c.keep_state)
    return c.below.new_empty(0) if state is None else state, pooled


def _on_corner(c: Cell) -> bool:
    """Whether BN puts a blank region exactly on ReLU's corner, as in an untrained model in eval mode.

    Only Winograd's algorithm would round it off there. To ask a GPU would mean to wait for it.
    """
    return c.backend == "numba" and c.mean is not None and not c.mean.logical_or(c.beta).all()


def _cell(*arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    c = Cell(*arguments)
    kernels = _kernels_for(c)
    if c.count:
        z, moments = kernels.accumulate(c.sources, kernels.pack(c.weights, c.below.dtype, c.keep_ties or _on_corner(c)))
    else:
        z, moments = _cell_shapes(*c)[2], c.gamma.new_zeros(2, len(c.gamma))
    if c.mean is not None and c.variance is not None:
        moments = torch.stack([c.mean, c.variance])
    elif c.group is not None:
        moments = ranks.share_moments(moments, c.count, c.group)
    if c.count == 0:
        return *_infer_shapes(*c), z, moments
    state, pooled = kernels.activate(z, c.norm(moments[0], moments[1]), c.local_norm, c.keep_state)
    return z.new_empty(0) if state is None else state, pooled, z, moments


def _cell_backward(
    grad_state: Tensor | None,
    grad_pooled: Tensor | None,
    z: Tensor,
    moments: Tensor,
    wanted: list[bool],
    *arguments: Any,
) -> tuple[Tensor, ...]:
    c = Cell(*arguments)
    kernels, norm = launchers(c.backend), c.norm(moments[0], moments[1])
    if c.count:
        grad_y, sums = kernels.activate_backward(z, norm, c.local_norm, grad_state, grad_pooled)
    else:
        sums = torch.zeros_like(moments[:2])
    shared = sums if c.mean is None else None
    if shared is not None and c.group is not None:
        shared = ranks.share_sums(sums, c.count, moments, c.group)
    if c.count == 0:
        return _backward_shapes(None, None, z, None, wanted, *c)
    gradients: list[Tensor | None] = [None] * 6
    if any(wanted[:6]):
        wants = Wanted(*wanted[:3]), Wanted(*wanted[3:6])
        grad_sources, grad_weights = kernels.accumulate_backward(grad_y, z, norm, shared, c.sources, c.weights, *wants)
        gradients = [*grad_sources, *grad_weights]
    # An operator's results may not share memory.
    gradients += [sums[1].clone() if wanted[6] else None, sums[0] if wanted[7] else None]
    return tuple(z.new_empty(0) if gradient is None else gradient for gradient in gradients)


def refuse_double_backward() -> None:
    """Call this in a backward pass, where gradients are enabled only under `create_graph=True`."""
    if torch.is_grad_enabled():
        raise RuntimeError("occfast's kernels have no second derivative: for create_graph=True use backend='reference'")


class _CellFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        with torch._C._AutoDispatchBelowAutograd():
            state, pooled, z, moments = cell(*arguments)
        c = Cell(*arguments)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(z, moments, *([] if c.keep_state else [state]))
        # The running statistics may change before the backward pass; `moments` has a copy.
        ctx.save_for_backward(z, moments, *arguments[:_DIFFERENTIABLE])
        ctx.settings, ctx.running = arguments[_TENSORS:], c.mean is not None
        return state, pooled, z, moments

    @staticmethod
    def backward(ctx: Any, grad_state: Tensor | None, grad_pooled: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        refuse_double_backward()
        absent = (None,) * (len(ctx.needs_input_grad) - _DIFFERENTIABLE)
        if grad_state is None and grad_pooled is None:
            return (None,) * _DIFFERENTIABLE + absent
        z, moments, *tensors = ctx.saved_tensors
        wanted, running = ctx.needs_input_grad[:_DIFFERENTIABLE], moments.unbind() if ctx.running else (None, None)
        gradients = cell_backward(grad_state, grad_pooled, z, moments, wanted, *tensors, *running, *ctx.settings)
        return *(gradient if want else None for gradient, want in zip(gradients, wanted, strict=True)), *absent


def _infer_with_autograd(*arguments: Any) -> tuple[Tensor, Tensor]:
    """The fused kernel keeps no z, so it serves only where no gradient can be asked for."""
    if torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in arguments[:_DIFFERENTIABLE]):
        return cell(*arguments)[:2]
    with torch._C._AutoDispatchBelowAutograd():
        return infer(*arguments)


for _name, _real, _fake in (
    ("infer", _infer, _infer_shapes),
    ("cell", _cell, _cell_shapes),
    ("cell_backward", _cell_backward, _backward_shapes),
):
    _library.impl(_name, _real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"occfast::{_name}", _fake, lib=_library)
_library.impl("infer", _infer_with_autograd, "Autograd")
_library.impl("cell", _CellFunction.apply, "Autograd")
