"""Occluded Stereo Multi-MNIST (Ernst et al., 2020), made on demand."""

import functools
import os
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from occfast.arguments import whole_number
from occfast.data.digits import read_digits
from occfast.data.scenes import Batch, Details, Indices, Scenes
from occfast_kernels.cpu.scenes.digits import CANVAS, Drawn, Rules, draw_scenes, pad_digits


class Masks(NamedTuple):
    """Bool (N, objects, eyes, 32, 32), the target first: each object's `whole` shape, and its `visible` part."""

    whole: Tensor
    visible: Tensor


class OSMNIST(Scenes):
    """Digits behind digits of other classes, as float32 (2, 32, 32), or (1, 32, 32) for the left eye alone.

    Nothing is stored: a scene depends only on the arguments and its index. Of D digits, scene `i` shows digit `i % D`.

    Args:
        root: A folder with the IDX files of MNIST or Fashion-MNIST, such as `SHIPPED_DIGITS`.
        train: Which split the target and its occluders come from.
        stereo: Both eyes, or the left eye of the same scenes.
        seed: Chooses the occluders and the positions.
        scenes_per_digit: The set has this many scenes for each digit.
        occluders: How many digits lie in front of the target.
        occlusion: The least and the most of the target that is hidden, as the mean of both eyes.
        disparity: In the right eye, each occluder lies this many pixels further left than the object behind it.
        fresh: Make other scenes after each `set_epoch`, which also reaches a `DataLoader`'s persistent workers.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        stereo: bool = True,
        seed: int = 0,
        *,
        scenes_per_digit: int = 10,
        occluders: int = 2,
        occlusion: tuple[float, float] = (0.2, 0.8),
        disparity: int = 1,
        fresh: bool = False,
    ) -> None:
        if np.shape(occlusion) != (2,) or not 0 <= occlusion[0] <= occlusion[1] <= 1:
            raise ValueError(f"occlusion must be (least, most) with 0 <= least <= most <= 1, got {occlusion!r}")
        digits = read_digits(root, train)
        present = len(np.unique(digits.labels))
        if whole_number("occluders", occluders, 0) >= present:
            raise ValueError(f"occluders={occluders} needs {occluders + 1} classes, but {root} holds {present}")
        if occluders == 0 and occlusion[0] > 0:
            raise ValueError(f"occluders=0 hides nothing, so occlusion must start at 0, got {occlusion!r}")
        self.train, self.stereo, self.seed = bool(train), bool(stereo), whole_number("seed", seed, 0)
        self.classes = tuple(str(label) for label in range(digits.labels.max() + 1))
        self.image_shape = (1 + self.stereo, CANVAS, CANVAS)
        self._count = len(digits.labels) * whole_number("scenes_per_digit", scenes_per_digit, 1, 2**31)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_() if fresh else None
        disparity = whole_number("disparity", disparity, -CANVAS, CANVAS)
        self._rules = Rules(pad_digits(digits.images), digits.labels, int(occluders), disparity, *map(float, occlusion))

    def __len__(self) -> int:
        return self._count

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if self._epoch is not None:  # A copy's own workers must see its epoch too.
            self._epoch.share_memory_()

    def set_epoch(self, epoch: int) -> None:
        if self._epoch is not None:
            self._epoch.numpy()[()] = whole_number("epoch", epoch, 0)

    def batch(self, indices: Indices) -> Batch:
        drawn = self._draw(indices, eyes=self.image_shape[0])
        return Batch(torch.from_numpy(drawn.images), torch.from_numpy(self._rules.labels[drawn.objects[:, 0, 0]]))

    def details(self, indices: Indices) -> Details:
        drawn = self._draw(indices, eyes=0)
        return Details(torch.from_numpy(drawn.occlusion), torch.from_numpy(self._rules.labels[drawn.objects[:, 1:, 0]]))

    def masks(self, indices: Indices) -> Masks:
        """Where each object of these scenes lies, and where it can be seen."""
        whole = self._draw(indices, eyes=0).outlines[:, :, : self.image_shape[0]]
        visible = whole.copy()
        for k in range(1, whole.shape[1]):
            visible[:, :k] &= ~whole[:, k, None]
        bits = (np.unpackbits(rows[..., None].view(np.uint8), axis=-1, bitorder="little") for rows in (whole, visible))
        return Masks(*(torch.from_numpy(mask.view(bool)) for mask in bits))

    def _draw(self, indices: Indices, eyes: int) -> Drawn:
        checked, rules = self._checked(indices), self._rules
        key = _key(self.seed, self.train, 0 if self._epoch is None else int(self._epoch))
        drawn = draw_scenes(rules, key, checked, eyes)
        if (failed := np.isnan(drawn.occlusion)).any():
            raise ValueError(
                f"no arrangement of {rules.occluders} occluders was found that hides {rules.least_occlusion} to "
                f"{rules.most_occlusion} of the target in scene {checked[failed][0]}: widen the range of occlusion"
            )
        return drawn


@functools.lru_cache(maxsize=64)
def _key(seed: int, train: bool, epoch: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(int(train), epoch)).generate_state(1, np.uint64)[0])
