"""The forward convolutions: all three terms in one product and one output transform.

    planes of z [tile, channel] = planes of the sources [tile, depth] @ packed weights [depth, channel]

Along the depth stand the top-down, lateral and bottom-up terms, in this order, each with all of its 3x3 blocks. So
absent terms, and the planes in which the top-down term is zero, only move the start. Each part owns a range of tiles,
and takes them in groups whose planes stay in the second-level cache. The planes are those of `winograd`, or of `direct`
where ties must be kept or the kernel is 1x1.
"""

import functools
from typing import NamedTuple

import torch
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm, Terms
from occfast_kernels.cpu import memory
from occfast_kernels.cpu.blt.activation import Activation, activate_run, prepare_workspace, workspace_size
from occfast_kernels.cpu.blt.direct import copy_patches, copy_tiles, margin_of
from occfast_kernels.cpu.blt.groups import count_group_parts, group_size, share_tiles
from occfast_kernels.cpu.blt.moments import Moments, add_tiles, empty_moments, merge_parts
from occfast_kernels.cpu.blt.product import multiply
from occfast_kernels.cpu.blt.streams import Stream, in_turn, stream_of
from occfast_kernels.cpu.blt.tensors import dense, empty_maps, empty_states, grid_of, maps_of
from occfast_kernels.cpu.blt.tiles import RUN, SIDE, Grid, Maps, Tile, following, locate, run_from, whole_vectors
from occfast_kernels.cpu.blt.weights import Matrices, Taps, block_shift, count_blocks, pack_taps
from occfast_kernels.cpu.blt.winograd import (
    PLANES,
    SPAN,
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
    """A cell's weights in planes, and the memory that holds them."""

    storage: Tensor
    weights: Matrices
    size: int
    depth: int
    channels: int
    direct: bool


class _Layout(NamedTuple):
    """The strides of a part's scratch, which holds the sources' planes, z's planes and then what the kernel adds."""

    group: int
    source_plane: int
    source_row: int
    z_plane: int
    size: int


class _Convolution(NamedTuple):
    """The sources in depth order, and the weights' rows that they use."""

    grid: Grid
    sources: tuple[Maps, Maps, Maps]
    weights: Matrices
    size: int
    blocks: int
    depth: int
    channels: int
    direct: bool
    scratch: int
    layout: _Layout


class _Product(NamedTuple):
    """The planes that one matrix product writes and reads, and whether a single block's top-down term is zero there."""

    z: int
    sources: int
    weights: int
    no_top_down: bool


def pack(weights: Terms, dtype: torch.dtype, keep_ties: bool = False) -> Packed:
    channels, _, size, _ = weights.bottom_up.shape
    direct = keep_ties or size == 1
    terms = [Taps.of(weight, transposed=term == 2) for term in (2, 1, 0) if (weight := weights[term]) is not None]
    blocks, row = count_blocks(size), whole_vectors(channels)
    depth = blocks * sum(taps.inputs for taps in terms)
    plane = plane_stride(depth * row)
    storage = memory.empty((PLANES * plane,))
    first = address = storage.data_ptr()
    for taps in terms:
        pack_taps(taps, Matrices(address, plane, row), direct)
        address += 4 * blocks * taps.inputs * row
    return Packed(storage, Matrices(first, plane, row), size, depth, channels, direct)


@functools.cache
def _lay_out(depth: int, row: int, more: int) -> _Layout:
    source_row = whole_vectors(depth)
    group = group_size(source_row + row)
    source_plane, z_plane = plane_stride(group * source_row), plane_stride(group * row)
    return _Layout(group, source_plane, source_row, z_plane, PLANES * (source_plane + z_plane) + more + memory.GAP)


def _plan(sources: list[Tensor | None], grid: Grid, packed: Packed, more_scratch: int) -> tuple[int, _Convolution]:
    below, own, above = maps_of(sources[0]), maps_of(sources[1]), maps_of(sources[2], halved=True)
    _, (address, plane, row), size, whole_depth, channels, direct = packed
    blocks, parts = count_blocks(size), count_group_parts(grid.tiles)
    depth = blocks * (below.channels + own.channels + above.channels)
    weights = Matrices(address + 4 * (whole_depth - depth) * row, plane, row)
    layout = _lay_out(depth + -below.channels % LANES, row, more_scratch)  # The last vector may reach past the depth.
    scratch, maps = memory.scratch(parts * layout.size), (above, own, below)
    return parts, _Convolution(grid, maps, weights, size, blocks, depth, channels, direct, scratch, layout)


@piece
def _carve(job: _Convolution, part: int) -> tuple[Planes, Planes, Pointer]:
    layout = job.layout
    sources = Planes(pointer(job.scratch) + part * layout.size, layout.source_plane, layout.source_row)
    z = Planes(sources.first + PLANES * sources.plane, layout.z_plane, job.weights.row)
    return sources, z, z.first + PLANES * z.plane


@piece
def _streams(job: _Convolution, written: Maps) -> tuple[Stream, ...]:
    (above, own, below), grid, group = job.sources, job.grid, job.layout.group
    read = stream_of(above, grid, group, True), stream_of(own, grid, group, True), stream_of(below, grid, group, True)
    return read[0], read[1], read[2], stream_of(written, grid, group, False)


@piece
def _multiply_planes(
    job: _Convolution, z: Planes, sources: Planes, product: _Product, count: int, add: bool, fetch: tuple[int, float]
) -> None:
    skip, weights = job.sources[0].channels if job.blocks == 1 and product.no_top_down else 0, job.weights
    left = sources.first + (product.sources * sources.plane + skip), sources.tile
    right = pointer(weights.address) + (product.weights * weights.plane + skip * weights.row), weights.row
    multiply(
        (z.first + product.z * z.plane, z.tile), left, 1, right, (count, job.channels, job.depth - skip), add, fetch
    )


@routine
def _convolve_group(
    job: _Convolution, streams: tuple[Stream, ...], sources: Planes, z: Planes, first: int, count: int
) -> None:
    """Fill z's planes for `count` tiles."""
    tile, planes, margin = locate(job.grid, first), sources, margin_of(job.size)
    for maps in job.sources:
        for block in range(job.blocks if maps.address else 0):
            shift = block_shift(job.size, block)
            if job.direct:
                copy_patches(planes, job.grid, maps, tile, count, shift, margin)
            elif maps.halved:
                transform_halved_patches(planes, job.grid, maps, tile, count, shift, job.blocks == 1)
            else:
                transform_patches(planes, job.grid, maps, tile, count, shift, None)
            planes = Planes(planes.first + maps.channels, planes.plane, planes.tile)
    if job.direct:
        for pixel in range(SIDE * SIDE):
            (y, x), fetch = divmod(pixel, SIDE), in_turn(streams, first, count, pixel, SIDE * SIDE)
            for i in range(margin, 3 - margin):
                for j in range(margin, 3 - margin):
                    # A patch starts on an odd row and column, and the top-down term's pixels sit on even ones.
                    product = _Product(y * SPAN + x, (y + i) * SPAN + x + j, i * SPAN + j, (y + i) & (x + j) & 1 == 0)
                    _multiply_planes(job, z, sources, product, count, i + j > 2 * margin, fetch)
    else:
        for plane in range(PLANES):
            fetch = in_turn(streams, first, count, plane, PLANES)
            _multiply_planes(job, z, sources, _Product(plane, plane, plane, on_edge(plane, 0)), count, False, fetch)


@piece
def _restore(job: _Convolution, z: Maps, grid: Grid, tile: Tile, count: int, planes: Planes) -> None:
    if job.direct:
        copy_tiles(z, grid, tile, count, planes)
    else:
        restore_tiles(z, grid, tile, count, planes)


@routine
def _infer_part(part: int, parts: int, work: tuple[_Convolution, Activation, Maps, Maps]) -> None:
    job, activation, state, pooled = work
    source_planes, z_planes, rest = _carve(job, part)
    z, workspace = Maps(address_of(rest), SIDE, RUN * SIDE, job.channels, 0), rest + _RUN_PIXELS * job.weights.row
    prepare_workspace(workspace, activation)
    streams = _streams(job, Maps(0, 0, 0, 0, 0))  # The activation fetches what it writes.
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.layout.group):
        count, tile = min(job.layout.group, stop - first), locate(job.grid, first)
        _convolve_group(job, streams, source_planes, z_planes, first, count)
        done = 0
        while done < count:
            run, length = run_from(job.grid, tile, count - done)
            planes = Planes(z_planes.first + done * z_planes.tile, z_planes.plane, z_planes.tile)
            _restore(job, z, Grid(z.height, z.width, RUN), Tile(0, 0, 0, SIDE, SIDE), length, planes)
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
    parts, job = _plan(held, grid, packed, _RUN_PIXELS * packed.weights.row + workspace_size(activation))
    _infer(parts, (job, activation, *results))
    return state, pooled


@routine
def _accumulate_part(part: int, parts: int, work: tuple[_Convolution, Maps, Moments]) -> None:
    job, z, moments = work
    source_planes, z_planes, _ = _carve(job, part)
    streams = _streams(job, z)
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.layout.group):
        count, tile = min(job.layout.group, stop - first), locate(job.grid, first)
        _convolve_group(job, streams, source_planes, z_planes, first, count)
        _restore(job, z, job.grid, tile, count, z_planes)
        add_tiles(moments, part, job.grid, z, tile, count)


@kernel
def _accumulate(parts: int, work: tuple[_Convolution, Maps, Moments], result: int) -> None:
    run_parts(_accumulate_part, parts, work)
    merge_parts(pointer(result), work[2], work[1].channels)


def accumulate(sources: Terms, packed: Packed) -> tuple[Tensor, Tensor]:
    held, grid = [None if source is None else dense(source) for source in sources], grid_of(sources.bottom_up)
    z = empty_maps(sources.bottom_up.shape[0], packed.channels, grid.height, grid.width)
    parts, job = _plan(held, grid, packed, 0)
    moments = z.new_empty(2, packed.channels)
    _accumulate(parts, (job, maps_of(z), empty_moments(parts, packed.channels)), moments.data_ptr())
    return z, moments
