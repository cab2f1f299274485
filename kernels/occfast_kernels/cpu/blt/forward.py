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
from occfast_kernels.cpu.blt.activation import Activation, activate_run, prepare_workspace, workspace_size
from occfast_kernels.cpu.blt.groups import count_group_parts, group_size, share_tiles
from occfast_kernels.cpu.blt.moments import Moments, add_tiles, empty_moments, merge_parts
from occfast_kernels.cpu.blt.product import multiply
from occfast_kernels.cpu.blt.streams import Stream, in_turn
from occfast_kernels.cpu.blt.tensors import ABSENT, dense, empty_maps, empty_states, grid_of, maps_of
from occfast_kernels.cpu.blt.tiles import RUN, SIDE, Grid, Maps, Tile, following, locate, run_from, whole_vectors
from occfast_kernels.cpu.blt.weights import Matrices, Taps, block_shift, count_blocks, fills, pack_taps
from occfast_kernels.cpu.blt.winograd import (
    PLANES,
    Planes,
    on_edge,
    plane_stride,
    restore_tiles,
    transform_halved_patches,
    transform_patches,
)
from occfast_kernels.cpu.compiling import kernel, piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.threads import run_parts
from occfast_kernels.cpu.vector import Pointer, address_of, pointer

_RUN_PIXELS = RUN * SIDE * SIDE


class Packed(NamedTuple):
    """A cell's weights in Winograd's planes, and the memory that holds them."""

    storage: Tensor
    weights: Matrices
    size: int
    depth: int
    channels: int


class _Convolution(NamedTuple):
    """The sources in depth order, the weights' rows that they use, and each part's scratch.

    The scratch holds the sources' planes, z's planes, one run's pixels and then what the kernel adds.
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
    streams: tuple[Stream, ...]


def pack(weights: Terms, dtype: torch.dtype) -> Packed:
    channels, _, size, _ = weights.bottom_up.shape
    terms = [Taps.of(weight, transposed=term == 2) for term in (2, 1, 0) if (weight := weights[term]) is not None]
    blocks, row = count_blocks(size), whole_vectors(channels)
    depth = blocks * sum(taps.inputs for taps in terms)
    plane = plane_stride(depth * row)
    storage = memory.empty((PLANES * plane,))
    first = address = storage.data_ptr()
    for taps in terms:
        pack_taps(taps, Matrices(address, plane, row))
        address += 4 * blocks * taps.inputs * row
    return Packed(storage, Matrices(first, plane, row), size, depth, channels)


def _plan(
    sources: list[Tensor | None], z: Maps, grid: Grid, packed: Packed, more_scratch: int
) -> tuple[int, _Convolution]:
    below, own, above = maps_of(sources[0]), maps_of(sources[1]), maps_of(sources[2], halved=True)
    blocks, (address, plane, row) = count_blocks(packed.size), packed.weights
    depth = blocks * (below.channels + own.channels + above.channels)
    weights = Matrices(address + 4 * (packed.depth - depth) * row, plane, row)
    # The last block's last vector may reach past the depth.
    source_row = whole_vectors(depth + -below.channels % LANES)
    parts, group = count_group_parts(grid.tiles), group_size(source_row + row)
    source_plane, z_plane = plane_stride(group * source_row), plane_stride(group * row)
    size = PLANES * (source_plane + z_plane) + _RUN_PIXELS * row + more_scratch
    streams = tuple(Stream.of(maps, grid, group, read=maps is not z) for maps in (above, own, below, z))
    layout = group, source_plane, source_row, z_plane, memory.scratch(parts * size), size, streams
    return parts, _Convolution(grid, (above, own, below), weights, packed.size, blocks, depth, packed.channels, *layout)


@piece
def _carve(job: _Convolution, part: int) -> tuple[Pointer, Pointer, Pointer]:
    source_planes = pointer(job.scratch) + part * job.scratch_size
    z_planes = source_planes + PLANES * job.source_plane
    return source_planes, z_planes, z_planes + PLANES * job.z_plane


@routine
def _convolve_group(job: _Convolution, source_planes: Pointer, z_planes: Pointer, first: int, count: int) -> None:
    """Fill z's planes for `count` tiles."""
    tile, at = locate(job.grid, first), source_planes
    for maps in job.sources:
        for block in range(job.blocks if maps.address else 0):
            planes, shift = Planes(at, job.source_plane, job.source_row), block_shift(job.size, block)
            if maps.halved:
                transform_halved_patches(planes, job.grid, maps, tile, count, shift, job.blocks == 1)
            else:
                transform_patches(planes, job.grid, maps, tile, count, shift, None)
            at += maps.channels
    weights = job.weights
    for plane in range(PLANES):
        skip = job.sources[0].channels if job.blocks == 1 and on_edge(plane, 0) else 0
        left = source_planes + (plane * job.source_plane + skip)
        right = pointer(weights.address) + (plane * weights.plane + skip * weights.row)
        shape = (count, job.channels, job.depth - skip if fills(job.size, plane) else 0)
        multiply(
            z_planes + plane * job.z_plane,
            weights.row,
            left,
            job.source_row,
            1,
            right,
            weights.row,
            shape,
            False,
            in_turn(job.streams, first, count, plane),
        )


@routine
def _infer_part(part: int, parts: int, work: tuple[_Convolution, Activation, Maps, Maps]) -> None:
    job, activation, state, pooled = work
    source_planes, z_planes, rest = _carve(job, part)
    z, workspace = Maps(address_of(rest), SIDE, RUN * SIDE, job.channels, 0), rest + _RUN_PIXELS * job.weights.row
    prepare_workspace(workspace, activation)
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.group):
        count, tile = min(job.group, stop - first), locate(job.grid, first)
        _convolve_group(job, source_planes, z_planes, first, count)
        done = 0
        while done < count:
            run, length = run_from(job.grid, tile, count - done)
            planes = Planes(z_planes + done * job.weights.row, job.z_plane, job.weights.row)
            restore_tiles(z, Grid(z.height, z.width, RUN), Tile(0, 0, 0, SIDE, SIDE), length, planes)
            activate_run(workspace, activation, z, Tile(0, 0, 0, run.rows, run.columns), run, state, pooled)
            done, tile = done + length, following(job.grid, run)


@kernel
def _infer(parts: int, work: tuple[_Convolution, Activation, Maps, Maps]) -> None:
    run_parts(_infer_part, parts, work)


def infer(
    sources: Terms, packed: Packed, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool
) -> tuple[Tensor | None, Tensor]:
    held, grid = [None if source is None else dense(source) for source in sources], grid_of(sources.bottom_up)
    activation = Activation.of(norm, lrn)
    state, pooled = empty_states(sources.bottom_up.shape[0], packed.channels, grid, keep_state)
    results = maps_of(state), maps_of(pooled, halved=True)
    parts, job = _plan(held, ABSENT, grid, packed, workspace_size(activation))
    _infer(parts, (job, activation, *results))
    return state, pooled


@routine
def _accumulate_part(part: int, parts: int, work: tuple[_Convolution, Maps, Moments]) -> None:
    job, z, moments = work
    source_planes, z_planes, _ = _carve(job, part)
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.group):
        count, tile = min(job.group, stop - first), locate(job.grid, first)
        _convolve_group(job, source_planes, z_planes, first, count)
        restore_tiles(z, job.grid, tile, count, Planes(z_planes, job.z_plane, job.weights.row))
        add_tiles(moments, part, job.grid, z, tile, count)


@kernel
def _accumulate(parts: int, work: tuple[_Convolution, Maps, Moments]) -> None:
    run_parts(_accumulate_part, parts, work)


def accumulate(sources: Terms, packed: Packed) -> tuple[Tensor, Tensor]:
    held, grid = [None if source is None else dense(source) for source in sources], grid_of(sources.bottom_up)
    z = empty_maps(sources.bottom_up.shape[0], packed.channels, grid.height, grid.width)
    parts, job = _plan(held, maps_of(z), grid, packed, 0)
    moments = empty_moments(parts, packed.channels)
    _accumulate(parts, (job, maps_of(z), moments))
    return z, merge_parts(moments, packed.channels)
