"""`occfast demo`."""

from pathlib import Path
from typing import Annotated

import typer

from occfast.cli.training import Device


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results and pictures.")] = Path("occfast-demo"),
    images: Annotated[int, typer.Option(help="How many scenes each model trains on.")] = 51_200,
    seed: Annotated[int, typer.Option(help="Chooses the weights and the training scenes.")] = 0,
    device: Device = None,
) -> None:
    """Watch B and BLT learn to read occluded digits."""
    from occfast.study.demo import run_demo
    from occfast.study.recipe import Recipe

    typer.echo(run_demo(out, Recipe(images, seed=seed), device))
