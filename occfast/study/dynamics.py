"""What recurrence does, as tables. `figures` draws each."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from occfast.blt.experiments import confidence_of
from occfast.blt.model import BLT
from occfast.data.scenes import Scenes
from occfast.progress import progress_bar
from occfast.study.evaluation import Evaluation, evaluate
from occfast.study.runs import Metrics
from occfast.study.tables import Cell, Table

_CONFIDENCES = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 1.0)
_CHUNK = 4096  # Scenes.


def softmax_over_time(evaluation: Evaluation) -> Table:
    """At each `step`, the mean softmax output of the `target` and of its strongest `rival`, and the mean `entropy`."""
    sums = torch.zeros(3, evaluation.logits.shape[1], dtype=torch.float64)
    for softmax, labels in zip(_softmaxes(evaluation), evaluation.labels.split(_CHUNK), strict=True):
        places = labels.expand(1, softmax.shape[1], -1)
        entropy = -(softmax * softmax.clamp(min=1e-37).log()).sum(0)
        target, rival = softmax.gather(0, places)[0], softmax.scatter_(0, places, 0).amax(0)
        sums += torch.stack([target, rival, entropy]).sum(-1, dtype=torch.float64).cpu()
    means = (sums.T / len(evaluation.labels)).tolist()
    return Table(("step", "target", "rival", "entropy"), [(step, *row) for step, row in enumerate(means, 1)])


def error_by_step(evaluation: Evaluation) -> Table:
    """Each `step`'s `error`, and how its guesses differ from the first step's.

    `corrected` and `reverted` are shares of all scenes; `corrected_of_wrong` and `reverted_of_right` are shares of
    the wrong and of the right first guesses, or None if there are none.
    """
    right, rows = _by_step(evaluation.right), []
    count, at_first = right.shape[1], _count(right[0])
    for step, now in enumerate(right, 1):
        corrected, reverted = _count(now > right[0]), _count(now < right[0])
        shares = [_share(part, count) for part in (count - _count(now), corrected, reverted)]
        rows.append((step, *shares, _share(corrected, count - at_first), _share(reverted, at_first)))
    return Table(("step", "error", "corrected", "reverted", "corrected_of_wrong", "reverted_of_right"), rows)


def error_by_occlusion(evaluation: Evaluation, scenes: Scenes) -> Table:
    """For each tenth of `occlusion` that is nearest to some `scenes`, their number and their error at each step."""
    if len(scenes) != len(evaluation.labels):
        raise ValueError(f"the evaluation is of {len(evaluation.labels)} scenes, but this set has {len(scenes)}")
    details = [found for span in scenes.spans() if (found := scenes.details(span))]
    if not details:
        raise ValueError("this set does not know how its scenes are occluded")
    tenths = np.rint(np.concatenate([found.occlusion.numpy() for found in details]) * 10).astype(int)
    counts, wrong = np.bincount(tenths).tolist(), [np.bincount(tenths, step) for step in ~_by_step(evaluation.right)]
    rows = [
        (tenth / 10, count, *(float(step[tenth]) / count for step in wrong))
        for tenth, count in enumerate(counts)
        if count
    ]
    return Table(("occlusion", "scenes", *(f"step_{step + 1}" for step in range(len(wrong)))), rows)


def recurrent_weights(metrics: Iterable[Metrics]) -> Table:
    """After some training `images`, the sums of the `lateral` weights, of the `top_down` weights, and of `both`."""
    rows = [(row.images, row.lateral_sum, row.top_down_sum, row.lateral_sum + row.top_down_sum) for row in metrics]
    return Table(("images", "lateral", "top_down", "both"), rows)


def lesion_effects(
    model: BLT, scenes: Scenes, scales: Sequence[float] = (0, 0.25, 0.5, 0.75, 1), *, progress: bool = True
) -> Table:
    """The last step's error at each `scale` of the model's `lateral` input, of its `top_down` input, and of `both`."""
    kinds = [kind for kind in ("lateral", "top_down") if getattr(model.layers[0], kind) is not None]
    if not kinds:
        raise ValueError("the model has no lateral or top-down connections to lesion")
    lesions = {kind: [kind] for kind in kinds} | ({"both": kinds} if len(kinds) > 1 else {})

    def error(cut: Sequence[str], scale: float) -> float:
        with model.lesion(**dict.fromkeys(cut, scale), layers=None):
            return evaluate(model, scenes, progress=False).error[-1]

    rows: list[Sequence[Cell]] = []
    with progress_bar("Lesions", len(scales), progress) as advance:
        for scale in map(float, scales):
            errors = [error([], 1)] * len(lesions) if scale == 1 else [error(cut, scale) for cut in lesions.values()]
            rows.append((scale, *errors))
            advance(1)
    return Table(("scale", *lesions), rows)


def early_exit_curve(evaluation: Evaluation, confidences: Iterable[float] = _CONFIDENCES) -> Table:
    """The `mean_steps` and the `accuracy` that `BLT.early_exit` gives at each `confidence`."""
    reached, right, rows = _by_step(confidence_of(evaluation.logits)), _by_step(evaluation.right), []
    for confidence in confidences:
        if not 0 <= confidence <= 1:
            raise ValueError(f"confidences must be probabilities from 0 to 1, got {confidence}")
        running, steps, hits = np.ones(right.shape[1], bool), 0, 0
        for step, sure in enumerate(reached >= np.float32(confidence)):
            stopping = running & sure if step + 1 < len(reached) else running
            running, steps, hits = running ^ stopping, steps + _count(running), hits + _count(stopping & right[step])
        rows.append((float(confidence), _share(steps, len(running)), _share(hits, len(running))))
    return Table(("confidence", "mean_steps", "accuracy"), rows)


def _softmaxes(evaluation: Evaluation) -> Iterator[Tensor]:
    """The softmax outputs as (classes, steps, scenes), in chunks that stay in cache."""
    return (
        logits.permute(2, 1, 0).softmax(0, dtype=torch.float32) for logits in evaluation.logits.detach().split(_CHUNK)
    )


def _by_step(values: Tensor) -> np.ndarray:
    """From (scenes, steps) to (steps, scenes)."""
    return np.ascontiguousarray(values.numpy(force=True).T)


def _count(flags: np.ndarray) -> int:
    return int(np.count_nonzero(flags))


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
