import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def photos(here):
    """Stereo pairs of two easy classes, with names that a spreadsheet or matplotlib would take for formulas."""
    random = np.random.default_rng(0)
    for split in ("train", "test"):
        for name, level in (("=dark", 0), (r"light $\x$", 155)):
            (folder := here / "photos" / split / name).mkdir(parents=True)
            for number in range(8):
                for eye in ("left", "right"):
                    pixels = level + random.integers(0, 100, (8, 12, 3), np.uint8)
                    Image.fromarray(pixels).save(folder / f"{number}_{eye}.png")
