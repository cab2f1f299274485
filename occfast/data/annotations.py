"""What a tree of images knows beyond its folders' names: two small files in an exported split, or a published level."""

import csv
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from occfast.data.folders import natural_order
from occfast.data.scenes import Details, Scenes
from occfast.data.trees import Tree
from occfast.storage import write_json

_VERSION = 1
_DESCRIPTION, _TABLE = "occfast.json", "scenes.csv"
_PUBLISHED_LEVELS = {"20": 0.2, "40": 0.4, "60": 0.6, "80": 0.8}


def describe(scenes: Scenes) -> dict[str, Any]:
    return {"format_version": _VERSION, "classes": scenes.classes, "stereo": scenes.stereo}


def write_annotations(scenes: Scenes, split: Path) -> None:
    """Name the classes, and give each scene a row with its index, its label and any details."""
    write_json(split / _DESCRIPTION, _VERSION, describe(scenes))
    with (split / _TABLE).open("w") as file:
        for span in scenes.spans():
            columns = {"index": np.arange(span.start, span.stop), "label": scenes.batch(span).labels.numpy()}
            if details := scenes.details(span):
                columns["occlusion"] = details.occlusion.numpy()
                columns |= {f"occluder_{k}": labels for k, labels in enumerate(details.occluders.numpy().T, 1)}
            formats = ["%.9g" if name == "occlusion" else "%d" for name in columns]
            header = "" if span.start else ",".join(columns)
            np.savetxt(file, np.column_stack(list(columns.values())), formats, ",", header=header, comments="")


def read_annotations(tree: Tree) -> tuple[tuple[str, ...], Details | None]:
    """The names of a tree's classes, and the details of all its scenes if they are known."""
    split = next(iter(tree.folders))
    if (split / _DESCRIPTION).exists() and len(tree.folders) == 1:
        try:
            return _read_export(tree, split)
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise ValueError(
                f"cannot use {_DESCRIPTION} and {_TABLE} in {split} ({error}): delete both to read the images alone"
            ) from error
    if all(folder.parent.name in _PUBLISHED_LEVELS for folder in tree.folders) and tree.classes[0] == "label_0":
        levels = np.array([_PUBLISHED_LEVELS[folder.parent.name] for folder in tree.folders], np.float32)
        occlusion = torch.from_numpy(levels.repeat(list(tree.folders.values())))
        return tree.classes, Details(occlusion, torch.empty(len(occlusion), 0, dtype=torch.int64))
    return tree.classes, None


def _read_export(tree: Tree, split: Path) -> tuple[tuple[str, ...], Details | None]:
    description = json.loads((split / _DESCRIPTION).read_bytes())
    if description["format_version"] > _VERSION:
        raise ValueError(f"format version {description['format_version']} needs a later occfast")
    table = _read_table(split / _TABLE)
    indices = [int(files[0].rpartition("/")[2].rpartition(".")[0]) for files in tree.files]
    rows = table[indices]
    if (rows[:, 0] != indices).any() or (rows[:, 1] != tree.labels).any():
        raise ValueError("they describe other images")
    details = None
    if table.shape[1] > 2:
        if not ((rows[:, 2] >= 0) & (rows[:, 2] <= 1)).all():
            raise ValueError("each occlusion must be a share from 0 to 1")
        details = Details(torch.tensor(rows[:, 2], dtype=torch.float32), torch.tensor(rows[:, 3:], dtype=torch.int64))
    return tuple(description["classes"]), details


def _read_table(path: Path) -> NDArray[np.float64]:
    """The columns that an export writes, by rising index. A spreadsheet may have moved, sorted or added to them."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        found = [name.strip().lower().replace(" ", "_") for name in next(csv.reader(file), [])]
        occluders = sorted((name for name in found if re.fullmatch(r"occluder_\d+", name)), key=natural_order)
        wanted = ["index", "label", *(["occlusion", *occluders] if "occlusion" in found else [])]
        if not {*wanted} <= {*found}:
            raise ValueError("the first line must name the columns index and label, with commas between them")
        lines = (line for line in file if line.strip(", \n"))
        table = np.loadtxt(lines, delimiter=",", quotechar='"', usecols=list(map(found.index, wanted)), ndmin=2)
    return table[table[:, 0].argsort()]
