"""The gradients of the three convolutions, from one transform of grad_z.

A source's gradient is a convolution of grad_z with the transposed weights, and the weights' gradient is that
convolution's adjoint. In each plane, with D = B' (patch of grad_z) B as [tile, depth]:

    planes of the source's gradient [tile, channel]  = D @ packed transposed weights [depth, channel]
    planes of the weights' gradient [channel, depth] += (A (tile of the source) A')' @ D

Each part owns a run of tiles and its own copy of the weights' gradient. The copies are added in a fixed order.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from occfast_kernels.cell import BatchNorm, Gradients, Terms, Wanted
from occfast_kernels.cpu import memory
from occfast_kernels.cpu.blt.groups import count_group_parts, group_size, share_tiles
from occfast_kernels.cpu.blt.product import multiply, whole_rows
from occfast_kernels.cpu.blt.streams import Stream, in_turn
from occfast_kernels.cpu.blt.tensors import ABSENT, dense, empty_maps, grid_of, maps_of
from occfast_kernels.cpu.blt.tiles import Grid, Maps, Tile, locate, whole_vectors
from occfast_kernels.cpu.blt.weights import Matrices, Taps, block_shift, count_blocks, fills, pack_taps, unpack_taps
from occfast_kernels.cpu.blt.winograd import (
    PLANES,
    SPAN,
    Planes,
    on_edge,
    plane_stride,
    restore_tiles,
    transform_patches,
    transform_tiles,
)
from occfast_kernels.cpu.compiling import kernel, piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.threads import run_parts
from occfast_kernels.cpu.vector import Pointer, pointer, store

_MOST_SCRATCH = 1 << 30  # Values. Very wide layers use fewer threads, since each has a copy of the weights' gradient.
_NO_MATRICES = Matrices(0, 0, 0)


class _Term(NamedTuple):
    """What the weights' gradient needs (`source`, the first part's `sums`) and what the source's gradient needs."""

    source: Maps
    sums: Matrices
    grad_source: Maps
    weights: Matrices
    channels: int
    source_stream: Stream
    grad_stream: Stream


class _Job(NamedTuple):
    """grad_z = blend[0] * grad_y + blend[1] * z + blend[2], with a value for each channel in each row of `blend`.

    A part's scratch holds its sums, the planes of grad_z and the planes of one term.
    """

    grid: Grid
    grad_y: Maps
    z: int
    blend: int
    terms: tuple[_Term, ...]
    size: int
    blocks: int
    group: int
    grad_plane: int
    grad_row: int
    term_plane: int
    term_row: int
    scratch: int
    scratch_size: int
    sums_size: int
    streams: tuple[Stream, ...]
    all_channels: int


@routine
def _transform_gradient(job: _Job, grad_planes: Pointer, tile: Tile, count: int) -> None:
    blend = (job.z - job.grad_y.address) // 4, pointer(job.blend)
    for block in range(job.blocks):
        planes = Planes(grad_planes + block * job.grad_y.channels, job.grad_plane, job.grad_row)
        transform_patches(planes, job.grid, job.grad_y, tile, count, block_shift(job.size, block), blend)


@piece
def _fetch(job: _Job, term: _Term, own: Stream, first: int, count: int, done: int, plane: int) -> tuple[int, float]:
    """A product fetches its own maps, and of grad_y and z a share that goes by its channels, of which `done` are."""
    if plane < PLANES // 3:
        return in_turn((own, own, own), first, count, plane)
    tiles = count / job.all_channels
    return in_turn((own, job.streams[0], job.streams[1]), first + done * tiles, term.channels * tiles, plane)


@routine
def _add_weight_gradient(
    job: _Job, term: _Term, sums: Pointer, grad_planes: Pointer, planes: Pointer, first: int, count: int, done: int
) -> None:
    transform_tiles(Planes(planes, job.term_plane, job.term_row), job.grid, term.source, locate(job.grid, first), count)
    shape = (term.source.channels, job.blocks * job.grad_y.channels, count)
    for plane in range(PLANES):
        if fills(job.size, plane) and not (term.source.halved and on_edge(plane, SPAN - 1)):
            left, right = planes + plane * job.term_plane, grad_planes + plane * job.grad_plane
            multiply(
                sums + plane * term.sums.plane,
                term.sums.row,
                left,
                1,
                job.term_row,
                right,
                job.grad_row,
                shape,
                True,
                _fetch(job, term, term.source_stream, first, count, done, plane),
            )


@routine
def _write_source_gradient(
    job: _Job, term: _Term, grad_planes: Pointer, planes: Pointer, first: int, count: int, done: int
) -> None:
    target, weights, row = term.grad_source, term.weights, term.weights.row
    for plane in range(PLANES):
        shape = (count, target.channels, job.blocks * job.grad_y.channels if fills(job.size, plane) else 0)
        if not (target.halved and on_edge(plane, SPAN - 1)):
            left, right = grad_planes + plane * job.grad_plane, pointer(weights.address) + plane * weights.plane
            multiply(
                planes + plane * job.term_plane,
                row,
                left,
                job.grad_row,
                1,
                right,
                row,
                shape,
                False,
                _fetch(job, term, term.grad_stream, first, count, done, plane),
            )
    restore_tiles(target, job.grid, locate(job.grid, first), count, Planes(planes, job.term_plane, row))


@routine
def _backward_part(part: int, parts: int, job: _Job) -> None:
    own = part * job.scratch_size
    for at in range(own, own + job.sums_size, LANES):
        store(pointer(job.scratch) + at, 0)
    grad_planes = pointer(job.scratch) + (own + job.sums_size)
    planes = grad_planes + PLANES * job.grad_plane
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.group):
        count, done = min(job.group, stop - first), 0
        _transform_gradient(job, grad_planes, locate(job.grid, first), count)
        for index in range(3):
            term = job.terms[index]
            if term.source.address:
                sums = pointer(job.scratch + term.sums.address) + own
                _add_weight_gradient(job, term, sums, grad_planes, planes, first, count, done)
                done += term.channels
            if term.grad_source.address:
                _write_source_gradient(job, term, grad_planes, planes, first, count, done)
                done += term.channels


@kernel
def _backward(parts: int, job: _Job) -> None:
    run_parts(_backward_part, parts, job)


def _blend(norm: BatchNorm, sums: Tensor | None, count: int) -> Tensor:
    """BN's input gradient, as the coefficients of grad_y, z and 1."""
    inverse = (norm.variance + norm.eps).rsqrt()
    own = norm.gamma * inverse
    if sums is None:
        return torch.stack([own, *own.new_zeros(2, len(own))])
    constant, slope = sums * own / -count
    slope = slope * inverse
    return torch.stack([own, slope, constant - slope * norm.mean])


def accumulate_backward(
    grad_y: Tensor,
    z: Tensor,
    norm: BatchNorm,
    sums: Tensor | None,
    sources: Terms,
    weights: Terms,
    want_sources: Wanted,
    want_weights: Wanted,
) -> tuple[Gradients, Gradients]:
    grad_y, z, grid = dense(grad_y), dense(z), grid_of(z)
    channels, size = z.shape[1], weights.bottom_up.shape[-1]
    blend, blocks = _blend(norm, sums, z.numel() // channels), count_blocks(size)
    depth = blocks * channels
    grad_row = whole_vectors(depth + -channels % LANES)
    term_row = whole_vectors(whole_rows(max(source.shape[1] for source in sources if source is not None)))

    group = group_size(grad_row + term_row)

    terms, held, sums_size, all_channels = [], [], 0, 0
    grad_sources: list[Tensor | None] = [None] * 3
    for index, (source, weight) in enumerate(zip(sources, weights, strict=True)):
        read, summed, written, packed, top_down = ABSENT, _NO_MATRICES, ABSENT, _NO_MATRICES, index == 2
        if source is not None and want_weights[index]:
            held.append(dense(source))
            read = maps_of(held[-1], top_down)
            summed = Matrices(4 * sums_size, plane_stride(whole_rows(read.channels) * grad_row), grad_row)
            sums_size += PLANES * summed.plane
        if source is not None and weight is not None and want_sources[index]:
            row = whole_vectors(source.shape[1])
            held.append(memory.empty((PLANES * plane_stride(depth * row),)))
            packed = Matrices(held[-1].data_ptr(), plane_stride(depth * row), row)
            pack_taps(Taps.of(weight, transposed=not top_down), packed)
            grad_sources[index] = empty_maps(*source.shape)
            written = maps_of(grad_sources[index], top_down)
        own_streams = Stream.of(read, grid, group, read=True), Stream.of(written, grid, group, read=False)
        terms.append(_Term(read, summed, written, packed, max(read.channels, written.channels), *own_streams))
        all_channels += read.channels + written.channels

    grad_plane, term_plane = plane_stride(group * grad_row), plane_stride(group * term_row)
    scratch_size = sums_size + PLANES * (grad_plane + term_plane)
    parts = min(count_group_parts(grid.tiles), max(2, _MOST_SCRATCH // scratch_size))
    scratch = memory.scratch(parts * scratch_size)
    streams = tuple(Stream.of(maps_of(maps), grid, group, read=True) for maps in (grad_y, z))
    layout = group, grad_plane, grad_row, term_plane, term_row, scratch, scratch_size, sums_size, streams, all_channels
    _backward(parts, _Job(grid, maps_of(grad_y), z.data_ptr(), blend.data_ptr(), tuple(terms), size, blocks, *layout))

    grad_weights: list[Tensor | None] = [None] * 3
    for index, (term, weight) in enumerate(zip(terms, weights, strict=True)):
        if weight is not None and term.source.address:
            grad_weights[index] = gradient = weight.new_empty(weight.shape)
            first = term.sums._replace(address=scratch + term.sums.address)
            unpack_taps(Taps.of(gradient, transposed=index != 2), first, parts, scratch_size)
    return Gradients(*grad_sources), Gradients(*grad_weights)
