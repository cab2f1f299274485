"""Every analysis that applies to a saved model, written to a folder."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from occfast.data import Sample, Scenes
from occfast.study import dynamics
from occfast.study.evaluation import evaluate
from occfast.study.saved import Saved
from occfast.study.tables import Table

_LESION_SCENES = 5000  # Lesions take a dozen passes.


def analyse(saved: Saved, scenes: Scenes, out: str | os.PathLike[str], *, progress: bool = True) -> dict[str, Table]:
    """Write each analysis to `out` as CSV and PNG, replacing earlier ones, and return the tables by name."""
    from occfast.study import figures  # Here, so that training and predicting do not wait for matplotlib.

    folder, model = Path(out).expanduser(), saved.model
    folder.mkdir(parents=True, exist_ok=True)
    evaluation = evaluate(model, scenes, progress=progress)
    results: dict[str, tuple[Table, Callable[[Table], Any]]] = {
        "steps": (dynamics.error_by_step(evaluation), figures.draw_error_by_step),
        "softmax": (dynamics.softmax_over_time(evaluation), figures.draw_softmax_over_time),
    }
    if scenes.details([0]):
        results["occlusion"] = dynamics.error_by_occlusion(evaluation, scenes), figures.draw_error_by_occlusion
    if model.config.steps > 1 and any(
        weight is not None for weight in (model.layers[0].lateral, model.layers[0].top_down)
    ):
        figures.save(figures.draw_corrections(scenes, evaluation), folder / "corrections.png")
        results["early_exit"] = dynamics.early_exit_curve(evaluation), figures.draw_early_exit_curve
        lesions = dynamics.lesion_effects(model, Sample(scenes, _LESION_SCENES), progress=progress)
        results["lesions"] = lesions, figures.draw_lesion_effects
        if saved.run and (metrics := saved.run.metrics):
            results["weights"] = dynamics.recurrent_weights(metrics), figures.draw_recurrent_weights
    for name, (table, draw) in results.items():
        table.to_csv(folder / f"{name}.csv")
        figures.save(draw(table), folder / f"{name}.png")
    return {name: table for name, (table, _) in results.items()}
