"""The launchers that apply the activation to a stored z. Each part owns a range of tiles."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from occfast_kernels.cell import BatchNorm, LocalNorm
from occfast_kernels.cpu import memory
from occfast_kernels.cpu.blt.activation import (
    SUM_XY,
    SUM_Y,
    Activation,
    activate_run,
    activate_run_backward,
    prepare_workspace,
    workspace_size,
)
from occfast_kernels.cpu.blt.tensors import dense, empty_maps, empty_states, grid_of, maps_of
from occfast_kernels.cpu.blt.tiles import Grid, Maps, following, locate, run_from
from occfast_kernels.cpu.compiling import kernel, routine
from occfast_kernels.cpu.threads import count_parts, run_parts, share
from occfast_kernels.cpu.vector import pointer

_TILES_IN_FLOAT32 = 32  # How many tiles are summed before the sums move to float64.


class _Job(NamedTuple):
    """In the backward kernel, `state` and `pooled` are their gradients."""

    grid: Grid
    activation: Activation
    z: Maps
    state: Maps
    pooled: Maps
    grad_y: Maps
    scratch: int
    scratch_size: int


def _plan(
    z: Tensor,
    norm: BatchNorm,
    lrn: LocalNorm | None,
    state: Tensor | None,
    pooled: Tensor | None,
    grad_y: Tensor | None = None,
) -> tuple[int, _Job]:
    grid, activation = grid_of(z), Activation.of(norm, lrn)
    parts, size = count_parts(grid.tiles // 8), workspace_size(activation) + memory.GAP
    maps = maps_of(z), maps_of(state), maps_of(pooled, halved=True), maps_of(grad_y)
    return parts, _Job(grid, activation, *maps, memory.scratch(parts * size), size)


@routine
def _activate_part(part: int, parts: int, job: _Job) -> None:
    workspace = pointer(job.scratch) + part * job.scratch_size
    prepare_workspace(workspace, job.activation)
    first, last = share(job.grid.tiles, part, parts)
    tile = locate(job.grid, first)
    while first < last:
        run, length = run_from(job.grid, tile, last - first)
        activate_run(workspace, job.activation, job.z, run, run, job.state, job.pooled)
        first, tile = first + length, following(job.grid, run)


@kernel
def _activate(parts: int, job: _Job) -> None:
    run_parts(_activate_part, parts, job)


def activate(z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, keep_state: bool) -> tuple[Tensor | None, Tensor]:
    z = dense(z)
    state, pooled = empty_states(z.shape[0], z.shape[1], grid_of(z), keep_state)
    _activate(*_plan(z, norm, lrn, state, pooled))
    return state, pooled


@routine
def _activate_backward_part(part: int, parts: int, work: tuple[_Job, NDArray[np.float64]]) -> None:
    job, sums = work
    workspace, stride = pointer(job.scratch) + part * job.scratch_size, job.activation.stride
    prepare_workspace(workspace, job.activation)
    first, last = share(job.grid.tiles, part, parts)
    tile = locate(job.grid, first)
    while first < last:
        run, length = run_from(job.grid, tile, last - first)
        activate_run_backward(workspace, job.activation, job.z, run, job.state, job.pooled, job.grad_y)
        first, tile = first + length, following(job.grid, run)
        if first % _TILES_IN_FLOAT32 < length or first == last:
            for channel in range(job.z.channels):
                sums[part, 0, channel] += workspace[SUM_Y * stride + channel]
                sums[part, 1, channel] += workspace[SUM_XY * stride + channel]
                workspace[SUM_Y * stride + channel] = workspace[SUM_XY * stride + channel] = 0


@kernel
def _activate_backward(parts: int, work: tuple[_Job, NDArray[np.float64]], result: int) -> None:
    run_parts(_activate_backward_part, parts, work)
    channels, sums = work[0].z.channels, work[1]
    for row in range(2):
        for channel in range(channels):
            total = 0.0
            for part in range(parts):
                total += sums[part, row, channel]
            pointer(result)[row * channels + channel] = total


def activate_backward(
    z: Tensor, norm: BatchNorm, lrn: LocalNorm | None, grad_state: Tensor | None, grad_pooled: Tensor | None
) -> tuple[Tensor, Tensor]:
    z, grad_y, channels = dense(z), empty_maps(*z.shape), z.shape[1]
    grad_state, grad_pooled = (None if gradient is None else dense(gradient) for gradient in (grad_state, grad_pooled))
    parts, job = _plan(z, norm, lrn, grad_state, grad_pooled, grad_y)
    sums = np.zeros((parts, 2, channels + 16))  # The spare columns keep the parts off each other's cache lines.
    totals = z.new_empty(2, channels)
    _activate_backward(parts, (job, sums), totals.data_ptr())
    return grad_y, totals
