"""A part of a data set."""

import numpy as np

from occfast.arguments import whole_number
from occfast.data.scenes import Batch, Details, Indices, Scenes


class Sample(Scenes):
    """`count` of a set's scenes, drawn at random and kept in order, or all if it has no more. `indices` says which."""

    def __init__(self, scenes: Scenes, count: int, seed: int = 0) -> None:
        size = min(whole_number("count", count, 1), len(scenes))
        self.indices = np.sort(np.random.default_rng(seed).choice(len(scenes), size, replace=False))
        self.classes, self.image_shape = scenes.classes, scenes.image_shape
        self.stereo, self.train, self._scenes = scenes.stereo, scenes.train, scenes

    def __len__(self) -> int:
        return len(self.indices)

    def batch(self, indices: Indices) -> Batch:
        return self._scenes.batch(self.indices[self._checked(indices)])

    def details(self, indices: Indices) -> Details | None:
        return self._scenes.details(self.indices[self._checked(indices)])

    def set_epoch(self, epoch: int) -> None:
        self._scenes.set_epoch(epoch)
