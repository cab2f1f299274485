"""An experimenter's controls: traces, lesions and early exit. `BLT`'s methods of those names document them."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from occfast.arguments import finite_number, whole_number
from occfast.blt.layer import Advance, Layer
from occfast.blt.loop import State, unroll
from occfast.blt.terms import separate
from occfast_kernels.cell import Terms

if TYPE_CHECKING:
    from occfast.blt.model import BLT


@dataclass(frozen=True)
class Trace:
    """A run, seen from inside.

    `logits` is (N, T, classes). `activations[step][layer]` is a state (N, C, H, W), before pooling. On request,
    `terms[step][layer]` has the `.bottom_up`, `.lateral` and `.top_down` input to that state's BN, each shaped like the
    state, or None where the term is absent.
    """

    logits: Tensor
    state: State
    activations: list[list[Tensor]]
    terms: list[list[Terms]] | None


@dataclass(frozen=True)
class Decision:
    """Each image's `logits` (N, classes) when it stopped, and its `reaction_time` (N,): the steps it ran, from 1."""

    logits: Tensor
    reaction_time: Tensor


def trace(model: "BLT", x: Tensor, state: State | None, steps: int | None, with_terms: bool) -> Trace:
    backend, frames = model._prepare(x, state, steps)
    activations: list[Any] = []
    terms: list[Terms] = []
    differentiable = torch.is_grad_enabled()

    def recording(layer: Layer) -> Advance:
        advance = layer.bind(backend, model._unobserved(x), keep_ties=differentiable, exposed=differentiable)

        def record(below: Tensor, own: Any, above: Any, step: int, _: bool) -> tuple[Tensor | None, Tensor]:
            activation, pooled = advance(below, own, above, step, True)
            activations.append(activation)
            if with_terms:
                terms.append(separate(*layer.terms(backend, below, own, above), backend))
            return activation, pooled

        return record

    def by_step(values: list[Any]) -> list[list[Any]]:
        return [values[first : first + len(model.layers)] for first in range(0, len(values), len(model.layers))]

    tops, state = unroll([recording(layer) for layer in model.layers], model._read_later, frames, state, True)
    return Trace(model._read_out(tops), state, by_step(activations), by_step(terms) if with_terms else None)


@contextlib.contextmanager
def lesion(model: "BLT", scales: dict[str, float], indices: Iterable[int] | int | None) -> Iterator[None]:
    depth = len(model.layers)
    indices = range(depth) if indices is None else indices if isinstance(indices, Iterable) else [indices]
    layers = [model.layers[i] for i in {whole_number("layers", index, -depth, depth - 1) % depth for index in indices}]
    changes = []
    for name, scale in scales.items():
        if finite_number(name, scale) != 1:
            affected = [layer for layer in layers if getattr(layer, name) is not None]
            if not affected:
                raise ValueError(f"{name}={scale} would change nothing: none of the chosen layers has that connection")
            changes += [(layer, f"{name}_scale", getattr(layer, f"{name}_scale"), float(scale)) for layer in affected]
    for layer, attribute, before, scale in changes:
        setattr(layer, attribute, before * scale)
    try:
        yield
    finally:
        for layer, attribute, before, _ in changes:
            setattr(layer, attribute, before)


def confidence_of(logits: Tensor) -> Tensor:
    """The largest softmax output."""
    return logits.softmax(-1, dtype=torch.float32).amax(-1)


@torch.no_grad()
def early_exit(model: "BLT", x: Tensor, confidence: float, steps: int | None) -> Decision:
    if any(layer.statistics.training for layer in model.layers):
        raise RuntimeError("early_exit needs eval mode, or BN would depend on which images are left: call model.eval()")
    if not 0 <= finite_number("confidence", confidence) <= 1:
        raise ValueError(f"confidence must be a probability from 0 to 1, got {confidence}")
    backend, frames = model._prepare(x, None, steps)
    cells, unobserved = model._bind(backend, x, shares_states=True), model._unobserved(x)
    reaction_time = torch.empty(len(x), dtype=torch.int64, device=x.device)
    running, state, decided = torch.arange(len(x), device=x.device), None, None
    for step, frame in enumerate(frames):
        frame = frame if len(running) == len(x) else _channels_last(frame).index_select(0, running).permute(0, 3, 1, 2)
        tops, state = unroll(cells, model._read_later, [frame], state, step + 1 < len(frames))
        logits = model._read_out(tops)[:, 0]
        decided = logits if decided is None else decided.index_copy_(0, running, logits)
        reaction_time[running] = step + 1
        sure = confidence_of(logits) >= confidence
        if step + 1 == len(frames) or sure.all():
            break
        running, state = _drop(sure, running, state, in_place=unobserved)
    assert decided is not None
    return Decision(decided, reaction_time)


def _drop(done: Tensor, running: Tensor, state: State, in_place: bool) -> tuple[Tensor, State]:
    """Shorten a batch by moving its last images into the places of those that are done, which copies the least."""
    left = len(done) - int(done.sum())
    gaps, last = done[:left].nonzero()[:, 0], left + (~done[left:]).nonzero()[:, 0]
    running[gaps] = running[last]
    layers = [maps if in_place else maps.clone() for maps in state.layers]
    for maps in map(_channels_last, layers):
        maps.index_copy_(0, gaps, maps.index_select(0, last))
    return running[:left], State(tuple(maps[:left] for maps in layers), state.step)


def _channels_last(maps: Tensor) -> Tensor:
    """A view in which PyTorch copies each image of channels-last maps as one block."""
    return maps.permute(0, 2, 3, 1)
