"""`occfast predict`."""

from pathlib import Path
from typing import Annotated

import typer

from occfast.cli.models import CsvFile, Model
from occfast.cli.training import Device


def predict(
    model: Model,
    images: Annotated[list[Path], typer.Argument(help="Files and folders. Stereo pairs are named left and right.")],
    out: CsvFile = None,
    device: Device = None,
) -> None:
    """Label images, with the confidence at each step."""
    from occfast.study import Saved

    table = Saved.open(model, device).predict(images)
    if out:
        table.to_csv(out)
    typer.echo(table)
