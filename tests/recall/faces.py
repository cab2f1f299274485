"""Recognition of the ORL faces, on splits and kinds of occluder that played no part in tuning the spatial method.

OCCFAST_FACES names their folder: 40 sub-folders of ten images.
"""

import functools
import os

import matplotlib.cbook
import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from occfast import RobustClassifier
from occfast.data import occlude, read_images
from occfast.data.folders import decode_images
from tests.recall.pictures import rms

FOLDER = os.environ.get("OCCFAST_FACES")
needs_faces = pytest.mark.skipif(not FOLDER, reason="OCCFAST_FACES is not set")
FIRST_SPLIT = 100


@functools.cache
def kinds():
    """Each kind's shape and fill. None stands for the other test faces."""
    portrait = decode_images([matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)], (120, 102), False)
    flower = load_sample_image("flower.jpg")[::5, ::5].mean(axis=2).astype(np.uint8)
    down, across = np.indices((60, 60))
    stripes, checks = (
        np.uint8(40 + 170 * (pattern % 2)) for pattern in ((down + across) // 3, down // 4 + across // 4)
    )
    return {
        "Black band": ("band", "black"),
        "White block": ("rectangle", "white"),
        "White band": ("band", "white"),
        "Mid-grey block": ("rectangle", 128),
        "Noise band": ("band", "noise"),
        "Striped block": ("rectangle", stripes),
        "Chequered band": ("band", checks),
        "Block of a flower": ("rectangle", flower),
        "Band of a portrait": ("band", portrait),
        "Block of another face": ("rectangle", None),
        "White pixels": ("pixels", "white"),
        "Pixels of a portrait": ("pixels", portrait),
    }


@functools.cache
def _split(seed):
    """A classifier of five random images of each person, and the other five."""
    faces = read_images(FOLDER, (28, 23))
    order = np.random.default_rng(seed).permuted(np.arange(400).reshape(40, 10), axis=1)
    learnt, unseen, labels = order[:, :5].ravel(), order[:, 5:].ravel(), np.array(faces.labels)
    return RobustClassifier(40).fit(faces.pixels[learnt], labels[learnt]), faces.pixels[unseen], labels[unseen]


def measure(kind, fraction, splits, method, n_iter=None):
    """The recognition rate and the restored images' root mean square error, averaged over the splits."""
    results = []
    for seed in range(FIRST_SPLIT, FIRST_SPLIT + splits):
        (classifier, clean, labels), (shape, fill) = _split(seed), kinds()[kind]
        images = occlude(clean, fraction, shape, clean if fill is None else fill, seed).images
        restored = classifier.set_params(method=method, n_iter=n_iter).recall(images).restored
        results.append((classifier.set_params(n_iter=0).score(restored, labels), rms(restored, clean)))
    return np.mean(results, axis=0)
