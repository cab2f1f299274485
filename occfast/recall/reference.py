"""Both methods in plain NumPy, to read beside the equations and to check the kernels against.

Images are (N, M) rows less the mean. Everything is computed in their dtype.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from occfast_kernels.cpu.recall import spatial_model as constants
from occfast_kernels.cpu.recall.spatial_model import Model


class Result(NamedTuple):
    restored: np.ndarray
    certainty: np.ndarray
    sigma: np.ndarray


def paper(x: np.ndarray, encoder: np.ndarray, decoder: np.ndarray, n_iter: int) -> Result:
    """Equations 1 and 5 to 7, for at least one iteration and two pixels."""
    x_hat = x
    for _ in range(n_iter):
        z = x_hat @ encoder.T @ decoder
        e = x - z
        sigma = 1.4826 * (1 + 5 / (x.shape[1] - 1)) * np.median(np.abs(e), axis=1, keepdims=True)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            beta = np.where(e == 0, 1, np.exp(-((e / sigma) ** 2) / 2))
        x_hat = beta * x + (1 - beta) * z
    return Result(x_hat, beta, sigma[:, 0])


def spatial(x: np.ndarray, mean: np.ndarray, model: Model, n_iter: int, start: int) -> tuple[Result, np.ndarray]:
    """The spatial method from one start, in standard units, and each image's score. The method keeps the best start."""
    height, width = model.shape[:2]
    channels, coupling = len(model.backdrop), constants.COUPLING * math.sqrt(constants.grain(height * width))
    noise, basis, precision, backdrop, backdrop_share = (np.asarray(array, x.dtype) for array in model[1:])

    def by_pixel(values: np.ndarray) -> np.ndarray:
        return values.reshape(len(x), -1, channels)

    def by_value(pixels: np.ndarray) -> np.ndarray:
        return np.repeat(pixels, channels, axis=-1)

    colours, target = by_pixel(x + mean), x / by_value(noise)
    likeness = (1 + _mean_square(colours - backdrop) / constants.PLAIN**2) ** -2
    peak = 1 / noise + backdrop_share * likeness / constants.PLAIN
    guess = constants.starts(height, width)[start]
    certainty = guess / (1 + _mean_square(by_pixel(target)) / constants.WILD**2)
    coloured = np.broadcast_to(1 - guess, certainty.shape).astype(x.dtype)
    y, strays = np.zeros((len(x), len(basis)), x.dtype), constants.FIRST_STRAYS

    for _ in range(n_iter):
        y = _descend(y, target, by_value(certainty), basis, precision)
        e = target - y @ basis
        plain = (1 - constants.CLUTTER) * _occluder_density(colours, coloured, backdrop)
        f, g = _student(_mean_square(by_pixel(e))) * peak, plain + constants.CLUTTER / constants.RANGE
        p = (1 - strays) * f + strays * g
        evidence = (constants.TEMPER * np.log(p / g) + constants.AREA_COST).reshape(-1, height, width)
        clear = expit(_propagate(_propagate(evidence, 2, coupling), 1, coupling))
        inside = clear.reshape(p.shape)
        certainty = inside * (1 - strays) * f / p
        coloured = (1 - certainty) * plain / g
        strays = np.sum(inside - certainty, axis=1, keepdims=True) / (1 + np.sum(inside, axis=1, keepdims=True))
        strays = np.clip(strays, constants.LEAST_STRAYS, constants.MOST_STRAYS)

    likelihood = np.sum(clear * evidence, axis=(1, 2)) + constants.TEMPER * np.log(g).sum(axis=1)
    border = sum(np.abs(np.diff(clear, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2))
    score = likelihood - coupling * border - y**2 @ precision / (2 * channels)
    z, beta = y @ basis * by_value(noise), by_value(certainty)
    sigma = np.sqrt(np.sum(beta * (x - z) ** 2, axis=1) / (beta.sum(axis=1) + constants.TINY))
    return Result(beta * x + (1 - beta) * z, beta, sigma), score


def _mean_square(values: np.ndarray) -> np.ndarray:
    return np.mean(values**2, axis=-1)


def _student(squared: np.ndarray) -> np.ndarray:
    return 2 / math.pi / (1 + squared) ** 2


def _descend(
    y: np.ndarray, target: np.ndarray, weights: np.ndarray, basis: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Conjugate gradients on sum(weights * (target - y @ basis)**2) + sum(prior * y**2)."""

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.sum(a * b, axis=1, keepdims=True)

    direction = gradient = (weights * (target - y @ basis)) @ basis.T - prior * y
    for _ in range(constants.DESCENT_STEPS):
        curved = (weights * (direction @ basis)) @ basis.T + prior * direction
        steepness = dot(gradient, gradient)
        step = steepness / (dot(direction, curved) + constants.TINY)
        y, gradient = y + step * direction, gradient - step * curved
        direction = gradient + dot(gradient, gradient) / (steepness + constants.TINY) * direction
    return y


def _occluder_density(colours: np.ndarray, weights: np.ndarray, backdrop: np.ndarray) -> np.ndarray:
    count = weights.sum(axis=1, keepdims=True) + constants.FEW
    colour = (np.einsum("np,npc->nc", weights, colours) + constants.FEW * backdrop) / count
    distances = _mean_square(colours - colour[:, None])
    scatter = np.sum(weights * distances, axis=1, keepdims=True) + constants.FEW * constants.RANGE**2 / 12
    variance = scatter / count + constants.PLAIN**2
    return _student(distances / variance) / np.sqrt(variance)


def _propagate(odds: np.ndarray, axis: int, coupling: float) -> np.ndarray:
    """Add to each log odds the max-product messages from both ends of its line."""
    lines = np.moveaxis(odds, axis, 0)
    beliefs = lines.copy()
    for order in (range(len(lines)), reversed(range(len(lines)))):
        message = 0
        for i in order:
            beliefs[i] += message
            message = np.clip(lines[i] + message, -coupling, coupling)
    return np.moveaxis(beliefs, 0, axis)
