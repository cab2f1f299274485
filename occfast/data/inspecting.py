"""A first look at a data set: its counts, its occlusion, and a sheet of its scenes."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from occfast.arguments import whole_number
from occfast.data.scenes import Scenes, split_eyes, split_name
from occfast.storage import atomic_path

_BINS, _BAR_WIDTH = 20, 40
_EYE_WIDTH, _GAP, _CAPTION_HEIGHT, _SHEET_WIDTH = 96, 8, 30, 1280  # Pixels.


@dataclass(frozen=True)
class Summary:
    """What a set holds; `print` shows it. `counts` has the number of scenes of each class.

    `histogram[k]` counts the scenes whose occlusion is nearest to 5k%. It is None if the set does not know.
    """

    train: bool
    stereo: bool
    image_shape: tuple[int, int, int]
    counts: dict[str, int]
    histogram: tuple[int, ...] | None

    def __str__(self) -> str:
        lines = [
            f"{sum(self.counts.values()):,} {'stereo' if self.stereo else 'mono'} scenes in the "
            f"{split_name(self.train)} split, of shape {self.image_shape}, in {len(self.counts)} classes",
            *_table("Class", self.counts),
        ]
        if self.histogram:
            lines += _table("Occlusion", {f"{k / _BINS:4.0%}": count for k, count in enumerate(self.histogram)})
        return "\n".join(lines)


def summarise(scenes: Scenes) -> Summary:
    """Count a set's scenes by class and by occlusion."""
    counts, histogram = np.zeros(len(scenes.classes), int), np.zeros(_BINS + 1, int)
    for span in scenes.spans():
        counts += np.bincount(scenes.batch(span).labels.numpy(), minlength=len(counts))
        if details := scenes.details(span):
            histogram += np.bincount(np.rint(details.occlusion.numpy() * _BINS).astype(int), minlength=len(histogram))
    by_class = dict(zip(scenes.classes, counts.tolist(), strict=True))
    by_occlusion = tuple(histogram.tolist()) if histogram.any() else None
    return Summary(scenes.train, scenes.stereo, scenes.image_shape, by_class, by_occlusion)


def save_preview(scenes: Scenes, path: str | os.PathLike[str], count: int = 24) -> None:
    """Draw `count` scenes from all over a set, the left eye beside the right, each over its class and occlusion."""
    import matplotlib  # For its font: Pillow's own has no accents.

    if Path(path).suffix.lower() not in Image.registered_extensions():
        raise ValueError(f"{path} must end in a picture's suffix, such as .png")
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSans.ttf", 11)
    count = min(whole_number("count", count, 1, 1000), len(scenes))
    indices = np.sort(np.random.default_rng(0).choice(len(scenes), count, replace=False))
    (images, labels), details = scenes.batch(indices), scenes.details(indices)
    height = max(1, round(_EYE_WIDTH * scenes.image_shape[1] / scenes.image_shape[2]))
    cell_width, cell_height = (1 + scenes.stereo) * (_EYE_WIDTH + 1) + _GAP, height + _CAPTION_HEIGHT + _GAP
    columns = min(count, _SHEET_WIDTH // cell_width)
    sheet = Image.new("RGB", (columns * cell_width + _GAP, math.ceil(count / columns) * cell_height + _GAP), "white")
    for place, eyes in enumerate(split_eyes(images, scenes.stereo)):
        cell = Image.new("RGB", (cell_width - _GAP, cell_height - _GAP), "white")
        for eye, pixels in enumerate(eyes):
            enlarged = Image.fromarray(pixels).resize((_EYE_WIDTH, height), Image.Resampling.BOX)
            cell.paste(enlarged, (eye * (_EYE_WIDTH + 1), 0))
        caption = scenes.classes[labels[place]] + (f"\n{details.occlusion[place]:.0%} hidden" if details else "")
        ImageDraw.Draw(cell).text((0, height + 2), caption, "black", font, spacing=2)
        sheet.paste(cell, (place % columns * cell_width + _GAP, place // columns * cell_height + _GAP))
    with atomic_path(path) as temporary:
        sheet.save(temporary)


def _table(title: str, counts: dict[str, int]) -> list[str]:
    width, most = max(map(len, [title, *counts])), max(1, *counts.values())
    rows = (f"{name:{width}} {count:>10,} {'#' * round(_BAR_WIDTH * count / most)}" for name, count in counts.items())
    return ["", f"{title:{width}} {'Scenes':>10}", *map(str.rstrip, rows)]
