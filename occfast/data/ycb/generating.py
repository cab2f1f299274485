"""Renders a whole set into a folder, on several processes, and picks up where an earlier run stopped."""

import dataclasses
import hashlib
import importlib.util
import math
import os
import secrets
import threading
import time
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from occfast.arguments import existing_folder, one_of, whole_number
from occfast.data.folders import list_folder
from occfast.data.ycb.objects import find_objects
from occfast.data.ycb.shards import INDEX_NAME, Plan, read_plan, write_plan, write_shard
from occfast.progress import progress_bar

_SHARD_SIZE = 512  # A few seconds of work, and enough to meet every YCB object at every level.


def generate_os_ycb(
    meshes: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    scenes_per_object: int = 4000,
    levels: Sequence[int] = (20, 40, 60, 80),
    seed: int = 0,
    scale: float = 1.0,
    up: str = "z",
    workers: int | None = None,
    progress: bool = True,
) -> None:
    """Render OS-YCB for `OSYCB` to read. After an interruption, the same call renders what is left.

    Args:
        meshes: A folder of YCB archives or their unpacked folders, or of the user's own meshes.
        out: A new or empty folder, or one in which the same set was begun.
        scenes_per_object: How often each object is the target. A fifth of these scenes are for testing.
        levels: The percentages of occlusion, which share the scenes equally.
        seed: Chooses the occluders and the angles.
        scale: Metres in one unit of the meshes.
        up: The meshes' upward axis, "z" or "y". glTF files always have "y".
        workers: How many processes render; by default one a core. The scenes do not depend on it.
        progress: Whether to show a progress bar.
    """
    if not all(map(importlib.util.find_spec, ("embreex", "trimesh"))):
        raise ImportError("rendering OS-YCB needs the ycb extra: pip install embreex trimesh")
    import joblib

    from occfast.data.ycb.meshes import asset_checksums
    from occfast.data.ycb.studio import render_shard

    one_of("up", up, ("z", "y"))
    if not 0 < scale < math.inf:
        raise ValueError(f"scale must be a positive number, got {scale!r}")
    if np.ndim(levels) != 1 or len(levels) == 0:
        raise ValueError(f"levels must be a list of percentages, got {levels!r}")
    workers = joblib.cpu_count() if workers is None else whole_number("workers", workers, 1)
    root, catalogue = Path(out).expanduser(), find_objects(existing_folder(meshes).absolute())
    files = list(catalogue.files.values())
    textures = []
    with progress_bar("Checking meshes", len(files), progress) as advance:
        for path in files:
            textures.append(asset_checksums(path))
            advance(1)
    plan = Plan(
        classes=list(catalogue.classes),
        labels=list(catalogue.files),
        meshes=[hashlib.sha256(path.read_bytes()).hexdigest() for path in files],
        scenes_per_object=whole_number("scenes_per_object", scenes_per_object, 5),
        levels=[whole_number("each of the levels", level, 5, 95) for level in levels],
        seed=whole_number("seed", seed, 0),
        scale=float(scale),
        up=up,
        shard_size=_SHARD_SIZE,
        textures=textures,
    )
    _claim(root, plan)
    if missing := catalogue.missing:
        warnings.warn(f"{meshes} lacks {', '.join(missing)}; the class numbers stay as published", stacklevel=2)

    shards = [(path, train, scenes) for train in (True, False) for path, scenes in plan.shards(root, train).items()]
    left = [(path, train, scenes) for path, train, scenes in shards if not path.exists()]
    if not left:
        return
    pool = joblib.Parallel(min(workers, len(left)), return_as="generator", batch_size=1, initializer=_end_with_parent)
    with progress_bar("Rendering", sum(len(scenes) for *_, scenes in left), progress) as advance:
        job = secrets.token_hex()
        rendered = pool(joblib.delayed(render_shard)(job, plan, files, train, scenes) for _, train, scenes in left)
        for (path, _, scenes), shard in zip(left, rendered, strict=True):
            if not (root / INDEX_NAME).exists():  # Only now, so that bad meshes leave the folder free.
                write_plan(root, plan)
            write_shard(path, shard)
            advance(len(scenes))


def _end_with_parent() -> None:
    """Let a worker end when its parent is killed, rather than wait for ever to hand over a shard."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _claim(root: Path, plan: Plan) -> None:
    """Make sure that the folder exists, and holds nothing or a part of this very set."""
    root.mkdir(parents=True, exist_ok=True)
    if (root / INDEX_NAME).exists():
        begun = dataclasses.asdict(read_plan(root))
        if different := [name for name, value in begun.items() if value not in (None, getattr(plan, name))]:
            raise FileExistsError(f"{root} holds a set that differs in {', '.join(different)}: choose another folder")
    elif list_folder(root):
        raise FileExistsError(f"{root} holds other files: choose a new or empty folder")
