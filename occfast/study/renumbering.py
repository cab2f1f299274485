"""Gives a data set the class numbers of a model that was trained on another."""

import torch

from occfast.data.scenes import Batch, Details, Indices, Scenes


class Renumbered(Scenes):
    """A set whose classes are among a model's, with the model's numbers. `label_3` and `3` are the same class."""

    def __init__(self, scenes: Scenes, classes: tuple[str, ...]) -> None:
        numbers = {name.removeprefix("label_"): number for number, name in enumerate(classes)}
        numbers |= {name: number for number, name in enumerate(classes)}
        found = [numbers.get(name, numbers.get(name.removeprefix("label_"))) for name in scenes.classes]
        if None in found:
            raise ValueError(f"the model was not trained on the class {scenes.classes[found.index(None)]!r}")
        self.classes, self.image_shape = classes, scenes.image_shape
        self.stereo, self.train, self._scenes, self._numbers = scenes.stereo, scenes.train, scenes, torch.tensor(found)

    def __len__(self) -> int:
        return len(self._scenes)

    def batch(self, indices: Indices) -> Batch:
        images, labels = self._scenes.batch(indices)
        return Batch(images, self._numbers[labels])

    def details(self, indices: Indices) -> Details | None:
        details = self._scenes.details(indices)
        return details and Details(details.occlusion, self._numbers[details.occluders])
