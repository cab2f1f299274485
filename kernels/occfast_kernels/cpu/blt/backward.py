"""The gradients of the three convolutions, from one transform of grad_z.

A source's gradient is a convolution of grad_z with the transposed weights, and the weights' gradient is that
convolution's adjoint. In each plane, with D = B' (patch of grad_z) B as [tile, depth]:

    planes of the source's gradient [tile, channel]  = D @ packed transposed weights [depth, channel]
    planes of the weights' gradient [channel, depth] += (A (tile of the source) A')' @ D

Each part owns a range of tiles and its own copy of the weights' gradient. The copies are added in a fixed order.
"""

from typing import NamedTuple

from torch import Tensor

from occfast_kernels.cell import BatchNorm, Gradients, Terms, Wanted
from occfast_kernels.cpu import memory
from occfast_kernels.cpu.blt.groups import count_group_parts, group_size, share_tiles
from occfast_kernels.cpu.blt.norm import Norm, read_norm
from occfast_kernels.cpu.blt.product import multiply, whole_rows
from occfast_kernels.cpu.blt.streams import Stream, in_turn, stream_of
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

Streams = tuple[Stream, Stream, Stream]


class _Term(NamedTuple):
    """What the weights' gradient needs, and then what the source's gradient needs.

    The first one's planes start `sums_start` values into a part's scratch, and lie `sums_plane` apart.
    """

    source: Maps
    sums_start: int
    sums_plane: int
    grad_source: Maps
    weights: Matrices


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
    all_channels: int


@routine
def _transform_gradient(job: _Job, grad: Planes, tile: Tile, count: int) -> None:
    blend = (job.z - job.grad_y.address) // 4, pointer(job.blend)
    for block in range(job.blocks):
        planes = Planes(grad.first + block * job.grad_y.channels, grad.plane, grad.tile)
        transform_patches(planes, job.grid, job.grad_y, tile, count, block_shift(job.size, block), blend)


@piece
def _fetches(job: _Job, maps: Maps, read: bool, first: int, count: int, done: int) -> Streams:
    """A product fetches its own maps, and of grad_y and z a share that goes by its channels, of which `done` are."""
    own, grad_y = stream_of(maps, job.grid, job.group, read), stream_of(job.grad_y, job.grid, job.group, True)
    start = grad_y.address + int(grad_y.pace * (first + count * done / job.all_channels))
    pace = grad_y.pace * maps.channels / job.all_channels
    own = Stream(own.address + int(own.pace * first), own.pace)
    return own, Stream(start, pace), Stream(start + job.z - job.grad_y.address, pace)


@routine
def _add_weight_gradient(
    job: _Job, term: _Term, sums: Pointer, grad: Planes, planes: Planes, tile: Tile, count: int, streams: Streams
) -> None:
    transform_tiles(planes, job.grid, term.source, tile, count)
    shape = (term.source.channels, job.blocks * job.grad_y.channels, count)
    for plane in range(PLANES):
        if fills(job.size, plane) and not (term.source.halved and on_edge(plane, SPAN - 1)):
            out, fetch = (sums + plane * term.sums_plane, job.grad_row), in_turn(streams, 0, count, plane, PLANES)
            left, right = (planes.first + plane * planes.plane, 1), (grad.first + plane * grad.plane, grad.tile)
            multiply(out, left, planes.tile, right, shape, True, fetch)


@routine
def _write_source_gradient(
    job: _Job, term: _Term, grad: Planes, planes: Planes, tile: Tile, count: int, streams: Streams
) -> None:
    target, weights = term.grad_source, term.weights
    for plane in range(PLANES):
        if not (target.halved and on_edge(plane, SPAN - 1)):
            shape = (count, target.channels, job.blocks * job.grad_y.channels if fills(job.size, plane) else 0)
            out, fetch = (planes.first + plane * planes.plane, planes.tile), in_turn(streams, 0, count, plane, PLANES)
            left = grad.first + plane * grad.plane, grad.tile
            multiply(out, left, 1, (pointer(weights.address) + plane * weights.plane, weights.row), shape, False, fetch)
    restore_tiles(target, job.grid, tile, count, planes)


@routine
def _backward_part(part: int, parts: int, job: _Job) -> None:
    own = pointer(job.scratch) + part * job.scratch_size
    for at in range(0, job.sums_size, LANES):
        store(own + at, 0)
    grad = Planes(own + job.sums_size, job.grad_plane, job.grad_row)
    planes = Planes(grad.first + PLANES * grad.plane, job.term_plane, job.term_row)
    start, stop = share_tiles(job.grid.tiles, part, parts)
    for first in range(start, stop, job.group):
        count, tile, done = min(job.group, stop - first), locate(job.grid, first), 0
        _transform_gradient(job, grad, tile, count)
        for term in job.terms:
            if term.source.address:
                streams = _fetches(job, term.source, True, first, count, done)
                _add_weight_gradient(job, term, own + term.sums_start, grad, planes, tile, count, streams)
                done += term.source.channels
            if term.grad_source.address:
                streams = _fetches(job, term.grad_source, False, first, count, done)
                _write_source_gradient(job, term, grad, planes, tile, count, streams)
                done += term.grad_source.channels


@piece
def _write_blend(blend: Pointer, norm: Norm, channels: int, sums: int, count: int) -> None:
    """BN's input gradient, as the coefficients of grad_y, z and 1. `sums` is an address, or 0 for none."""
    for channel in range(channels):
        mean, inverse, gamma, _ = read_norm(norm, channel)
        own, constant, slope = gamma * inverse, 0.0, 0.0
        if sums:
            slope = -own * inverse * pointer(sums)[channels + channel] / count
            constant = -own * pointer(sums)[channel] / count - slope * mean
        blend[channel], blend[channels + channel], blend[2 * channels + channel] = own, slope, constant


@kernel
def _backward(parts: int, job: _Job, norm: Norm, sums: int, count: int) -> None:
    _write_blend(pointer(job.blend), norm, job.grad_y.channels, sums, count)
    run_parts(_backward_part, parts, job)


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
    blocks, sums = count_blocks(size), None if sums is None else sums.contiguous()
    depth = blocks * channels
    grad_row = whole_vectors(depth + -channels % LANES)
    term_row = whole_vectors(whole_rows(max(source.shape[1] for source in sources if source is not None)))
    group = group_size(grad_row + term_row)

    terms, held, sums_size, all_channels = [], [], 0, 0
    grad_sources: list[Tensor | None] = [None] * 3
    for index, (source, weight) in enumerate(zip(sources, weights, strict=True)):
        read, sums_plane, written, packed, top_down = ABSENT, 0, ABSENT, _NO_MATRICES, index == 2
        if source is not None and want_weights[index]:
            held.append(dense(source))
            read = maps_of(held[-1], top_down)
            sums_plane = plane_stride(whole_rows(read.channels) * grad_row)
        if source is not None and weight is not None and want_sources[index]:
            row = whole_vectors(source.shape[1])
            held.append(memory.empty((PLANES * plane_stride(depth * row),)))
            packed = Matrices(held[-1].data_ptr(), plane_stride(depth * row), row)
            pack_taps(Taps.of(weight, transposed=not top_down), packed)
            grad_sources[index] = empty_maps(*source.shape)
            written = maps_of(grad_sources[index], top_down)
        terms.append(_Term(read, sums_size, sums_plane, written, packed))
        sums_size += PLANES * sums_plane
        all_channels += read.channels + written.channels

    grad_plane, term_plane = plane_stride(group * grad_row), plane_stride(group * term_row)
    scratch_size = sums_size + PLANES * (grad_plane + term_plane) + memory.GAP
    parts = min(count_group_parts(grid.tiles), max(2, _MOST_SCRATCH // scratch_size))
    scratch = memory.scratch(parts * scratch_size + 3 * channels)
    layout = group, grad_plane, grad_row, term_plane, term_row, scratch, scratch_size, sums_size, all_channels
    blend = scratch + 4 * parts * scratch_size
    job = _Job(grid, maps_of(grad_y), z.data_ptr(), blend, tuple(terms), size, blocks, *layout)
    _backward(parts, job, Norm.of(norm), 0 if sums is None else sums.data_ptr(), z.numel() // channels)

    grad_weights: list[Tensor | None] = [None] * 3
    for index, (term, weight) in enumerate(zip(terms, weights, strict=True)):
        if weight is not None and term.source.address:
            grad_weights[index] = gradient = weight.new_empty(weight.shape)
            first = Matrices(scratch + 4 * term.sums_start, term.sums_plane, grad_row)
            unpack_taps(Taps.of(gradient, transposed=index != 2), first, parts, scratch_size)
    return Gradients(*grad_sources), Gradients(*grad_weights)
