"""Fits the weights: the memory alone (equation 2), or memory and classifier together (equations 8 to 12)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.optimize
from scipy.special import log_softmax, softmax
from sklearn.utils.extmath import svd_flip
from threadpoolctl import threadpool_limits

# L-BFGS starts afresh after this many iterations, with new step sizes: the curvature changes as the read-out grows.
_STAGE = 40
_TOLERANCE = 1e-7


class Network(NamedTuple):
    """The paper's U and W, both (H, M), and its V, (K, H), with a bias."""

    encoder: np.ndarray
    decoder: np.ndarray
    readout: np.ndarray
    bias: np.ndarray


def principal_axes(rows: np.ndarray, most: int | None = None) -> np.ndarray:
    """The right singular vectors of the rows, the most important first. The first H of them minimise equation 2.

    Axes beyond the rank of the rows are zero, since rounding alone would choose their direction.
    """
    tall = len(rows) >= rows.shape[1]
    gram = rows.T @ rows if tall else rows @ rows.T
    power, vectors = (array[..., ::-1][..., :most] for array in np.linalg.eigh(gram))
    axes = vectors.T if tall else np.ascontiguousarray(vectors.T) @ rows
    lengths = np.where(power > 1e-13 * max(power[0], 1), np.linalg.norm(axes, axis=1), np.inf)
    return svd_flip(None, np.divide(axes, lengths[:, None], order="C"), u_based_decision=False)[1]


@dataclass(frozen=True)
class Criterion:
    """Equation 11, l2 + lambda * l1, less a ridge penalty, for images given by their scores on the principal axes.

    The best weights lie in the span of those axes, and on them l1 needs only each axis's `power`, its sum of squares.
    The penalty is on the map from pixels to logits, so that it cannot be evaded by growing the encoder, and is taken
    about the mean over classes, so that it does not matter which class comes last.
    """

    scores: np.ndarray
    power: np.ndarray
    labels: np.ndarray
    memory_weight: float
    ridge: float

    def __call__(self, network: Network) -> tuple[float, Network]:
        """The value, and its gradient, which is equation 12."""
        encoder, decoder, readout, bias = network
        templates = (readout - readout.mean(axis=0)) @ encoder
        log_p = log_softmax(self.scores @ templates.T + bias, axis=1)
        truth = np.arange(len(log_p)), self.labels
        surprise = -np.exp(log_p)
        surprise[truth] += 1
        to_templates = surprise.T @ self.scores - self.ridge * templates

        hidden_by_input = encoder * self.power
        hidden_by_error = hidden_by_input - hidden_by_input @ encoder.T @ decoder
        l1 = (np.vdot(hidden_by_input + hidden_by_error, decoder) - self.power.sum()) / 2
        to_encoder = decoder * self.power - decoder @ decoder.T @ hidden_by_input

        value = log_p[truth].sum() + self.memory_weight * l1 - self.ridge * np.vdot(templates, templates) / 2
        return float(value), Network(
            encoder=readout.T @ to_templates + self.memory_weight * to_encoder,
            decoder=self.memory_weight * hidden_by_error,
            readout=to_templates @ encoder.T,
            bias=surprise.sum(axis=0),
        )

    def complete(self, encoder: np.ndarray, readout: np.ndarray, bias: np.ndarray) -> Network:
        """The network with the best decoder for this encoder, which least squares gives."""
        hidden_by_input = encoder * self.power
        return Network(encoder, np.linalg.solve(hidden_by_input @ encoder.T, hidden_by_input), readout, bias)

    def curvature(self, network: Network) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Roughly the second derivative along each weight of the encoder, the read-out and the bias."""
        encoder, decoder, readout, bias = network
        p = softmax(self.scores @ (readout @ encoder).T + bias, axis=1)
        doubt = np.mean(p * (1 - p)) + 1e-6
        of_templates = doubt * self.power + self.ridge
        of_memory = np.outer(np.sum(decoder**2, axis=1), self.memory_weight * self.power + self.ridge)
        return (
            of_memory + np.outer(np.sum(readout**2, axis=0), of_templates),
            np.broadcast_to(encoder**2 @ of_templates, readout.shape),
            np.full(len(bias), doubt * len(p)),
        )


def train_jointly(
    rows: np.ndarray, labels: np.ndarray, n_components: int, memory_weight: float, ridge: float, max_iter: int
) -> tuple[Network, int]:
    """Maximise the criterion from the memory that is best alone, and count the iterations. Labels count from zero.

    As in equation 9, the last class's logit is zero.
    """
    axes = principal_axes(rows)
    scores = rows @ axes.T
    criterion = Criterion(scores, np.sum(scores**2, axis=0) + 1e-12, labels, memory_weight, ridge)
    n_classes = labels.max() + 1
    identity = np.eye(n_components, len(axes))
    network, iterations = Network(identity, identity, np.zeros((n_classes, n_components)), np.zeros(n_classes)), 0
    # NumPy and SciPy each bring a BLAS. Called in turn, their idle threads fight, and training takes ten times as long.
    with threadpool_limits(1, "blas"):
        while iterations < max_iter:
            network, taken = _climb(criterion, network, min(_STAGE, max_iter - iterations))
            iterations += taken
            if taken < _STAGE:
                break
    encoder, decoder, readout, bias = network
    return Network(encoder @ axes, decoder @ axes, readout - readout[-1], bias - bias[-1]), iterations


def _climb(criterion: Criterion, start: Network, most: int) -> tuple[Network, int]:
    """Run L-BFGS, with each weight measured in steps that suit its curvature."""
    free = start.encoder, start.readout, start.bias
    origin, step = np.concatenate(free, axis=None), np.concatenate(criterion.curvature(start), axis=None) ** -0.5
    ends = np.cumsum([weights.size for weights in free])[:-1]

    def network_at(point: np.ndarray) -> Network:
        parts = np.split(origin + step * point, ends)
        return criterion.complete(*(part.reshape(weights.shape) for part, weights in zip(parts, free, strict=True)))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = criterion(network_at(point))
        return -value, -step * np.concatenate((gradient.encoder, gradient.readout, gradient.bias), axis=None)

    options = {"maxiter": most, "ftol": _TOLERANCE}
    outcome = scipy.optimize.minimize(loss, np.zeros_like(origin), jac=True, method="L-BFGS-B", options=options)
    return network_at(outcome.x), int(outcome.nit)
