"""Synthetic occluders for experiments: scattered pixels, rectangles and bands, plain or textured."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from occfast.arguments import one_of

FILLS = ("black", "white", "grey", "noise")
Region = tuple[Any, Any]  # An index of rows and columns.


@dataclass(frozen=True)
class Occluded:
    """`images` has the shape and type of the originals. `mask` is (N, H, W), and true under the occluder."""

    images: np.ndarray
    mask: np.ndarray


def occlude(
    images: ArrayLike, fraction: float, shape: str = "rectangle", fill: str | ArrayLike = "black", seed: int = 0
) -> Occluded:
    """Cover a share of each image, at a random place. The originals are left as they are.

    Args:
        images: (N, H, W) or (N, H, W, C).
        fraction: The share of the pixels to cover, met as closely as whole rows and columns allow.
        shape: "pixels" (scattered), "rectangle" (sides up to 2:1) or "band" (across or down the whole image).
        fill: "black" (zero), "white", "grey" (one random level an image), "noise" (one a value), a number, a colour,
            or pictures to cut patches from. White is 255 for uint8, and otherwise 1 or the brightest value, if that
            is more. Pictures, one or a stack, are no smaller than the images. They may be the images themselves:
            each is then covered with another.
        seed: The same seed gives the same masks, whatever the fill.
    """
    images = np.asarray(images)
    if images.ndim not in (3, 4):
        raise ValueError(f"images must be (N, H, W) or (N, H, W, C), got shape {images.shape}")
    if not 0 <= fraction <= 1:
        raise ValueError(f"fraction must be between 0 and 1, got {fraction}")
    one_of("shape", shape, SHAPES)
    random, (count, height, width) = np.random.default_rng(seed), images.shape[:3]
    regions: Iterable[Any] = ((index, *SHAPES[shape](height, width, fraction, random)) for index in range(count))
    if fill in ("grey", "noise") if isinstance(fill, str) else np.ndim(fill) > 1:
        regions = list(regions)  # Drawn before a random fill, so that they do not depend on it.
    covers = _paint(images, fill, random) if isinstance(fill, str) else _copy(images, np.asarray(fill), random)
    covers = np.broadcast_to(covers.astype(images.dtype, copy=False), images.shape)
    occluded, mask = images.copy(), np.zeros((count, height, width), bool)
    for region in regions:
        occluded[region], mask[region] = covers[region], True
    return Occluded(occluded, mask)


def _span(outer: int, inner: int, random: Generator) -> slice:
    """A random place for the inner length, wholly within the outer."""
    start = random.integers(outer - inner + 1)
    return slice(start, start + inner)


def _place_pixels(height: int, width: int, fraction: float, random: Generator) -> Region:
    return np.divmod(random.choice(height * width, round(fraction * (height * width)), replace=False), width)


def _place_rectangle(height: int, width: int, fraction: float, random: Generator) -> Region:
    area = fraction * (height * width)
    rows = round(math.sqrt(area * 2 ** (2 * random.random() - 1)))
    rows = min(max(rows, math.ceil(area / width), 1), height)
    return _span(height, rows, random), _span(width, round(area / rows), random)


def _place_band(height: int, width: int, fraction: float, random: Generator) -> Region:
    if random.integers(2):
        return slice(None), _span(width, round(fraction * width), random)
    return _span(height, round(fraction * height), random), slice(None)


SHAPES: dict[str, Callable[[int, int, float, Generator], Region]] = {
    "pixels": _place_pixels,
    "rectangle": _place_rectangle,
    "band": _place_band,
}


def _paint(images: np.ndarray, fill: str, random: Generator) -> np.ndarray:
    if fill not in FILLS:
        raise ValueError(f"fill must be one of {', '.join(FILLS)}, a colour or pictures, got {fill!r}")
    white = 255 if images.dtype == np.uint8 else images.max(initial=1)
    if fill == "noise":
        return white * random.random(images.shape, np.float32)
    levels = white * random.random(len(images)) if fill == "grey" else {"black": 0, "white": white}[fill]
    return np.reshape(levels, (-1,) + (1,) * (images.ndim - 1))


def _copy(images: np.ndarray, fill: np.ndarray, random: Generator) -> np.ndarray:
    if images.dtype.kind != "f" and not np.array_equal(fill, fill.astype(images.dtype)):
        raise ValueError(f"fill must be in the units of the images, but it has values that {images.dtype} cannot hold")
    if fill.shape in ((), images.shape[3:]):
        return fill
    pictures, size = fill[None] if fill.ndim == images.ndim - 1 else fill, images.shape[1:3]
    alike = pictures.ndim == images.ndim and pictures.shape[3:] == images.shape[3:]
    if not (alike and len(pictures) and np.greater_equal(pictures.shape[1:3], size).all()):
        raise ValueError(f"fill must be a colour, or pictures of shape {images.shape[1:]} or larger, got {fill.shape}")
    patches = np.empty_like(images)
    for patch, image in zip(patches, images, strict=True):
        choice = random.integers(len(pictures))
        if np.array_equal(pictures[choice], image):
            choice = (choice + 1) % len(pictures)
        rows, columns = (_span(outer, inner, random) for outer, inner in zip(pictures.shape[1:3], size, strict=True))
        patch[:] = pictures[choice, rows, columns]
    return patches
