"""The paper's whole study: a run for each input, variant and repetition, and their comparison."""

import dataclasses
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from occfast.arguments import one_of, whole_number
from occfast.blt.config import VARIANTS
from occfast.blt.model import BLT
from occfast.data import OSMNIST, OSYCB, Scenes, Source
from occfast.storage import FileFormat, write_text
from occfast.study import runs
from occfast.study.building import build_model, notes_on
from occfast.study.comparison import PUBLISHED, Comparison
from occfast.study.devices import choose_device
from occfast.study.evaluation import evaluate
from occfast.study.recipe import Recipe
from occfast.study.training import train

_RECORD, _SCORES = "study.json", "test.safetensors"
_SCORES_FORMAT = FileFormat("occfast test scores", version=1)
_PAPERS_SETS = {OSMNIST: "os-mnist", OSYCB: "os-ycb"}


@dataclass(frozen=True)
class Study:
    """How many of the `total` runs in a `folder` are `finished`, and once all are, their `comparison`."""

    folder: Path
    finished: int
    total: int
    comparison: Comparison | None

    def __str__(self) -> str:
        if self.comparison is None:
            return (
                f"{self.finished} of {self.total} runs are finished in {self.folder}. "
                "Once it holds the other parts' runs too, the same command writes the report."
            )
        return (
            f"{self.comparison.table_1()}\n\nWrote table1.md, table1.csv, mcnemar.csv and figure2.png in {self.folder}"
        )


def compare(
    source: Source,
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    variants: Sequence[str] = tuple(VARIANTS),
    repetitions: int = 5,
    part: tuple[int, int] = (1, 1),
    published: str | None = None,
    device: str | None = None,
    command: str | None = None,
    progress: bool = True,
) -> Study:
    """Train and test what is not finished, each run in `out/<input>/<variant>/seed-<seed>`, and write the report.

    Args:
        source: The data. Both mono and stereo run, unless its options choose one or it has only one eye.
        recipe: The repetitions take its seed and those after it.
        part: (k, n) does only the k-th of n shares of the runs, for one of n machines.
        published: "os-mnist" or "os-ycb": the paper's figures to set beside these. By default, by the set.
    """
    variants, folder, place = list(dict.fromkeys(variants)), Path(out).expanduser(), choose_device(device)
    for variant in variants or [""]:
        one_of("variant", variant, VARIANTS)
    if published is not None:
        one_of("published", published, PUBLISHED)
    share = whole_number("part", part[0], 1, whole_number("the number of parts", part[1], 1)) - 1
    seeds = range(recipe.seed, recipe.seed + whole_number("repetitions", repetitions, 1, 1000))
    inputs = _open_inputs(source, recipe)
    first = next(iter(inputs.values()))
    # Of the left eye, so that a folder can take the mono and the stereo runs of one set from two commands.
    identity = {"recipe": dataclasses.asdict(recipe), "data_fingerprint": runs.fingerprint(first.training, True)}
    runs.check_unclaimed(folder / _RECORD, identity)
    jobs = [
        _Job(eyes, variant, dataclasses.replace(recipe, seed=seed), folder / eyes / variant / f"seed-{seed}", splits)
        for (eyes, splits), variant, seed in itertools.product(inputs.items(), variants, seeds)
    ]
    for job in jobs:  # They may have been copied here from another machine.
        job.check()
    folder.mkdir(parents=True, exist_ok=True)
    runs.write_record(folder / _RECORD, identity)

    for job in jobs[share :: part[1]]:
        job.finish(place, notes_on(job.variant, source, command), progress)

    right: dict[str, dict[str, list[Tensor]]] = {eyes: {variant: [] for variant in variants} for eyes in inputs}
    finished = [(job, scores) for job in jobs if (scores := job.read_scores()) is not None]
    if len(finished) < len(jobs):
        return Study(folder, len(finished), len(jobs), None)
    for job, scores in finished:
        right[job.eyes][job.variant].append(scores[:, -1])
    comparison = Comparison(right, published or _PAPERS_SETS.get(type(first.test)))
    _write_report(comparison, folder, recipe, first, repetitions)
    return Study(folder, len(jobs), len(jobs), comparison)


class _Splits:
    def __init__(self, training: Scenes, test: Scenes) -> None:
        if training.image_shape != test.image_shape:
            raise ValueError(
                f"the training scenes have shape {training.image_shape}, but the test scenes {test.image_shape}: "
                "give a size to resize all images to"
            )
        self.training, self.test = training, test
        self.about_training, self.about_test = runs.describe_scenes(training), runs.describe_scenes(test)


@dataclass(frozen=True)
class _Job:
    eyes: str
    variant: str
    recipe: Recipe
    folder: Path
    splits: _Splits

    def check(self) -> None:
        identity = {"recipe": dataclasses.asdict(self.recipe), "data": self.splits.about_training}
        runs.check_unclaimed(self.folder / runs.RECORD, identity)

    def finish(self, device: torch.device, notes: dict[str, Any], progress: bool) -> None:
        training, name = self.splits.training, f"{self.eyes} {self.variant}, seed {self.recipe.seed}"
        if not (self.folder / runs.MODEL).exists():
            model = build_model(self.variant, training, self.recipe).to(device)
            train(model, training, self.recipe, self.folder, notes=notes, title=f"Training {name}", progress=progress)
        if self.read_scores() is None:
            model = BLT.load(self.folder / runs.MODEL).to(device)
            evaluation = evaluate(model, self.splits.test, title=f"Testing  {name}", progress=progress)
            _SCORES_FORMAT.write(self.folder / _SCORES, self.splits.about_test, {"right": evaluation.right})

    def read_scores(self) -> Tensor | None:
        """Whether the model is right on each of these test scenes at each step, if that has been found out."""
        if not (self.folder / _SCORES).exists():
            return None
        stored = _SCORES_FORMAT.read(self.folder / _SCORES)
        return None if runs.differences(stored.settings, self.splits.about_test) else stored.tensors["right"]


def _open_inputs(source: Source, recipe: Recipe) -> dict[str, _Splits]:
    def open_splits(**defaults: Any) -> _Splits:
        training = source.open(True, fresh=recipe.fresh, **defaults)
        colour = training.image_shape[0] == 3 * (1 + training.stereo)
        return _Splits(training, source.open(False, stereo=training.stereo, colour=colour))

    splits = open_splits()
    if not splits.training.stereo:
        return {"mono": splits}
    return ({} if "stereo" in source.options else {"mono": open_splits(stereo=False)}) | {"stereo": splits}


def _write_report(comparison: Comparison, folder: Path, recipe: Recipe, splits: _Splits, repetitions: int) -> None:
    from occfast.study import figures  # Here, so that training and predicting do not wait for matplotlib.

    images = recipe.updates(len(splits.training)) * min(recipe.batch_size, len(splits.training))
    spread = f"Mean ± standard error of {repetitions} repetitions" if repetitions > 1 else "One repetition"
    caption = f"{spread}, each trained on {images:,} scenes and tested on {len(splits.test):,}."
    write_text(folder / "table1.md", f"{comparison.table_1().markdown()}\n\n{caption}\n")
    comparison.errors().to_csv(folder / "table1.csv")
    comparison.tests().to_csv(folder / "mcnemar.csv")
    figures.save(figures.draw_comparison(comparison), folder / "figure2.png")
