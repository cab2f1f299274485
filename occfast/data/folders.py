"""Finds the images in a folder, as people really keep them, and decodes them into one array."""

import contextlib
import functools
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from occfast.arguments import existing_folder
from occfast.progress import progress_bar

Size = int | tuple[int, int]

# HEIC needs a plug-in for Pillow. It is listed so that such a file is named in an error rather than left out.
_IMAGE_NAME = re.compile(r".*\.(png|jpe?g|jfif|jp2|bmp|gif|tiff?|tga|webp|avif|heic|p[bgpn]m)", re.IGNORECASE)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")
_WHITE_LEVELS = {"I": 65535, "F": 1}
_LARGE_FILE = 30_000  # Bytes. Smaller files spend their time in Python, where threads only get in each other's way.
_MANY, _MANY_LARGE = 20_000, 100  # Fewer take a second or two, which needs no progress bar.


@dataclass(frozen=True)
class Images:
    """The images of a folder, in natural order.

    `pixels` is uint8 (N, H, W), or (N, H, W, 3) in colour. `names` are their paths inside the folder, with `/`.
    """

    pixels: NDArray[np.uint8]
    names: tuple[str, ...]

    @property
    def labels(self) -> tuple[str, ...]:
        """Each image's class: the sub-folder that it lies in, or "" if it lies in none."""
        return tuple(name.partition("/")[0] if "/" in name else "" for name in self.names)


def read_images(root: str | os.PathLike[str], size: Size | None = None, colour: bool | None = None) -> Images:
    """Read every image in a folder and its sub-folders.

    `size` is (height, width), or one number for both; without it, all images must have the same size.
    `colour=None` gives colour if any pixel has some, and grey otherwise.
    """
    folder = existing_folder(root)
    names = list_images(folder)
    return Images(decode_images([folder / name for name in names], size, colour), tuple(names))


def list_images(root: Path) -> list[str]:
    """The paths of all images under `root`, relative to it and in natural order. There is at least one."""
    names = list(_walk(root, "", ()))
    if not names:
        raise ValueError(f"{root} holds no images (PNG, JPEG, TIFF, BMP, PGM and the like)")
    return names


def list_folder(folder: Path, only_folders: bool = False) -> list[os.DirEntry[str]]:
    """A folder's entries, in natural order and without the hidden ones."""
    with os.scandir(folder) as entries:
        wanted = filter(os.DirEntry.is_dir, entries) if only_folders else entries
        shown = [entry for entry in wanted if not entry.name.startswith(".") and entry.name not in _SYSTEM_FOLDERS]
    return sorted(shown, key=lambda entry: natural_order(entry.name))


def sub_folders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in list_folder(folder, only_folders=True)]


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_NAME.fullmatch(name))


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts `label_10` after `label_2`, the same on every file system."""
    pieces = re.split(r"([0-9]+)", unicodedata.normalize("NFC", name).casefold())
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def decode_images(
    paths: Sequence[str | Path], size: Size | None = None, colour: bool | None = None
) -> NDArray[np.uint8]:
    """Decode image files into uint8 (N, H, W) or (N, H, W, 3). `size` and `colour` are as in `read_images`."""
    shape = None if size is None else _checked_size(size)
    pixels: NDArray[np.uint8] = np.empty(0, np.uint8)
    decode = functools.partial(_decode, shape=shape, colour=colour)
    large = len(paths) > 1 and os.path.getsize(paths[0]) > _LARGE_FILE
    with (
        ThreadPool() if large else contextlib.nullcontext() as pool,
        progress_bar("Reading images", len(paths), shown=len(paths) >= (_MANY_LARGE if large else _MANY)) as advance,
    ):
        for index, (path, image) in enumerate(zip(paths, (pool.imap if pool else map)(decode, paths), strict=True)):
            if index == 0:
                pixels = _allocate(len(paths), image.shape)
            elif image.shape[:2] != pixels.shape[1:3]:
                raise ValueError(
                    f"{path} is {_in_words(image.shape)}, but {paths[0]} is {_in_words(pixels.shape[1:])}: "
                    "give a size to resize all images to"
                )
            if image.shape[2] > pixels.shape[3]:
                pixels = pixels.repeat(3, axis=3)
            pixels[index] = image
            advance(1)
    return pixels[..., 0] if pixels.shape[-1] == 1 else pixels


def _walk(folder: Path, prefix: str, ancestors: tuple[Path, ...]) -> Iterator[str]:
    real = folder.resolve()
    if real in ancestors:  # A link back up the tree.
        return
    for entry in list_folder(folder):
        if entry.is_dir():
            yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", (*ancestors, real))
        elif is_image_name(entry.name):
            yield prefix + entry.name


def _checked_size(size: Size) -> tuple[int, int]:
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, int | np.integer) and side > 0 for side in sides):
        raise ValueError(f"size must be a positive whole number or (height, width), got {size!r}")
    return int(sides[0]), int(sides[1])


def _allocate(count: int, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    try:
        return np.empty((count, *shape), np.uint8)
    except MemoryError as error:
        raise ValueError(f"{count:,} images {_in_words(shape)} do not fit in memory: give a smaller size") from error


def _in_words(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} high and {shape[1]} wide"


def _decode(path: str | Path, shape: tuple[int, int] | None, colour: bool | None) -> NDArray[np.uint8]:
    """One image as (H, W, 1) or (H, W, 3)."""
    try:
        # Given a path, Pillow maps a raw TIFF into memory, and scrambles it if it is marked as rotated.
        with open(path, "rb") as stream, Image.open(stream) as file:
            if shape:  # A large JPEG decodes many times faster at a fraction of its size.
                file.draft(None, (4 * max(shape),) * 2)
            # Pillow would write the tags back after the turn, and fails on any of the wrong type. It keeps those read.
            if file.getexif():
                file.info.pop("exif", None)
                ImageOps.exif_transpose(file, in_place=True)
            image = _opaque_8_bit(file)
            mode = "RGB" if colour or (colour is None and image.mode != "L") else "L"
            image = image if image.mode == mode else image.convert(mode)
            image = image.resize(shape[::-1], Image.Resampling.BILINEAR) if shape else image
            pixels = np.atleast_3d(np.asarray(image))
    except UnidentifiedImageError as error:
        raise ValueError(f"cannot read the image {path}: it is damaged, or in a format that Pillow lacks") from error
    except Exception as error:  # Each of Pillow's decoders has its own kinds of error.
        raise ValueError(f"cannot read the image {path}: {error}") from error
    return pixels[..., :1] if colour is None and mode == "RGB" and (pixels == pixels[..., :1]).all() else pixels


def _opaque_8_bit(image: Image.Image) -> Image.Image:
    """Pillow's own conversions would clip 16-bit values, and uncover the colours under transparent pixels."""
    if white := _WHITE_LEVELS.get(image.mode.partition(";")[0]):
        values = np.asarray(image, np.float32)
        if not 0 <= values.min() <= values.max() <= white:
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}")
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
