"""What defines a network's architecture, checked once."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from occfast.arguments import finite_number, one_of, whole_number

MAX_CHANNELS = 4096
MAX_KERNEL_SIZE = 31
MAX_SIDE = 16384
_FLOAT32_DECADES = 37


def _several(name: str, values: Any, count: int, most: int) -> tuple[int, ...]:
    """`count` whole numbers, given one by one or as one for all."""
    values = tuple(values) if isinstance(values, Iterable) else (values,) * count
    if len(values) != count:
        raise ValueError(f"{name} must be one integer or {count} of them, got {values}")
    return tuple(whole_number(name, value, most=most) for value in values)


@dataclass(frozen=True)
class LRN:
    """Local response normalisation: `a[c] * (bias + alpha * sum(a[c - radius .. c + radius] ** 2)) ** -beta`.

    `nn.LocalResponseNorm(size, alpha, beta, k)` with an odd size is `LRN(size // 2, k, alpha / size, beta)`.
    """

    radius: int = 5
    bias: float = 1.0
    alpha: float = 1e-4
    beta: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(self, "radius", whole_number("radius", self.radius, least=0))
        for name in ("bias", "alpha", "beta"):
            object.__setattr__(self, name, finite_number(name, getattr(self, name)))
        if self.bias <= 0 or self.alpha < 0:
            raise ValueError(f"LRN needs bias > 0 and alpha >= 0, got bias={self.bias} and alpha={self.alpha}")
        if abs(math.log10(self.bias)) * max(1, abs(self.beta)) > _FLOAT32_DECADES:
            raise ValueError(
                f"LRN needs bias and bias ** -beta to fit float32, got bias={self.bias} and beta={self.beta}"
            )


class Wiring(NamedTuple):
    """How a layer joins its neighbours: the widths that it reads and has. `above` is 0 without a top-down term."""

    below: int
    channels: int
    lateral: bool
    above: int


@dataclass(frozen=True)
class Config:
    """The arguments of `BLT` that a saved model keeps, with one entry for each axis or layer."""

    in_channels: int
    num_classes: int
    image_size: tuple[int, ...]
    connections: str
    channels: tuple[int, ...]
    kernel_size: tuple[int, ...]
    steps: int
    readout: str
    lrn: LRN | None
    init: str

    def __post_init__(self) -> None:
        one_of("connections", self.connections, ("B", "BL", "BT", "BLT"))
        one_of("readout", self.readout, ("flatten", "mean"))
        one_of("init", self.init, ("fan_in", "paper"))
        if not (self.lrn is None or isinstance(self.lrn, LRN)):
            raise TypeError(f"lrn must be an occfast.LRN or None, got {self.lrn!r}")
        channels = tuple(self.channels) if isinstance(self.channels, Iterable) else ()
        if not channels:
            raise ValueError(f"channels must give one width for each layer, such as (32, 32), got {self.channels!r}")
        checked = {
            "in_channels": whole_number("in_channels", self.in_channels, most=MAX_CHANNELS),
            "num_classes": whole_number("num_classes", self.num_classes),
            "image_size": _several("image_size", self.image_size, 2, MAX_SIDE),
            "channels": _several("channels", channels, len(channels), MAX_CHANNELS),
            "kernel_size": _several("kernel_size", self.kernel_size, len(channels), MAX_KERNEL_SIZE),
            "steps": whole_number("steps", self.steps),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
        if any(size % 2 == 0 for size in self.kernel_size):
            raise ValueError(f"kernel_size must be odd, got {self.kernel_size}")

    @property
    def wiring(self) -> list[Wiring]:
        """Each layer's, bottom first."""
        widths, lateral, top_down = (
            (self.in_channels, *self.channels, 0),
            "L" in self.connections,
            "T" in self.connections,
        )
        return [Wiring(widths[i], widths[i + 1], lateral, widths[i + 2] * top_down) for i in range(len(self.channels))]

    @property
    def features(self) -> int:
        """How many values the read-out takes."""
        height, width = (size_at(side, len(self.channels)) for side in self.image_size)
        return self.channels[-1] * (height * width if self.readout == "flatten" else 1)


def size_at(side: int, poolings: int) -> int:
    """An image side after some poolings, each of which halves it and rounds up."""
    scale = 1 << poolings
    return (side + scale - 1) // scale


# The paper's six models, as changes to BLT's defaults.
VARIANTS: dict[str, dict[str, Any]] = {
    "B": {"connections": "B", "steps": 1},
    "B-F": {"connections": "B", "steps": 1, "channels": (64, 64)},
    "B-K": {"connections": "B", "steps": 1, "kernel_size": 5},
    "BT": {"connections": "BT"},
    "BL": {"connections": "BL"},
    "BLT": {"connections": "BLT"},
}
