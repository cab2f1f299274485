import json
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from occfast import RobustRecall
from occfast.cli import app
from occfast.data import occlude, read_images
from tests.recall.pictures import pictures, rms

NAMES = ["007", "Zoë $x$", "ann", "bo", "cy", "di"]


def write(folder, images, labels=None, suffix=".png"):
    for index, image in enumerate(images):
        path = folder / ("" if labels is None else NAMES[labels[index]]) / f"{index}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def folders(tmp_path):
    clean, labels = pictures(each=1, seed=1)
    write(tmp_path / "clean", *pictures())
    write(tmp_path / "occluded", occlude(clean, 0.3).images, labels, ".bmp")
    return tmp_path / "clean", tmp_path / "occluded"


def test_with_no_arguments_it_restores_digits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("recall")
    assert result.exit_code == 0, result.output
    findings = json.loads((tmp_path / "occfast-recall/results.json").read_text())["images"]
    recalled, plain = (
        np.mean([one[key] == one["name"][0] for one in findings]) for key in ("label", "label_without_recall")
    )
    assert recalled > plain + 0.15
    assert f"Named rightly: {recalled:.1%} of 300, against {plain:.1%} without recall" in result.output


def test_a_folder_is_restored_and_named(folders, tmp_path):
    out = tmp_path / "new" / "out"
    result = run("recall", *folders, "--out", out)
    assert result.exit_code == 0, result.output
    assert "Named rightly: 100.0% of 6" in result.output
    findings = json.loads((out / "results.json").read_text())["images"]
    assert {one["file"]: one["label"] for one in findings} == {f"{name}/{i}.png": name for i, name in enumerate(NAMES)}
    clean = pictures(each=1, seed=1)[0]
    for name, image, mask in zip(NAMES, clean, occlude(clean, 0.3).mask, strict=True):
        (restored,), (certainty,) = (read_images(out / kind / name).pixels for kind in ("restored", "certainty"))
        assert rms(restored, image) < 5
        assert certainty[mask].mean() < 10 < 230 < certainty[~mask].mean()
    with Image.open(out / "sheet.png") as sheet:
        assert np.ptp(sheet) == 255


def test_colour_images_without_names_follow_the_options(tmp_path):
    training, images = pictures((16, 13, 3))[0], occlude(pictures((16, 13, 3), each=12)[0], 0.1).images
    write(tmp_path / "clean", training)
    write(tmp_path / "occluded", images)
    options = "--method", "paper", "--components", 7, "--iterations", 3
    result = run("recall", tmp_path / "clean", tmp_path / "occluded", "--out", tmp_path, *options)
    assert result.exit_code == 0, result.output
    expected = RobustRecall(7, n_iter=3, method="paper").fit(training).transform(images)
    np.testing.assert_array_equal(read_images(tmp_path / "restored").pixels, np.rint(expected.clip(0, 255)))
    assert read_images(tmp_path / "certainty").pixels.shape == (72, 16, 13)
    assert "Named" not in result.output


def test_files_that_differ_only_in_suffix_both_survive(folders, tmp_path):
    write(folders[1] / "007", pictures()[0][:1])
    assert run("recall", *folders, "--out", tmp_path / "out").exit_code == 0
    assert read_images(tmp_path / "out/restored/007").names == ("0.bmp.png", "0.png.png")


def test_a_loose_clean_image_is_named_in_a_warning(folders, tmp_path):
    write(folders[0], pictures()[0][:1])
    result = run("recall", *folders, "--out", tmp_path / "out")
    assert result.exit_code == 0
    assert "Warning: no image will be named, because the clean image 0.png" in result.output


def test_another_size_is_refused_unless_a_size_is_given(folders, tmp_path):
    write(tmp_path / "large", pictures((32, 26), each=1)[0])
    arguments = "recall", folders[0], tmp_path / "large", "--out", tmp_path / "out"
    assert "0.png has the height and width (32, 26), but the clean images have (16, 13)" in run(*arguments).output
    assert run(*arguments, "--size", 10, 8).exit_code == 0
    assert read_images(tmp_path / "out/restored").pixels.shape == (6, 10, 8)


@pytest.mark.parametrize("route", ["the same", "inside", "above", "linked folder", "linked file"])
def test_the_input_is_never_changed(folders, tmp_path, route):
    clean, occluded, out = *folders, tmp_path / "out"
    assert run("recall", clean, occluded, "--out", out).exit_code == 0
    if route == "the same":
        out = occluded
    elif route == "inside":
        out = clean / "007" / ".." / "results"
    elif route == "above":
        occluded = out / "restored"
    elif route == "linked folder":
        shutil.rmtree(out / "certainty")
        (out / "certainty").symlink_to(clean)
    else:
        (occluded / "link.png").symlink_to(out / "restored/007/0.png")
    before = contents(tmp_path)
    result = run("recall", clean, occluded, "--out", out)
    assert (result.exit_code, contents(tmp_path)) == (1, before)
    assert "which is input" in result.output


@pytest.mark.parametrize("which", [0, 1])
def test_an_unreadable_file_is_named_before_anything_is_written(folders, tmp_path, which):
    (folders[which] / "di" / "torn.png").write_bytes(b"\x89PNG")
    result = run("recall", *folders, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "cannot read the image" in result.output and "torn.png" in result.output
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--components", 61], "use 60 or fewer"),
        (["--method", "best"], "method must be"),
        (["--size", 600, 600], "up to 262,144 pixels"),
    ],
)
def test_a_bad_option_is_one_line(folders, tmp_path, options, message):
    result = run("recall", *folders, "--out", tmp_path / "out", *options)
    assert result.exit_code == 1
    assert message in result.output and result.output.count("\n") == 1


def test_one_folder_is_not_enough(folders):
    assert "give the folder of occluded images too" in run("recall", folders[0]).output


def test_the_figures_show_each_method(folders, tmp_path):
    result = run("recall-figures", folders[0], "--out", tmp_path / "out", "--size", 16, 13, "--unseen")
    assert result.exit_code == 0, result.output
    assert read_images(tmp_path / "out", 8).names == ("figure-3.png", "figure-4.png", "figure-5.png")
    numbers = json.loads((tmp_path / "out/figures.json").read_text())
    at_10, at_40 = map(numbers["percentages"].index, (10, 40))
    errors = {name: curve[at_10] for name, curve in numbers["errors"]["pixels"]["9"].items()}
    assert errors["Simple memory"] > errors["One iteration"] > errors["Paper's method"]
    rates = {name: curve[at_40] for name, curve in numbers["recognition"]["rectangle"].items()}
    assert rates["Spatial method"] > 0.9 > max(rates["Paper's method"], rates["Logit on pixels"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--images", 2], "gives 6 and 12"),
        (["--images", 10, "--unseen"], "no unseen images"),
        (["--fill", "x"], "fill"),
    ],
)
def test_the_figures_refuse_what_they_cannot_draw(folders, tmp_path, options, message):
    result = run("recall-figures", folders[0], "--out", tmp_path / "out", *options)
    assert result.exit_code == 1
    assert message in result.output
    assert not (tmp_path / "out").exists()


def test_the_figures_stay_out_of_the_faces(folders):
    assert "which is input" in run("recall-figures", folders[0], "--out", folders[0]).output
