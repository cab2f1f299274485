"""Opens whichever kind of data set a folder holds."""

import inspect
import os
from collections.abc import Callable
from typing import Any

from occfast.data.checks import existing_folder
from occfast.data.digits import find_digits
from occfast.data.image_folder import ImageFolder
from occfast.data.os_mnist import OSMNIST
from occfast.data.scenes import Scenes
from occfast.data.ycb.dataset import OSYCB
from occfast.data.ycb.objects import ARCHIVE_SUFFIX, YCB_MESH
from occfast.data.ycb.shards import INDEX_NAME


def open_scenes(root: str | os.PathLike[str], **options: Any) -> Scenes:
    """An `OSMNIST`, `OSYCB` or `ImageFolder`, by what `root` holds. It gets those `options` that are not None."""
    folder = existing_folder(root)
    kind: Callable[..., Scenes] = ImageFolder
    if (folder / INDEX_NAME).exists():
        kind = OSYCB
    elif find_digits(folder, train=True) or find_digits(folder, train=False):
        kind = OSMNIST
    elif any(folder.glob(f"*{ARCHIVE_SUFFIX}")) or any(folder.glob(f"*/{YCB_MESH}")):
        raise ValueError(f"{root} holds meshes: render them first, with `occfast data generate os-ycb`")
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := sorted(given.keys() - inspect.signature(kind).parameters.keys()):
        raise ValueError(f"{root} opens as an {kind.__name__}, which takes no {' or '.join(foreign)}")
    return kind(folder, **given)
