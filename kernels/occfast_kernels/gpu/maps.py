"""Tensors as the kernels need them, and the one place from which kernels are launched."""

from functools import cache
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

# Windows are numbered in 32 bits, with room to mark a row as outside the batch. Addresses have 64 bits.
MAX_WINDOWS = 2**29


def blocks(count: int, size: int) -> int:
    return -(-count // size)


def block_for(count: int, largest: int) -> int:
    """The least power of two that holds `count`, from 16 (the least that `tl.dot` takes) up to `largest`."""
    return max(16, min(1 << (count - 1).bit_length(), largest))


@cache
def compiled_in(value: int) -> Any:
    return tl.constexpr(value)


def measure(like: Tensor) -> tuple[tuple[Any, ...], int]:
    """Return a map's (N, H, W) as kernel arguments, and its number of pooling windows.

    Sides that are powers of two are compiled in. That saves a third of a product's instructions, for few variants.
    """
    batch, _, height, width = like.shape
    windows = batch * blocks(height, 2) * blocks(width, 2)
    if windows > MAX_WINDOWS:
        raise ValueError(
            f"{batch} images of {height}x{width} make {windows:,} pooling windows, and the Triton back end takes at "
            f"most {MAX_WINDOWS:,}: use a smaller batch"
        )
    if height.bit_count() == width.bit_count() == 1:
        return (batch, compiled_in(height), compiled_in(width)), windows
    return (batch, height, width), windows


def dense(values: Tensor) -> Tensor:
    """A map, channels-last and aligned for 16-byte loads. It is copied only if it is not that already."""
    if values.is_contiguous(memory_format=torch.channels_last) and values.data_ptr() % 16 == 0:
        return values
    return values.clone(memory_format=torch.channels_last)


def fresh(shape: tuple[int, ...], like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """An unfilled channels-last map."""
    return torch.empty(shape, dtype=dtype or like.dtype, device=like.device, memory_format=torch.channels_last)


def launch(kernel: Any, programs: int, device: torch.device, *arguments: Any, warps: int = 4, stages: int = 1) -> None:
    """Triton launches on the current GPU, whichever one holds the tensors, so make theirs current."""
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        kernel.run(
            *arguments, grid=(programs,), warmup=False, num_warps=warps, num_stages=stages, enable_fp_fusion=True
        )
