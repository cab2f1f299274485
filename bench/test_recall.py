"""Robust recall beside tuned NumPy, and how well it recognises faces.

OCCFAST_FACES may name the folder of the ORL faces. Without it, smooth patterns stand in for the timings.
"""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

from bench.turns import seconds
from occfast import RobustClassifier, RobustRecall
from occfast.data import occlude, read_images
from tests.recall import faces
from tests.recall.pictures import pictures

# (height, width, units), and how many times as fast as NumPy the paper's method should be.
TARGETS = {
    (25, 18, 17): 4,
    (10, 10, 10): 2.5,
    (25, 18, 50): 2.5,
    (28, 23, 40): 2.5,
    (56, 46, 50): 2.5,
    (112, 92, 17): 2.5,
    (112, 92, 50): 2.5,
}
VALUES = 2**20
ITERATIONS = 50
SPLITS = 10


def numpy_recall(memory, images, chunk):
    """The fastest plain NumPy known: float32, in place, a chunk that fits the cache, and one partition a median."""
    rows, mean = images.reshape(len(images), -1), np.float32(memory.mean_)
    encoder, decoder = np.array(memory.encoder_.T, np.float32, order="C"), np.float32(memory.decoder_)
    size, restored = len(mean), np.empty(rows.shape, np.float32)
    half, factor = size // 2, np.float32(1.4826 * (1 + 5 / (size - 1)))
    for first in range(0, len(rows), chunk):
        x = rows[first : first + chunk] - mean
        x_hat, e, work = x.copy(), np.empty_like(x), np.empty_like(x)
        for _ in range(ITERATIONS):
            np.matmul(x_hat @ encoder, decoder, out=x_hat)
            np.abs(np.subtract(x, x_hat, out=e), out=work).partition(half, axis=1)
            sigma = factor * (work[:, half] if size % 2 else (work[:, half] + work[:, :half].max(axis=1)) / 2)
            np.square(e, out=work)
            work *= (-0.5 / sigma**2)[:, None]
            x_hat += np.multiply(np.exp(work, out=work), e, out=work)
        np.add(x_hat, mean, out=restored[first : first + chunk])
    return restored.reshape(images.shape)


def on_threads(count, function, images):
    def run():
        torch.set_num_threads(count)
        function(images)

    return run


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    with threadpool_limits(1, "blas"):
        torch.set_num_threads(1)
        yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module", params=TARGETS, ids=lambda case: "{}x{}-{}".format(*case))
def case(request):
    """Clean images, their labels, other images with a quarter hidden, and the case."""
    shape = request.param[:2]
    images = read_images(faces.FOLDER, shape).pixels if faces.FOLDER else pictures(shape, classes=40)[0]
    unseen = np.resize(images[1::2], (VALUES // images[0].size // 16 * 16, *shape))
    return images[::2], np.arange(200) // 5, np.float32(occlude(unseen, 0.25).images), request.param


def test_paper_method(case, say):
    clean, _, images, key = case
    memory = RobustRecall(key[2], method="paper").fit(clean)
    assert np.median(np.abs(memory.transform(images[:8]) - numpy_recall(memory, images[:8], 8))) < 1e-3

    def trial(chunk):
        return seconds(lambda: numpy_recall(memory, images[:chunk], chunk), rounds=1)[0] / chunk

    chunk = min((max(1, 2**power // images[0].size) for power in range(14, 20)), key=trial)
    ours, peer = seconds(lambda: memory.transform(images), lambda: numpy_recall(memory, images, chunk))
    alone = seconds(lambda: memory.transform(images[:1]), lambda: numpy_recall(memory, images[:1], 1), rounds=51)
    say(
        f"{1e6 * ours / len(images):.1f} us an image, NumPy {1e6 * peer / len(images):.1f} ({peer / ours:.1f}x); "
        f"a single image {1e6 * alone[0]:.0f} us, NumPy {1e6 * alone[1]:.0f} ({alone[1] / alone[0]:.1f}x)"
    )
    assert peer / ours >= TARGETS[key]


@pytest.mark.parametrize("method", ["paper", "spatial"])
def test_two_threads(case, method, say):
    clean, _, images, key = case
    memory = RobustRecall(key[2], method=method).fit(clean)
    images = np.concatenate([images] * 2) if method == "paper" else images[: len(images) // 2]
    one, two = seconds(*(on_threads(count, memory.transform, images) for count in (1, 2)))
    say(f"{one / two:.2f}x")
    assert one / two >= 1.8


def test_default_method(case, say):
    clean, labels, images, key = case
    images, memory, classifier = images[: len(images) // 4], RobustRecall(key[2]), RobustClassifier(key[2])
    fits = seconds(lambda: memory.fit(clean), lambda: classifier.fit(clean, labels), rounds=1)
    restore, predict = seconds(lambda: memory.transform(images), lambda: classifier.predict(images), rounds=3)
    (alone,) = seconds(lambda: memory.transform(images[:1]))
    say(
        f"{1e6 * restore / len(images):.0f} us an image, {1e6 * predict / len(images):.0f} to predict; "
        f"a single image {1e6 * alone:.0f} us; fitting {fits[0]:.3f} s, the classifier {fits[1]:.3f} s"
    )
    assert key[:2] != (28, 23) or alone < 2e-3


@faces.needs_faces
@pytest.mark.parametrize("fraction", [0, 0.1, 0.25, 0.375, 0.5])
def test_recognition(fraction, say):
    """Each line has the rate and the error without recall, with the paper's method, and with the default."""
    kinds = list(faces.kinds())[: None if fraction else 1]
    settings = ("paper", 0), ("paper", None), ("auto", None)
    table = np.array([[faces.measure(kind, fraction, SPLITS, *setting) for setting in settings] for kind in kinds])
    lines = zip([*kinds, "Mean"], [*table, table.mean(axis=0)], strict=True)
    say("".join(f"\n{kind:22}" + "".join(f"{rate:9.3f}{error:6.1f}" for rate, error in row) for kind, row in lines))
    assert (table[:, 2, 0] >= table[:, 1, 0] - 0.02).all()
    assert fraction > 0.4 or table[:, 2, 0].mean() >= 0.7
