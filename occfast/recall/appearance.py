"""Reads a fitted memory as a model of what clean images look like, which the spatial method needs."""

import numpy as np

from occfast_kernels.cpu.recall.spatial_model import PLAIN, Model, grain

# A pixel that never varied in training may still vary a little afterwards.
_POOLING, _LEAST_NOISE = 0.1, 0.1
_MOST_IMAGES = 4096  # A sample of this many gives each pixel's noise to a few per cent.


def fit_appearance(
    rows: np.ndarray, mean: np.ndarray, encoder: np.ndarray, decoder: np.ndarray, shape: tuple[int, ...]
) -> Model:
    """Fit the noise, the prior and the backdrop. `rows` and their `mean` are in standard units."""
    if len(rows) > _MOST_IMAGES:
        rows = rows[np.random.default_rng(0).choice(len(rows), max(_MOST_IMAGES, len(encoder)), replace=False)]
    count, pixels = len(rows), shape[0] * shape[1]
    channels = rows.shape[1] // pixels
    scores, lengths, turn = np.linalg.svd(rows @ encoder.T, full_matrices=False)

    # Training residuals flatter the memory, down to zero when it has a unit for each image. So regress on few enough
    # units, and correct for each image's leverage, as leaving it out would.
    regressors = scores[:, : min(count // 4, np.count_nonzero(lengths > 1e-9))]
    unexplained = np.maximum(1 - 1 / count - np.sum(regressors**2, axis=1), 0.1)
    residuals = regressors @ (regressors.T @ rows)
    residuals -= rows
    variance = (unexplained**-2 / count @ np.square(residuals, out=residuals)).reshape(pixels, -1).mean(axis=1)
    noise = np.sqrt((1 - _POOLING) * variance + _POOLING * variance.mean() + _LEAST_NOISE**2)

    # Units that are independent under the prior, and scaled so that on a clean image the Hessian of y is the identity.
    loadings = (lengths[:, None] * turn / np.sqrt(count)) @ decoder / np.repeat(noise, channels)
    _, deviations, directions = np.linalg.svd(loadings, full_matrices=False)
    redundancy = channels * grain(pixels)
    precision = redundancy / (deviations**2 + redundancy)
    basis = np.sqrt(1 - precision)[:, None] * directions
    backdrop, share = _find_backdrop(rows.reshape(count, pixels, channels), mean.reshape(pixels, channels))
    arrays = noise, basis, precision, backdrop, [share]
    return Model(shape, *(np.array(array, np.float32, order="C") for array in arrays))


def _find_backdrop(images: np.ndarray, mean: np.ndarray) -> tuple[np.ndarray, float]:
    """The commonest colour in a sample of the pixels, and the share of the sample that has it."""
    image, pixel = np.random.default_rng(0).integers(images.shape[:2], size=(2048, 2)).T
    colours = images[image, pixel] + mean[pixel]
    distances = np.mean((colours[:128, None] - colours) ** 2, axis=2)
    shares = np.mean((1 + distances / PLAIN**2) ** -2, axis=1)
    return colours[shares.argmax()], shares.max()
