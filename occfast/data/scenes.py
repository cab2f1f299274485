"""What every data set offers: single scenes for a `DataLoader`, and whole batches at once."""

import abc
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

Indices = Sequence[int] | slice | NDArray[np.integer] | Tensor


class Batch(NamedTuple):
    """`images` is uint8 (N, C, H, W), with the left eye's channels first, and `labels` is int64 (N,)."""

    images: Tensor
    labels: Tensor


class Details(NamedTuple):
    """`occlusion` is the hidden share of each target, float32 (N,).

    `occluders` holds the occluders' labels from back to front, int64 (N, occluders).
    """

    occlusion: Tensor
    occluders: Tensor


def to_float(images: Tensor) -> Tensor:
    """Turn uint8 images into what a network takes: float32 in [0, 1]."""
    return images.to(torch.float32, copy=True).div_(255)


def stack_eyes(pixels: NDArray[np.uint8]) -> Tensor:
    """Turn (N, eyes, H, W, colours) into (N, eyes * colours, H, W)."""
    count, eyes, height, width, colours = pixels.shape
    channels_first = np.ascontiguousarray(pixels.transpose(0, 1, 4, 2, 3))
    return torch.from_numpy(channels_first.reshape(count, eyes * colours, height, width))


def split_eyes(images: Tensor, stereo: bool) -> NDArray[np.uint8]:
    """The inverse of `stack_eyes`, without the last axis for grey images, as Pillow and matplotlib take them."""
    pixels = images.unflatten(1, (1 + stereo, -1)).permute(0, 1, 3, 4, 2)
    return pixels.squeeze(-1).numpy()


def split_name(train: bool) -> str:
    return "train" if train else "test"


class Scenes(Dataset[tuple[Tensor, int]], abc.ABC):
    """A data set of (image, label), where an image is float32 (C, H, W) in [0, 1].

    `classes` names the labels, `image_shape` is (C, H, W), `stereo` says whether C holds two eyes, and `train` which
    split this is.
    """

    classes: tuple[str, ...]
    image_shape: tuple[int, int, int]
    stereo: bool
    train: bool

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def batch(self, indices: Indices) -> Batch:
        """Many scenes at once, as uint8. This is much faster than a `DataLoader`."""

    def details(self, indices: Indices) -> Details | None:
        """How these scenes are occluded, or None if the set does not know."""
        return None

    def set_epoch(self, epoch: int) -> None:
        """Tell a set that makes fresh scenes for every epoch which epoch it is. Other sets ignore it."""

    def spans(self, size: int = 4096) -> Iterator[slice]:
        """Slices that cover the set in order, each of at most `size` scenes."""
        return (slice(start, min(start + size, len(self))) for start in range(0, len(self), size))

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        images, labels = self.batch([operator.index(index)])
        return to_float(images[0]), int(labels)

    def __getitems__(self, indices: Indices) -> list[tuple[Tensor, int]]:
        images, labels = self.batch(indices)
        return list(zip(to_float(images).unbind(), labels.tolist(), strict=True))

    def _checked(self, indices: Indices) -> NDArray[np.int64]:
        """The indices as a fresh array, each in 0 to len(self) - 1."""
        count = len(self)
        if isinstance(indices, slice):
            return np.arange(*indices.indices(count), dtype=np.int64)
        given = np.asarray(indices.cpu() if isinstance(indices, Tensor) else indices)
        if given.ndim != 1 or (given.size and given.dtype.kind not in "iu"):
            raise TypeError(f"indices must be a slice or a list of integers, got {given.dtype} of shape {given.shape}")
        if given.size:
            for index in (int(given.min()), int(given.max())):
                if not -count <= index < count:
                    raise IndexError(f"index {index} is out of range for {count} scenes")
        return given.astype(np.int64) % max(count, 1)
