import numpy as np
import pytest
import scipy.optimize
import torch

from occfast.data import read_digits
from occfast.recall.axes import principal_axes
from occfast.recall.training import Criterion, Network, _climb, train_jointly

RANDOM = np.random.default_rng(0)
ROWS = RANDOM.normal(size=(30, 7)) * [3, 2.5, 2, 1.5, 1, 0.7, 0.5]
LABELS = np.digitize(ROWS[:, 5] + 0.1 * ROWS[:, 0], [-0.4, 0.4])
SCORES = ROWS @ principal_axes(ROWS).T
NETWORK = Network(*(RANDOM.normal(0, 0.5, shape) for shape in [(4, 7), (4, 7), (3, 4), 3]))


def criterion(memory_weight, ridge):
    return Criterion(SCORES, np.sum(SCORES**2, axis=0), LABELS, memory_weight, ridge)


def equations_11_and_12(x, u, w, v, bias, weight):
    """As printed: `v` and `bias` have K - 1 rows."""
    t, y = np.eye(3)[LABELS, :2], x @ u.T
    z, eta = y @ w, y @ v.T + bias
    p = np.exp(eta) / (1 + np.exp(eta).sum(axis=1, keepdims=True))
    value = np.sum(t * eta) - np.log(1 + np.exp(eta).sum(axis=1)).sum() - weight * np.sum((x - z) ** 2) / 2
    delta_u = np.einsum("jk,kh,jn->hn", t - p, v, x) + weight * np.einsum("jm,hm,jn->hn", x - z, w, x)
    return value, delta_u, weight * np.einsum("jm,jh->hm", x - z, y), np.einsum("jk,jh->kh", t - p, y)


def test_the_gradient_is_equation_12():
    u, w, v, bias = NETWORK
    value, gradient = criterion(0.7, 0)(Network(u, w, v - v[-1], bias - bias[-1]))
    expected = equations_11_and_12(SCORES, u, w, (v - v[-1])[:2], (bias - bias[-1])[:2], 0.7)
    for got, wanted in zip((value, gradient.encoder, gradient.decoder, gradient.readout[:2]), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9)


@pytest.mark.parametrize("name", Network._fields)
def test_the_gradient_with_a_penalty_is_the_values_slope(name):
    weights, of = getattr(NETWORK, name), criterion(0.7, 0.3)
    slope = scipy.optimize.approx_fprime(
        weights.ravel(), lambda flat: of(NETWORK._replace(**{name: flat.reshape(weights.shape)}))[0], 1e-7
    )
    np.testing.assert_allclose(getattr(of(NETWORK)[1], name).ravel(), slope, atol=1e-3)


def test_training_ends_where_equation_12_moves_nothing():
    (u, w, v, bias), _ = train_jointly(ROWS, LABELS, 2, 0.01, 1e-6, 5000)
    assert not v[-1].any() and bias[-1] == 0
    start = principal_axes(ROWS, 2)
    before = equations_11_and_12(ROWS, start, start, 0 * v[:2], 0, 0.01)[1:]
    after = equations_11_and_12(ROWS, u, w, v[:2], bias[:2], 0.01)[1:]
    assert max(np.abs(delta).max() for delta in after) < 0.01 * max(np.abs(delta).max() for delta in before)


@pytest.mark.parametrize(("weight", "ridge"), [(1, 0.01), (1e-6, 1e-6), (1e-4, 0.01), (1, 1e-8), (1e4, 1e3)])
def test_training_converges_on_all_axes_at_any_setting(weight, ridge):
    digits = read_digits()
    rows, labels = digits.images[:300, ::2, ::2].reshape(300, -1) / 800, digits.labels[:300]
    rows -= rows.mean(axis=0)
    network, iterations = train_jointly(rows, labels, 20, weight, ridge, 1000)
    axes = principal_axes(rows)
    scores = rows @ axes.T
    exact = Criterion(scores, np.sum(scores**2, axis=0) + 1e-12, labels, weight, ridge)
    network = exact.complete(network.encoder @ axes.T, network.readout, network.bias)
    value, further = exact(network)[0], exact(_climb(exact, network, 40, 0)[0])[0]
    assert iterations < 1000
    assert further - value < 1e-4 * max(1, -value)


def test_training_ignores_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        inside, _ = train_jointly(ROWS, LABELS, 2, 1, 0.01, 100)
    np.testing.assert_array_equal(inside.encoder, train_jointly(ROWS, LABELS, 2, 1, 0.01, 100)[0].encoder)


def test_lambda_trades_the_labels_against_the_memory():
    """The labels depend on a minor axis, which only a jointly trained encoder can see."""
    accuracies, errors = [], []
    for weight in (0.01, 1000):
        (u, w, v, bias), _ = train_jointly(ROWS, LABELS, 2, weight, 0.01, 1000)
        accuracies.append(np.mean((ROWS @ u.T @ v.T + bias).argmax(axis=1) == LABELS))
        errors.append(np.sum((ROWS - ROWS @ u.T @ w) ** 2))
    assert accuracies[0] > 0.95 > 0.7 > accuracies[1]
    assert errors[0] > errors[1] == pytest.approx(np.sum(SCORES[:, 2:] ** 2), rel=1e-3)


@pytest.mark.parametrize("rows", [ROWS, ROWS.T], ids=["tall", "wide"])
def test_the_axes_are_the_singular_vectors(rows):
    overlap = principal_axes(rows, 4) @ np.linalg.svd(rows)[2][:4].T
    np.testing.assert_allclose(np.abs(overlap), np.eye(4), atol=1e-12)


def test_axes_beyond_the_rank_are_zero():
    assert np.linalg.norm(principal_axes(ROWS[[0, 1, 0, 1]]), axis=1) == pytest.approx([1, 1, 0, 0])
