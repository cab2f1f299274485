"""The checks on what a model is called with. The kernels trust what passes them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from occfast.arguments import whole_number
from occfast.blt.config import MAX_SIDE, Config, Wiring, size_at
from occfast.blt.loop import State

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


def check_layers(layers: Iterable[Any], wiring: list[Wiring]) -> None:
    """A layer may be replaced, but only by one that reads and writes maps of the same widths."""
    found = [layer.wiring for layer in layers]
    if found != wiring:
        raise ValueError(f"the model's layers were replaced by ones that do not fit: they need {wiring}, got {found}")


def check_call(x: Any, state: Any, config: Config, layers: Iterable[nn.Module]) -> None:
    # A pruned weight is not among the parameters, and may stay behind in a move until its layer's hook runs.
    weight, *others = (
        t for layer in layers for t in (*layer._parameters.values(), *layer._buffers.values()) if t is not None
    )
    device = weight.device
    if any(other.device != device for other in others):
        raise ValueError("the model's layers are spread over several devices; move it to one with .to()")
    _check_input(x, config, weight)
    if state is not None:
        _check_state(state, x, config, weight)


def _check_input(x: Any, config: Config, weight: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x must be a torch.Tensor, got {type(x).__name__}")
    _check_kind("x", x, weight)
    shape, fixed = x.shape, config.readout == "flatten"
    if len(shape) not in (4, 5):
        raise ValueError(f"x must have shape (N, C, H, W), or (N, T, C, H, W) for a sequence, got {tuple(shape)}")
    if shape[-3] != config.in_channels:
        raise ValueError(f"x has {shape[-3]} channels (shape {tuple(shape)}), but in_channels is {config.in_channels}")
    if fixed and shape[-2:] != config.image_size:
        raise ValueError(
            f"x has images of size {tuple(shape[-2:])}, but image_size is {config.image_size}; "
            "resize them, or use readout='mean', which takes any size"
        )
    if not fixed and not (1 <= shape[-2] <= MAX_SIDE and 1 <= shape[-1] <= MAX_SIDE):
        raise ValueError(f"x must have images of 1 to {MAX_SIDE} pixels a side, got {tuple(shape[-2:])}")


def count_steps(x: Tensor, steps: int | None, config: Config) -> int:
    if x.dim() == 4:
        return config.steps if steps is None else whole_number("steps", steps)
    if x.shape[1] == 0:
        raise ValueError(f"x must have at least one frame, got shape {tuple(x.shape)}")
    if steps not in (None, x.shape[1]):
        raise ValueError(f"steps is {steps}, but x is a sequence of {x.shape[1]} frames, one a step; leave steps out")
    return x.shape[1]


def _check_state(state: Any, x: Tensor, config: Config, weight: Tensor) -> None:
    if not isinstance(state, State):
        raise TypeError(f"state must be an occfast.State, as a model returns it, got {type(state).__name__}")
    whole_number("state.step", state.step, least=0)
    if len(state.layers) != len(config.channels):
        raise ValueError(f"state has {len(state.layers)} layers, but the model has {len(config.channels)}")
    for index, (layer, channels) in enumerate(zip(state.layers, config.channels, strict=True)):
        name = f"state.layers[{index}]"
        shape = (x.shape[0], channels, size_at(x.shape[-2], index), size_at(x.shape[-1], index))
        if not isinstance(layer, Tensor) or layer.shape != shape:
            got = tuple(layer.shape) if isinstance(layer, Tensor) else layer
            raise ValueError(f"{name} must have shape {shape} to go with x, got {got}")
        _check_kind(name, layer, weight)


def _check_kind(name: str, given: Tensor, weight: Tensor) -> None:
    if given.layout != torch.strided or given.is_nested:
        raise TypeError(f"{name} must be a dense tensor, got a {'nested' if given.is_nested else given.layout} one")
    if given.device != weight.device:
        raise ValueError(f"{name} is on {given.device}, but the model is on {weight.device}; move one with .to()")
    if given.dtype not in _FLOATS:
        raise TypeError(f"{name} has dtype {given.dtype}, but must be {weight.dtype}; for pixels use {name} / 255")
    if given.dtype != weight.dtype:
        mixable = torch.float64 not in (given.dtype, weight.dtype) and not given.is_meta
        if not (mixable and torch.is_autocast_enabled(given.device.type)):
            raise TypeError(f"{name} has dtype {given.dtype}, but the model has {weight.dtype}; convert one with .to()")
