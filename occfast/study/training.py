"""The training loop."""

import contextlib
import os
import statistics
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from occfast.blt.model import BLT
from occfast.data.scenes import Scenes
from occfast.progress import progress_bar
from occfast.study import runs
from occfast.study.devices import from_first, rank_and_count
from occfast.study.feeding import fetch
from occfast.study.recipe import Recipe
from occfast.study.runs import Checkpoint, Metrics, Run
from occfast.study.trainer import Trainer

_REPORT_EVERY = 32  # Updates. Reading a loss makes the host wait for a GPU.


@dataclass(frozen=True)
class Training:
    """A row of `metrics` for every 32 updates, and the back end that ran."""

    metrics: list[Metrics]
    backend: str

    @property
    def images(self) -> int:
        """How many scenes were shown."""
        return self.metrics[-1].images

    @property
    def seconds(self) -> float:
        """How long the updates took, over all resumptions."""
        return self.metrics[-1].seconds

    def __str__(self) -> str:
        last = self.metrics[-1]
        return (
            f"Trained on {last.images:,} images in {last.seconds:,.0f} s, on the {self.backend} back end. "
            f"On the last batches, the loss was {last.loss:.3f} and the error {last.error:.3f}."
        )


def train(
    model: BLT,
    scenes: Scenes,
    recipe: Recipe,
    out: str | os.PathLike[str] | None = None,
    *,
    checkpoint_every: float = 30,
    notes: Mapping[str, Any] | None = None,
    title: str = "Training",
    progress: bool = True,
) -> Training:
    """Train a model in place, on its own device, and leave it in eval mode.

    Args:
        out: A folder for the run. If it holds a checkpoint of this run, the weights come from there and training goes
            on. If it holds anything else, it is refused. In a process group, only the first process uses it.
        checkpoint_every: The seconds between checkpoints.
        notes: Anything to keep in the run's record, as JSON.
        title: What the progress bar is called.

    Raises:
        FloatingPointError: The loss or a weight is no longer finite. The last checkpoint is from before that.
    """
    if not checkpoint_every >= 0:
        raise ValueError(f"checkpoint_every must be a number of seconds from 0 up, got {checkpoint_every!r}")
    backend = model.backend_for(fetch(model, scenes, [0])[0])
    trainer, first = Trainer(model.train(), scenes, recipe), rank_and_count()[0] == 0
    run = Run(out) if out is not None and first else None
    with contextlib.ExitStack() as stack:
        environment = {**runs.describe_environment(trainer.device), "backend": backend, "bfloat16": trainer.bfloat16}
        if run:
            identity = runs.identify(model.config, recipe, scenes)
            stack.enter_context(run.claimed(identity, environment=environment, notes=notes or {}))
        metrics = []
        if checkpoint := from_first(lambda: run.read_checkpoint() if run else None):
            metrics = checkpoint.metrics
            trainer.restore(checkpoint.state, metrics[-1].update)
        if run and trainer.done < trainer.updates:
            _warn_of_changes(run, environment)
        advance = stack.enter_context(progress_bar(title, trainer.updates, progress and first, done=trainer.done))
        saved = time.monotonic()
        while trainer.done < trainer.updates:
            row, speed = _stretch(trainer, metrics[-1].seconds if metrics else 0)
            advance(row.update - (metrics[-1].update if metrics else 0), f"loss {row.loss:.3f}, {speed:,.0f} images/s")
            metrics.append(row)
            if run and (trainer.done == trainer.updates or time.monotonic() - saved >= checkpoint_every):
                run.write_checkpoint(Checkpoint(trainer.state, metrics))
                saved = time.monotonic()
        if run and not (run.folder / runs.MODEL).exists():
            model.save(run.folder / runs.MODEL)
    model.eval()
    return Training(metrics, backend)


def _warn_of_changes(run: Run, environment: Mapping[str, Any]) -> None:
    if changed := runs.differences(run.record["environment"], environment):
        warnings.warn(
            f"the run in {run.folder} began otherwise ({'; '.join(changed)}), so its weights may round differently "
            "from those of an unbroken run",
            stacklevel=3,
        )


def _stretch(trainer: Trainer, seconds_before: float) -> tuple[Metrics, float]:
    """Make the updates of one row. Return it and the images a second."""
    start, count = time.perf_counter(), min(_REPORT_EVERY, trainer.updates - trainer.done)
    scores = torch.stack([trainer.update() for _ in range(count)])
    if rank_and_count()[1] > 1:
        torch.distributed.all_reduce(scores)
    if not torch.cat([tensor.flatten() for tensor in (scores, *trainer.state.values())]).isfinite().all():
        raise FloatingPointError(
            f"the loss or a weight stopped being finite by update {trainer.done:,}, so training ended, and any "
            "checkpoint is from before that: try a lower learning rate, in a new folder"
        )
    loss, error = map(statistics.fmean, scores.T.tolist())
    weights = trainer.model.state_dict().items()
    sums = [sum(float(w.sum()) for name, w in weights if name.endswith(kind)) for kind in ("lateral", "top_down")]
    seconds, rate = time.perf_counter() - start, trainer.recipe.rate(trainer.done - 1, trainer.updates)
    row = Metrics(trainer.done, trainer.done * trainer.batch_size, seconds_before + seconds, rate, loss, error, *sums)
    return row, count * trainer.batch_size / seconds
