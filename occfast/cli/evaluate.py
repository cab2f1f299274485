"""`occfast evaluate`."""

from typing import Any

import typer

from occfast.cli.models import CsvFile, Model
from occfast.cli.scenes import Split, with_source
from occfast.cli.training import Device


@with_source
def evaluate(model: Model, source: Any, train: Split = False, out: CsvFile = None, device: Device = None) -> None:
    """Score a saved model on a data set."""
    from occfast import study

    saved = study.Saved.open(model, device)
    scenes = saved.scenes(source, train)
    table = study.error_by_step(study.evaluate(saved.model, scenes))
    typer.echo(f"On {len(scenes):,} {'training' if train else 'test'} scenes:\n\n{table}")
    if out:
        table.to_csv(out)
