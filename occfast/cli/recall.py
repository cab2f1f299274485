"""`occfast recall`."""

from pathlib import Path
from typing import Annotated, Any

import typer


def recall(
    clean: Annotated[
        Path | None, typer.Argument(help="Images to learn. With one sub-folder a person, the others are named too.")
    ] = None,
    occluded: Annotated[Path | None, typer.Argument(help="Images to restore.")] = None,
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("occfast-recall"),
    size: Annotated[
        tuple[int, int] | None, typer.Option(metavar="HEIGHT WIDTH", help="Resize all images to this.")
    ] = None,
    colour: Annotated[bool | None, typer.Option("--colour/--grey", help="By default, as the clean images are.")] = None,
    method: Annotated[str, typer.Option(help="spatial, or paper for the published iteration.")] = "spatial",
    components: Annotated[int | None, typer.Option(min=1, help="The memory's hidden units.  [default: 40]")] = None,
    iterations: Annotated[int | None, typer.Option(min=0, help="[default: 8, or 50 for paper]")] = None,
) -> None:
    """Restore occluded images from a memory of clean ones. With no folders, show it on digits."""
    if clean and not occluded:
        raise ValueError("give the folder of occluded images too, after the folder of clean ones")
    if not clean and (size or colour):
        raise ValueError("--size and --colour need folders of images")
    from occfast.study.recall_folders import restore_digits, restore_folder

    settings: dict[str, Any] = {"method": method, "n_components": components, "n_iter": iterations}
    if clean and occluded:
        typer.echo(restore_folder(clean, occluded, out, size, colour, **settings))
    else:
        typer.echo(restore_digits(out, **settings))
