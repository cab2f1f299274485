"""Fitting and using the recall estimators, beside scikit-learn and NumPy."""

import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from bench.test_recall import numpy_recall
from occfast import RobustClassifier, RobustRecall, data

TABLE = "Recall estimators, ms"
UNITS = 40
# (images, enlargement, channels)
SIZES = [(200, 1, 1), (2000, 1, 1), (20_000, 1, 1), (400, 4, 1), (2000, 2, 3)]


@pytest.fixture(scope="module", params=SIZES, ids=str)
def digits(request):
    """A name, and noisy digits in a random tint, with their labels."""
    (count, enlargement, channels), known, random = request.param, data.read_digits(), np.random.default_rng(0)
    chosen = np.arange(count) % len(known.labels)
    images = known.images[chosen].repeat(enlargement, 1).repeat(enlargement, 2)[..., None]
    images = images * random.uniform(0.5, 0.9, (count, 1, 1, channels))
    images = np.uint8(images + random.uniform(0, 25, images.shape)).squeeze()
    return f"{count:,} images of {'x'.join(map(str, images.shape[1:]))}", images, known.labels[chosen]


def rows(images):
    return images.reshape(len(images), -1) / 255


def pipeline():
    return make_pipeline(PCA(UNITS), LogisticRegression(max_iter=1000))


def test_fitting_the_memory(race, digits):
    name, images, _ = digits
    race(TABLE, f"Fit a memory, {name}", lambda: RobustRecall(UNITS).fit(images), lambda: PCA(UNITS).fit(rows(images)))


def test_fitting_the_classifier(race, digits):
    """The peer does an easier job: its logit has no say in its hidden units."""
    name, images, labels = digits
    ours = RobustClassifier(UNITS)
    race(
        TABLE,
        f"Fit a classifier, {name}",
        lambda: ours.fit(images, labels),
        lambda: pipeline().fit(rows(images), labels),
    )


def autograd_fit(images, labels):
    """The same criterion from the same start, by PyTorch's L-BFGS, for at most 200 iterations. Returns its value."""
    x, y = torch.tensor(rows(images), dtype=torch.float32), torch.from_numpy(labels)
    x = (x - x.mean(0)) / x.var(0, correction=0).sum().sqrt()
    axes = torch.pca_lowrank(x, UNITS, center=False)[2].T.contiguous()
    weights = [w.requires_grad_() for w in (axes, axes.clone(), torch.zeros(10, UNITS), torch.zeros(10))]
    optimizer = torch.optim.LBFGS(weights, max_iter=200, history_size=10, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = criterion(x, y, *weights)
        value.backward()
        return value

    optimizer.step(loss)
    return loss().item()


def criterion(x, y, encoder, decoder, readout, bias):
    hidden, templates = x @ encoder.T, (readout - readout.mean(0)) @ encoder
    squares = (x - hidden @ decoder).square().sum() + 0.01 * templates.square().sum()
    return torch.nn.functional.cross_entropy(hidden @ readout.T + bias, y, reduction="sum") + squares / 2


@pytest.mark.parametrize("digits", SIZES[:2], indirect=True, ids=str)
def test_fitting_the_classifier_by_autograd(race, digits, say):
    name, images, labels = digits
    ours = RobustClassifier(UNITS).fit(images, labels)
    length = ours.spread_ * images[0].size ** 0.5
    x, readout = (images.reshape(len(images), -1) - ours.mean_) / length, ours.readout_ * length
    reached = criterion(*map(torch.from_numpy, (x, labels, ours.encoder_, ours.decoder_, readout, ours.bias_)))
    say(f"the loss ends at {reached:.3f}, and by autograd at {autograd_fit(images, labels):.3f}")
    work = f"Fit a classifier, {name}, beside autograd"
    race(TABLE, work, lambda: ours.fit(images, labels), lambda: autograd_fit(images, labels))


def test_predicting(race, digits):
    """Both run the paper's method."""
    name, images, labels = digits
    ours = RobustClassifier(UNITS, method="paper").fit(images[:200], labels[:200])
    theirs, occluded = pipeline().fit(rows(images[:200]), labels[:200]), data.occlude(images, 0.25).images

    def predict():
        theirs.predict(rows(numpy_recall(ours, occluded, max(1, 2**16 // images[0].size))))

    race(TABLE, f"Predict, {name}", lambda: ours.predict(occluded), predict)


def test_occluding(race, digits):
    name, images, _ = digits

    def occlude():
        occluded, mask, random = images.copy(), np.zeros(images.shape[:3], bool), np.random.default_rng(0)
        for image, hidden in zip(occluded, mask, strict=True):
            height, width = hidden.shape
            rows = round(height / 2 * 2 ** random.uniform(-0.5, 0.5))
            columns = round(height * width / 4 / rows)
            top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
            image[top : top + rows, left : left + columns], hidden[top : top + rows, left : left + columns] = 0, True

    race(TABLE, f"Occlude {name}", lambda: data.occlude(images, 0.25), occlude)
