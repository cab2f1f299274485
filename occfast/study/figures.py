"""Pictures of what a network does over its steps."""

import numpy as np
from matplotlib.figure import Figure

from occfast.data.scenes import Scenes, split_eyes
from occfast.study.evaluation import Evaluation

_RIGHT, _WRONG, _OTHER = "#0072b2", "#d55e00", "#bbbbbb"  # Distinct to colour-blind eyes too.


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
            chart.set_title(f"Step {step + 1}: {scenes.classes[guess]}", fontsize=10, parse_math=False)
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
