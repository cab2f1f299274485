"""Pictures of what a network does over its steps, and of how variants compare.

A function named after one in `dynamics` draws the table that it returns.
"""

import os
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from occfast.data.scenes import Scenes, split_eyes
from occfast.storage import atomic_path
from occfast.study.comparison import FALSE_DISCOVERY_RATE, Comparison
from occfast.study.evaluation import Evaluation
from occfast.study.tables import Table

_RIGHT, _WRONG, _OTHER = "#0072b2", "#d55e00", "#bbbbbb"  # Distinct to colour-blind eyes too.
_LINES = (_RIGHT, _WRONG, "#009e73", "#000000", "#cc79a7", "#e69f00", "#56b4e9")


def draw_corrections(scenes: Scenes, evaluation: Evaluation, count: int = 3) -> Figure:
    """The scenes on which recurrence most firmly corrects a wrong first guess, each beside its softmax at every step.

    They are of different classes. There may be fewer than `count`, or none.
    """
    chosen = _clearest_corrections(evaluation)[:count]
    steps = evaluation.logits.shape[1]
    figure = Figure((1.6 * (steps + 1.6), 0.5 + 1.45 * len(chosen)), layout="constrained")
    figure.suptitle("Recurrence corrects a wrong first guess" if chosen else "No first guess was corrected")
    if not chosen:
        return figure
    rows = figure.subplots(len(chosen), 1 + steps, squeeze=False, width_ratios=[1.6] + [1] * steps)
    images, labels = scenes.batch(chosen)
    for (picture, *charts), index, eyes, label in zip(
        rows, chosen, split_eyes(images, scenes.stereo), labels.tolist(), strict=True
    ):
        picture.imshow(np.hstack([np.hstack([eye, np.full_like(eye[:, :1], 255)]) for eye in eyes]), cmap="gray")
        picture.set_title(f"Target: {scenes.classes[label]}", fontsize=10, parse_math=False)
        picture.set_axis_off()
        for step, (chart, softmax) in enumerate(zip(charts, evaluation.logits[index].softmax(-1), strict=True)):
            guess, places = int(softmax.argmax()), range(len(scenes.classes))
            colours = [_RIGHT if k == label else _WRONG if k == guess else _OTHER for k in places]
            chart.bar(places, softmax[: len(places)].tolist(), color=colours)
            name = scenes.classes[guess] if guess in places else f"output {guess}"
            chart.set_title(f"Step {step + 1}: {name}", fontsize=10, parse_math=False)
            chart.set_xticks(places, scenes.classes, parse_math=False)
            chart.set(ylim=(0, 1), yticks=[0, 1], ylabel=None if step else "Softmax")
            chart.tick_params(labelsize=8, labelleft=not step)
            chart.spines[["top", "right"]].set_visible(False)
    return figure


def _clearest_corrections(evaluation: Evaluation) -> list[int]:
    """Each class's corrected scene on which the target's softmax output gains most, by falling gain."""
    indices = evaluation.corrected.nonzero()[:, 0]
    labels = evaluation.labels[indices]
    target = evaluation.logits[indices].softmax(-1)[range(len(indices)), :, labels]
    best: dict[int, int] = {}
    for place in (target[:, 0] - target[:, -1]).argsort(stable=True).tolist():
        best.setdefault(int(labels[place]), int(indices[place]))
    return list(best.values())


def save(figure: Figure, path: str | os.PathLike[str]) -> None:
    """Write a figure whole or not at all, in the format that the suffix names."""
    with atomic_path(path) as temporary:
        figure.savefig(temporary)


def draw_softmax_over_time(table: Table) -> Figure:
    """The target's and the rival's mean output, against the step."""
    return _draw_lines(table, "step", ["target", "rival"], "Softmax over time", "Mean softmax output")


def draw_error_by_step(table: Table) -> Figure:
    """The error and the changes of the first guess, against the step."""
    columns = ["error", "corrected", "reverted"]
    return _draw_lines(table, "step", columns, "Error, and first guesses changed", "Share of all scenes")


def draw_error_by_occlusion(table: Table) -> Figure:
    """Each step's error, against the hidden share."""
    return _draw_lines(table, "occlusion", table.columns[2:], "Error by occlusion", "Error")


def draw_recurrent_weights(table: Table) -> Figure:
    """The sums of the weights, against the training images shown."""
    figure = _draw_lines(table, "images", table.columns[1:], "Recurrent weights during training", "Sum of the weights")
    figure.axes[0].axhline(0, color=_OTHER, zorder=0)
    figure.axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    return figure


def draw_lesion_effects(table: Table) -> Figure:
    """The last step's error, against the scale of each input."""
    return _draw_lines(table, "scale", table.columns[1:], "Recurrent input scaled down", "Error at the last step")


def draw_early_exit_curve(table: Table) -> Figure:
    """The accuracy, against the mean number of steps."""
    return _draw_lines(table, "mean_steps", ["accuracy"], "Early exit at rising confidence", "Accuracy")


def draw_comparison(comparison: Comparison) -> Figure:
    """The paper's figure 2: for each input, the errors as bars and the matrix of McNemar's tests."""
    figure = Figure((9.5, 3.8 * len(comparison.right)), layout="constrained")
    tests = comparison.tests()
    for (bars, matrix), eyes in zip(
        figure.subplots(len(comparison.right), 2, squeeze=False), comparison.right, strict=True
    ):
        _draw_errors(bars, comparison, eyes)
        _draw_tests(matrix, comparison, tests, eyes)
    return figure


def _draw_lines(table: Table, along: str, columns: Sequence[str], title: str, label: str) -> Figure:
    figure = Figure((4.2, 3.1), layout="constrained")
    axes, places = figure.subplots(), np.array(table.column(along), float)
    axes.set_prop_cycle(color=_LINES)
    for name in columns:
        marker = "o" if len(places) <= 20 else None
        axes.plot(
            places, np.array(table.column(name), float), marker=marker, markersize=4, label=name.replace("_", " ")
        )
    axes.set(title=title, xlabel=along.replace("_", " ").capitalize(), ylabel=label)
    axes.spines[["top", "right"]].set_visible(False)
    if along == "step":
        axes.set_xticks(places)
    if len(columns) > 1:
        axes.legend(frameon=False)
    return figure


def _draw_errors(axes: Axes, comparison: Comparison, eyes: str) -> None:
    names = list(comparison.right[eyes])
    errors, spreads = np.array([comparison.error(eyes, name) for name in names], float).T
    colours = [_RIGHT if set(name) & set("LT") else _OTHER for name in names]
    axes.bar(range(len(names)), errors, yerr=None if np.isnan(spreads).any() else spreads, color=colours, capsize=3)
    published = {
        place: found[0] for place, name in enumerate(names) if (found := comparison.published_error(eyes, name))
    }
    if published:
        axes.plot(list(published), list(published.values()), "D", color=_WRONG, label=f"Paper, {comparison.published}")
        axes.legend(frameon=False)
    axes.set_xticks(range(len(names)), names, parse_math=False)
    axes.set(title=f"Error, {eyes}", ylabel="Error at the last step")
    axes.spines[["top", "right"]].set_visible(False)


def _draw_tests(axes: Axes, comparison: Comparison, tests: Table, eyes: str) -> None:
    names = list(comparison.right[eyes])
    repetitions, wins = len(comparison.right[eyes][names[0]]), np.zeros((len(names), len(names)), int)
    for where, first, second, better in zip(*map(tests.column, ("input", "first", "second", "better")), strict=True):
        if where == eyes and better is not None:
            wins[names.index(str(better)), names.index(str(first if better == second else second))] += 1
    shades = LinearSegmentedColormap.from_list("", [_WRONG, "#eeeeee", _RIGHT])
    lead = np.where(np.tri(len(names), k=-1, dtype=bool), (wins - wins.T) / repetitions, np.nan)
    axes.pcolormesh(*[np.arange(len(names))] * 2, lead, cmap=shades, vmin=-1, vmax=1, edgecolors="white")
    for row, column in np.argwhere(~np.isnan(lead)).tolist():
        colour = "white" if abs(lead[row, column]) > 0.6 else "black"
        axes.text(column, row, f"{wins[row, column]} : {wins[column, row]}", ha="center", va="center", color=colour)
    axes.set_xticks(range(len(names) - 1), names[:-1], parse_math=False)
    axes.set_yticks(range(1, len(names)), names[1:], parse_math=False)
    axes.set(xlim=(-0.5, max(len(names) - 1.5, 0.5)), ylim=(max(len(names) - 0.5, 1.5), 0.5), frame_on=False)
    axes.set_title(f"McNemar's tests at a false discovery rate of {FALSE_DISCOVERY_RATE}")
    axes.set_xlabel(f"Repetitions, of {repetitions}, in which the row is better : worse")
