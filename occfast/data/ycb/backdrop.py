"""The fixed backdrop: a "dead leaves" picture, far behind the objects.

Discs that cover each other, with a density of radii that falls as 1 / r**3, have the statistics of natural images: a
power spectrum near 1 / f**2, and sharp edges between smooth regions.
"""

import functools

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from occfast.data.ycb.cameras import CROP, EYES, RAYS

_DISTANCE, _SIDE = 2.5, 3.0  # Metres. It fills the crop of both eyes.
_PIXELS, _LEAVES, _RADII = 512, 60_000, (1.2, 60.0)
# Bright foliage and sky above, and pale ground below.
_ABOVE = np.array([[205, 205, 110], [160, 170, 70], [235, 235, 200], [215, 190, 130], [120, 125, 60]])
_BELOW = np.array([[165, 180, 200], [190, 200, 210], [150, 155, 150], [170, 170, 120], [125, 135, 150]])


def dead_leaves() -> NDArray[np.uint8]:
    """The picture, as (512, 512, 3)."""
    random = np.random.RandomState(0)  # Unlike `default_rng`, this is promised to give the same numbers for ever.
    radii = random.uniform(_RADII[1] ** -2, _RADII[0] ** -2, (_LEAVES, 1)) ** -0.5
    centres = random.uniform(0, _PIXELS, (_LEAVES, 2))
    below = centres[:, 1:] > random.normal(0.55 * _PIXELS, 0.04 * _PIXELS, (_LEAVES, 1))
    kinds = random.randint(len(_ABOVE), size=_LEAVES)
    colours = np.where(below, _BELOW[kinds], _ABOVE[kinds]) * random.lognormal(0, 0.15, (_LEAVES, 1))
    picture = Image.new("RGB", (_PIXELS, _PIXELS), "gray")
    draw = ImageDraw.Draw(picture)
    boxes = np.hstack([centres - radii, centres + radii])
    for box, colour in zip(boxes.tolist(), colours.clip(0, 255).astype(int).tolist(), strict=True):
        draw.ellipse(box, tuple(colour))
    return np.asarray(picture)


@functools.cache
def backdrop_views() -> NDArray[np.uint8]:
    """What each eye sees of it in the crop, at full resolution: (2, 128, 128, 3)."""
    rays = RAYS[:, *CROP]
    points = EYES[:, None, None] + rays * (_DISTANCE / rays[..., 1:2])
    columns, rows = ((0.5 + along / _SIDE) * _PIXELS for along in (points[..., 0], -points[..., 2]))
    return dead_leaves()[rows.astype(int), columns.astype(int)]
