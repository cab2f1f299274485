"""From a folder of data and a variant's name to a finished run."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from occfast.blt.config import VARIANTS, one_of
from occfast.blt.model import BLT
from occfast.data import Scenes, Source
from occfast.study.devices import choose_device, joined
from occfast.study.recipe import Recipe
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
    device: str | None = None,
    command: str | None = None,
    **options: Any,
) -> Training:
    """What `occfast train` does: build a variant and `train` it, with the other processes if under `torchrun`.

    `architecture` holds further arguments of `BLT`, the `command` is kept in the record, and `options` go to `train`.
    """
    place, scenes = choose_device(device), source.open(train=True, fresh=recipe.fresh)
    model = build_model(variant, scenes, recipe, **architecture or {}).to(place)
    with joined(place):
        return train(model, scenes, recipe, out, notes=notes_on(variant, source, command), **options)
