"""A rendered OS-YCB set, read from its shards."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from occfast.data.scenes import Batch, Details, Indices, Scenes, stack_eyes
from occfast.data.ycb.cameras import SIZE
from occfast.data.ycb.shards import Shard, map_shard, read_plan


class OSYCB(Scenes):
    """Objects behind two other objects, as float32 (C, 32, 32) with one or three channels for each eye.

    Args:
        root: A folder that `generate_os_ycb` or `occfast data generate os-ycb` has filled.
        train: Which split.
        stereo: Both eyes, or the left one.
        colour: RGB, or grey.
        levels: Only the scenes at these percentages of occlusion; by default all.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        stereo: bool = True,
        *,
        colour: bool = False,
        levels: Sequence[int] | None = None,
    ) -> None:
        folder = Path(root).expanduser().absolute()
        self._plan = plan = read_plan(folder)
        self.train, self.stereo, self.colour = bool(train), bool(stereo), bool(colour)
        self.classes = tuple(plan.classes)
        self._files = plan.shards(folder, self.train)
        if absent := [path for path in self._files if not path.exists()]:
            raise FileNotFoundError(
                f"{root} lacks {len(absent)} of {len(self._files)} shards, such as {absent[0].name}: "
                "run the same `occfast data generate os-ycb` again to finish it"
            )
        firsts = np.arange(0, plan.count(self.train), len(plan.labels))  # Of each round through the objects.
        present = np.unique(plan.level_of(firsts)).tolist()
        if levels is not None and (np.ndim(levels) != 1 or not set() < set(levels) <= set(present)):
            raise ValueError(f"levels must be a list of some of {present}, got {levels!r}")
        self._firsts = firsts if levels is None else firsts[np.isin(plan.level_of(firsts), levels)]
        self._shards = self._map()
        self.image_shape = ((1 + self.stereo) * (3 if self.colour else 1), SIZE, SIZE)

    def __len__(self) -> int:
        return len(self._firsts) * len(self._plan.labels)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_shards": None}  # Pickling a map would copy the whole set.

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._shards = self._map()

    def batch(self, indices: Indices) -> Batch:
        pixels, objects = self._gather(indices, "images", "objects")
        pixels = pixels[:, : 1 + self.stereo]
        if not self.colour:
            row_by_eye = Image.fromarray(pixels.reshape(-1, SIZE * SIZE, 3))
            pixels = np.array(row_by_eye.convert("L")).reshape(*pixels.shape[:-1], 1)
        return Batch(stack_eyes(pixels), torch.from_numpy(objects[:, 0].copy()))

    def details(self, indices: Indices) -> Details:
        occlusion, objects = self._gather(indices, "occlusion", "objects")
        return Details(torch.from_numpy(occlusion), torch.from_numpy(objects[:, 1:].copy()))

    def _map(self) -> list[Shard]:
        return [map_shard(path, len(scenes)) for path, scenes in self._files.items()]

    def _gather(self, indices: Indices, *fields: str) -> list[NDArray[Any]]:
        rounds, objects = np.divmod(self._checked(indices), len(self._plan.labels))
        stored = self._firsts[rounds] + objects
        places = [divmod(index, self._plan.shard_size) for index in stored.tolist()]
        return [
            np.array([getattr(self._shards[number], field)[row] for number, row in places])
            if places
            else getattr(self._shards[0], field)[:0].copy()
            for field in fields
        ]
