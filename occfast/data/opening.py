"""Opens whichever kind of data set a folder holds."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from occfast.arguments import existing_folder
from occfast.data.digits import SHIPPED_DIGITS, find_digits
from occfast.data.image_folder import ImageFolder
from occfast.data.os_mnist import OSMNIST
from occfast.data.scenes import Scenes
from occfast.data.ycb.dataset import OSYCB
from occfast.data.ycb.objects import ARCHIVE_SUFFIX, YCB_MESH
from occfast.data.ycb.shards import INDEX_NAME


def open_scenes(root: str | os.PathLike[str], **options: Any) -> Scenes:
    """An `OSMNIST`, `OSYCB` or `ImageFolder`, by what `root` holds. It gets those `options` that are not None."""
    kind = _kind_of(root)
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := sorted(given.keys() - inspect.signature(kind).parameters.keys()):
        raise ValueError(f"{root} opens as an {kind.__name__}, which takes no {' or '.join(foreign)}")
    return kind(existing_folder(root), **given)


@dataclass(frozen=True)
class Source:
    """A data set's `folder`, and the `options` with which `open_scenes` opens either split."""

    folder: str | os.PathLike[str] = SHIPPED_DIGITS
    options: Mapping[str, Any] = field(default_factory=dict)

    def open(self, train: bool, **defaults: Any) -> Scenes:
        """One split. It also gets those `defaults` that its kind of set takes, where the options are silent."""
        taken = inspect.signature(_kind_of(self.folder)).parameters
        fitting = {name: value for name, value in defaults.items() if name in taken}
        return open_scenes(self.folder, **{**fitting, **self.options, "train": train})


def _kind_of(root: str | os.PathLike[str]) -> Callable[..., Scenes]:
    folder = existing_folder(root)
    if (folder / INDEX_NAME).exists():
        return OSYCB
    if find_digits(folder, train=True) or find_digits(folder, train=False):
        return OSMNIST
    if any(folder.glob(f"*{ARCHIVE_SUFFIX}")) or any(folder.glob(f"*/{YCB_MESH}")):
        raise ValueError(f"{root} holds meshes: render them first, with `occfast data generate os-ycb`")
    return ImageFolder
