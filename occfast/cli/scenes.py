"""The arguments that choose a data set, for every command that takes one."""

from pathlib import Path
from typing import Annotated, Any

import typer

from occfast.cli.sharing import shared

Folder = Annotated[
    Path | None, typer.Argument(help="MNIST's files, a rendered OS-YCB set, or images. By default the shipped digits.")
]
Stereo = Annotated[bool | None, typer.Option("--stereo/--mono", help="Both eyes, or the left one.")]
Seed = Annotated[int | None, typer.Option(help="OS-MNIST: chooses the scenes.  [default: 0]")]
ScenesPerDigit = Annotated[int | None, typer.Option(help="OS-MNIST: scenes for each digit.  [default: 10]")]
Occluders = Annotated[int | None, typer.Option(help="OS-MNIST: digits in front of the target.  [default: 2]")]
Occlusion = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LEAST MOST", help="OS-MNIST: the hidden share of the target.  [default: 0.2 0.8]"),
]
Disparity = Annotated[int | None, typer.Option(help="OS-MNIST: pixels between depth planes.  [default: 1]")]
Levels = Annotated[
    list[int] | None, typer.Option("--level", help="OS-YCB: a percentage of occlusion. Repeat it for several.")
]


Split = Annotated[bool, typer.Option("--train/--test", help="Which split.")]


def _source(
    folder: Folder = None,
    stereo: Stereo = None,
    scene_seed: Seed = None,
    scenes_per_digit: ScenesPerDigit = None,
    occluders: Occluders = None,
    occlusion: Occlusion = None,
    disparity: Disparity = None,
    levels: Levels = None,
    colour: Annotated[bool | None, typer.Option("--colour/--grey", help="OS-YCB and images: RGB, or grey.")] = None,
    size: Annotated[
        tuple[int, int] | None, typer.Option(metavar="HEIGHT WIDTH", help="Images: resize all to this.")
    ] = None,
) -> Any:
    given = {name.removeprefix("scene_"): value for name, value in locals().items() if value is not None}
    from occfast.data import SHIPPED_DIGITS, Source

    return Source(given.pop("folder", SHIPPED_DIGITS), given)


with_source = shared("source", _source)


@with_source
def _open(source: Any, train: Split = True) -> Any:
    return source.open(train)


with_scenes = shared("scenes", _open)
