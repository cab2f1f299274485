"""How a rendered set is stored: an index that holds its plan, and shards of scenes that are mapped into memory."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray

from occfast.data.scenes import split_name
from occfast.storage import FileFormat

INDEX_NAME = "index.safetensors"
_INDEX, _SHARD = FileFormat("OS-YCB index", 2), FileFormat("OS-YCB shard", 1)


class Shard(NamedTuple):
    """Consecutive scenes of one split."""

    images: NDArray[np.uint8]  # (N, 2 eyes, 32, 32, RGB)
    objects: NDArray[np.int64]  # (N, 3): the labels of the target, and of the occluders from back to front
    occlusion: NDArray[np.float32]  # (N,)


@dataclass(frozen=True)
class Plan:
    """All that decides a set's scenes.

    `labels` are the classes that have a mesh, and `meshes` a checksum of each. `textures` has those of the files that
    each refers to, or is None in version 1. Scenes go through the labels in turn, and each round takes the next of the
    `levels`, so that any stretch of a split is balanced.
    """

    classes: list[str]
    labels: list[int]
    meshes: list[str]
    scenes_per_object: int
    levels: list[int]
    seed: int
    scale: float
    up: str
    shard_size: int
    textures: list[list[str]] | None = None

    def count(self, train: bool) -> int:
        """The number of scenes in a split: a fifth of each object's scenes are for testing."""
        testing = self.scenes_per_object // 5
        return len(self.labels) * (self.scenes_per_object - testing if train else testing)

    def level_of(self, indices: Any) -> Any:
        return np.take(self.levels, indices // len(self.labels) % len(self.levels))

    def shards(self, root: Path, train: bool) -> dict[Path, range]:
        """Each shard's file, and the scenes in it."""
        scenes = range(self.count(train))
        return {
            root / f"{split_name(train)}-{number:05}.safetensors": scenes[start : start + self.shard_size]
            for number, start in enumerate(scenes[:: self.shard_size])
        }


def write_plan(root: Path, plan: Plan) -> None:
    _INDEX.write(root / INDEX_NAME, dataclasses.asdict(plan), {})


def read_plan(root: Path) -> Plan:
    if not (root / INDEX_NAME).is_file():
        raise FileNotFoundError(f"{root} holds no rendered OS-YCB set: make one with `occfast data generate os-ycb`")
    return Plan(**_INDEX.read(root / INDEX_NAME).settings)


def write_shard(path: Path, shard: Shard) -> None:
    _SHARD.write(path, {}, {name: torch.from_numpy(values) for name, values in shard._asdict().items()})


def map_shard(path: Path, count: int) -> Shard:
    """Map a shard of `count` scenes. The map holds no file open, so a set may have thousands."""
    try:
        shard = Shard(**{name: values.numpy() for name, values in safetensors.torch.load_file(path).items()})
        if len(shard.images) != count:
            raise ValueError(f"it holds {len(shard.images)} scenes, not {count}")
    except (safetensors.SafetensorError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged ({error}): delete it, and generate the set again") from error
    return shard
