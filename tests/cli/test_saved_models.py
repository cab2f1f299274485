import csv
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from occfast import BLT
from occfast.data import ImageFolder, to_float
from tests.cli.running import run

LIGHT = r"light $\x$"


@pytest.fixture
def trained(photos):
    run("train photos --channels 4 --channels 4 --steps 2 --epochs 60 --device cpu --out run")


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))


def test_evaluate_scores_the_test_split(trained):
    assert "On 16 test scenes" in run("evaluate run photos --out scores.csv")
    assert [(row["step"], row["error"]) for row in read("scores.csv")] == [(1, 0), (2, 0)]


def test_evaluate_matches_classes_by_name_and_resizes(trained):
    folder = Path(shutil.copytree(f"photos/test/{LIGHT}", f"some/{LIGHT}"))
    for path in folder.iterdir():
        Image.open(path).resize((30, 20)).save(path)
    run("evaluate run some --train --out scores.csv")
    assert read("scores.csv")[-1]["error"] == 0
    folder.rename("some/grey")
    assert "not trained on the class 'grey'" in run("evaluate run some --train", status=1)


def test_predict_pairs_the_files_and_gives_each_steps_confidence(trained):
    assert LIGHT in run("predict run photos/test --device cpu --out labels.csv")
    rows, scenes = read("labels.csv"), ImageFolder("photos", train=False)
    assert [(row["file"], row["right_file"]) for row in rows] == scenes.files
    assert [row["label"] for row in rows] == ["'=dark"] * 8 + [LIGHT] * 8
    expected = BLT.load("run/model.safetensors")(to_float(scenes.batch(slice(None)).images)).softmax(-1).amax(-1)
    torch.testing.assert_close(torch.tensor([[row["confidence_1"], row["confidence_2"]] for row in rows]), expected)


def test_predict_finds_the_eyes_in_any_order_and_in_folders(trained):
    for eye in ("left", "right"):
        Path(eye).mkdir()
        shutil.copy(f"photos/test/=dark/0_{eye}.png", f"{eye}/a.png")
    assert "left/a.png  right/a.png  =dark" in run("predict run right/a.png left")
    assert "left/a.png is unpaired" in run("predict run photos/test left/a.png", status=1)


def test_a_bare_model_file_numbers_its_classes(photos):
    BLT.variant("B", in_channels=1, num_classes=1).save("bare.safetensors")
    run("predict bare.safetensors photos/test/=dark/0_left.png --out labels.csv")
    assert read("labels.csv") == [
        {"file": "photos/test/=dark/0_left.png", "label": "0", "guess_1": "0", "confidence_1": 1}
    ]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict nothing photos", "nothing is no file"),
        ("evaluate photos photos", "photos holds no model.safetensors"),
        ("predict bare.safetensors lost.png", "lost.png does not exist"),
        ("predict bare.safetensors bare.safetensors", "cannot read the image"),
        ("predict bare.safetensors photos --out a.png", "--out must end in .csv"),
    ],
)
def test_bad_input_is_named(photos, command, message):
    BLT.variant("B", in_channels=1).save("bare.safetensors")
    assert run(command, status=1).startswith(f"Error: {message}")


def test_analyse_writes_what_applies(trained):
    run("analyse run photos --out recurrent")
    names = ["steps", "softmax", "early_exit", "lesions", "weights"]
    expected = {"corrections.png", *(f"{name}.{suffix}" for name in names for suffix in ("csv", "png"))}
    assert {path.name for path in Path("recurrent").iterdir()} == expected
    BLT.variant("B", channels=(2,)).save("bare.safetensors")
    assert "Wrote steps, softmax, occlusion," in run("analyse bare.safetensors --scenes-per-digit 1 --out plain")
