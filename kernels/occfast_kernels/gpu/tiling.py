"""The table of launch configurations. Nothing is tuned at run time; `make gpu-check` finds better entries."""

from functools import cache
from typing import NamedTuple

import torch


class Tiling(NamedTuple):
    """A program takes `windows` pooling windows at a time, and `depth` values of each one's patch."""

    windows: int = 0
    depth: int = 0
    warps: int = 4
    stages: int = 1
    resident: int = 0  # programs on each processor, for the kernels whose programs share out the tiles
    registers: int | None = None  # a cap for each thread, on NVIDIA cards


class Card(NamedTuple):
    architecture: str
    processors: int
    has_tf32: bool = True


# For a kernel that is too brief to be worth a place in the table.
BRIEF = Tiling()

# Keyed by architecture, kernel and arithmetic.
TABLE = {
    # These fit in 64 KB of shared memory, so they serve every card.
    ("any", "infer", "half"): Tiling(64, 32, stages=3),
    ("any", "infer", "tf32"): Tiling(64, 16, stages=3),
    ("any", "infer", "ieee"): Tiling(32, 16, stages=2),
    ("any", "accumulate", "half"): Tiling(64, 32, stages=3),
    ("any", "accumulate", "tf32"): Tiling(64, 16, stages=3),
    ("any", "accumulate", "ieee"): Tiling(32, 16, stages=2),
    ("any", "activate", "half"): Tiling(64),
    ("any", "activate", "tf32"): Tiling(64),
    ("any", "activate", "ieee"): Tiling(32),
    ("any", "activate_backward", "half"): Tiling(8, warps=2, stages=3, resident=4),
    ("any", "activate_backward", "tf32"): Tiling(8, warps=2, stages=2, resident=4),
    ("any", "activate_backward", "ieee"): Tiling(8, stages=2, resident=2),
    ("any", "source_gradient", "half"): Tiling(64, 32, stages=3),
    ("any", "source_gradient", "tf32"): Tiling(64, 16, stages=3),
    ("any", "source_gradient", "ieee"): Tiling(32, 16, stages=2),
    ("any", "weight_gradient", "half"): Tiling(32, 64, stages=3, resident=2),
    # Four warps would take sm_90's asynchronous product, which needs TF32 transposed, and so loads a value at a time.
    ("any", "weight_gradient", "tf32"): Tiling(16, 64, warps=2, stages=3, resident=4),
    ("any", "weight_gradient", "ieee"): Tiling(16, 32, stages=2, resident=2),
    # Chosen from the binaries, not by timing: the largest tiles of which two, without spills, share a processor.
    ("sm_90", "infer", "half"): Tiling(128, 64, stages=3),
    ("sm_90", "infer", "tf32"): Tiling(64, 32, stages=3),
    ("sm_90", "wide infer", "half"): Tiling(128, 64, warps=8, stages=3),  # One fills a processor.
    ("sm_90", "accumulate", "half"): Tiling(128, 64, stages=3),
    ("sm_90", "accumulate", "tf32"): Tiling(64, 32, stages=3),
    ("sm_90", "wide activate", "half"): Tiling(32),
    ("sm_90", "activate_backward", "half"): Tiling(16, stages=4, resident=2),
    ("sm_90", "activate_backward", "tf32"): Tiling(16, stages=3, resident=2),
    ("sm_90", "source_gradient", "half"): Tiling(128, 64, stages=3),
    ("sm_90", "source_gradient", "tf32"): Tiling(128, 32, stages=3),
    ("sm_90", "weight_gradient", "half"): Tiling(64, 128, stages=3, resident=2),
}

# The interpreter pays for each operation whatever its size, so it takes few, large tiles.
INTERPRETER = Card("interpreter", processors=1)


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def block_for(count: int, largest: int) -> int:
    """The least power of two that holds `count`, from 16 (the least that `tl.dot` takes) up to `largest`."""
    return max(16, min(1 << (count - 1).bit_length(), largest))


@cache
def card_of(device: torch.device) -> Card:
    if device.type != "cuda":
        return INTERPRETER
    properties = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        architecture = properties.gcnArchName.split(":")[0]
        return Card(architecture, properties.multi_processor_count, architecture == "gfx942")
    return Card(f"sm_{properties.major}{properties.minor}", properties.multi_processor_count, properties.major >= 8)


def arithmetic_for(dtype: torch.dtype, device: torch.device) -> str:
    """How to multiply maps of `dtype`: "half", or "tf32" or "ieee" as PyTorch's convolutions would on `device`."""
    if dtype != torch.float32:
        return "half"
    library = torch.backends.cudnn if device.type == "cuda" else torch.backends.mkldnn
    return "tf32" if library.conv.fp32_precision == "tf32" and card_of(device).has_tf32 else "ieee"


def input_precision(arithmetic: str) -> str:
    """What `tl.dot` is told. Left to itself, it would take TF32 whatever PyTorch's setting."""
    return "tf32" if arithmetic == "tf32" else "ieee"


def choose(kernel: str, arithmetic: str, device: torch.device, count: int, wide: bool = False) -> Tiling:
    """The entry for `count` windows. A `wide` tile has 64 channels and not 32, and so twice the warps by default."""
    card, default = card_of(device), TABLE["any", kernel, arithmetic]
    if card is INTERPRETER:
        return Tiling(block_for(count, 256), depth=1024, resident=2)
    if wide:
        default = default._replace(
            warps=2 * default.warps, stages=min(default.stages, 2), resident=default.resident // 2
        )
        kernel = f"wide {kernel}"
    tiling = TABLE.get((card.architecture, kernel, arithmetic), default)
    if not tiling.resident and count < card.processors * tiling.windows:
        # Smaller tiles leave fewer processors idle.
        return tiling._replace(windows=default.windows, warps=default.warps, registers=None)
    return tiling


def wave(tiling: Tiling, device: torch.device) -> int:
    """How many programs run at once."""
    return tiling.resident * card_of(device).processors


def brief_block(size: int, count: int, device: torch.device) -> int:
    """How many of `count` items a program of a brief kernel takes: `size` on a card."""
    return block_for(count, 256 * size) if card_of(device) is INTERPRETER else size
