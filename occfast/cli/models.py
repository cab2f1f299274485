"""The arguments of every command that takes a saved model."""

from pathlib import Path
from typing import Annotated

import typer


def _csv_file(path: Path | None) -> Path | None:
    if path and (path.suffix.lower() != ".csv" or not path.parent.is_dir()):
        raise ValueError(f"--out must end in .csv and lie in a folder that exists, got {path}")
    return path


Model = Annotated[str, typer.Argument(help="A run's folder, a model's file, os-mnist-stereo or os-mnist-mono.")]
CsvFile = Annotated[Path | None, typer.Option(help="Write the table to this CSV file too.", callback=_csv_file)]
