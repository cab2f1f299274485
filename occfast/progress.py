"""The progress bar of every long job."""

import contextlib
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn


@contextlib.contextmanager
def progress_bar(title: str, total: int | None, shown: bool = True, done: int = 0) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error, and give `advance(amount, note="")`, whose note stands after the bar."""
    if not shown:
        yield lambda amount, note="": None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=30),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda amount, note="": bar.update(task, advance=amount, note=note)
