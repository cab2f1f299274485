"""Robust recall as published (Kurita, Takahashi and Ikeda, equations 1 and 5 to 7).

    y     = x_hat @ encoder.T
    e     = x - y @ decoder
    sigma = 1.4826 * (1 + 5 / (M - 1)) * median(|e|)
    beta  = exp(-e**2 / (2 * sigma**2))
    x_hat = beta * x + (1 - beta) * (x - e) = x - e + beta * e

A thread takes a group of images through every iteration, so that they stay in cache. Rows are padded with zeros to
whole blocks of three vectors. Four images by one block fill twelve registers, which AVX2 has too, and share each load
of a weight. Images left over go one by one through the same arithmetic, so no result depends on the batch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from occfast_kernels.cpu import memory
from occfast_kernels.cpu.compiling import kernel, piece, routine
from occfast_kernels.cpu.host import LANES
from occfast_kernels.cpu.memory import GAP
from occfast_kernels.cpu.recall.batch import Batch, read_image, write_image
from occfast_kernels.cpu.recall.lanes import add_neighbours, halvings
from occfast_kernels.cpu.recall.median import median_magnitude
from occfast_kernels.cpu.threads import count_parts, run_parts, share
from occfast_kernels.cpu.vector import Pointer, Vector, load, pointer, prefetch, splat, store

_GROUP = 8  # Tuned at 10,304 pixels: fewer wait for the weights, and more overflow a 1 MB cache.
_BLOCK = 3 * LANES
_FOLDS = LANES.bit_length() - 1
_SHARPEST = 3e38  # Stands for 1 / 0, and gives 0 when multiplied by 0.
_ROOT_HALF_LOG2_E = math.sqrt(0.5 / math.log(2))

Block = tuple[Vector, Vector, Vector]


class _Job(NamedTuple):
    batch: Batch
    n_iter: int
    units: int
    length: int
    encoder: int
    decoder: int
    hidden: int
    scratch: int
    scratch_size: int


class _Group(NamedTuple):
    """The images that one thread is working on."""

    images: int
    units: int
    length: int
    x: Pointer  # (images, length)
    e: Pointer  # (images, length)
    y: Pointer  # (units, images), and LANES times as long until its lanes have been added up
    sigma: Pointer  # (images,)
    sharpness: Pointer  # (images,): beta = 2 ** -(sharpness * e) ** 2
    guess: Pointer  # (images,): at the next median


def recall(batch: Batch, encoder: np.ndarray, decoder: np.ndarray, n_iter: int) -> None:
    """Fill in the batch's results. The weights are (H, M). With no iterations nothing is doubted: sigma is infinite."""
    _launch(batch, encoder, decoder, n_iter, 0)


def project(batch: Batch, encoder: np.ndarray, decoder: np.ndarray) -> np.ndarray:
    """Equation 1 alone: return y, as (N, H) in standard units, and write z as the batch's restored images.

    NumPy could do it, but its threads would then spin on the cores that the next batch needs.
    """
    hidden = np.empty((batch.n_images, len(encoder)), np.float32)
    _launch(batch, encoder, decoder, 1, hidden.ctypes.data)
    return hidden


def _launch(batch: Batch, encoder: np.ndarray, decoder: np.ndarray, n_iter: int, hidden: int) -> None:
    units, length = len(encoder), -(-batch.size // _BLOCK) * _BLOCK
    if not encoder.shape == decoder.shape == (units, batch.size):
        raise ValueError(f"weights of shapes {encoder.shape} and {decoder.shape} do not fit {batch.size} pixels")
    parts = count_parts(batch.n_images)
    each, weights = GAP + _GROUP * (2 * length + (units + 1) * LANES), units * length
    start = memory.scratch(2 * weights + parts * each)
    tied = _pack(start, np.ascontiguousarray(encoder, np.float64), np.ascontiguousarray(decoder, np.float64), length)
    packed_decoder = start if tied else start + 4 * weights
    _recall(parts, _Job(batch, n_iter, units, length, start, packed_decoder, hidden, start + 8 * weights, each))


@routine
def _pack_matrix(weights: Any, length: int, target: Pointer) -> None:
    units, size = weights.shape
    for unit in range(units):
        for at in range(0, length, _BLOCK):
            block, source = target + (at * units + unit * _BLOCK), weights[unit, at:]
            for i in range(0, _BLOCK, LANES):
                store(block + i, 0)
            for i in range(min(_BLOCK, size - at)):
                block[i] = source[i]


@kernel
def _pack(address: int, encoder: Any, decoder: Any, length: int) -> bool:
    """Lay the weights out as (blocks, units, block), the order in which they are read. Equal ones are stored once."""
    differences = 0
    for unit in range(len(encoder)):
        for i in range(encoder.shape[1]):
            differences += encoder[unit, i] != decoder[unit, i]
    _pack_matrix(encoder, length, pointer(address))
    if differences:
        _pack_matrix(decoder, length, pointer(address) + len(encoder) * length)
    return differences == 0


@piece
def _load_block(at: Pointer) -> Block:
    return load(at), load(at + LANES), load(at + 2 * LANES)


@piece
def _store_block(at: Pointer, block: Block) -> None:
    store(at, block[0])
    store(at + LANES, block[1])
    store(at + 2 * LANES, block[2])


@piece
def _certainty(e: Vector, sharpness: float) -> Vector:
    """Equation 5. Where sigma is zero it takes the limit: one for no residual, zero for any other."""
    scaled = e * sharpness
    return halvings(scaled * scaled)


@piece
def _blend(x: Vector, e: Vector, sharpness: float) -> Vector:
    """Equation 7."""
    return x - e + _certainty(e, sharpness) * e


@piece
def _blend_block(group: _Group, image: int, at: int) -> Block:
    start, sharpness = image * group.length + at, group.sharpness[image]
    x, e = _load_block(group.x + start), _load_block(group.e + start)
    return _blend(x[0], e[0], sharpness), _blend(x[1], e[1], sharpness), _blend(x[2], e[2], sharpness)


@piece
def _add_products(sums: Pointer, x: Block, weights: Block) -> None:
    store(sums, load(sums) + x[0] * weights[0] + x[1] * weights[1] + x[2] * weights[2])


@piece
def _add_lanes(sums: Pointer, vectors: int) -> None:
    """Replace the vectors by the sum of each one's lanes."""
    for _ in range(_FOLDS):
        vectors = (vectors + 1) // 2
        for i in range(vectors):
            store(sums + i * LANES, add_neighbours(load(sums + 2 * i * LANES), load(sums + (2 * i + 1) * LANES)))


@routine
def _encode(group: _Group, encoder: Pointer) -> None:
    """y = x_hat @ encoder.T, where x_hat exists only in registers."""
    images, units = group.images, group.units
    for i in range(units * images):
        store(group.y + i * LANES, 0)
    for at in range(0, group.length, _BLOCK):
        for image in range(0, images - 3, 4):
            a, b = _blend_block(group, image, at), _blend_block(group, image + 1, at)
            c, d = _blend_block(group, image + 2, at), _blend_block(group, image + 3, at)
            for unit in range(units):
                weights = _load_block(encoder + (at * units + unit * _BLOCK))
                prefetch(encoder + ((at + _BLOCK) * units + unit * _BLOCK + image // 4 * LANES))
                sums = group.y + (unit * images + image) * LANES
                _add_products(sums, a, weights)
                _add_products(sums + LANES, b, weights)
                _add_products(sums + 2 * LANES, c, weights)
                _add_products(sums + 3 * LANES, d, weights)
        for image in range(images - images % 4, images):
            a = _blend_block(group, image, at)
            for unit in range(units):
                weights = _load_block(encoder + (at * units + unit * _BLOCK))
                _add_products(group.y + (unit * images + image) * LANES, a, weights)
    _add_lanes(group.y, units * images)


@piece
def _subtract_scaled(e: Block, y: float, weights: Block) -> Block:
    return e[0] - y * weights[0], e[1] - y * weights[1], e[2] - y * weights[2]


@routine
def _decode(group: _Group, decoder: Pointer) -> None:
    """e = x - y @ decoder. It starts at the end, which `_encode` left in cache."""
    images, units, length = group.images, group.units, group.length
    for at in range(length - _BLOCK, -1, -_BLOCK):
        for image in range(0, images - 3, 4):
            x, e = group.x + (image * length + at), group.e + (image * length + at)
            a, b = _load_block(x), _load_block(x + length)
            c, d = _load_block(x + 2 * length), _load_block(x + 3 * length)
            for unit in range(units):
                weights, y = _load_block(decoder + (at * units + unit * _BLOCK)), group.y + (unit * images + image)
                prefetch(decoder + ((at - _BLOCK) * units + unit * _BLOCK + image // 4 * LANES))
                a, b = _subtract_scaled(a, y[0], weights), _subtract_scaled(b, y[1], weights)
                c, d = _subtract_scaled(c, y[2], weights), _subtract_scaled(d, y[3], weights)
            _store_block(e, a)
            _store_block(e + length, b)
            _store_block(e + 2 * length, c)
            _store_block(e + 3 * length, d)
        for image in range(images - images % 4, images):
            a = _load_block(group.x + (image * length + at))
            for unit in range(units):
                weights = _load_block(decoder + (at * units + unit * _BLOCK))
                a = _subtract_scaled(a, group.y[unit * images + image], weights)
            _store_block(group.e + (image * length + at), a)


@routine
def _estimate_sigma(group: _Group, size: int) -> None:
    """Equation 6. A single residual says nothing about its own scale, and is trusted."""
    factor = 1.4826 * (1 + 5 / (size - 1)) if size > 1 else 1e20
    for image in range(group.images):
        e = group.e + image * group.length
        median, group.guess[image] = median_magnitude(e, size, group.length, group.guess[image])
        group.sigma[image] = factor * median
        group.sharpness[image] = min(np.float32(_ROOT_HALF_LOG2_E) / group.sigma[image], np.float32(_SHARPEST))


@routine
def _recall_group(job: _Job, group: _Group, first: int) -> None:
    for at in range(0, group.images * job.length, LANES):
        store(group.x + at, 0)
        store(group.e + at, 0)
    for image in range(group.images):
        group.sigma[image], group.sharpness[image], group.guess[image] = np.inf, 0, 0.3
        read_image(job.batch, first + image, group.x + image * job.length)

    for _ in range(job.n_iter):
        _encode(group, pointer(job.encoder))
        _decode(group, pointer(job.decoder))
        if not job.hidden:
            _estimate_sigma(group, job.batch.size)

    for image in range(group.images):
        z, certainty = group.x + image * job.length, group.e + image * job.length
        for at in range(0, job.length, LANES):
            e = load(certainty + at)
            store(z + at, load(z + at) - e)
            store(certainty + at, splat(0) if job.hidden else _certainty(e, group.sharpness[image]))
        write_image(job.batch, first + image, z, certainty, group.sigma[image])
        if job.hidden:
            for unit in range(job.units):
                pointer(job.hidden)[(first + image) * job.units + unit] = group.y[unit * group.images + image]


@routine
def _recall_part(part: int, parts: int, job: _Job) -> None:
    x = pointer(job.scratch) + part * job.scratch_size + GAP
    e, y = x + _GROUP * job.length, x + 2 * _GROUP * job.length
    sigma = y + _GROUP * job.units * LANES
    first, last = share(job.batch.n_images, part, parts)
    for image in range(first, last, _GROUP):
        images = min(_GROUP, last - image)
        group = _Group(images, job.units, job.length, x, e, y, sigma, sigma + images, sigma + 2 * images)
        _recall_group(job, group, image)


@kernel
def _recall(parts: int, job: _Job) -> None:
    run_parts(_recall_part, parts, job)
