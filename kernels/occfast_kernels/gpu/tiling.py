"""The table of launch configurations. Nothing is tuned at run time; `make gpu-check` finds better entries."""

from dataclasses import dataclass, replace
from functools import cache

import torch


@dataclass(frozen=True)
class Tiling:
    """A program takes `windows` pooling windows at a time, and `depth` values of each one's patch."""

    windows: int
    depth: int = 0
    warps: int = 4
    stages: int = 1


@dataclass(frozen=True)
class Card:
    architecture: str
    processors: int
    has_tf32: bool = True


# Keyed by architecture, kind of kernel and arithmetic. The entries for "any" fit in 64 KB of shared memory. Those for
# sm_90 are the largest tiles of which two, without spills, share a processor. The interpreter pays for each
# operation whatever its size, so its tiles are large.
TABLE = {
    ("any", "convolve", "half"): Tiling(64, 32, stages=3),
    ("any", "convolve", "tf32"): Tiling(64, 16, stages=3),
    ("any", "convolve", "ieee"): Tiling(32, 16, stages=2),
    ("any", "correlate", "half"): Tiling(32, 64, stages=3),
    ("any", "correlate", "tf32"): Tiling(16, 64, stages=3),
    ("any", "correlate", "ieee"): Tiling(16, 32, stages=2),
    ("any", "activate", "half"): Tiling(64),
    ("any", "activate", "tf32"): Tiling(64),
    ("any", "activate", "ieee"): Tiling(32),
    ("any", "unpool", "half"): Tiling(16, stages=3),
    ("any", "unpool", "tf32"): Tiling(16, stages=2),
    ("any", "unpool", "ieee"): Tiling(8, stages=2),
    ("sm_90", "unpool", "half"): Tiling(16, stages=4),
    ("sm_90", "unpool", "tf32"): Tiling(16, stages=3),
    ("sm_90", "convolve", "half"): Tiling(128, 64, stages=3),
    ("sm_90", "convolve", "tf32"): Tiling(128, 32, stages=3),
    ("sm_90", "correlate", "half"): Tiling(64, 128, stages=3),
    ("sm_90", "correlate", "tf32"): Tiling(32, 128, stages=3),
    **{
        ("interpreter", kind, arithmetic): Tiling(128, 256)
        for kind in ("convolve", "correlate", "activate", "unpool")
        for arithmetic in ("half", "tf32", "ieee")
    },
}


@cache
def card_of(device: torch.device) -> Card:
    if device.type != "cuda":
        return Card("interpreter", processors=2)
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        architecture = properties.gcnArchName.split(":")[0]
        return Card(architecture, properties.multi_processor_count, architecture == "gfx942")
    return Card(f"sm_{properties.major}{properties.minor}", properties.multi_processor_count, properties.major >= 8)


def has_tf32(device: torch.device) -> bool:
    return card_of(device).has_tf32


def wave(device: torch.device) -> int:
    """How many programs of a matrix product run at once: two on each processor."""
    return 2 * card_of(device).processors


def arithmetic_for(dtype: torch.dtype, device: torch.device) -> str:
    """How to multiply maps of `dtype`: "half", or "tf32" or "ieee" as PyTorch's convolutions would on `device`."""
    if dtype != torch.float32:
        return "half"
    library = torch.backends.cudnn if device.type == "cuda" else torch.backends.mkldnn
    return "tf32" if library.conv.fp32_precision == "tf32" and has_tf32(device) else "ieee"


def choose(kind: str, arithmetic: str, device: torch.device, windows: int, wide: bool = False) -> Tiling:
    """The card's own entry, unless the tile is twice the usual width or too few programs would result."""
    card, default = card_of(device), TABLE["any", kind, arithmetic]
    tiling = TABLE.get((card.architecture, kind, arithmetic), default)
    if card.architecture == "interpreter":
        return tiling
    if wide:
        return replace(default, stages=min(default.stages, 2))
    if kind == "convolve" and windows < card.processors * tiling.windows:
        return replace(tiling, windows=default.windows, warps=default.warps)
    return tiling


def block_size(size: int, device: torch.device) -> int:
    """The block of a kernel that is too brief to be worth a place in the table."""
    return 32 * size if card_of(device).architecture == "interpreter" else size


def input_precision(arithmetic: str) -> str:
    """What `tl.dot` is told. Left to itself, it would take TF32 whatever PyTorch's setting."""
    return "tf32" if arithmetic == "tf32" else "ieee"
