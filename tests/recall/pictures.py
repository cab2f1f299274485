"""Smooth synthetic images with classes, which stand in for faces."""

import numpy as np
from scipy.ndimage import gaussian_filter


def pictures(shape=(16, 13), classes=6, each=10, seed=0):
    """uint8 images and their labels. The classes are the same for every seed, and the variations are not."""
    fixed, random = np.random.default_rng(1000), np.random.default_rng(seed)
    patterns = gaussian_filter(fixed.normal(size=(classes + 4, *shape)), 1.5, axes=(1, 2))
    patterns /= patterns.std()
    labels = np.repeat(np.arange(classes), each)
    images = 25 * patterns[labels] + np.tensordot(random.normal(0, 5, (len(labels), 4)), patterns[classes:], 1)
    return (128 + images + random.normal(0, 2, images.shape)).clip(0, 255).round().astype(np.uint8), labels


def rms(a, b):
    return np.sqrt(np.mean((np.float64(a) - b) ** 2))
