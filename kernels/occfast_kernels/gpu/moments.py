"""Each channel's mean and variance over the batch, merged from those of its parts in a fixed order.

The partial moments are (C, 3, parts): a part's count, its mean, and its sum of squared deviations from that mean.
"""

import triton
import triton.language as tl
from torch import Tensor

from occfast_kernels.gpu.maps import launch
from occfast_kernels.gpu.products import constant, first_corner
from occfast_kernels.gpu.tiling import BRIEF, blocks, brief_block
from occfast_kernels.gpu.windows import address

# One pass takes the parts of 512 images of 32x32.
MERGE_BLOCK = 1024


@triton.jit
def store_moments(
    partials: tl.tensor,
    values: tl.tensor,
    inside: tl.tensor,
    windows: tl.tuple,
    tile: tl.tensor,
    block: tl.tensor,
    P: tl.constexpr,
) -> None:
    """Store the moments of a block of z, which is (windows, corners * channels)."""
    corner = (first_corner(block, P) + tl.arange(0, P.corners))[None, :]
    count = tl.sum(address(windows, corner // 2, corner % 2, 0, 1, 2)[1].to(tl.int32)).to(tl.float32)
    values = tl.reshape(values, (values.shape[0], constant(P.corners), constant(P.output_block)))
    inside = tl.reshape(inside, values.shape)
    mean = tl.sum(tl.sum(tl.where(inside, values, 0.0), 1), 0) / tl.maximum(count, 1.0)
    deviation = tl.where(inside, values - mean[None, None, :], 0.0)
    channel = block // P.turns * P.output_block + tl.arange(0, P.output_block)
    parts = (tl.num_programs(0) // P.blocks * P.turns).to(tl.int64)
    partials += channel * 3 * parts + tile * P.turns + block % P.turns
    tl.store(partials, count, channel < P.outputs)
    tl.store(partials + parts, mean, channel < P.outputs)
    tl.store(partials + 2 * parts, tl.sum(tl.sum(deviation * deviation, 1), 0), channel < P.outputs)


@triton.jit(do_not_specialize=["parts"])
def merge_kernel(
    partials: tl.tensor,
    moments: tl.tensor,
    parts: tl.tensor,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """squares = sum(squares_i + count_i * (mean_i - mean) ** 2). A program owns ROWS channels."""
    channel = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    exists = channel < CHANNELS
    counts = partials + channel.to(tl.int64) * 3 * parts
    means, scatters = counts + parts, counts + parts + parts
    pivot = tl.load(means, exists, 0.0)
    zero = tl.zeros((ROWS, BLOCK), tl.float32)
    totals, sums, squares = zero, zero, zero
    for first in range(0, parts, BLOCK):
        part = first + tl.arange(0, BLOCK)[None, :]
        inside = exists & (part < parts)
        count = tl.load(counts + part, inside, 0.0)
        totals += count
        sums += count * (tl.load(means + part, inside, 0.0) - pivot)
    total = tl.sum(totals, 1, keep_dims=True)
    mean = pivot + tl.sum(sums, 1, keep_dims=True) / total
    for first in range(0, parts, BLOCK):
        part = first + tl.arange(0, BLOCK)[None, :]
        inside = exists & (part < parts)
        gap = tl.load(means + part, inside, 0.0) - mean
        squares += tl.load(scatters + part, inside, 0.0) + tl.load(counts + part, inside, 0.0) * gap * gap
    tl.store(moments + channel, mean, exists)
    tl.store(moments + CHANNELS + channel, tl.sum(squares, 1, keep_dims=True) / total, exists)


def merge(partials: Tensor) -> Tensor:
    (channels, _, parts), device = partials.shape, partials.device
    moments = partials.new_empty((2, channels))
    rows = brief_block(1, channels, device)
    launch(merge_kernel, blocks(channels, rows), device, BRIEF, partials, moments, parts, channels, rows, MERGE_BLOCK)
    return moments
