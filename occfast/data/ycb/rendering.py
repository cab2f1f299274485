"""Draws posed objects in front of the backdrop, with ambient light and one distant lamp."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from occfast.data.ycb.backdrop import backdrop_views
from occfast.data.ycb.cameras import CROP, RAYS, REDUCTION, window_around
from occfast.data.ycb.solids import Floats, Pose

_AMBIENT = 0.5
_TO_LAMP = np.array([-2 / 7, -6 / 7, 3 / 7], np.float32)  # Behind the viewer, above and to the left.


def render(poses: Sequence[Pose]) -> NDArray[np.uint8]:
    """The stereo pair, as (2, 32, 32, 3)."""
    return np.stack([np.asarray(Image.fromarray(render_eye(poses, eye)).reduce(REDUCTION)) for eye in range(2)])


def render_eye(poses: Sequence[Pose], eye: int) -> NDArray[np.uint8]:
    """One eye's crop at full resolution, as (128, 128, 3)."""
    image = backdrop_views()[eye].copy()
    nearest = np.full(image.shape[:2], 1e30, np.float32)
    for pose in reversed(poses):  # The front first, so that little is shaded twice.
        window = window_around(pose.box(), eye, CROP)
        part = tuple(np.s_[at.start - crop.start : at.stop - crop.start] for at, crop in zip(window, CROP, strict=True))
        directions = pose.to_own_axes(RAYS[eye][window].reshape(-1, 3))
        hits = pose.hits(eye, directions)
        depths = hits["tfar"].reshape(nearest[part].shape)
        in_front = depths < nearest[part]
        nearest[part][in_front] = depths[in_front]
        shown = np.flatnonzero(in_front)
        hits = {name: values.take(shown, axis=0) for name, values in hits.items()}
        image[part][in_front] = _shade(pose, hits, directions.take(shown, axis=0))
    return image


def _shade(pose: Pose, hits: dict[str, Any], directions: Floats) -> Floats:
    """colour * (ambient + (1 - ambient) * max(normal . to_lamp, 0)), with the normal on the side that is seen."""
    colours = np.empty(directions.shape, np.float32)
    for number, surface in enumerate(pose.solid.surfaces):
        own = hits["geomID"] == number if len(pose.solid.surfaces) > 1 else slice(None)
        colours[own] = surface.colours(hits["primID"][own], hits["u"][own], hits["v"][own])
    normals = hits["Ng"]
    lengths = np.copysign(np.sqrt(np.einsum("nx,nx->n", normals, normals)), -np.einsum("nx,nx->n", normals, directions))
    lit = np.maximum(normals @ pose.to_own_axes(_TO_LAMP) / lengths, 0)
    return np.rint(colours * (_AMBIENT + (1 - _AMBIENT) * lit)[:, None])
