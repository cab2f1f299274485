"""The progress bar of every long job."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, shown: bool = True, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, and give `advance(amount, note="")`, whose note stands after the bar."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=30),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    console = Console(stderr=True, quiet=not shown)
    with Progress(*columns, console=console, disable=not shown, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda amount, note="": bar.update(task, advance=amount, note=note)
