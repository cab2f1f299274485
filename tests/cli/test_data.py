import numpy as np
import pytest
from PIL import Image

from occfast.data import OSMNIST, SHIPPED_DIGITS, read_digits
from tests.cli import running
from tests.data.idx import write_digits
from tests.data.server import serving
from tests.data.ycb.test_dataset import VERSION_1

pytestmark = pytest.mark.usefixtures("here")


def run(line, *more, status=0):
    return running.run(f"data {line}", *more, status=status)


def test_the_shipped_digits_are_the_default():
    assert run("inspect --test --mono").startswith("20,000 mono scenes in the test split")


def test_every_option_reaches_an_exported_set():
    run("export --out a.npz --test --scene-seed 3 --scenes-per-digit 1 --occluders 3 --occlusion 0.5 0.9 --disparity 2")
    options = {"seed": 3, "scenes_per_digit": 1, "occluders": 3, "occlusion": (0.5, 0.9), "disparity": 2}
    expected = OSMNIST(SHIPPED_DIGITS, train=False, **options).batch(slice(None)).images
    with np.load("a.npz") as stored:
        np.testing.assert_array_equal(stored["images"], expected.numpy())


def test_generated_digits_inspect_as_their_source_does(tmp_path):
    digits = read_digits(train=False)
    for train in (True, False):
        write_digits(tmp_path / "digits", digits.images[:20], digits.labels[:20], train)
    run("generate os-mnist digits --out scenes --scenes-per-digit 2 --seed 5")
    for split in ("--train", "--test"):
        assert run(f"inspect scenes {split}") == run(f"inspect digits {split} --scenes-per-digit 2 --scene-seed 5")
    assert "of shape (2, 8, 16)" in run("inspect scenes --size 8 16")


def test_meshes_are_rendered_and_previewed(tmp_path):
    from tests.data.ycb.shapes import write_toys

    write_toys(tmp_path / "meshes")
    run("generate os-ycb meshes --out scenes --scenes-per-object 5 --level 30 --level 50 --workers 1")
    assert run("inspect scenes --level 50 --colour").startswith("6 stereo scenes in the train split, of shape (6,")
    run("preview scenes --colour --count 2 --out sheet.jpg")
    with Image.open("sheet.jpg") as sheet:
        assert (sheet.format, sheet.width) == ("JPEG", 412)


def test_a_download_reports_what_is_absent_in_one_line(tmp_path, monkeypatch):
    with serving(monkeypatch) as server:
        del server.files["/ycb/027_skillet_google_16k.tgz"]
        output = run("download ycb --out meshes")
    assert f"\nWarning: {server.address}/ycb/ does not have 027_skillet_google_16k.tgz\n" in output
    assert len(list((tmp_path / "meshes").iterdir())) == 78
    assert "holds meshes: render them first" in run("inspect meshes", status=1)


def test_an_option_of_another_kind_of_set_is_refused():
    assert "opens as an OSYCB, which takes no seed" in run("inspect --scene-seed 1", VERSION_1, status=1)
