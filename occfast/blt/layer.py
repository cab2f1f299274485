"""One recurrent layer: its parameters, and its cell on each back end."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from occfast.blt import backends, ops, ranks, reference
from occfast.blt.config import Config, size_at
from occfast.blt.statistics import BatchStatistics
from occfast_kernels.cell import BatchNorm, LocalNorm, Terms

# (below, own previous state, previous state above, step, whether to keep the state) -> (state, pooled state)
Advance = Callable[[Tensor, Tensor | None, Tensor | None, int, bool], tuple[Tensor | None, Tensor]]

_NORM = ("gamma", "beta", "running_mean", "running_var")


def has_hooks(module: nn.Module) -> bool:
    everywhere: Any = nn.modules.module
    own = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or module._backward_pre_hooks
    return bool(own or everywhere._has_any_global_hook())


def _cast(tensor: Any, dtype: torch.dtype) -> Any:
    return tensor if tensor is None or tensor.dtype == dtype else tensor.to(dtype)


def initialise(weight: Tensor, fan_in: int, init: str, paper_sigma: float = 0.1) -> None:
    if init == "paper":
        nn.init.trunc_normal_(weight, std=paper_sigma, a=-2 * paper_sigma, b=2 * paper_sigma)
    else:
        nn.init.uniform_(weight, -1 / math.sqrt(fan_in), 1 / math.sqrt(fan_in))


class Layer(nn.Module):
    """state = LRN(ReLU(BN(conv(below, bottom_up) + conv(own, lateral) + conv_transpose(above, top_down)))).

    `lateral_scale` and `top_down_scale` multiply those terms; `BLT.lesion` sets them.
    """

    bottom_up: nn.Parameter
    lateral: nn.Parameter | None
    top_down: nn.Parameter | None
    gamma: nn.Parameter
    beta: nn.Parameter
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, config: Config, index: int, **factory: Any) -> None:
        super().__init__()
        self.wiring = config.wiring[index]
        below, channels, lateral, above = self.wiring
        size = config.kernel_size[index]
        shapes: dict[str, Any] = {
            "bottom_up": (channels, below, size, size),
            "lateral": (channels, channels, size, size) if lateral else None,
            "top_down": (above, channels, size, size) if above else None,
            "gamma": (channels,),
            "beta": (channels,),
        }
        self._shapes = {**shapes, "running_mean": (config.steps, channels), "running_var": (config.steps, channels)}
        for name, shape in shapes.items():
            self.register_parameter(name, shape and nn.Parameter(torch.empty(shape, **factory)))
        for name in ("running_mean", "running_var"):
            self.register_buffer(name, torch.empty(self._shapes[name], **factory))
        self.statistics = BatchStatistics(channels)
        lrn = config.lrn
        self.lrn = None if lrn is None else LocalNorm(min(lrn.radius, channels), lrn.bias, lrn.alpha, lrn.beta)
        self.init = config.init
        self.lateral_scale = self.top_down_scale = 1.0
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new weights, and reset BN and its running statistics."""
        area = self.bottom_up.shape[-1] ** 2
        initialise(self.bottom_up, self.bottom_up.shape[1] * area, self.init, 2 / self.bottom_up.numel())
        for weight in (self.lateral, self.top_down):
            if weight is not None:
                initialise(weight, len(weight) * area, self.init)
        for ones, zeros in ((self.gamma, self.beta), (self.running_var, self.running_mean)):
            nn.init.ones_(ones)
            nn.init.zeros_(zeros)
        self.statistics.reset_running_stats()

    def add_module(self, name: str, module: nn.Module | None) -> None:
        # `convert_sync_batchnorm` offers a replacement for `statistics`, of which only the process group is needed.
        if name == "statistics" and isinstance(module, nn.SyncBatchNorm):
            group: Any = module.process_group
            self.statistics.group = "" if group is None else group.group_name
        else:
            super().add_module(name, module)

    def forward(
        self,
        below: Tensor,
        own: Tensor | None = None,
        above: Tensor | None = None,
        step: int = 0,
        backend: str = "auto",
        keep_ties: bool = True,
    ) -> Tensor:
        """The state (N, C, H, W) at one step, from the input below and the previous states of this layer and above."""
        self._check(below, own, above)
        state, _ = self._advance(backends.choose(backend, below), keep_ties, below, own, above, step, True)
        assert state is not None
        return state

    def bind(self, backend: str, unobserved: bool, keep_ties: bool, exposed: bool = False) -> Advance:
        """This layer's cell for one run of the time loop.

        A state that a hook or the caller sees (`exposed`) is pooled outside the kernels. So a change to it reaches the
        layer above, and its gradient includes the path through the pooling.
        """
        if exposed or has_hooks(self):

            def advance(below: Tensor, own: Any, above: Any, step: int, _: bool) -> tuple[Tensor, Tensor]:
                state = self(below, own, above, step, backend=backend, keep_ties=keep_ties)
                # The neighbouring layers may have no hooks, and then check nothing.
                self._check_maps("the state that a hook leaves", state, self._state_shape(below))
                # Pooling keeps its input for the backward pass, and the caller may change the state in place.
                return state, reference.pool(state.clone() if exposed else state)

            return advance
        if unobserved and backend != "reference" and not self.statistics.training:
            return self._bind_inference(backend)
        return lambda *arguments: self._advance(backend, keep_ties, *arguments)

    def terms(self, backend: str, below: Tensor, own: Tensor | None, above: Tensor | None) -> tuple[Terms, Terms]:
        """The sources and weights of the terms that are present, in the dtypes that the back end computes with."""
        weights = self._weights(backend, own is not None, above is not None)
        return _sources(weights, self._dtypes(backend)[0], below, own, above), weights

    def _dtypes(self, backend: str) -> tuple[torch.dtype, torch.dtype]:
        """The dtype that the back end computes with, and that of the states it hands on."""
        gamma = self.gamma
        if backend == "reference":
            return gamma.dtype, gamma.dtype
        if gamma.dtype == torch.float64:
            raise TypeError("the layer's gamma has dtype torch.float64, but its input has not; convert one with .to()")
        working = backends.working_dtype(backend, gamma.dtype, gamma.device.type)
        return working, gamma.dtype if backend == "numba" else working

    def _weights(self, backend: str, with_lateral: bool, with_top_down: bool) -> Terms:
        weights: list[Any] = [self._checked("bottom_up"), None, None]
        if with_lateral:
            weights[1] = _scaled(self._checked("lateral"), self.lateral_scale)
        if with_top_down:
            weights[2] = _scaled(self._checked("top_down"), self.top_down_scale)
        return Terms(*(_cast(weight, torch.float32) if backend == "numba" else weight for weight in weights))

    def _advance(
        self, backend: str, keep_ties: bool, below: Tensor, own: Any, above: Any, step: int, keep_state: bool
    ) -> tuple[Tensor | None, Tensor]:
        sources, weights = self.terms(backend, below, own, above)
        statistics, count = self.statistics, below.shape[0] * below.shape[2] * below.shape[3]
        gamma, beta, means, variances = (self._checked(name) for name in _NORM)
        wide = torch.promote_types(gamma.dtype, torch.float32)
        gamma, beta, mean, variance = _cast(gamma, wide), _cast(beta, wide), None, None
        if not statistics.training:
            row = min(step, len(means) - 1)
            mean, variance = _cast(means[row], wide), _cast(variances[row], wide)
        elif count == 1 and statistics.group is None:
            raise ValueError("x gives a layer one value per channel, and BN needs more to train: use a larger batch")
        lrn = [] if self.lrn is None else [float(constant) for constant in self.lrn]
        settings: tuple[Any, ...] = statistics.eps, lrn, keep_state, backend, statistics.group, keep_ties
        cell = ops.Cell(*sources, *weights, gamma, beta, mean, variance, *settings)
        if backend == "reference":
            state, pooled, moments = _reference_cell(cell)
        elif statistics.training:
            state, pooled, _, moments = ops.cell(*cell)
        else:
            state, pooled = ops.infer(*cell)
        if statistics.training and statistics.track_running_stats and step < len(means):
            self._track(step, moments.detach(), count)
        dtype = self._dtypes(backend)[1]
        return _cast(state, dtype) if keep_state else None, _cast(pooled, dtype)

    def _track(self, step: int, moments: Tensor, count: Any) -> None:
        """Move a step's running statistics towards the batch's mean and unbiased variance."""
        if self.statistics.group is not None:
            count = moments[2].clamp(min=2)
        elif count == 0:
            return
        weight, dtype = self.statistics.weight_of_batch(step), self.running_mean.dtype
        self.running_mean[step].lerp_(_cast(moments[0], dtype), weight)
        self.running_var[step].lerp_(_cast(moments[1] * (count / (count - 1)), dtype), weight)

    def _bind_inference(self, backend: str) -> Advance:
        """The fused cell with no dispatcher in between, and with the weights packed once for all steps."""
        kernels, (working, visible), lrn = backends.launchers(backend), self._dtypes(backend), self.lrn
        weights = self._weights(backend, True, True)
        packed = kernels.pack(weights, working)
        gamma, beta, means, variances = (_cast(self._checked(name), torch.float32).contiguous() for name in _NORM)
        eps = self.statistics.eps
        norms = [BatchNorm(*row, gamma, beta, eps) for row in zip(means.unbind(), variances.unbind(), strict=True)]

        def advance(below: Tensor, own: Any, above: Any, step: int, keep_state: bool) -> tuple[Tensor | None, Tensor]:
            sources = _sources(weights, working, below, own, above)
            state, pooled = kernels.infer(sources, packed, norms[min(step, len(norms) - 1)], lrn, keep_state)
            return _cast(state, visible), _cast(pooled, visible)

        return advance

    def _checked(self, name: str) -> Any:
        """A parameter or buffer, which may have been replaced since the layer was built."""
        value = getattr(self, name)
        if value is not None and value.shape != self._shapes[name]:
            raise ValueError(f"the layer's {name} must have shape {self._shapes[name]}, got {tuple(value.shape)}")
        return value

    def _check(self, below: Tensor, own: Tensor | None, above: Tensor | None) -> None:
        """Hooks can put anything in a state's place, and the kernels trust their sizes."""
        inputs = self.bottom_up.shape[1]
        if below.dim() != 4 or below.shape[1] != inputs or 0 in below.shape[2:]:
            raise ValueError(f"below must have shape (N, {inputs}, H, W), got {tuple(below.shape)}")
        images, _, height, width = below.shape
        self._check_maps("below", below, tuple(below.shape))
        self._check_maps("own", own, self._state_shape(below))
        if self.top_down is not None:
            self._check_maps("above", above, (images, len(self.top_down), size_at(height, 1), size_at(width, 1)))

    def _state_shape(self, below: Tensor) -> tuple[int, ...]:
        return below.shape[0], self.wiring.channels, *below.shape[2:]

    def _check_maps(self, name: str, given: Tensor | None, shape: tuple[int, ...]) -> None:
        if given is not None and (given.shape != shape or given.device != self.gamma.device):
            got = f"{tuple(given.shape)} on {given.device}"
            raise ValueError(f"{name} must have shape {shape} on {self.gamma.device}, got {got}")

    def extra_repr(self) -> str:
        channels, below, size, _ = self.bottom_up.shape
        parts = [f"{below} -> {channels}", f"kernel_size={size}"]
        for name in ("lateral", "top_down"):
            if getattr(self, name) is not None:
                scale = getattr(self, f"{name}_scale")
                parts.append(name if scale == 1 else f"{name} x {scale:g}")
        return ", ".join(parts)


def _scaled(weight: Any, scale: float) -> Any:
    return None if weight is None or scale == 0 else weight if scale == 1 else weight * scale


def _sources(weights: Terms, dtype: torch.dtype, below: Tensor, own: Tensor | None, above: Tensor | None) -> Terms:
    own, above = None if weights.lateral is None else own, None if weights.top_down is None else above
    return Terms(_cast(below, dtype), _cast(own, dtype), _cast(above, dtype))


def _reference_cell(cell: ops.Cell) -> tuple[Tensor, Tensor, Tensor]:
    """The state, the pooled state and the statistics, as `ops.cell` gives them."""
    z = _cast(reference.accumulate(cell.sources, cell.weights), cell.gamma.dtype)
    if cell.mean is not None and cell.variance is not None:
        moments = torch.stack([cell.mean, cell.variance])
    else:
        moments = reference.moments(z)
        if cell.group is not None:
            moments = ranks.share_moments(moments, cell.count, cell.group)
    state = reference.activate(z, cell.norm(moments[0], moments[1]), cell.local_norm)
    return state, reference.pool(state), moments
