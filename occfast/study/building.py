"""From a folder of data and a variant's name to a finished run."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from occfast.arguments import one_of
from occfast.blt.config import VARIANTS
from occfast.blt.model import BLT
from occfast.data import Scenes, Source
from occfast.study import runs
from occfast.study.devices import choose_device, joined
from occfast.study.recipe import Recipe
from occfast.study.saved import Saved
from occfast.study.training import Training, train


def build_model(variant: str, scenes: Scenes, recipe: Recipe, **architecture: Any) -> BLT:
    """A variant that fits the scenes, with the weights that the recipe's `seed` and `init` draw, on the CPU."""
    one_of("variant", variant, VARIANTS)
    channels, *size = scenes.image_shape
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(recipe.seed)
        fitting = {"in_channels": channels, "num_classes": len(scenes.classes), "image_size": size}
        return BLT.variant(variant, **fitting, init=recipe.init, **architecture)


def notes_on(variant: str, source: Source, command: str | None) -> dict[str, Any]:
    return {"command": command, "variant": variant, "folder": source.folder, "options": dict(source.options)}


def train_variant(
    variant: str,
    source: Source,
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    architecture: Mapping[str, Any] | None = None,
    start_from: str | os.PathLike[str] | None = None,
    device: str | None = None,
    command: str | None = None,
    **options: Any,
) -> Training:
    """What `occfast train` does: build a variant and `train` it, with the other processes if under `torchrun`.

    Args:
        architecture: Further arguments of `BLT`.
        start_from: Take the weights of a saved model with the same layers, or of an unfinished run's last checkpoint.
            The read-out is drawn anew if it is for other classes or another image size.
        command: What to keep in the record.
        options: Further arguments of `train`.
    """
    place, scenes = choose_device(device), source.open(train=True, fresh=recipe.fresh)
    model, notes = build_model(variant, scenes, recipe, **architecture or {}), notes_on(variant, source, command)
    start = {"start_from": start_from and os.fspath(start_from)}
    runs.check_unclaimed(runs.Run(out).folder / runs.RECORD, {"notes": start})
    if start_from:
        notes |= start | {"earlier_run": _take_weights(model, scenes, start_from)}
    with joined(place):
        return train(model.to(place), scenes, recipe, out, notes=notes, **options)


def _take_weights(model: BLT, scenes: Scenes, name: str | os.PathLike[str]) -> dict[str, Any] | None:
    """Copy the weights, and describe the run that made them, with the `images` shown if its checkpoint tells."""
    run: runs.Run | None
    if checkpoint := (run := runs.Run(name)).read_checkpoint():
        weights = {key.removeprefix("model."): t for key, t in checkpoint.state.items() if key.startswith("model.")}
    else:
        saved = Saved.open(name, "cpu")
        weights, run = saved.model.state_dict(), saved.run
    own, record = model.state_dict(), run.record if run else None
    readout = {key: tensor for key, tensor in own.items() if key.startswith("readout.")}
    other_classes = record and tuple(record["data"]["classes"]) != scenes.classes
    if other_classes or weights["readout.weight"].shape != own["readout.weight"].shape:
        weights |= readout
    ours, theirs = ({(key, tensor.shape) for key, tensor in state.items()} for state in (own, weights))
    if misfits := sorted(key for key, _ in ours ^ theirs):
        raise ValueError(f"{name} has another architecture or number of input channels: {misfits[0]} does not fit")
    model.load_state_dict(weights)
    return record and {
        "recipe": record["recipe"],
        "images": checkpoint.metrics[-1].images if checkpoint else None,
        "notes": record["notes"],
    }
