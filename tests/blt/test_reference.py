"""The reference against the paper's equations one number at a time, and against a hand-written module."""

import itertools
import math

import numpy as np
import pytest
import torch

import occfast
from bench.peers import Plain, Tuned
from tests.blt.parity import network, results


def convolve(source, weight, n, c, y, x):
    k, (_, channels, height, width) = weight.shape[-1], source.shape
    return sum(
        source[n, i, y + v - k // 2, x + u - k // 2] * weight[c, i, v, u]
        for i, v, u in np.ndindex(channels, k, k)
        if 0 <= y + v - k // 2 < height and 0 <= x + u - k // 2 < width
    )


def convolve_transposed(above, weight, n, c, y, x):
    k = weight.shape[-1]
    taps = (
        (i, row, column, y - 2 * row + k // 2, x - 2 * column + k // 2)
        for i, row, column in np.ndindex(above.shape[1:])
    )
    return sum(
        above[n, i, row, column] * weight[i, c, v, u] for i, row, column, v, u in taps if 0 <= v < k and 0 <= u < k
    )


def tabulate(shape, function):
    return np.array(list(itertools.starmap(function, np.ndindex(*shape)))).reshape(shape)


def cell(p, lrn, below, own, above, step, training):
    """The state and the pooled state. Updates the running statistics in `p`."""

    def summed(*at):
        z = convolve(below, p["bottom_up"], *at)
        z += 0 if own is None else convolve(own, p["lateral"], *at)
        return z + (0 if above is None else convolve_transposed(above, p["top_down"], *at))

    z = tabulate((len(below), len(p["gamma"]), *below.shape[2:]), summed)
    mean, variance = p["running_mean"][step], p["running_var"][step]
    if training:
        mean, variance = z.mean((0, 2, 3)), z.var((0, 2, 3))
        p["running_mean"][step] += 0.1 * (mean - p["running_mean"][step])
        p["running_var"][step] += 0.1 * (z.var((0, 2, 3), ddof=1) - p["running_var"][step])

    def rectified(n, c, y, x):
        return max(0, p["gamma"][c] * (z[n, c, y, x] - mean[c]) / math.sqrt(variance[c] + 1e-3) + p["beta"][c])

    def normalised(n, c, y, x):
        near = [rectified(n, other, y, x) for other in range(z.shape[1]) if abs(other - c) <= lrn.radius]
        return rectified(n, c, y, x) * (lrn.bias + lrn.alpha * sum(a**2 for a in near)) ** -lrn.beta

    state = tabulate(z.shape, normalised)
    halved = (*z.shape[:2], math.ceil(z.shape[2] / 2), math.ceil(z.shape[3] / 2))
    return state, tabulate(halved, lambda n, c, y, x: state[n, c, 2 * y : 2 * y + 2, 2 * x : 2 * x + 2].max())


@pytest.mark.parametrize("training", [True, False])
def test_the_reference_follows_the_equations(training):
    lrn = occfast.LRN(1, 2.0, 0.4, 0.75)
    model = network(image_size=(5, 4), channels=(4, 3), kernel_size=(5, 3), lrn=lrn, backend="reference")
    model, x = model.double().train(training), torch.rand(2, 2, 5, 4).double()
    layers = [{name: value.numpy().copy() for name, value in layer.state_dict().items()} for layer in model.layers]
    weight, bias = (value.numpy() for value in model.readout.state_dict().values())
    previous, logits = [None] * 3, []
    for step in range(3):
        below, states = x.numpy(), []
        for index, p in enumerate(layers):
            state, below = cell(p, lrn, below, previous[index], previous[index + 1], step, training)
            states.append(state)
        previous = [*states, None]
        logits.append(below.reshape(2, -1) @ weight.T + bias)
    np.testing.assert_allclose(model(x).detach(), np.stack(logits, 1), rtol=1e-11)
    for layer, p in zip(model.layers, layers, strict=True):
        np.testing.assert_allclose(layer.running_mean, p["running_mean"], rtol=1e-11)
        np.testing.assert_allclose(layer.running_var, p["running_var"], rtol=1e-11)


@pytest.mark.parametrize("peer", [Plain, Tuned])
@pytest.mark.parametrize("training", [True, False])
def test_the_reference_has_the_gradients_of_a_hand_written_module(peer, training):
    model = network(channels=(13, 6), lrn=occfast.LRN(alpha=0.25), backend="reference").double().train(training)
    x = torch.rand(3, 2, 6, 5)
    theirs, ours = results(peer(model), x), results(model, x)
    for name in [name for name in ours if "running" not in name]:
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-9, atol=1e-11)
