"""Repeats the experiments of Kurita, Takahashi and Ikeda's figures 3 to 5, with the spatial method beside theirs."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression

from occfast.arguments import existing_folder, whole_number
from occfast.data import occlude, read_images
from occfast.progress import progress_bar
from occfast.recall.classifier import RobustClassifier
from occfast.recall.memory import RobustRecall
from occfast.storage import write_json
from occfast.study.figures import save
from occfast.study.recall_folders import refuse_output_inside
from occfast.study.recall_sheets import draw_sheet

_VERSION = 1
_PERCENTAGES = tuple(range(0, 65, 5))
_SHAPES = {"pixels": "Pixel-wise occlusion", "rectangle": "Rectangular occlusion"}
_UNITS, _ALL_UNITS = 17, (9, 17, 21)
_SIMPLE, _ONCE, _PAPER, _SPATIAL = "Simple memory", "One iteration", "Paper's method", "Spatial method"
_LOGIT = "Logit on pixels"
_METHODS = {_SIMPLE: ("paper", 0), _ONCE: ("paper", 1), _PAPER: ("paper", None), _SPATIAL: ("spatial", None)}
_STYLES = {_SIMPLE: "k:", _LOGIT: "k:", _ONCE: "k--", _PAPER: "C1o-", _SPATIAL: "C0s-"}

Curves = dict[str, list[float]]


@dataclass(frozen=True)
class Experiment:
    """By default the paper's: the first `images` of each of the first `people` are learnt, and then occluded.

    With `unseen`, those people's other images are occluded instead. `fill` and `seed` are as in `occlude`.
    """

    size: tuple[int, int] = (25, 18)
    people: int = 31
    images: int = 4
    unseen: bool = False
    fill: str = "black"
    seed: int = 0


@dataclass(frozen=True)
class _Faces:
    pixels: np.ndarray
    labels: np.ndarray


def redraw_figures(faces: str | os.PathLike[str], out: str | os.PathLike[str], experiment: Experiment) -> list[Path]:
    """Write the three figures and their numbers to `out`, and list the files. `faces` has one sub-folder a person."""
    source, folder = existing_folder(faces), Path(out).expanduser()
    files = [folder / name for name in ("figure-3.png", "figure-4.png", "figure-5.png", "figures.json")]
    refuse_output_inside(source, files)
    training, test = _split(source, experiment)
    occluded = {
        shape: [
            occlude(test.pixels, share / 100, shape, experiment.fill, experiment.seed).images for share in _PERCENTAGES
        ]
        for shape in _SHAPES
    }
    memories = {units: RobustRecall(units).fit(training.pixels) for units in _ALL_UNITS}
    errors: dict[str, dict[int, Curves]] = {shape: {} for shape in _SHAPES}
    with progress_bar("Recalling", len(_SHAPES) * (len(_ALL_UNITS) + 1)) as advance:
        for shape, levels in occluded.items():
            for units, memory in memories.items():
                errors[shape][units] = _errors(memory, levels, test.pixels)
                advance(1)
        rates = _recognition(training, occluded, test.labels, advance)

    folder.mkdir(parents=True, exist_ok=True)
    figures = _draw_examples(memories[_UNITS], occluded["rectangle"], test), _draw_errors(errors), _draw_rates(rates)
    for figure, file in zip(figures, files, strict=False):
        save(figure, file)
    numbers = {"experiment": asdict(experiment), "percentages": _PERCENTAGES, "errors": errors, "recognition": rates}
    write_json(files[-1], _VERSION, numbers)
    return files


def _split(source: Path, experiment: Experiment) -> tuple[_Faces, _Faces]:
    count, each = whole_number("people", experiment.people, 2), whole_number("images", experiment.images, 1)
    images = read_images(source, experiment.size, colour=False)
    labels = np.array(images.labels)
    people = [np.flatnonzero(labels == name) for name in dict.fromkeys(images.labels) if name][:count]
    learnt = [index for person in people for index in person[:each]]
    if len(people) < 2 or len(learnt) < max(_ALL_UNITS):
        raise ValueError(
            f"the figures need at least two people, one a sub-folder, and {max(_ALL_UNITS)} images to learn; "
            f"{source} gives {len(people)} and {len(learnt)}"
        )
    tested = [index for person in people for index in person[each:]] if experiment.unseen else learnt
    if not tested:
        raise ValueError(f"no unseen images are left, since nobody in {source} has more than {each}")
    return _Faces(images.pixels[learnt], labels[learnt]), _Faces(images.pixels[tested], labels[tested])


def _reconstruct(memory: RobustRecall, name: str, images: np.ndarray) -> np.ndarray:
    memory.method, memory.n_iter = _METHODS[name]
    return memory.recall(images).reconstruction


def _errors(memory: RobustRecall, levels: list[np.ndarray], originals: np.ndarray) -> Curves:
    """The mean of each image's sum of squared errors, with pixels from 0 to 1."""

    def error(name: str, images: np.ndarray) -> float:
        return float(np.sum(((_reconstruct(memory, name, images) - originals) / 255) ** 2)) / len(originals)

    return {name: [error(name, images) for images in levels] for name in _METHODS}


def _recognition(
    training: _Faces, occluded: dict[str, list[np.ndarray]], labels: np.ndarray, advance: Callable[..., None]
) -> dict[str, Curves]:
    classifier = RobustClassifier(_UNITS).fit(training.pixels, training.labels)

    def rows(images: np.ndarray) -> np.ndarray:
        """In the classifier's own units, so that both have the same penalty."""
        return (images.reshape(len(images), -1) - classifier.mean_) / (classifier.spread_ * images[0].size ** 0.5)

    logit = LogisticRegression(C=1 / classifier.ridge, max_iter=1000).fit(rows(training.pixels), training.labels)
    rates = {}
    for shape, levels in occluded.items():
        rates[shape] = {_LOGIT: [logit.score(rows(images), labels) for images in levels]}
        for name in (_PAPER, _SPATIAL):
            classifier.method, classifier.n_iter = _METHODS[name]
            rates[shape][name] = [classifier.score(images, labels) for images in levels]
        advance(1)
    return rates


def _draw_examples(memory: RobustRecall, levels: list[np.ndarray], test: _Faces) -> Figure:
    """A different face at each percentage from 10 to 50."""
    shown = range(_PERCENTAGES.index(10), _PERCENTAGES.index(50) + 1)
    faces = np.linspace(0, len(test.pixels) - 1, len(shown)).astype(int)
    images = np.array([levels[level][face] for level, face in zip(shown, faces, strict=True)])
    recalled = {name: _reconstruct(memory, name, images) for name in (_SIMPLE, _PAPER, _SPATIAL)}
    rows = {"Original": test.pixels[faces], "Occluded": images} | recalled
    return draw_sheet(rows, [f"{_PERCENTAGES[level]}%" for level in shown])


def _draw_errors(errors: dict[str, dict[int, Curves]]) -> Figure:
    figure = Figure((11, 6.5), layout="constrained")
    for charts, shape in zip(figure.subplots(len(_SHAPES), len(_ALL_UNITS), sharey=True), _SHAPES, strict=True):
        for chart, (units, curves) in zip(charts, errors[shape].items(), strict=True):
            _plot(chart, f"{_SHAPES[shape]}, H = {units}", curves)
        charts[0].set(ylabel="Sum of squared errors", yscale="log")
    figure.axes[0].legend()
    return figure


def _draw_rates(rates: dict[str, Curves]) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    for chart, (shape, curves) in zip(figure.subplots(1, len(_SHAPES), sharey=True), rates.items(), strict=True):
        _plot(chart, f"{_SHAPES[shape]}, H = {_UNITS}", curves)
    figure.axes[0].set(ylabel="Recognition rate", ylim=(0, 1.03))
    figure.axes[0].legend()
    return figure


def _plot(chart: Axes, title: str, curves: Curves) -> None:
    for name, values in curves.items():
        chart.plot(_PERCENTAGES, values, _STYLES[name], label=name, markersize=3)
    chart.set(title=title, xlabel="Occluded pixels (%)")
    chart.spines[["top", "right"]].set_visible(False)
