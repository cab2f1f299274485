"""`occfast compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from occfast.cli.scenes import with_source
from occfast.cli.training import Device, typed_command, with_recipe


@with_source
@with_recipe
def compare(
    source: Any,
    recipe: Any,
    out: Annotated[Path, typer.Option(help="The folder for the runs and the report.")],
    variants: Annotated[
        list[str] | None, typer.Option("--variant", help="Repeat it for several.  [default: all six]")
    ] = None,
    repetitions: Annotated[int, typer.Option(help="Runs of each variant, from --seed on.")] = 5,
    part: Annotated[tuple[int, int], typer.Option(metavar="K N", help="Do the K-th of N shares of the runs.")] = (1, 1),
    published: Annotated[
        str | None, typer.Option(help="Show the paper's os-mnist or os-ycb figures.  [default: by the set]")
    ] = None,
    device: Device = None,
) -> None:
    """Run the paper's study: its table, tests and figure. Finished runs are skipped."""
    from occfast import study

    options: dict[str, Any] = {"repetitions": repetitions, "part": part, "published": published, "device": device}
    if variants:
        options["variants"] = variants
    typer.echo(study.compare(source, recipe, out, command=typed_command(), **options))
