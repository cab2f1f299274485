"""Writes a data set for other tools, a few thousand scenes at a time."""

import os
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from occfast.data.annotations import describe, write_annotations
from occfast.data.os_mnist import OSMNIST
from occfast.data.scenes import Details, Scenes, split_eyes, split_name
from occfast.data.trees import EYE_NAMES
from occfast.progress import progress_bar
from occfast.storage import TEMPORARY_PREFIX, atomic_path


def export_npz(scenes: Scenes, path: str | os.PathLike[str], *, progress: bool = True) -> None:
    """Write a new `.npz` file with `images`, `labels`, `classes`, `stereo` and `format_version`.

    It also has `occlusion` and `occluders` if the set knows them. The arrays are those of `Batch` and `Details`.
    """
    target = _new_path(Path(path))
    columns = _columns(scenes)
    with (
        atomic_path(target) as temporary,
        zipfile.ZipFile(temporary, "w") as archive,
        progress_bar("Exporting", len(columns) * len(scenes), progress) as advance,
    ):
        for name, value in describe(scenes).items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, value, allow_pickle=False)
        for name, column in columns.items():
            sample = column(slice(1)).numpy()
            header = np.lib.format.header_data_from_array_1_0(sample) | {"shape": (len(scenes), *sample.shape[1:])}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                for span in scenes.spans():
                    member.write(column(span).numpy().tobytes())
                    advance(span.stop - span.start)


def export_png(scenes: Scenes, root: str | os.PathLike[str], *, progress: bool = True) -> None:
    """Write `root/<train or test>/[left|right/]label_<k>/<index>.png`, the layout of the published archives.

    The split's folder must be new. `occfast.json` in it names the classes, and `scenes.csv` describes each scene.
    """
    target = _new_path(Path(root) / split_name(scenes.train))
    with (
        tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as temporary,
        progress_bar("Exporting", len(scenes), progress) as advance,
    ):
        split = Path(temporary) / target.name
        tops = [split / eye for eye in EYE_NAMES] if scenes.stereo else [split]
        for top in tops:
            for label in range(len(scenes.classes)):
                (top / f"label_{label}").mkdir(parents=True)
        for span in scenes.spans():
            images, labels = scenes.batch(span)
            for index, (eyes, label) in enumerate(zip(split_eyes(images, scenes.stereo), labels.tolist(), strict=True)):
                for top, pixels in zip(tops, eyes, strict=True):
                    Image.fromarray(pixels).save(f"{top}/label_{label}/{span.start + index}.png")
                advance(1)
        write_annotations(scenes, split)
        split.rename(target)


def generate_os_mnist(
    digits: str | os.PathLike[str], out: str | os.PathLike[str], *, progress: bool = True, **options: Any
) -> None:
    """Write both splits of `OSMNIST(digits, **options)` as the published archive has them. See `export_png`."""
    splits = [OSMNIST(digits, train, **options) for train in (True, False)]
    for scenes in splits:
        _new_path(Path(out) / split_name(scenes.train))
    for scenes in splits:
        export_png(scenes, out, progress=progress)


def _new_path(path: Path) -> Path:
    path = path.expanduser()
    if path.exists():
        raise FileExistsError(f"{path} exists already: delete it, or choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _columns(scenes: Scenes) -> dict[str, Callable[[slice], Tensor]]:
    def column(read: Callable[[slice], Any], name: str) -> Callable[[slice], Tensor]:
        return lambda span: getattr(read(span), name)

    columns = {name: column(scenes.batch, name) for name in ("images", "labels")}
    return columns | {name: column(scenes.details, name) for name in Details._fields if scenes.details([])}
