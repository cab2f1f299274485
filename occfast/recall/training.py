"""Trains the memory and the classifier together (equations 8 to 12)."""

import functools
import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import torch
from scipy.special import softmax
from threadpoolctl import ThreadpoolController

from occfast.recall.axes import Spectrum

# L-BFGS starts afresh after each of these numbers of iterations, with new steps: the curvature changes as the
# read-out grows, and fastest at first.
_STAGES = (8, 12, 20, 40)
_TOLERANCE = 1e-7

_thread_pools = functools.cache(ThreadpoolController)


class Network(NamedTuple):
    """The paper's U and W, both (H, M), and its V, (K, H), with a bias."""

    encoder: np.ndarray
    decoder: np.ndarray
    readout: np.ndarray
    bias: np.ndarray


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
        log_p = torch.from_numpy(self._product(self.scores, templates.T).T + bias[:, None]).log_softmax(0)
        truth = self.labels, np.arange(len(self.labels))
        surprise = -log_p.exp().numpy()
        surprise[truth] += 1
        to_templates = self._product(surprise, self.scores) - self.ridge * templates

        hidden_by_input = encoder * self.power
        hidden_by_error = hidden_by_input - hidden_by_input @ encoder.T @ decoder
        l1 = (np.vdot(hidden_by_input + hidden_by_error, decoder) - self.power.sum()) / 2
        to_encoder = decoder * self.power - decoder @ decoder.T @ hidden_by_input

        value = log_p.numpy()[truth].sum() + self.memory_weight * l1 - self.ridge * np.vdot(templates, templates) / 2
        return float(value), Network(
            encoder=readout.T @ to_templates + self.memory_weight * to_encoder,
            decoder=self.memory_weight * hidden_by_error,
            readout=to_templates @ encoder.T,
            bias=surprise.sum(axis=1),
        )

    def complete(self, encoder: np.ndarray, readout: np.ndarray, bias: np.ndarray) -> Network:
        """The network with the best decoder for this encoder, which least squares gives."""
        hidden_by_input = encoder * self.power
        return Network(encoder, np.linalg.inv(hidden_by_input @ encoder.T) @ hidden_by_input, readout, bias)

    def steps(self, network: Network) -> "_Steps":
        """Steps that suit the curvature here, taken as if the classes' doubt did not depend on the image."""
        encoder, decoder, readout, bias = network
        readout = readout - readout.mean(axis=0)
        hidden = np.column_stack([self._product(self.scores, encoder.T), np.ones(len(self.scores))])
        p = softmax(hidden @ np.column_stack([readout, bias]).T, axis=1)
        among_classes, doubt = (np.diag(p.sum(axis=0)) - p.T @ p) / len(p), np.mean(p * (1 - p), axis=1) + 1e-7

        # With a slight memory weight, steps to suit it would be far longer than the curvature holds.
        of_memory = max(self.memory_weight, 0.01 * len(p) / self.power.sum()) * decoder @ decoder.T
        by_power = of_memory + readout.T @ among_classes @ readout
        by_ridge, units = scipy.linalg.eigh(readout.T @ readout + of_memory, _regular(by_power))
        of_logit = (doubt * hidden.T) @ hidden
        of_logit[:-1, :-1] += self.ridge * encoder @ encoder.T
        lengths, directions = np.linalg.eigh(_regular(of_logit))
        # Only rounding can take these below their bounds.
        by_ridge, lengths = np.maximum(by_ridge, 1), np.maximum(lengths, 1e-15 * lengths[-1])
        return _Steps(units, (self.power + self.ridge * by_ridge[:, None]) ** -0.5, directions / np.sqrt(lengths))

    def _product(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """A large product in the scores' dtype, on PyTorch's threads. It takes most of the time."""
        a, b = (torch.from_numpy(np.asarray(matrix, self.scores.dtype)) for matrix in (left, right))
        return (a @ b).numpy()


class _Steps(NamedTuple):
    """A step x moves the encoder by `units @ (axes * x)`, and the read-out with its bias by `x @ logit.T`."""

    units: np.ndarray
    axes: np.ndarray
    logit: np.ndarray


def _regular(curvature: np.ndarray) -> np.ndarray:
    """Positive definite, whatever the rounding."""
    return curvature + np.diag(1e-9 * curvature.diagonal() + 1e-30)


def train_jointly(
    rows: np.ndarray, labels: np.ndarray, n_components: int, memory_weight: float, ridge: float, max_iter: int
) -> tuple[Network, int]:
    """Maximise the criterion from the memory that is best alone, and count the iterations. Labels count from zero.

    As in equation 9, the last class's logit is zero.
    """
    spectrum, n_classes = Spectrum(rows), labels.max() + 1
    scores, power, identity = spectrum.scores(), spectrum.power + 1e-12, np.eye(n_components)
    network, iterations = Network(identity, identity, np.zeros((n_classes, n_components)), np.zeros(n_classes)), 0
    stages = itertools.chain(_STAGES, itertools.repeat(_STAGES[-1]))
    # The first axes decide the most, and an iteration on them alone is cheap.
    ranks = [4 * n_components] * (8 * n_components <= len(power)) + [len(power)]
    # NumPy and SciPy each bring a BLAS. Called in turn, their idle threads fight, and training takes ten times as long.
    with _thread_pools().limit(limits=1, user_api="blas"), torch.autocast("cpu", enabled=False):
        for rank in ranks:
            criterion = Criterion(np.ascontiguousarray(scores[:, :rank]), power[:rank], labels, memory_weight, ridge)
            encoder = np.pad(network.encoder, [(0, 0), (0, rank - network.encoder.shape[1])])
            network, converged = criterion.complete(encoder, network.readout, network.bias), False
            while not converged and iterations < max_iter:
                most = min(next(stages), max_iter - iterations)
                network, taken = _climb(criterion, network, most, _TOLERANCE * (1 if rank == len(power) else 10))
                iterations, converged = iterations + taken, taken < most
    encoder, decoder = spectrum.combine(network.encoder), spectrum.combine(network.decoder)
    return Network(encoder, decoder, network.readout - network.readout[-1], network.bias - network.bias[-1]), iterations


def _climb(criterion: Criterion, start: Network, most: int, tolerance: float) -> tuple[Network, int]:
    """Run L-BFGS, in steps that suit the curvature at the start."""
    steps, logit = criterion.steps(start), np.column_stack([start.readout, start.bias])

    def network_at(point: np.ndarray) -> Network:
        of_encoder, of_logit = np.split(point, [start.encoder.size])
        encoder = start.encoder + steps.units @ (steps.axes * of_encoder.reshape(start.encoder.shape))
        moved = logit + of_logit.reshape(logit.shape) @ steps.logit.T
        return criterion.complete(encoder, moved[:, :-1], moved[:, -1])

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = criterion(network_at(point))
        of_logit = np.column_stack([gradient.readout, gradient.bias]) @ steps.logit
        return -value, -np.concatenate((steps.axes * (steps.units.T @ gradient.encoder), of_logit), axis=None)

    origin, options = np.zeros(start.encoder.size + logit.size), {"maxiter": most, "ftol": tolerance}
    outcome = scipy.optimize.minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
    return network_at(outcome.x), int(outcome.nit)
