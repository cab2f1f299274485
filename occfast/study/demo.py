"""The demo: a feedforward and a recurrent network learn to read occluded digits."""

import os
from dataclasses import dataclass
from pathlib import Path

from occfast.data import OSMNIST, SHIPPED_DIGITS, save_preview
from occfast.storage import write_json
from occfast.study.building import build_model
from occfast.study.devices import choose_device
from occfast.study.evaluation import Evaluation, evaluate
from occfast.study.figures import draw_corrections, save
from occfast.study.recipe import Recipe
from occfast.study.training import Training, train

_VERSION = 1
_FILES = ("results.json", "scenes.png", "corrections.png")


@dataclass(frozen=True)
class Demo:
    """What came out, by the name of the model; `print` shows it."""

    folder: Path
    trainings: dict[str, Training]
    evaluations: dict[str, Evaluation]

    def __str__(self) -> str:
        training, recurrent = self.trainings["BLT"], self.evaluations["BLT"]
        corrected, reverted = (flags.double().mean() for flags in (recurrent.corrected, recurrent.reverted))
        errors = {name: evaluation.error for name, evaluation in self.evaluations.items()}
        return "\n".join(
            [
                f"Error on {len(recurrent.labels):,} test scenes, after {training.images:,} training scenes:",
                "",
                "Model" + "".join(f"  Step {step + 1}" for step in range(len(recurrent.error))),
                *(f"{name:5}" + "".join(f"{error:8.3f}" for error in steps) for name, steps in errors.items()),
                "",
                f"BLT corrected its first guess on {corrected:.1%} of the scenes, and spoiled it on {reverted:.1%}.",
                f"Back end: {training.backend}",
                f"Wrote {', '.join(_FILES)} in {self.folder}",
            ]
        )


def run_demo(out: str | os.PathLike[str], recipe: Recipe, device: str | None = None) -> Demo:
    """Train B and BLT alike on stereo scenes of the shipped digits, and write their errors and two pictures to `out`.

    By default it runs on a CUDA GPU if there is one.
    """
    place, folder = choose_device(device), Path(out).expanduser()
    results_file, scenes_file, corrections_file = (folder / name for name in _FILES)
    training_scenes = OSMNIST(SHIPPED_DIGITS, seed=recipe.seed, fresh=True)
    test_scenes = OSMNIST(SHIPPED_DIGITS, train=False, scenes_per_digit=2)
    folder.mkdir(parents=True, exist_ok=True)
    save_preview(test_scenes, scenes_file)

    trainings, evaluations = {}, {}
    for name in ("B", "BLT"):
        model = build_model(name, training_scenes, recipe).to(place)
        trainings[name] = train(model, training_scenes, recipe, title=f"Training {name:3}")
        evaluations[name] = evaluate(model, test_scenes, title=f"Testing  {name:3}")

    results = {
        "backend": trainings["BLT"].backend,
        "seed": recipe.seed,
        "training_scenes": trainings["BLT"].images,
        "test_scenes": len(test_scenes),
        "models": {name: {"error": evaluations[name].error, "seconds": trainings[name].seconds} for name in trainings},
    }
    write_json(results_file, _VERSION, results)
    save(draw_corrections(test_scenes, evaluations["BLT"]), corrections_file)
    return Demo(folder, trainings, evaluations)
