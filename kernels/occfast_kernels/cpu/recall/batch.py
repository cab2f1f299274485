"""How both methods read images and write results.

They compute in float32 and in standard units, (x - mean) / spread. The last blend is made with the caller's own values,
so a pixel that is trusted keeps all its bits.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.core.types.misc import CPointer

from occfast_kernels.cpu.compiling import piece, routine
from occfast_kernels.cpu.lowering import instruction
from occfast_kernels.cpu.vector import Pointer, pointer

# The furthest that a pixel may lie from the mean, in spreads. Sums of squares then stay far inside float32's range.
LIMIT = 1e9
DTYPES = (np.dtype(np.uint8), np.dtype(np.float32), np.dtype(np.float64))


class Batch(NamedTuple):
    """The arrays of one call. The dense ones are given by address, so that every dtype shares one compiled kernel."""

    n_images: int
    size: int
    item_bytes: int
    spread: float
    images: int
    mean: int
    restored: int
    certainty: int
    sigma: int


def restored_dtype(dtype: np.dtype) -> np.dtype:
    """float32 if it holds every value of `dtype`, and otherwise float64."""
    return DTYPES[1] if np.can_cast(dtype, np.float32) else DTYPES[2]


def describe(
    images: np.ndarray,
    mean: np.ndarray,
    spread: float,
    restored: np.ndarray,
    certainty: np.ndarray | None,
    sigma: np.ndarray,
) -> Batch:
    """Describe C-contiguous arrays, which the caller must keep alive.

    Args:
        images: (N, M), of one of `DTYPES`.
        mean: (M,) float64.
        spread: The standard unit, in the units of the images.
        restored: Receives (N, M) values of `restored_dtype`.
        certainty: Receives (N, M) float32 values, unless it is None.
        sigma: Receives (N,) float32 values in standard units. NaN marks an image with a pixel that is not within
            `LIMIT`, whose other results mean nothing.
    """
    n_images, size = images.shape
    expected = (
        (images, images.shape, images.dtype if images.dtype in DTYPES else DTYPES[0]),
        (mean, (size,), DTYPES[2]),
        (restored, images.shape, restored_dtype(images.dtype)),
        (certainty, images.shape, DTYPES[1]),
        (sigma, (n_images,), DTYPES[1]),
    )
    for array, shape, dtype in expected:
        if array is not None and not (array.shape == shape and array.dtype == dtype and array.flags.c_contiguous):
            raise ValueError(f"expected a contiguous {dtype} array of shape {shape}, got {array.dtype} {array.shape}")
    addresses = (0 if array is None else array.ctypes.data for array, _, _ in expected)
    return Batch(n_images, size, images.itemsize, float(spread), *addresses)


@instruction(CPointer(types.uint8), types.intp)
def _bytes(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.IntType(8).as_pointer())


@instruction(CPointer(types.float64), types.intp)
def _doubles(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, ir.DoubleType().as_pointer())


@piece
def _standardize(source: Any, batch: Batch, target: Pointer) -> bool:
    mean, scale = _doubles(batch.mean), 1 / batch.spread
    within = 0
    for i in range(batch.size):
        value = (source[i] - mean[i]) * scale
        within += abs(value) <= LIMIT
        target[i] = value
    return within == batch.size


@routine
def read_image(batch: Batch, image: int, target: Pointer) -> None:
    """Write an image to `target` in standard units. One that is past the limit is marked, and read as the mean."""
    address = batch.images + image * batch.size * batch.item_bytes
    if batch.item_bytes == 1:
        within = _standardize(_bytes(address), batch, target)
    elif batch.item_bytes == 4:
        within = _standardize(pointer(address), batch, target)
    else:
        within = _standardize(_doubles(address), batch, target)
    pointer(batch.sigma)[image] = 0 if within else np.nan
    if not within:
        for i in range(batch.size):
            target[i] = 0


@piece
def _blend(source: Any, z: Pointer, certainty: Pointer, batch: Batch, target: Any) -> None:
    """Equation 7."""
    mean = _doubles(batch.mean)
    for i in range(batch.size):
        beta = np.float64(certainty[i])
        target[i] = beta * source[i] + (1 - beta) * (mean[i] + batch.spread * z[i])


@routine
def write_image(batch: Batch, image: int, z: Pointer, certainty: Pointer, sigma: float) -> None:
    """Write the results for an image that has been read. The memory's output `z` and `sigma` are in standard units."""
    if np.isnan(pointer(batch.sigma)[image]):
        return
    pointer(batch.sigma)[image] = sigma
    start = image * batch.size
    address = batch.images + start * batch.item_bytes
    if batch.item_bytes == 1:
        _blend(_bytes(address), z, certainty, batch, pointer(batch.restored + 4 * start))
    elif batch.item_bytes == 4:
        _blend(pointer(address), z, certainty, batch, pointer(batch.restored + 4 * start))
    else:
        _blend(_doubles(address), z, certainty, batch, _doubles(batch.restored + 8 * start))
    if batch.certainty:
        target = pointer(batch.certainty) + start
        for i in range(batch.size):
            target[i] = certainty[i]
