"""The time loop, which every back end and every way of calling a model shares."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from occfast.blt.layer import Advance


class State(NamedTuple):
    """What a network remembers: each layer's state (N, C, H, W), bottom first, and the index of the next step."""

    layers: tuple[Tensor, ...]
    step: int

    def detach(self) -> "State":
        """The same state, cut from the graph, for truncated BPTT."""
        return State(tuple(layer.detach() for layer in self.layers), self.step)


def unroll(
    cells: Sequence[Advance],
    read_later: Sequence[bool],
    frames: Sequence[Tensor],
    state: State | None,
    keep_last: bool,
    last_cells: Sequence[Advance] | None = None,
) -> tuple[list[Tensor], State]:
    """Run one step a frame. Return the pooled top layer at each step, and the state, which is whole if `keep_last`.

    `read_later` tells for each layer whether the next step uses its state. One that nothing uses is never written.
    `last_cells`, if given, run the last step.
    """
    states: list = [*(state.layers if state else [None] * len(cells)), None]
    first, tops = state.step if state else 0, []
    for offset, below in enumerate(frames):
        last = offset == len(frames) - 1
        for index, cell in enumerate(last_cells if last and last_cells else cells):
            keep = keep_last if last else read_later[index]
            states[index], below = cell(below, states[index], states[index + 1], first + offset, keep)
        tops.append(below)
    return tops, State(tuple(states[:-1]), first + len(frames))
