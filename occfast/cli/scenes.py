"""The arguments that choose a data set, for every command that takes one."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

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


def _open(
    folder: Folder = None,
    train: Annotated[bool, typer.Option("--train/--test", help="Which split.")] = True,
    stereo: Stereo = None,
    seed: Seed = None,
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
    options = dict(locals())
    from occfast.data import SHIPPED_DIGITS, open_scenes

    return open_scenes(options.pop("folder") or SHIPPED_DIGITS, **options)


def with_scenes(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter by the arguments above, and pass it the set that they open."""
    shared = inspect.signature(_open).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(_open(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
