"""A data set of the images in a folder tree."""

import os

import numpy as np
import torch

from occfast.arguments import existing_folder
from occfast.data.annotations import read_annotations
from occfast.data.folders import Size, decode_images
from occfast.data.scenes import Batch, Details, Indices, Scenes, stack_eyes
from occfast.data.trees import read_tree


class ImageFolder(Scenes):
    """Images in one sub-folder a class, or a published OS-MNIST or OS-YCB archive, decoded once and kept as bytes.

    `files` gives each scene's path, or the paths of its left and right image.

    Args:
        root: The folder of the classes, or of `train` and `test`.
        train: Which split. A tree without splits is a training set.
        stereo: Pairs, or single images, which are the left ones if there are pairs. By default, what the tree holds.
        size: Resize every image to this (height, width), or to one number for both.
        colour: RGB, or grey. By default, RGB if any pixel has colour.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        stereo: bool | None = None,
        *,
        size: Size | None = None,
        colour: bool | None = None,
    ) -> None:
        tree = read_tree(existing_folder(root), train, stereo)
        self.classes, self._details = read_annotations(tree)
        pixels = decode_images([path for scene in tree.files for path in scene], size, colour)
        eyes, height, width = len(tree.files[0]), *pixels.shape[1:3]
        self.train, self.stereo, self.files = bool(train), eyes == 2, tree.files
        self._pixels = pixels.reshape(len(tree.files), eyes, height, width, -1)
        self._labels = np.array(tree.labels, np.int64)
        self.image_shape = (eyes * self._pixels.shape[-1], height, width)

    def __len__(self) -> int:
        return len(self._labels)

    def batch(self, indices: Indices) -> Batch:
        checked = self._checked(indices)
        return Batch(stack_eyes(self._pixels[checked]), torch.from_numpy(self._labels[checked]))

    def details(self, indices: Indices) -> Details | None:
        checked = self._checked(indices)
        return self._details and Details(*(torch.from_numpy(values.numpy()[checked]) for values in self._details))
