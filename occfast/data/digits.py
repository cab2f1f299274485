"""MNIST's IDX files, and the subset of them that comes with occfast."""

import gzip
import math
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SHIPPED_DIGITS = Path(__file__).parent / "mnist"
"""A folder with 10,000 of MNIST's training digits and 2,000 of its test digits. `CREDIT.md` in it gives the terms."""

DIGIT_SIZE = 28

# torchvision keeps the files in <root>/<set>/raw.
_PLACES = (".", "raw", "MNIST/raw", "FashionMNIST/raw")
_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = 0x08


@dataclass(frozen=True)
class Digits:
    """`images` is uint8 (N, 28, 28), and `labels` is int64 (N,)."""

    images: NDArray[np.uint8]
    labels: NDArray[np.int64]


def idx_names(train: bool) -> tuple[str, str]:
    """The names of a split's images and labels, without `.gz`."""
    split = "train" if train else "t10k"
    return f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"


def read_digits(root: str | os.PathLike[str] = SHIPPED_DIGITS, train: bool = True) -> Digits:
    """Read a split of MNIST or Fashion-MNIST from its IDX files, compressed or not, in `root` or torchvision's tree."""
    if not (files := find_digits(Path(root).expanduser(), train)):
        raise FileNotFoundError(
            f"{root} does not hold {' and '.join(idx_names(train))}, with or without .gz: "
            "put them there, or fetch them with `occfast data download`"
        )
    image_file, label_file = files
    images, labels = _read_idx(image_file, dimensions=3), _read_idx(label_file, dimensions=1)
    if images.shape[1:] != (DIGIT_SIZE, DIGIT_SIZE):
        raise ValueError(f"{image_file} holds images of {images.shape[1]}x{images.shape[2]} pixels, not 28x28")
    if len(images) != len(labels):
        raise ValueError(f"{image_file} holds {len(images)} images, but {label_file} holds {len(labels)} labels")
    return Digits(images.copy(), labels.astype(np.int64))


def find_digits(root: Path, train: bool) -> tuple[Path, Path] | None:
    """The files of a split's images and labels, if `root` has both."""
    for place in _PLACES:
        images, labels = (_find_file(root / place, name) for name in idx_names(train))
        if images and labels:
            return images, labels
    return None


def _find_file(folder: Path, name: str) -> Path | None:
    # Unpacking tools restore the name inside the archive, which has a dot before "idx".
    spellings = (name, name + ".gz", name.replace("-idx", ".idx"))
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _read_idx(path: Path, dimensions: int) -> NDArray[np.uint8]:
    content = path.read_bytes()
    if content.startswith(_GZIP_MAGIC):  # Not the suffix: browsers unpack a download and keep its name.
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged ({error})") from error
    start = 4 + 4 * dimensions
    if len(content) < start or content[:4] != bytes([0, 0, _UNSIGNED_BYTES, dimensions]):
        raise ValueError(f"{path} is not an IDX file of {dimensions}-dimensional bytes")
    shape = np.frombuffer(content[4:start], ">u4").tolist()
    if len(content) - start != math.prod(shape):
        raise ValueError(f"{path} is truncated or damaged: it holds {len(content) - start} of {math.prod(shape)} bytes")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
