"""Tables as CSV, Markdown and plain text, in which a class's or a file's name can never act as anything but text."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from occfast.storage import write_text

Cell = str | int | float | None

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", "'")


@dataclass(frozen=True)
class Table:
    """Named `columns`, and `rows` of cells. `print` shows it."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def column(self, name: str) -> list[Cell]:
        """The cells under a heading."""
        place = list(self.columns).index(name)
        return [row[place] for row in self.rows]

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write UTF-8 with all text in quotes. Text that a spreadsheet would run gets an apostrophe in front."""
        text = io.StringIO()
        writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        writer.writerows([_inert(cell) for cell in row] for row in (self.columns, *self.rows))
        write_text(path, text.getvalue())

    def __str__(self) -> str:
        lines = [[_shown(cell) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        textual = [any(isinstance(row[place], str) for row in self.rows) for place in range(len(widths))]
        aligns = [str.ljust if left else str.rjust for left in textual]
        return "\n".join(
            "  ".join(align(cell, width) for align, cell, width in zip(aligns, line, widths, strict=True)).rstrip()
            for line in lines
        )

    def markdown(self) -> str:
        """A Markdown table, with its text escaped."""
        head, *body = ([_escaped(_shown(cell)) for cell in row] for row in (self.columns, *self.rows))
        return "\n".join([_markdown_row(head), "|---" * len(head) + "|", *map(_markdown_row, body)])


def _inert(cell: Cell) -> Cell:
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if risky else cell


def _shown(cell: Cell) -> str:
    """A terminal would obey control characters, so they are spelt out."""
    text = "" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _escaped(text: str) -> str:
    return "".join(f"\\{letter}" if letter in "\\`*_[]<>|&~$" else letter for letter in text)


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
