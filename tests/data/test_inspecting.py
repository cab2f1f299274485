import numpy as np
import pytest
from PIL import Image

from occfast.data import OSMNIST, SHIPPED_DIGITS, save_preview, summarise


@pytest.fixture(scope="module")
def scenes():
    return OSMNIST(SHIPPED_DIGITS, train=False, scenes_per_digit=3, occlusion=(0.38, 0.47))


def test_a_summary_counts_classes_and_occlusion(scenes):
    summary = summarise(scenes)
    assert summary.counts == dict.fromkeys("0123456789", 600)
    assert np.flatnonzero(summary.histogram).tolist() == [8, 9]
    assert summary.histogram[8] == (scenes.details(slice(None)).occlusion <= 0.425).sum()
    assert sum(summary.histogram) == 6000
    assert str(summary).startswith("6,000 stereo scenes in the test split, of shape (2, 32, 32), in 10 classes")


def test_a_preview_needs_a_pictures_suffix(scenes, tmp_path):
    with pytest.raises(ValueError, match="sheet must end in"):
        save_preview(scenes, tmp_path / "sheet")


def test_a_preview_shows_the_left_eye_beside_the_right(scenes, tmp_path):
    save_preview(scenes, tmp_path / "sheet.png", count=1)
    sheet = np.asarray(Image.open(tmp_path / "sheet.png").convert("L"))
    shown = np.stack([sheet[8:104:3, 8:104:3], sheet[8:104:3, 105:201:3]])
    assert (scenes.batch(slice(None)).images.numpy() == shown).all((1, 2, 3)).any()
