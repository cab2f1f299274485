"""What recurrence does, as tables. `figures` draws each."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from occfast.blt.model import BLT
from occfast.data.scenes import Scenes
from occfast.progress import progress_bar
from occfast.study.evaluation import Evaluation, evaluate
from occfast.study.runs import Metrics
from occfast.study.tables import Cell, Table

_CONFIDENCES = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 0.999, 1.0)


def softmax_over_time(evaluation: Evaluation) -> Table:
    """At each `step`, the mean softmax output of the `target` and of its strongest `rival`, and the mean `entropy`."""
    softmax = evaluation.logits.double().softmax(-1)
    places = evaluation.labels.view(-1, 1, 1).expand(-1, softmax.shape[1], 1)
    target, rival = softmax.gather(-1, places)[..., 0], softmax.scatter(-1, places, 0).amax(-1)
    means = torch.stack([target, rival, torch.special.entr(softmax).sum(-1)], -1).mean(0)
    return Table(("step", "target", "rival", "entropy"), [(step, *row) for step, row in enumerate(means.tolist(), 1)])


def error_by_step(evaluation: Evaluation) -> Table:
    """Each `step`'s `error`, and how its guesses differ from the first step's.

    `corrected` and `reverted` are shares of all scenes; `corrected_of_wrong` and `reverted_of_right` are shares of
    the wrong and of the right first guesses, or None if there are none.
    """
    right, rows = evaluation.right, []
    first = right[:, 0]
    for step, (now, error) in enumerate(zip(right.T, evaluation.error, strict=True), 1):
        shares = (now & ~first, first & ~now, now[~first], ~now[first])
        rows.append((step, error, *map(_share, shares)))
    return Table(("step", "error", "corrected", "reverted", "corrected_of_wrong", "reverted_of_right"), rows)


def error_by_occlusion(evaluation: Evaluation, scenes: Scenes) -> Table:
    """For each tenth of `occlusion` that is nearest to some `scenes`, their number and their error at each step."""
    if len(scenes) != len(evaluation.labels):
        raise ValueError(f"the evaluation is of {len(evaluation.labels)} scenes, but this set has {len(scenes)}")
    details = [found for span in scenes.spans() if (found := scenes.details(span))]
    if not details:
        raise ValueError("this set does not know how its scenes are occluded")
    tenths, wrong = (torch.cat([found.occlusion for found in details]) * 10).round(), ~evaluation.right
    groups = {tenth / 10: wrong[tenths == tenth] for tenth in tenths.unique().tolist()}
    steps = [f"step_{step + 1}" for step in range(wrong.shape[1])]
    rows = [(occlusion, len(group), *map(_share, group.T)) for occlusion, group in groups.items()]
    return Table(("occlusion", "scenes", *steps), rows)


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
    reached, right, rows = evaluation.logits.softmax(-1, dtype=torch.float32).amax(-1), evaluation.right, []
    for confidence in confidences:
        if not 0 <= confidence <= 1:
            raise ValueError(f"confidences must be probabilities from 0 to 1, got {confidence}")
        stop = (~(reached[:, :-1] >= confidence)).cumprod(1).sum(1, keepdim=True)
        rows.append((float(confidence), 1 + float(stop.double().mean()), _share(right.gather(1, stop))))
    return Table(("confidence", "mean_steps", "accuracy"), rows)


def _share(flags: Tensor) -> float | None:
    return int(flags.sum()) / flags.numel() if flags.numel() else None
