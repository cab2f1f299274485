"""The work of one rendering process: from a plan and its meshes to shards."""

import functools
from pathlib import Path

import numpy as np

from occfast.data.ycb.arranging import arrange
from occfast.data.ycb.cameras import OCCLUDER_DISTANCES
from occfast.data.ycb.meshes import read_mesh
from occfast.data.ycb.rendering import render
from occfast.data.ycb.shards import Plan, Shard
from occfast.data.ycb.solids import Solid

_SMALLEST = 0.005  # Metres: two pixels at full resolution.


def render_shard(job: str, plan: Plan, files: list[Path], train: bool, indices: range) -> Shard:
    """Render some scenes of a split. Each depends only on the plan, the split and its index.

    A process reads the meshes once for each `job`.
    """
    loaded = _load_solids(job, tuple(files), plan.scale, plan.up)
    solids, scenes = dict(zip(plan.labels, loaded, strict=True)), []
    for index in indices:
        turn, place = divmod(index, len(plan.labels))
        label, level = plan.labels[place], int(plan.level_of(index))
        random = np.random.default_rng(np.random.SeedSequence(plan.seed, spawn_key=(int(train), label, turn)))
        if not (scene := arrange(solids, label, level / 100, random)):
            raise ValueError(
                f"no two of the other objects were found to hide {level}% of {plan.classes[label]}: "
                "it is too large or too small for them, so leave it out or choose other levels"
            )
        scenes.append(scene)
    return Shard(
        np.stack([render(scene.poses) for scene in scenes]),
        np.array([scene.labels for scene in scenes], np.int64),
        np.array([scene.occlusion for scene in scenes], np.float32),
    )


@functools.lru_cache(maxsize=1)
def _load_solids(job: str, files: tuple[Path, ...], scale: float, up: str) -> list[Solid]:
    """`job` is part of the cache's key, since a process may outlive a job, and a mesh or a texture may change."""
    solids = [Solid(read_mesh(path, scale, up)) for path in files]
    for path, solid in zip(files, solids, strict=True):
        if solid.radius >= OCCLUDER_DISTANCES[-1] or solid.size.max() < _SMALLEST:
            raise ValueError(
                f"{path} measures {' x '.join(f'{side:.3g}' for side in solid.size)} m, but an object must be between "
                f"{_SMALLEST} and {2 * OCCLUDER_DISTANCES[-1]:.2f} m across: give a scale in metres per unit"
            )
    return solids
