"""Slides two occluders in front of a target, one from each side, until a given share of it is hidden."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from occfast.data.ycb.cameras import EYES, FLOOR, FRAME, OCCLUDER_DISTANCES, RAYS, TARGET_DISTANCE, window_around
from occfast.data.ycb.solids import Floats, Pose, Solid

TOLERANCE = 0.02
_TARGET_DRAWS, _OCCLUDER_DRAWS = 1000, 16
_STRIDES, _REFINEMENTS = 6, 10
_MISSED = 1e30


class Arrangement(NamedTuple):
    """The target and then the occluders from back to front, their labels, and the hidden share of the target."""

    poses: list[Pose]
    labels: list[int]
    occlusion: float


class _Sight(NamedTuple):
    """The rays that see the target: their eye, direction and depth, and the share of the silhouette each stands for."""

    eyes: NDArray[np.intp]
    directions: Floats
    depths: Floats
    shares: NDArray[np.float64]

    def only(self, kept: NDArray[np.bool_]) -> "_Sight":
        return _Sight._make(values.compress(kept, axis=0) for values in self)


def arrange(solids: Mapping[int, Solid], label: int, level: float, random: np.random.Generator) -> Arrangement | None:
    """Hide `level` of an object, or give None if no draw can.

    Each occluder adds half of the level, and both the halves and their sum are right within `TOLERANCE`.
    """
    others = np.array([other for other in solids if other != label])
    for _ in range(_TARGET_DRAWS):
        target = Pose(solids[label], random.uniform(0, math.tau), 0, TARGET_DISTANCE)
        sight = _look_at(target)
        for _ in range(_OCCLUDER_DRAWS):
            labels = random.choice(others, 2, replace=False).tolist()
            yaws, side = random.uniform(0, math.tau, 2), 1 if random.random() < 0.5 else -1
            back, front = (Pose(solids[labels[k]], yaws[k], 0, OCCLUDER_DISTANCES[k]) for k in range(2))
            if placed := _place(back, front, side, sight, level):
                return Arrangement([target, *placed[:2]], [label, *labels], placed[2])
    return None


def _look_at(target: Pose) -> _Sight:
    views = [RAYS[eye][window_around(target.box(), eye, FRAME)].reshape(-1, 3) for eye in range(2)]
    eyes, directions = np.repeat([0, 1], [len(view) for view in views]), np.concatenate(views)
    depths = target.depths(eyes, target.to_own_axes(directions))
    seen = depths < _MISSED
    shares = 0.5 / np.bincount(eyes[seen], minlength=2).clip(min=1)
    return _Sight(eyes, directions, depths, shares[eyes]).only(seen)


def _place(back: Pose, front: Pose, side: int, sight: _Sight, level: float) -> tuple[Pose, Pose, float] | None:
    half = level / 2
    # Most draws for a tall target end here, before any ray is cast.
    if any(sight.shares @ _within_height(pose, sight) < half - TOLERANCE for pose in (back, front)):
        return None
    if not (first := _slide(back, side, sight, half - TOLERANCE, half + TOLERANCE)):
        return None
    back, hidden = first
    rest, visible = level - float(sight.shares @ hidden), sight.only(~hidden)
    if not (second := _slide(front, -side, visible, max(half, rest) - TOLERANCE, min(half, rest) + TOLERANCE)):
        return None
    front, more = second
    return back, front, float(sight.shares @ hidden + visible.shares @ more)


def _within_height(occluder: Pose, sight: _Sight) -> NDArray[np.bool_]:
    """Which rays pass under the occluder's top at some point of its depth."""
    top = FLOOR + occluder.solid.size[2]
    return sight.directions[:, 2] <= sight.directions[:, 1] * max(top / y for y in occluder.depth_range())


def _clear_of(occluder: Pose, side: int, sight: _Sight) -> float:
    """How far to one side a centred occluder is sure to hide nothing."""
    half_width = occluder.box()[:, 0].max()
    starts, slopes = side * EYES[:, 0].take(sight.eyes), side * sight.directions[:, 0] / sight.directions[:, 1]
    return float(max((starts + slopes * y).max(initial=0) for y in occluder.depth_range()) + half_width)


def _slide(
    occluder: Pose, side: int, sight: _Sight, least: float, most: float
) -> tuple[Pose, NDArray[np.bool_]] | None:
    """Move an occluder from one side towards the middle until it hides between `least` and `most`, if it ever does."""
    reachable = _within_height(occluder, sight)
    rays = sight.only(reachable)
    directions = occluder.to_own_axes(rays.directions)
    start = _clear_of(occluder, side, rays)
    strides = (start * left / _STRIDES for left in reversed(range(_STRIDES)))
    too_little, too_much = (start, 0.0), None
    for _ in range(_STRIDES + _REFINEMENTS):
        offset = _between(too_little, too_much, (least + most) / 2) if too_much else next(strides, None)
        if offset is None:
            break
        pose = occluder.moved(side * offset)
        covered = pose.depths(rays.eyes, directions) < rays.depths
        share = float(rays.shares @ covered)
        if share < least:
            too_little = offset, share
        elif share > most:
            too_much = offset, share
        else:
            hidden = np.zeros_like(reachable)
            hidden[reachable] = covered
            return pose, hidden
    return None


def _between(too_little: tuple[float, float], too_much: tuple[float, float], goal: float) -> float:
    """Interpolate between two (offset, share), but never so near either that the search stalls."""
    fraction = min(max((goal - too_little[1]) / (too_much[1] - too_little[1]), 0.15), 0.85)
    return too_little[0] + fraction * (too_much[0] - too_little[0])
