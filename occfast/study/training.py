"""The training loop."""

import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.optim.lr_scheduler import OneCycleLR

from occfast.blt.loss import sequence_loss
from occfast.blt.model import BLT
from occfast.data.checks import whole_number
from occfast.data.scenes import Scenes
from occfast.progress import progress_bar
from occfast.study.feeding import check_fit, fetch

_REPORT_EVERY = 16  # Updates. Reading a loss makes the host wait for a GPU.


@dataclass(frozen=True)
class Recipe:
    """How to train: Adam, on a one-cycle schedule that peaks at `learning_rate`.

    Args:
        images: How many scenes to show, over as many epochs as that takes, rounded up to whole batches.
        batch_size: The scenes in one update. A smaller set is one batch.
        learning_rate: The schedule's peak.
        loss: The `kind` of `sequence_loss`.
        seed: Chooses the order of the scenes.
    """

    images: int
    batch_size: int = 64
    learning_rate: float = 0.004
    loss: str = "softmax"
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("images", 1), ("batch_size", 1), ("seed", 0)):
            whole_number(name, getattr(self, name), least)
        if not 0 < self.learning_rate < math.inf:
            raise ValueError(f"learning_rate must be a positive number, got {self.learning_rate!r}")


@dataclass(frozen=True)
class Training:
    """The loss of each update, the number of scenes shown, the time taken with compiling, and the back end that ran."""

    losses: list[float]
    images: int
    seconds: float
    backend: str


class Trainer:
    """A run of training, one update at a time.

    Its whole state is the `model`, the `optimiser`, the `schedule` and the number of updates `done`: an update's
    scenes follow from that number and the recipe alone.
    """

    def __init__(self, model: BLT, scenes: Scenes, recipe: Recipe) -> None:
        check_fit(model, scenes)
        self.model, self.scenes, self.recipe = model, scenes, recipe
        self.batch_size = min(recipe.batch_size, len(scenes))
        self.done, self.updates = 0, math.ceil(recipe.images / self.batch_size)
        self.optimiser = torch.optim.Adam(model.parameters(), fused=True)
        self.schedule = OneCycleLR(self.optimiser, recipe.learning_rate, total_steps=self.updates)
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def update(self) -> Tensor:
        """Learn from the next batch, with the model in the mode that it is in, and return the loss."""
        images, labels = fetch(self.model, self.scenes, self._next_indices())
        loss = sequence_loss(self.model(images), labels, self.recipe.loss)
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        self.schedule.step()
        self.done += 1
        return loss.detach()

    def _next_indices(self) -> NDArray[np.int64]:
        """Each epoch shuffles the set anew, and leaves out the scenes that do not fill a batch."""
        epoch, batch = divmod(self.done, len(self.scenes) // self.batch_size)
        if epoch != self._epoch:
            random = np.random.default_rng([self.recipe.seed, epoch])
            self._epoch, self._order = epoch, random.permutation(len(self.scenes))
        self.scenes.set_epoch(epoch)
        return self._order[batch * self.batch_size : (batch + 1) * self.batch_size]


def train(model: BLT, scenes: Scenes, recipe: Recipe, *, title: str = "Training", progress: bool = True) -> Training:
    """Train a model in place, on its own device, and leave it in eval mode. A progress bar bears the `title`."""
    trainer, losses = Trainer(model, scenes, recipe), []
    model.train()
    start = reported = time.perf_counter()
    with progress_bar(title, trainer.updates, progress) as advance:
        advance(0, "compiling")
        while count := min(_REPORT_EVERY, trainer.updates - trainer.done):
            losses += torch.stack([trainer.update() for _ in range(count)]).tolist()
            now = time.perf_counter()
            speed = count * trainer.batch_size / (now - reported)
            advance(count, f"loss {np.mean(losses[-count:]):.3f}, {speed:,.0f} images/s")
            reported = now
    model.eval()
    backend = model.backend_for(fetch(model, scenes, [0])[0])
    return Training(losses, trainer.updates * trainer.batch_size, reported - start, backend)
