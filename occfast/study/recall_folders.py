"""Learns from a folder of clean images, and restores a folder of occluded ones."""

import copy
import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from PIL import Image

from occfast.arguments import existing_folder
from occfast.data import Images, occlude, read_digits, read_images
from occfast.data.folders import Size, decode_images, list_images
from occfast.progress import progress_bar
from occfast.recall.classifier import RobustClassifier
from occfast.recall.memory import RobustRecall
from occfast.storage import write_json
from occfast.study.figures import save
from occfast.study.recall_sheets import as_bytes, draw_sheet

MOST_PIXELS = 512 * 512
_VERSION = 1
_FOLDERS, _SHEET, _RESULTS = ("restored", "certainty"), "sheet.png", "results.json"
_ON_SHEET, _BATCH = 24, 64


@dataclass(frozen=True)
class Finding:
    """One image's results. `hidden` is its mean doubt. Only a classifier gives the last three."""

    name: str
    file: str
    hidden: float
    label: str | None = None
    probability: float | None = None
    label_without_recall: str | None = None


@dataclass(frozen=True)
class Restoration:
    """What came out; `print` shows it. `truths` are the images' sub-folders, or None where these name no class."""

    folder: Path
    findings: list[Finding]
    truths: list[str | None]

    def __str__(self) -> str:
        hidden = np.mean([finding.hidden for finding in self.findings])
        lines = [f"Images restored: {len(self.findings):,}", f"Pixels replaced from memory: {hidden:.0%}"]
        pairs = zip(self.findings, self.truths, strict=True)
        if rights := [(one.label == truth, one.label_without_recall == truth) for one, truth in pairs if truth]:
            recalled, plain = np.mean(rights, axis=0)
            lines.append(f"Named rightly: {recalled:.1%} of {len(rights):,}, against {plain:.1%} without recall")
        return "\n".join([*lines, f"Wrote {'/, '.join(_FOLDERS)}/, {_SHEET} and {_RESULTS} in {self.folder}"])


def restore_folder(
    clean: str | os.PathLike[str],
    occluded: str | os.PathLike[str],
    out: str | os.PathLike[str],
    size: Size | None = None,
    colour: bool | None = None,
    **settings: Any,
) -> Restoration:
    """Learn the clean images, restore the occluded ones, and write the results to `out`.

    If the clean images lie in sub-folders, the occluded ones are named after these too. `size` and `colour` are as in
    `read_images`, and `settings` as in `RobustRecall`.
    """
    sources, folder = (existing_folder(clean), existing_folder(occluded)), Path(out).expanduser()
    clean_names, names = map(list_images, sources)
    targets = [folder / _SHEET, *(folder / kind / file for kind in _FOLDERS for file in _file_names(names))]
    for source in sources:
        refuse_output_inside(source, targets)
    shape, found = (
        decode_images([source / listed[0]], size).shape[1:3]
        for source, listed in zip(sources, (clean_names, names), strict=True)
    )
    if math.prod(shape) > MOST_PIXELS:
        raise ValueError(f"recall takes up to {MOST_PIXELS:,} pixels an image, got {shape}: give a smaller size")
    if found != shape:
        raise ValueError(
            f"{sources[1] / names[0]} has the height and width {found}, but the clean images have {shape}: "
            "give a size to resize all images to"
        )
    training = read_images(sources[0], size, colour)
    images = read_images(sources[1], size, training.pixels.ndim == 4)
    return _restore(_learn(training, settings), images, folder)


def restore_digits(out: str | os.PathLike[str], **settings: Any) -> Restoration:
    """Do as `restore_folder` does on the shipped digits, with a grey band over a fifth of each."""
    training, test = read_digits(), read_digits(train=False)
    model = RobustClassifier(**settings).fit(training.images[:2000], training.labels[:2000].astype(str))
    names = tuple(f"{label}/{index}.png" for index, label in enumerate(test.labels[:300]))
    images = Images(occlude(test.images[:300], 0.2, "band", "grey").images, names)
    return _restore(model, images, Path(out).expanduser())


def _learn(training: Images, settings: dict[str, Any]) -> RobustRecall | RobustClassifier:
    labels = training.labels
    if len(set(labels) - {""}) > 1:
        if "" not in labels:
            return RobustClassifier(**settings).fit(training.pixels, labels)
        loose = training.names[labels.index("")]
        warnings.warn(f"no image will be named, because the clean image {loose} lies in no sub-folder", stacklevel=3)
    return RobustRecall(**settings).fit(training.pixels)


def _file_names(names: Sequence[str]) -> list[str]:
    """The names with .png for their suffix, or after it if two would otherwise be the same."""
    files = [str(PurePosixPath(name).with_suffix(".png")) for name in names]
    return files if len({file.casefold() for file in files}) == len(files) else [name + ".png" for name in names]


def refuse_output_inside(source: Path, targets: list[Path]) -> None:
    """Refuse to write in an input folder, or over one of its images that is linked from elsewhere."""
    inputs = {_identity(source), *(_identity(source / name) for name in list_images(source))}
    real = [target.resolve() for target in targets]
    for place in sorted({*real, *(parent for target in real for parent in target.parents)}):
        if place.exists() and _identity(place) in inputs:
            raise ValueError(f"the output would change {place}, which is input: choose another folder for it")


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _restore(model: RobustRecall | RobustClassifier, images: Images, folder: Path) -> Restoration:
    findings, files = [], _file_names(images.names)
    with progress_bar("Restoring", len(files)) as advance:
        for first in range(0, len(files), _BATCH):
            pixels = images.pixels[first : first + _BATCH]
            restored, certainty = _recall(model, pixels)
            for index, naming in enumerate(_name(model, pixels, restored)):
                name, file = images.names[first + index], files[first + index]
                findings.append(Finding(name, file, 1 - float(certainty[index].mean()) / 255, *naming))
                for kind, results in zip(_FOLDERS, (restored, certainty), strict=True):
                    (folder / kind / file).parent.mkdir(parents=True, exist_ok=True)
                    Image.fromarray(as_bytes(results[index])).save(folder / kind / file)
            advance(len(pixels))

    shown = np.linspace(0, len(files) - 1, min(len(files), _ON_SHEET)).round().astype(int)
    restored, certainty = _recall(model, images.pixels[shown])
    captions = [findings[index].name + (f"\n→ {label}" if (label := findings[index].label) else "") for index in shown]
    rows = {"Input": images.pixels[shown], "Certainty": certainty, "Restored": restored}
    save(draw_sheet(rows, captions), folder / _SHEET)
    write_json(folder / _RESULTS, _VERSION, {"images": [asdict(finding) for finding in findings]})
    classes = set(getattr(model, "classes_", ()))
    return Restoration(folder, findings, [label if label in classes else None for label in images.labels])


def _recall(model: RobustRecall | RobustClassifier, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The restored images, and a grey map of each one's certainty from 0 to 255."""
    result = model.recall(pixels)
    return result.restored, 255 * result.certainty.reshape(*pixels.shape[:3], -1).mean(axis=3)


def _name(model: RobustRecall | RobustClassifier, pixels: np.ndarray, restored: np.ndarray) -> list[tuple[Any, ...]]:
    if not isinstance(model, RobustClassifier):
        return [()] * len(pixels)
    logit = copy.copy(model).set_params(n_iter=0)
    probabilities = logit.predict_proba(restored)
    columns = model.classes_[probabilities.argmax(axis=1)], probabilities.max(axis=1), logit.predict(pixels)
    return list(zip(*(column.tolist() for column in columns), strict=True))
