"""Contact sheets: rows of images, one above the other."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

_COLUMNS = 12
_LONGEST_CAPTION = 12


def draw_sheet(rows: Mapping[str, np.ndarray], captions: Sequence[str]) -> Figure:
    """Draw named stacks of images, with values from 0 to 255, over a caption for each column. Long rows wrap."""
    height, width = next(iter(rows.values())).shape[1:3]
    columns, firsts = min(_COLUMNS, len(captions)), range(0, len(captions), _COLUMNS)
    row_inches = 0.9 * np.clip(height / width, 0.3, 2)
    figure = Figure((1.4 + 0.9 * columns, len(firsts) * (0.6 + row_inches * len(rows))), layout="constrained")
    for first, block in zip(firsts, figure.subplots(len(firsts), squeeze=False)[:, 0], strict=True):
        shown = slice(first, first + _COLUMNS)
        for row, images in enumerate(rows.values()):
            for column, image in enumerate(as_bytes(images[shown])):
                extent = (column - 0.47, column + 0.47, row + 0.47, row - 0.47)
                block.imshow(image, "gray", vmin=0, vmax=255, extent=extent, aspect=height / width)
        block.set(xlim=(-0.5, columns - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
        block.set_xticks(range(len(captions[shown])), map(_shorten, captions[shown]), fontsize=8, parse_math=False)
        block.set_yticks(range(len(rows)), list(rows))
        block.tick_params(length=0)
    return figure


def as_bytes(images: np.ndarray) -> np.ndarray:
    return np.rint(np.clip(images, 0, 255)).astype(np.uint8)


def _shorten(caption: str) -> str:
    """Keep the end of each line, and drop what a file name may hold but a font cannot draw."""
    lines = caption.encode(errors="replace").decode().split("\n")
    return "\n".join(line if len(line) <= _LONGEST_CAPTION else "…" + line[1 - _LONGEST_CAPTION :] for line in lines)
