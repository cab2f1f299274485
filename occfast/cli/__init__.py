"""The `occfast` command.

Each module holds one command, which only calls the library. It imports the library inside its function, so that
`--help` waits for nothing. A warning, or an error that input can cause, reaches the user as one line.
"""

import gc
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from occfast.cli import analyse, compare, data, demo, evaluate, predict, recall, recall_figures, train


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
                return super().invoke(ctx)
        except (ValueError, OSError, ImportError, FloatingPointError) as error:
            if ctx.params["traceback"] or isinstance(error, BrokenPipeError):
                raise
            typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
            raise typer.Exit(1) from error


app = typer.Typer(
    cls=_Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"occfast {version('occfast')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
    traceback: Annotated[bool, typer.Option("--traceback", help="Show where an error was raised.")] = False,
) -> None:
    """Fast networks that recognise occluded objects."""


# The commands, in the order of the help page.
app.command()(demo.demo)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(predict.predict)
app.command()(compare.compare)
app.command()(analyse.analyse)
app.add_typer(data.app, name="data")
app.command()(recall.recall)
app.command()(recall_figures.recall_figures)


def main() -> None:
    """Run as a program. Left alone, the cycle collector spends a second on the libraries' objects and frees none."""
    gc.set_threshold(100_000)
    try:
        app(prog_name="occfast")
    finally:
        gc.freeze()
