"""Objects that rays can be cast at, and their place in a scene."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from embreex.mesh_construction import TriangleMesh
from embreex.rtcore_scene import EmbreeScene
from numpy.typing import NDArray

from occfast.data.ycb.cameras import EYES, FLOOR
from occfast.data.ycb.meshes import Surface

Floats = NDArray[np.float32]


class Solid:
    """An object whose bounding box stands on its origin.

    `size` is that box's, `box` holds its eight corners, and `radius` is how far the object reaches from its axis.
    """

    def __init__(self, surfaces: Sequence[Surface]) -> None:
        vertices = np.concatenate([surface.vertices for surface in surfaces])
        low, high = vertices.min(0), vertices.max(0)
        origin = np.append((low[:2] + high[:2]) / 2, low[2])
        self.surfaces, self.size = surfaces, high - low
        self.box = np.array(list(itertools.product(*zip(low - origin, high - origin, strict=True))))
        self.radius = float(np.linalg.norm((vertices - origin)[:, :2], axis=1).max())
        self.embree = EmbreeScene()
        for surface in surfaces:
            TriangleMesh(self.embree, surface.vertices - origin, surface.faces)


class Pose:
    """A solid that stands on the floor at (x, y), turned by `yaw` radians anticlockwise as seen from above.

    Rays are cast in the solid's own axes, so that Embree builds its tree once.
    """

    def __init__(self, solid: Solid, yaw: float, x: float, y: float) -> None:
        cos, sin = math.cos(yaw), math.sin(yaw)
        self.solid, self.yaw, self.x, self.y = solid, yaw, x, y
        self._rotation = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)
        self._position = np.array([x, y, FLOOR], np.float32)
        self._eyes = self.to_own_axes(EYES - self._position)

    def moved(self, x: float) -> "Pose":
        return Pose(self.solid, self.yaw, x, self.y)

    def box(self) -> Floats:
        """The corners of the bounding box, in the scene."""
        return self.solid.box @ self._rotation.T + self._position

    def depth_range(self) -> tuple[float, float]:
        """The solid lies between these two values of y."""
        reach = min(self.box()[:, 1].max() - self.y, self.solid.radius)
        return self.y - reach, self.y + reach

    def to_own_axes(self, directions: Floats) -> Floats:
        return directions @ self._rotation

    def depths(self, eyes: NDArray[np.intp], directions: Floats) -> Floats:
        """How far each ray from one of the `eyes`, with a direction in own axes, gets: over 1e30 if it misses."""
        return self.solid.embree.run(self._eyes.take(eyes, axis=0), directions, query="DISTANCE")

    def hits(self, eye: int, directions: Floats) -> dict[str, Any]:
        """Embree's account of each ray: `tfar` as in `depths`, `geomID`, `primID`, `u`, `v` and the normal `Ng`."""
        return self.solid.embree.run(np.tile(self._eyes[eye], (len(directions), 1)), directions, output=1)
