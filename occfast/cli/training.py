"""The arguments that say how to train and where, for every command that takes them."""

import shlex
import sys
from typing import Annotated, Any

import typer

from occfast.cli.sharing import shared

Device = Annotated[str | None, typer.Option(help="Such as cpu or cuda. By default a GPU, if there is one.")]


def typed_command() -> str:
    return shlex.join(["occfast", *sys.argv[1:]])


def _recipe(
    recipe: Annotated[str, typer.Option(help="fast or paper. The next options change it.")] = "fast",
    images: Annotated[int | None, typer.Option(help="How many scenes to train on.")] = None,
    epochs: Annotated[int | None, typer.Option(help="How often to go through the set.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="The scenes in one update, over all processes.")] = None,
    optimiser: Annotated[str | None, typer.Option(help="muon or adam.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The schedule's peak.")] = None,
    schedule: Annotated[str | None, typer.Option(help="linear or constant.")] = None,
    loss: Annotated[str | None, typer.Option(help="softmax or paper.")] = None,
    seed: Annotated[int, typer.Option(help="Chooses the weights and the order of the scenes.")] = 0,
) -> Any:
    changes = dict(locals())
    from occfast.study.recipe import Recipe

    return Recipe.named(changes.pop("recipe"), **changes)


with_recipe = shared("recipe", _recipe)
