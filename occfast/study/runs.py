"""A run's folder: what was asked for, the last checkpoint, the metrics and the finished model."""

import contextlib
import dataclasses
import hashlib
import json
import os
import platform
import shutil
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import torch
from torch import Tensor

from occfast.data.scenes import Scenes
from occfast.storage import TEMPORARY_PREFIX, FileFormat, write_json
from occfast.study.devices import rank_and_count
from occfast.study.tables import Table

RECORD, CHECKPOINT, METRICS, MODEL = "run.json", "checkpoint.safetensors", "metrics.csv", "model.safetensors"
_LOCK = ".lock"
_VERSION = 1
_CHECKPOINT_FORMAT = FileFormat("occfast checkpoint", version=1)
_SAMPLE = 4096  # Scenes in a fingerprint.


class Metrics(NamedTuple):
    """Training up to an `update`, which took `images` and `seconds` in all.

    `loss` and the last step's `error` are means over the batches since the row before. The sums are of all `lateral`
    and all `top_down` weights.
    """

    update: int
    images: int
    seconds: float
    learning_rate: float
    loss: float
    error: float
    lateral_sum: float
    top_down_sum: float


class Checkpoint(NamedTuple):
    """A trainer's `state` after the last row of the `metrics`."""

    state: dict[str, Tensor]
    metrics: list[Metrics]


def fingerprint(scenes: Scenes, left_only: bool = False) -> str:
    """A hash of scenes from all over a set, in two epochs. It leaves the set in epoch 0."""
    digest, channels = hashlib.sha256(), scenes.image_shape[0] // (1 + (scenes.stereo and left_only))
    for epoch in (1, 0):
        scenes.set_epoch(epoch)
        for indices in np.array_split(np.linspace(0, len(scenes) - 1, min(_SAMPLE, len(scenes)), dtype=np.int64), 16):
            images, labels = scenes.batch(indices)
            digest.update(images[:, :channels].numpy().tobytes() + labels.numpy().tobytes())
    return digest.hexdigest()[:16]


def describe_scenes(scenes: Scenes) -> dict[str, Any]:
    """What tells one data set from another, wherever its files lie."""
    return {
        "scenes": len(scenes),
        "classes": scenes.classes,
        "image_shape": scenes.image_shape,
        "stereo": scenes.stereo,
        "fingerprint": fingerprint(scenes),
    }


def describe_environment(device: torch.device) -> dict[str, Any]:
    """What can change how a run rounds."""
    return {
        **{name: version(name) for name in ("occfast", "torch", "numba", "numpy")},
        "python": platform.python_version(),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "processes": rank_and_count()[1],
    }


def differences(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """Where settings read from JSON differ from others, in words."""
    lines = []
    for name, value in json.loads(json.dumps(wanted)).items():
        if isinstance(value, dict) and isinstance(found.get(name), dict):
            lines += [f"{name}.{line}" for line in differences(found[name], value)]
        elif found.get(name) != value:
            lines.append(f"{name} is {found.get(name)!r} there and {value!r} here")
    return lines


def read_record(path: Path) -> dict[str, Any]:
    """A JSON file that describes a run or a study."""
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        newer = record["format_version"] > _VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged or was not written by occfast ({error})") from error
    if newer:
        raise ValueError(f"{path} has format version {record['format_version']}: upgrade occfast")
    return record


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    write_json(path, _VERSION, record)


def check_unclaimed(path: Path, identity: Mapping[str, Any]) -> None:
    """Refuse a folder unless it is empty, or its record at `path` has this identity."""
    # Listed first, because another machine may be starting on the same study, and writes its record before all else.
    occupied = path.parent.exists() and any(not entry.name.startswith(".") for entry in path.parent.iterdir())
    if path.exists():
        if changed := differences(read_record(path), identity):
            raise FileExistsError(
                f"{path.parent} holds another {path.stem} ({'; '.join(changed)}): choose a new folder"
            )
    elif occupied:
        raise FileExistsError(f"{path.parent} holds other files and no {path.name}: choose a new or empty folder")


class Run:
    """The folder that `train` fills."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()

    @property
    def record(self) -> dict[str, Any]:
        """The `model`, `recipe` and `data`, the `environment` in which it began, and the caller's `notes`."""
        return read_record(self.folder / RECORD)

    @property
    def metrics(self) -> list[Metrics]:
        """Those up to the last checkpoint."""
        checkpoint = self.read_checkpoint()
        return checkpoint.metrics if checkpoint else []

    @contextlib.contextmanager
    def claimed(self, identity: Mapping[str, Any], **rest: Any) -> Iterator[None]:
        """Be the only writer, of a new run or of one that has this identity. The lock ends with the process."""
        check_unclaimed(self.folder / RECORD, identity)
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.folder / _LOCK).acquire(blocking=False)
        except filelock.Timeout as error:
            raise BlockingIOError(f"another process is training in {self.folder}") from error
        with lock:
            check_unclaimed(self.folder / RECORD, identity)
            for leftover in self.folder.glob(f"{TEMPORARY_PREFIX}*"):
                shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
            if not (self.folder / RECORD).exists():
                write_record(self.folder / RECORD, {**identity, **rest})
            yield

    def read_checkpoint(self) -> Checkpoint | None:
        """The last checkpoint, if there is one."""
        if not (self.folder / CHECKPOINT).exists():
            return None
        state = _CHECKPOINT_FORMAT.read(self.folder / CHECKPOINT).tensors
        rows = state.pop("metrics").tolist()
        return Checkpoint(state, [Metrics(int(update), int(images), *rest) for update, images, *rest in rows])

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        """The CSV file goes first: a run that ends between the two writes it again."""
        tensors = {**checkpoint.state, "metrics": torch.tensor(checkpoint.metrics, dtype=torch.float64)}
        try:
            Table(Metrics._fields, checkpoint.metrics).to_csv(self.folder / METRICS)
            _CHECKPOINT_FORMAT.write(self.folder / CHECKPOINT, {"columns": Metrics._fields}, tensors)
        except OSError as error:
            raise OSError(
                error.errno,
                f"cannot write a checkpoint in {self.folder} ({error.strerror or error}). "
                "Any earlier one is intact, and the same command goes on from it",
            ) from error


def identify(config: Any, recipe: Any, scenes: Scenes) -> dict[str, Any]:
    """What must be the same for a run to go on."""
    return {"model": dataclasses.asdict(config), "recipe": dataclasses.asdict(recipe), "data": describe_scenes(scenes)}
