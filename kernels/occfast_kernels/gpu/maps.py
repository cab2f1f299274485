"""Tensors as the kernels need them, and the one place from which kernels are launched."""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.gpu.tiling import Tiling, blocks
from occfast_kernels.notice import announce_compiling

_earlier_listener = triton.knobs.compilation.listener


def _on_compiled(**event: Any) -> None:
    """Triton reports a kernel when it is done. The first of a cell is the smallest, so most of the wait is to come."""
    if not event["cache_hit"] and getattr(event["src"], "fn", event["src"]).__module__.startswith(__package__):
        announce_compiling("GPU")
    if _earlier_listener:
        _earlier_listener(**event)


triton.knobs.compilation.listener = _on_compiled


@cache
def compiled_in(value: int) -> Any:
    return tl.constexpr(value)


def measure(like: Tensor) -> tuple[int, Any, Any]:
    """A map's number of pooling windows, its height and its width, as kernel arguments.

    Sides that are powers of two are compiled in. That saves a third of a product's instructions, for few variants.
    """
    batch, _, height, width = like.shape
    count = batch * blocks(height, 2) * blocks(width, 2)
    if height.bit_count() == width.bit_count() == 1:
        return count, compiled_in(height), compiled_in(width)
    return count, height, width


def dense(values: Tensor) -> Tensor:
    """A map, channels-last and aligned for 16-byte loads. It is copied only if it is not that already."""
    if values.is_contiguous(memory_format=torch.channels_last) and values.data_ptr() % 16 == 0:
        return values
    return values.clone(memory_format=torch.channels_last)


def fresh(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """An unfilled channels-last map."""
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=torch.channels_last)


def launch(kernel: Any, programs: int, device: torch.device, tiling: Tiling, *arguments: Any) -> None:
    # From Triton 3.10 on, a product and a sum become one instruction only on request.
    options = {"num_warps": tiling.warps, "num_stages": tiling.stages, "enable_fp_fusion": True}
    if tiling.registers is not None:
        options["maxnreg"] = tiling.registers
    # Triton launches on the current GPU, whichever one holds the tensors, so make theirs current.
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel.run(*arguments, grid=(programs,), warmup=False, **options)
