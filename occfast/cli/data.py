"""`occfast data`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from occfast.cli import scenes as options
from occfast.cli.scenes import with_scenes

app = typer.Typer(help="Fetch, generate, inspect and export data sets.", no_args_is_help=True)
_generate = typer.Typer(help="Write a whole data set to a folder.", no_args_is_help=True)
app.add_typer(_generate, name="generate")

_NewFolder = Annotated[Path, typer.Option(help="The folder to fill.")]


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="mnist, fashion-mnist or ycb.")],
    out: _NewFolder,
    mirror: Annotated[str | None, typer.Option(help="An address to use instead of the official one.")] = None,
) -> None:
    """Fetch digits or meshes from their official address."""
    from occfast import data

    data.download(name, out, mirror=mirror)
    typer.echo(f"{name} is in {out}")


@_generate.command()
def os_mnist(
    digits: Annotated[Path, typer.Argument(help="The files of MNIST or Fashion-MNIST.")],
    out: _NewFolder,
    stereo: options.Stereo = None,
    seed: options.Seed = None,
    scenes_per_digit: options.ScenesPerDigit = None,
    occluders: options.Occluders = None,
    occlusion: options.Occlusion = None,
    disparity: options.Disparity = None,
) -> None:
    """Write both splits as PNG folders. occfast itself needs only the digits."""
    given = {name: value for name, value in locals().items() if value is not None}
    from occfast.data import generate_os_mnist

    generate_os_mnist(**given)
    typer.echo(f"Wrote {out}")


@_generate.command()
def os_ycb(
    meshes: Annotated[Path, typer.Argument(help="YCB's archives, or your own meshes.")],
    out: _NewFolder,
    scenes_per_object: Annotated[
        int | None, typer.Option(help="A fifth of them are for testing.  [default: 4000]")
    ] = None,
    levels: options.Levels = None,
    seed: Annotated[int | None, typer.Option(help="Chooses the scenes.  [default: 0]")] = None,
    scale: Annotated[float | None, typer.Option(help="Metres in one unit of the meshes.  [default: 1]")] = None,
    up: Annotated[str | None, typer.Option(help="The meshes' upward axis, z or y.  [default: z]")] = None,
    workers: Annotated[int | None, typer.Option(help="Rendering processes.  [default: one a core]")] = None,
) -> None:
    """Render occluded objects. After an interruption, the same command goes on."""
    given = {name: value for name, value in locals().items() if value is not None}
    from occfast.data import generate_os_ycb

    generate_os_ycb(**given)
    typer.echo(f"Wrote {out}")


@app.command()
@with_scenes
def inspect(scenes: Any) -> None:
    """Count a set's scenes by class and by occlusion."""
    from occfast.data import summarise

    typer.echo(summarise(scenes))


@app.command()
@with_scenes
def preview(
    scenes: Any,
    out: Annotated[Path, typer.Option(help="The picture to write.")] = Path("preview.png"),
    count: Annotated[int, typer.Option(help="How many scenes to draw.")] = 24,
) -> None:
    """Draw a sheet of a set's scenes."""
    from occfast.data import save_preview

    save_preview(scenes, out, count)
    typer.echo(f"Wrote {out}")


@app.command()
@with_scenes
def export(scenes: Any, out: Annotated[Path, typer.Option(help="A new .npz file, or a folder for PNG files.")]) -> None:
    """Write a split for other tools, as .npz or as PNG folders."""
    from occfast.data import export_npz, export_png

    (export_npz if out.suffix.lower() == ".npz" else export_png)(scenes, out)
    typer.echo(f"Wrote {len(scenes):,} scenes to {out}")
