"""PyTorch's tensors as the kernels' maps."""

import torch
from torch import Tensor

from occfast_kernels.cpu import memory
from occfast_kernels.cpu.blt.tiles import Grid, Maps, count_tiles

ABSENT = Maps(0, 0, 0, 0, 0)


def empty_maps(images: int, channels: int, height: int, width: int) -> Tensor:
    return memory.empty((images, channels, height, width), (height * width * channels, 1, width * channels, channels))


def dense(tensor: Tensor) -> Tensor:
    """The tensor if it is channels-last, else a copy that is. Keep it alive for as long as its address is in use."""
    if tensor.is_contiguous(memory_format=torch.channels_last):
        return tensor
    return empty_maps(*tensor.shape).copy_(tensor)


def maps_of(tensor: Tensor | None, halved: bool = False) -> Maps:
    """Describe a dense tensor."""
    if tensor is None:
        return ABSENT
    _, channels, height, width = tensor.shape
    return Maps(tensor.data_ptr(), height, width, channels, int(halved))


def grid_of(tensor: Tensor) -> Grid:
    images, _, height, width = tensor.shape
    return Grid(height, width, count_tiles(images, height, width))


def empty_states(images: int, channels: int, grid: Grid, keep_state: bool) -> tuple[Tensor | None, Tensor]:
    """Room for a state, if it is kept, and for its pooled form."""
    state = empty_maps(images, channels, grid.height, grid.width) if keep_state else None
    return state, empty_maps(images, channels, (grid.height + 1) // 2, (grid.width + 1) // 2)
