import csv
import functools
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from occfast.data import OSYCB, ImageFolder, export_npz, export_png
from tests.data.ycb.test_dataset import VERSION_1

EXPORTED = Path(__file__).parent / "export_version_1"


@pytest.fixture(params=[(True, True), (False, False)], ids=["stereo colour", "mono grey"])
def scenes(request):
    scenes = OSYCB(VERSION_1, stereo=request.param[0], colour=request.param[1])
    scenes.spans = functools.partial(scenes.spans, 5)
    return scenes


def columns(scenes, indices=slice(None)):
    return scenes.batch(indices)._asdict() | scenes.details(indices)._asdict()


def test_numpy_reads_an_npz_file(scenes, tmp_path):
    export_npz(scenes, tmp_path / "new/set.npz", progress=False)
    with np.load(tmp_path / "new/set.npz") as stored:
        assert (tuple(stored["classes"]), stored["stereo"], stored["format_version"]) == (
            scenes.classes,
            scenes.stereo,
            1,
        )
        for name, values in columns(scenes).items():
            np.testing.assert_array_equal(stored[name], values.numpy(), strict=True)


def test_png_folders_read_back_as_the_same_set(scenes, tmp_path):
    export_png(scenes, tmp_path, progress=False)
    read = ImageFolder(tmp_path)
    assert (read.classes, read.stereo, len(read)) == (scenes.classes, scenes.stereo, 12)
    order = [int(Path(files[0]).stem) for files in read.files]
    torch.testing.assert_close(columns(read), columns(scenes, order), rtol=0, atol=0)


def test_a_version_1_export_opens():
    scenes = ImageFolder(EXPORTED)
    assert scenes.classes == ("cat", "Zoë")
    assert {name: values.flatten().tolist() for name, values in columns(scenes).items()} == {
        "images": [*range(8, 16), *range(8)],
        "labels": [0, 1],
        "occlusion": [0.5, 0.25],
        "occluders": [1, 0],
    }


def test_an_export_whose_images_were_moved_is_not_misdescribed(tmp_path):
    root = shutil.copytree(EXPORTED, tmp_path / "set")
    for eye in ("left", "right"):
        (root / f"train/{eye}/label_1/0.png").rename(root / f"train/{eye}/label_0/0.png")
    with pytest.raises(ValueError, match="describe other images"):
        ImageFolder(root)


@pytest.mark.parametrize("export", [export_npz, export_png])
def test_nothing_is_overwritten_or_left_half_written(export, tmp_path):
    scenes = OSYCB(VERSION_1)
    export(scenes, tmp_path / "first", progress=False)
    with pytest.raises(FileExistsError, match="exists already"):
        export(scenes, tmp_path / "first")

    def full_disk():
        yield slice(0, 5)
        raise OSError("No space left on device")

    scenes.spans = full_disk
    with pytest.raises(OSError, match="No space"):
        export(scenes, tmp_path / "second/set", progress=False)
    assert not any(path.is_file() for path in (tmp_path / "second").rglob("*"))


def test_the_table_may_pass_through_a_spreadsheet(tmp_path):
    scenes = OSYCB(VERSION_1, train=False)
    export_png(scenes, tmp_path, progress=False)
    path, expected = tmp_path / "test" / "scenes.csv", ImageFolder(tmp_path, False).details(slice(None))
    header, *rows = csv.reader(path.read_text().splitlines())
    words = [name.replace("_", " ").title() for name in header[::-1]]

    def saved(rows, **dialect):
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, **dialect).writerows([[*words, "my score"], *([*row[::-1], 7] for row in rows)])
        return ImageFolder(tmp_path, False).details(slice(None))

    assert all(map(torch.equal, saved(rows[::-1], quoting=csv.QUOTE_ALL), expected))
    with pytest.raises(ValueError, match="with commas between them"):
        saved(rows, delimiter=";")
    rows[0][2] = "nan"
    with pytest.raises(ValueError, match="share from 0 to 1"):
        saved(rows)
