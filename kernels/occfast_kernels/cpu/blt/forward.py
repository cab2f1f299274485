"""The forward convolutions: all three terms in one product and one output transform.

    planes of z [tile, channel] = planes of the sources [tile, depth] @ packed weights [depth, channel]

Along the depth stand the top-down, lateral and bottom-up terms, in this order, each with all of its 3x3 blocks. So
absent terms, and the planes in which the top-down term is zero, only move the start. Each part owns a run of tiles,
and takes them in groups whose planes stay in the second-level cache.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm, Terms
from occfast_kernels.cpu import memory
from occfast_kernels.cpu.blt.activation import Activation, activate_tile, prepare_workspace, workspace_size
from occfast_kernels.cpu.blt.groups import plan_groups, share_tiles
from occfast_kernels.cpu.blt.moments import Moments, add_tile, empty_moments, merge_parts
from occfast_kernels.cpu.blt.product import multiply
from occfast_kernels.cpu.blt.tensors import dense, empty_maps, empty_states, grid_of, maps_of
from occfast_kernels.cpu.blt.tiles import PIXELS, SIDE, Grid, Maps, locate, store_tile, whole_vectors
from occfast_kernels.cpu.blt.weights import Matrices, Taps, block_corner, count_blocks, fills, pack_taps
from occfast_kernels.cpu.blt.winograd import PLANES, on_edge, plane_stride, restore_tile, transform_patch
from occfast_kernels.cpu.compiling import kernel, piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.threads import run_parts
from occfast_kernels.cpu.vector import Pointer, pointer


class Packed(NamedTuple):
    """A cell's weights in Winograd's planes, and the memory that holds them."""

    storage: Tensor
    weights: Matrices
    size: int
    depth: int
    channels: int


class _Convolution(NamedTuple):
    """The sources in depth order, the weights' rows that they use, and each part's scratch.

    The scratch holds the sources' planes, z's planes, one tile's pixels and then what the kernel adds.
    """

    grid: Grid
    sources: tuple[Maps, Maps, Maps]
    weights: Matrices
    size: int
    blocks: int
    depth: int
    channels: int
    group: int
    source_plane: int
    source_row: int
    z_plane: int
    scratch: int
    scratch_size: int


def pack(weights: Terms, dtype: torch.dtype) -> Packed:
    channels, _, size, _ = weights.bottom_up.shape
    terms = [Taps.of(weights[term], transposed=term == 2) for term in (2, 1, 0) if weights[term] is not None]
    blocks, row = count_blocks(size), whole_vectors(channels)
    depth = blocks * sum(taps.inputs for taps in terms)
    plane = plane_stride(depth * row)
    storage = memory.empty((PLANES * plane,))
    first = address = storage.data_ptr()
    for taps in terms:
        pack_taps(taps, Matrices(address, plane, row))
        address += 4 * blocks * taps.inputs * row
    return Packed(storage, Matrices(first, plane, row), size, depth, channels)


def _plan(sources: list[Tensor | None], grid: Grid, packed: Packed, more_scratch: int) -> tuple[int, _Convolution]:
    below, own, above = maps_of(sources[0]), maps_of(sources[1]), maps_of(sources[2], halved=True)
    blocks, (address, plane, row) = count_blocks(packed.size), packed.weights
    depth = blocks * (below.channels + own.channels + above.channels)
    weights = Matrices(address + 4 * (packed.depth - depth) * row, plane, row)
    # The last block's last vector may reach past the depth.
    source_row = whole_vectors(depth + -below.channels % LANES)
    parts, group = plan_groups(grid.tiles, source_row + row, depth * row)
    source_plane, z_plane = plane_stride(group * source_row), plane_stride(group * row)
    size = PLANES * (source_plane + z_plane) + PIXELS * row + more_scratch
    layout = group, source_plane, source_row, z_plane, memory.scratch(parts * size), size
    return parts, _Convolution(grid, (above, own, below), weights, packed.size, blocks, depth, packed.channels, *layout)


@piece
def _carve(job: _Convolution, part: int) -> tuple[Pointer, Pointer, Pointer, Pointer]:
    source_planes = pointer(job.scratch) + part * job.scratch_size
    z_planes = source_planes + PLANES * job.source_plane
    pixels = z_planes + PLANES * job.z_plane
    return source_planes, z_planes, pixels, pixels + PIXELS * job.weights.row


@routine
def _convolve_group(job: _Convolution, source_planes: Pointer, z_planes: Pointer, first: int, count: int) -> None:
    """Fill z's planes for `count` tiles."""
    for index in range(count):
        tile, at = locate(job.grid, first + index), source_planes + index * job.source_row
        for term in range(3):
            maps = job.sources[term]
            for block in range(job.blocks if maps.address else 0):
                y, x = block_corner(job.size, block)
                shift = (y - job.size // 2, x - job.size // 2)
                for channel in range(0, maps.channels, LANES):
                    transform_patch(at + channel, job.source_plane, job.grid, maps, tile, shift, channel, None)
                at += maps.channels
    weights = job.weights
    for plane in range(PLANES):
        skip = job.sources[0].channels if job.size == 3 and on_edge(plane, 0) else 0
        left = source_planes + (plane * job.source_plane + skip)
        right = pointer(weights.address) + (plane * weights.plane + skip * weights.row)
        shape = (count, job.channels, job.depth - skip if fills(job.size, plane) else 0)
        multiply(z_planes + plane * job.z_plane, weights.row, left, job.source_row, 1, right, weights.row, shape, False)


@routine
def _infer_part(part: int, parts: int, work: tuple[_Convolution, Activation, Maps, Maps]) -> None:
    job, activation, state, pooled = work
    source_planes, z_planes, pixels, workspace = _carve(job, part)
    prepare_workspace(workspace, activation)
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.group):
        count, row = min(job.group, stop - first), job.weights.row
        _convolve_group(job, source_planes, z_planes, first, count)
        for index in range(count):
            restore_tile(pixels, row, z_planes + index * row, job.z_plane, job.channels)
            activate_tile(workspace, activation, locate(job.grid, first + index), pixels, SIDE, row, state, pooled)


@kernel
def _infer(parts: int, work: tuple[_Convolution, Activation, Maps, Maps]) -> None:
    run_parts(_infer_part, parts, work)


def infer(
    sources: Terms, packed: Packed, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool
) -> tuple[Tensor | None, Tensor]:
    held, grid = [None if source is None else dense(source) for source in sources], grid_of(sources.bottom_up)
    activation = Activation.of(norm, lrn)
    state, pooled = empty_states(sources.bottom_up.shape[0], packed.channels, grid, keep_state)
    parts, job = _plan(held, grid, packed, workspace_size(activation))
    _infer(parts, (job, activation, maps_of(state), maps_of(pooled, halved=True)))
    return state, pooled


@routine
def _accumulate_part(part: int, parts: int, work: tuple[_Convolution, Maps, Moments]) -> None:
    job, z, moments = work
    source_planes, z_planes, pixels, _ = _carve(job, part)
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.group):
        count, row = min(job.group, stop - first), job.weights.row
        _convolve_group(job, source_planes, z_planes, first, count)
        for index in range(count):
            tile = locate(job.grid, first + index)
            restore_tile(pixels, row, z_planes + index * row, job.z_plane, job.channels)
            store_tile(z, tile, pixels, row)
            add_tile(moments, part, tile, pixels, row, job.channels)


@kernel
def _accumulate(parts: int, work: tuple[_Convolution, Maps, Moments]) -> None:
    run_parts(_accumulate_part, parts, work)


def accumulate(sources: Terms, packed: Packed) -> tuple[Tensor, Tensor]:
    held, grid = [None if source is None else dense(source) for source in sources], grid_of(sources.bottom_up)
    z = empty_maps(sources.bottom_up.shape[0], packed.channels, grid.height, grid.width)
    parts, job = _plan(held, grid, packed, 0)
    moments = empty_moments(parts, packed.channels)
    _accumulate(parts, (job, maps_of(z), moments))
    return z, merge_parts(moments, packed.channels)
