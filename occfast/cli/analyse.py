"""`occfast analyse`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from occfast.cli.models import Model
from occfast.cli.scenes import Split, with_source
from occfast.cli.training import Device


@with_source
def analyse(
    model: Model,
    source: Any,
    out: Annotated[Path, typer.Option(help="The folder for the tables and figures.")] = Path("occfast-analysis"),
    train: Split = False,
    device: Device = None,
) -> None:
    """Show what recurrence does in a saved model."""
    from occfast import study

    saved = study.Saved.open(model, device)
    tables = study.analyse(saved, saved.scenes(source, train), out)
    typer.echo(f"Wrote {', '.join(tables)}, each as CSV and PNG, in {out}")
