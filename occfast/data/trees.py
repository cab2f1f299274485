"""Makes sense of a folder tree of labelled images: its splits, its classes, and which files are a stereo pair.

[<level>/] [train|test/] [left|right/] <class>/ [left|right/] <name>[_left|_right].<suffix>
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from occfast.data.folders import list_images, natural_order, sub_folders
from occfast.data.scenes import split_name

EYE_NAMES = ("left", "right")
_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # The first that a tree has is its test split.
_SPLIT_IN_NAME = re.compile(rf"(?<![a-z])({'|'.join(_TRAIN_NAMES + _TEST_NAMES)})(?![a-z])", re.IGNORECASE)
_EYE_IN_NAME = re.compile(r"(?<![a-z])(left|right)(?![a-z])|(?<=[_.-])[lr]$", re.IGNORECASE)
_PUBLISHED_CLASS = re.compile(r"label_(0|[1-9][0-9]{0,3})")


@dataclass(frozen=True)
class Tree:
    """One split, found in `folders`. Each scene has a label, and in `files` one path or a left and a right one."""

    classes: tuple[str, ...]
    labels: list[int]
    files: list[tuple[str, ...]]
    folders: dict[Path, int]  # How many of the scenes, in order, each holds.


class _File(NamedTuple):
    path: str
    label: str
    eye: str | None
    scene: str  # The path with * for the eye and no suffix, which the two files of a pair share.


def read_tree(root: Path, train: bool, stereo: bool | None) -> Tree:
    """List a split. With `stereo=None`, pairs are kept if there are any; with False, only their left images."""
    splits = _find_splits(root)
    found = {folder: _list_scenes(folder, stereo) for folder in _choose_split(root, splits, train)}
    scenes = [scene for scenes in found.values() for scene in scenes]
    if odd := next((scene for scene in scenes if len(scene) != len(scenes[0])), None):
        raise ValueError(f"of {scenes[0][0].path} and {odd[0].path}, only one is part of a stereo pair")
    classes = _find_classes(splits or [root], numbered=bool(splits))
    numbers = {name: number for number, name in enumerate(classes)}
    labels, files = (
        [numbers[scene[0].label] for scene in scenes],
        [tuple(eye.path for eye in scene) for scene in scenes],
    )
    return Tree(classes, labels, files, {folder: len(scenes) for folder, scenes in found.items()})


def pair_eyes(paths: Sequence[str]) -> list[tuple[str, ...]]:
    """The (left, right) pairs among image files, which their names or folders mark as in a tree."""
    whole = [Path(path).absolute() for path in paths]
    top = Path(os.path.commonpath([path.parent for path in whole]))
    names = (f"./{path.relative_to(top).as_posix()}" for path in whole)
    files = [_parse("", name, False)._replace(path=path) for name, path in zip(names, paths, strict=True)]
    scenes = _by_scene(files)
    for file in files:
        _check_pair(file, scenes[file.scene])
    return [(pair["left"].path, pair["right"].path) for pair in scenes.values()]


def _find_splits(root: Path) -> list[Path]:
    """The folders of all splits: in `root`, in the one folder that an archive unpacks to, or in one for each level."""
    inside = sub_folders(root)
    splits = _named_splits(inside)
    if len(splits) > 1 or splits == inside:  # Alone beside "car", "train" is a class.
        return splits
    if len(inside) == 1 or all(folder.name.isdecimal() for folder in inside):
        levels = [_find_splits(folder) for folder in inside]
        return [split for level in levels for split in level] if all(levels) else []
    _refuse_splits_as_classes(root, inside)
    return []


def _named_splits(folders: list[Path]) -> list[Path]:
    return [folder for folder in folders if folder.name.lower() in _TRAIN_NAMES + _TEST_NAMES]


def _refuse_splits_as_classes(root: Path, classes: list[Path]) -> None:
    """Sub-folders of a class are merged, so a split taken for a class would give wrong labels, and silently."""
    for folder in classes:
        if _SPLIT_IN_NAME.search(folder.name) and (_eye_folders(folder) or not _only_eyes(sub_folders(folder))):
            raise ValueError(
                f"{folder} could be a split or a class: open that folder itself, "
                f"or put the classes in {root / 'train'} and {root / 'test'}"
            )
    if all(len(_named_splits(sub_folders(folder))) > 1 for folder in classes):
        raise ValueError(f"each folder in {root} has splits of its own: open one of them, or put the splits on top")


def _choose_split(root: Path, splits: list[Path], train: bool) -> list[Path]:
    if train and not splits:
        return [root]
    for name in _TRAIN_NAMES if train else _TEST_NAMES:
        if folders := [folder for folder in splits if folder.name.lower() == name]:
            return folders
    raise FileNotFoundError(f"{root} has no {split_name(train)} split: that needs the folders train and test")


def _eye_folders(split: Path) -> list[Path]:
    """The folders `left` and `right` above the classes. If they hold only images, they are classes themselves."""
    inside = sub_folders(split)
    return inside if _only_eyes(inside) and any(map(sub_folders, inside)) else []


def _only_eyes(folders: list[Path]) -> bool:
    return all(folder.name.lower() in EYE_NAMES for folder in folders)


def _find_classes(splits: list[Path], numbered: bool) -> tuple[str, ...]:
    """The classes of all splits together, so that a class that one lacks shifts no number."""
    tops = [top for split in splits for top in _eye_folders(split) or [split]]
    names = {_class_name(folder.name) for top in tops for folder in sub_folders(top)}
    published = [int(match[1]) for name in names if (match := _PUBLISHED_CLASS.fullmatch(name))]
    if numbered and len(published) == len(names):
        return tuple(f"label_{number}" for number in range(max(published) + 1))
    return tuple(sorted(names, key=natural_order))


def _class_name(folder: str) -> str:
    """macOS stores an accent apart from its letter, and other systems do not."""
    return unicodedata.normalize("NFC", folder)


def _list_scenes(split: Path, stereo: bool | None) -> list[tuple[_File, ...]]:
    eyes_on_top = bool(_eye_folders(split))
    files = [_parse(os.fspath(split), name, eyes_on_top) for name in list_images(split)]
    scenes = _by_scene(files)
    if not stereo:
        if eyes_on_top or any("/*/" in file.scene for file in files):
            mono = all(file.eye == "left" for file in files)
        else:  # Unless at least half of the files pair up, their names say "left" and "right" of something else.
            mono = 4 * sum(len(pair) == 2 for pair in scenes.values()) < len(files)
        if mono:
            return [(file,) for file in files]
    for file in files:
        _check_pair(file, scenes[file.scene])
    return [(pair["left"],) if stereo is False else (pair["left"], pair["right"]) for pair in scenes.values()]


def _by_scene(files: list[_File]) -> dict[str, dict[str | None, _File]]:
    scenes: dict[str, dict[str | None, _File]] = defaultdict(dict)
    for file in files:
        scenes[file.scene].setdefault(file.eye, file)
    return scenes


def _check_pair(file: _File, pair: dict[str | None, _File]) -> None:
    if file.eye is None:
        raise ValueError(f"{file.path} is unpaired: neither its folder nor its name says left or right")
    if pair[file.eye] is not file:
        raise ValueError(f"{pair[file.eye].path} and {file.path} are the same eye of the same scene")
    if len(pair) < 2:
        raise ValueError(f"{file.path} is unpaired: it has no {'right' if file.eye == 'left' else 'left'} image")


def _parse(split: str, name: str, eyes_on_top: bool) -> _File:
    path, (*folders, file_name) = f"{split}/{name}", name.split("/")
    eye = folders.pop(0).lower() if eyes_on_top and folders else None
    if not folders:
        raise ValueError(f"{path} has no class: put each image in a sub-folder named after its class")
    for depth, folder in enumerate(folders):
        if depth and not eye and folder.lower() in EYE_NAMES:
            eye, folders[depth] = folder.lower(), "*"
    stem = file_name.rpartition(".")[0]
    if marks := list(_EYE_IN_NAME.finditer(stem)):
        mark = marks[-1]
        named = "left" if mark[0][0] in "lL" else "right"
        if eye in (None, named):
            eye, stem = named, f"{stem[: mark.start()]}*{stem[mark.end() :]}"
    return _File(path, _class_name(folders[0]), eye, "/".join([*folders, stem]))
