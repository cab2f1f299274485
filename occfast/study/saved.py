"""A saved model with what its run knew of the data: scoring it on a set, and labelling files with it."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from occfast.blt import pretrained
from occfast.blt.model import BLT
from occfast.data import Scenes, Source, to_float
from occfast.data.folders import decode_images, list_images
from occfast.data.scenes import stack_eyes
from occfast.data.trees import pair_eyes
from occfast.study import runs
from occfast.study.devices import choose_device
from occfast.study.renumbering import Renumbered
from occfast.study.tables import Cell, Table

_BATCH = 500


@dataclass(frozen=True)
class Saved:
    """A `model`, the names of its `classes` if they are known, whether it takes `stereo` pairs, and its `run`."""

    model: BLT
    classes: tuple[str, ...] | None
    stereo: bool
    run: runs.Run | None

    @classmethod
    def open(cls, name: str | os.PathLike[str], device: str | None = None) -> Self:
        """A pretrained model's name, a run's folder, or a file that `BLT.save` wrote."""
        path = Path(name).expanduser()
        if name in pretrained.NAMES and not (path / runs.RECORD).exists() and not path.is_file():
            path = pretrained.model_file(str(name))
        elif not path.exists():
            raise FileNotFoundError(f"{name} is no file, no folder, and neither {' nor '.join(pretrained.NAMES)}")
        elif path.is_dir() and not (path := path / runs.MODEL).exists():
            raise FileNotFoundError(f"{name} holds no {runs.MODEL}: a run writes it when it has finished")
        model = BLT.load(path).to(choose_device(device))
        if path.name != runs.MODEL or not (path.parent / runs.RECORD).exists():
            return cls(model, None, model.config.in_channels in (2, 6), None)
        run = runs.Run(path.parent)
        data = run.record["data"]
        return cls(model, tuple(data["classes"]), data["stereo"], run)

    @property
    def colour(self) -> bool:
        """Whether the model takes RGB."""
        return self.model.config.in_channels == 3 * (1 + self.stereo)

    def scenes(self, source: Source, train: bool = False) -> Scenes:
        """A split as the model takes it: with its eyes, colour and size, and labels in the order of its outputs."""
        scenes = source.open(train, stereo=self.stereo, colour=self.colour, size=self.model.config.image_size)
        return scenes if self.classes in (None, scenes.classes) else Renumbered(scenes, self.classes or ())

    def predict(self, paths: Iterable[str | os.PathLike[str]]) -> Table:
        """Label image files, and the images in folders, resized to the model's size. A stereo model pairs them by name.

        A row has the `file`, the `right_file` of a pair, the last step's `label`, and each step's guess and confidence.
        """
        config, eyes = self.model.config, 1 + self.stereo
        if config.in_channels not in (eyes, 3 * eyes):
            raise ValueError(f"image files give 1 or 3 channels an eye, but the model takes {config.in_channels}")
        files = _list_files(paths)
        scenes = pair_eyes(files) if self.stereo else [(file,) for file in files]
        names = self.classes or [str(number) for number in range(config.num_classes)]
        weight, rows = next(self.model.parameters()), []
        for start in range(0, len(scenes), _BATCH):
            batch, (height, width) = scenes[start : start + _BATCH], config.image_size
            pixels = decode_images([file for scene in batch for file in scene], (height, width), self.colour)
            images = stack_eyes(pixels.reshape(len(batch), eyes, height, width, -1))
            with torch.no_grad():
                best = self.model(to_float(images).to(weight)).float().softmax(-1).max(-1)
            for scene, guesses, confidences in zip(batch, best.indices.tolist(), best.values.tolist(), strict=True):
                row: list[Cell] = [*scene, names[guesses[-1]]]
                for guess, confidence in zip(guesses, confidences, strict=True):
                    row += [names[guess], confidence]
                rows.append(row)
        steps = [f"{column}_{step + 1}" for step in range(config.steps) for column in ("guess", "confidence")]
        return Table([*["file", "right_file"][:eyes], "label", *steps], rows)


def _list_files(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    files = []
    for path in (Path(path).expanduser() for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)):
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        files += [path / name for name in list_images(path)] if path.is_dir() else [path]
    if not files:
        raise ValueError("paths must name at least one image or folder")
    return list(dict.fromkeys(map(str, files)))
