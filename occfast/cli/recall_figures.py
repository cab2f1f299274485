"""`occfast recall-figures`."""

from pathlib import Path
from typing import Annotated

import typer


def recall_figures(
    faces: Annotated[Path, typer.Argument(help="Clean faces, one sub-folder a person.")],
    out: Annotated[Path, typer.Option(help="The folder for the figures.")] = Path("occfast-recall"),
    size: Annotated[tuple[int, int], typer.Option(metavar="HEIGHT WIDTH", help="Resize the faces to this.")] = (25, 18),
    people: Annotated[int, typer.Option(help="The most people to take.")] = 31,
    images: Annotated[int, typer.Option(help="How many of each person's images to learn.")] = 4,
    unseen: Annotated[bool, typer.Option("--unseen", help="Occlude their other images, not the learnt ones.")] = False,
    fill: Annotated[str, typer.Option(help="The occluder: black, white, grey or noise.")] = "black",
    seed: Annotated[int, typer.Option(min=0, help="Chooses the occluders.")] = 0,
) -> None:
    """Redraw figures 3 to 5 of Kurita et al. from your faces."""
    from occfast.study.recall_figures import Experiment, redraw_figures

    for file in redraw_figures(faces, out, Experiment(size, people, images, unseen, fill, seed)):
        typer.echo(f"Wrote {file}")
