"""`occfast train`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from occfast.cli.scenes import with_source
from occfast.cli.training import Device, typed_command, with_recipe


@with_source
@with_recipe
def train(
    source: Any,
    recipe: Any,
    out: Annotated[Path, typer.Option(help="The run's folder.")],
    variant: Annotated[str, typer.Option(help="B, B-F, B-K, BT, BL or BLT.")] = "BLT",
    channels: Annotated[list[int] | None, typer.Option(help="A layer's width. Repeat it for each layer.")] = None,
    kernel_size: Annotated[int | None, typer.Option(help="An odd size, instead of the variant's.")] = None,
    steps: Annotated[int | None, typer.Option(help="A number of steps, instead of the variant's.")] = None,
    readout: Annotated[str | None, typer.Option(help="flatten or mean.  [default: flatten]")] = None,
    start_from: Annotated[
        str | None, typer.Option(help="Begin with the weights of a run, a model's file or a pretrained model.")
    ] = None,
    checkpoint_every: Annotated[float, typer.Option(help="Seconds between checkpoints.")] = 30,
    device: Device = None,
) -> None:
    """Train a network. After an interruption, the same command goes on."""
    from occfast.study.building import train_variant

    changes = {"channels": channels, "kernel_size": kernel_size, "steps": steps, "readout": readout}
    training = train_variant(
        variant,
        source,
        recipe,
        out,
        architecture={name: value for name, value in changes.items() if value is not None},
        start_from=start_from,
        device=device,
        command=typed_command(),
        checkpoint_every=checkpoint_every,
    )
    if os.environ.get("RANK", "0") == "0":
        typer.echo(f"{training}\nThe run is in {out}")
