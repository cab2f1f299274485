"""Two pinhole cameras, converged on the target.

Lengths are metres. x points right, y away from the eyes and z up; the origin lies between the eyes.
"""

import numpy as np
from numpy.typing import NDArray

TARGET_DISTANCE = 0.438
OCCLUDER_DISTANCES = (TARGET_DISTANCE - 0.10, TARGET_DISTANCE - 0.167)
FLOOR = -0.05
EYES = np.array([[-0.034, 0, 0], [0.034, 0, 0]], np.float32)

WIDTH, HEIGHT = 320, 240
_FOCAL_LENGTH = WIDTH / 2  # In pixels, for a horizontal field of view of 90 degrees.
_CENTRE = np.array([WIDTH / 2, HEIGHT / 2])

SIZE, REDUCTION = 32, 4
Window = tuple[slice, slice]
FRAME: Window = np.s_[0:HEIGHT, 0:WIDTH]
_HALF = SIZE * REDUCTION // 2
CROP: Window = np.s_[HEIGHT // 2 - _HALF : HEIGHT // 2 + _HALF, WIDTH // 2 - _HALF : WIDTH // 2 + _HALF]


def _axes(eye: int) -> NDArray[np.float64]:
    """The image's right, the image's down, and the line of sight."""
    sight = np.array([0, TARGET_DISTANCE, 0]) - EYES[eye]
    sight /= np.linalg.norm(sight)
    down = np.array([0, 0, -1])
    return np.stack([np.cross(down, sight), down, sight])


_AXES = np.stack([_axes(0), _axes(1)])


def _rays() -> NDArray[np.float32]:
    pixels = np.stack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)), axis=-1) + 0.5
    in_camera = np.dstack([(pixels - _CENTRE) / _FOCAL_LENGTH, np.ones((HEIGHT, WIDTH))])
    return np.einsum("hwa,eax->ehwx", in_camera, _AXES).astype(np.float32, order="C")


RAYS = _rays()
"""(eye, row, column, 3): the direction through the centre of each pixel."""


def project(points: NDArray[np.floating], eye: int) -> NDArray[np.float64]:
    """Where an eye sees (N, 3) points, as (N, 2) of column and row. The top left pixel spans 0 to 1."""
    in_camera = (points - EYES[eye]) @ _AXES[eye].T
    return _CENTRE + _FOCAL_LENGTH * in_camera[:, :2] / in_camera[:, 2:]


def window_around(points: NDArray[np.floating], eye: int, within: Window) -> Window:
    """The pixels of `within` in which an eye can see the convex hull of some points."""
    if ((points - EYES[eye]) @ _AXES[eye, 2]).min() <= 0:  # Partly behind the eye.
        return within
    seen = project(points, eye)
    (left, top), (right, bottom) = seen.min(0).tolist(), seen.max(0).tolist()
    return _overlap(top, bottom, within[0]), _overlap(left, right, within[1])


def _overlap(low: float, high: float, within: slice) -> slice:
    start = max(int(low), within.start)
    return slice(start, max(start, min(int(high) + 1, within.stop)))
