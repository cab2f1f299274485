"""Checks the training images, and puts them in standard units, so that their scale has no effect on the model."""

import math
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_scalar


@dataclass(frozen=True)
class TrainingSet:
    """`rows` is (images - mean) / spread, flattened. `image_shape` is None if they came as rows of no known shape."""

    rows: np.ndarray
    mean: np.ndarray
    spread: float
    image_shape: tuple[int, ...] | None
    n_components: int


def prepare(X: ArrayLike, n_components: int | None, center: bool, image_shape: tuple[int, ...] | None) -> TrainingSet:
    images = check_array(X, dtype=(np.float64, np.float32, np.uint8), allow_nd=True, ensure_all_finite=False)
    if images.ndim > 4 or images.size == 0:
        raise ValueError(f"X must be (N, M), (N, height, width) or (N, height, width, channels), got {images.shape}")
    rows = images.reshape(len(images), -1)
    peak = max(float(rows.max()), -float(rows.min())) or 1.0
    if not math.isfinite(peak):
        raise ValueError(f"image {np.isfinite(rows).all(axis=1).argmin()} of X contains NaN or infinity")
    shape = _choose_shape(images.shape[1:], image_shape)
    n_components = _choose_components(n_components, *rows.shape)

    rows = np.divide(rows, peak, dtype=np.float64, order="C")  # So that no square overflows.
    mean = rows.mean(axis=0)
    rows -= mean
    spread = math.sqrt(np.vdot(rows, rows) / rows.size)
    if spread < 1e-9:  # The images are all the same.
        spread = 1.0
    if not center:
        rows += mean
        mean[:] = 0
    rows *= 1 / spread
    return TrainingSet(rows, mean * peak, float(spread * peak), shape, n_components)


def _choose_shape(found: tuple[int, ...], given: Any) -> tuple[int, ...] | None:
    if given is None:
        return found if len(found) > 1 else None
    if np.ndim(given) != 1 or len(given) not in (2, 3):
        raise ValueError(f"image_shape must be (height, width) or (height, width, channels), got {given!r}")
    shape = tuple(int(check_scalar(size, "each size in image_shape", Integral, min_val=1)) for size in given)
    if found not in (shape, (math.prod(shape),)):
        raise ValueError(f"image_shape is {shape}, but each image in X has shape {found}")
    return shape


def _choose_components(given: int | None, count: int, size: int) -> int:
    most = min(count, size)
    if given is None:
        # A memory with nearly as many units as pixels would recall the occluder too.
        return min(40, most, max(2, size // 4))
    if check_scalar(given, "n_components", Integral, min_val=1) > most:
        raise ValueError(
            f"n_components={given} is too many for n_samples={count}, n_features={size}: use {most} or fewer"
        )
    return int(given)
