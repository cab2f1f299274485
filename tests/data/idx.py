"""Writes IDX files."""

import gzip

import numpy as np

from occfast.data.digits import idx_names


def idx_bytes(values):
    values = np.asarray(values, np.uint8)
    return bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()


def write_digits(folder, images, labels, train=True, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in zip(idx_names(train), (images, labels), strict=True):
        content = idx_bytes(values)
        (folder / (name + suffix)).write_bytes(gzip.compress(content, mtime=0) if suffix else content)
    return folder
