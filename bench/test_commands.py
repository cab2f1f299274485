"""Each command from start to exit, beside a plain script for the same job (`bench/scripts.py`)."""

import itertools
import subprocess
import sys

import pytest
import torch
from PIL import Image

import occfast
from bench.peers import Plain
from bench.test_reading import digit_scenes
from bench.turns import seconds
from occfast import data

TABLE = "Commands, ms"
MODEL = "os-mnist-stereo"


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture
def versus(race, tmp_path):
    """Race a command and a script. `OUT` among their arguments stands for a new path each time."""
    paths = (tmp_path / f"out-{number}.npz" for number in itertools.count())

    def runner(module, arguments):
        return lambda: python("-m", module, *(next(paths) if one == "OUT" else one for one in arguments))

    return lambda work, ours, theirs: race(TABLE, work, runner("occfast", ours), runner("bench.scripts", theirs))


@pytest.fixture
def network(tmp_path):
    torch.save(Plain(occfast.BLT.pretrained(MODEL)), tmp_path / "plain.pt")
    return tmp_path / "plain.pt"


def pairs(folder, count):
    data.export_png(digit_scenes(count), folder / "pairs", progress=False)
    return folder / "pairs"


def exported(folder, count):
    data.export_npz(digit_scenes(count), folder / "scenes.npz", progress=False)
    return folder / "scenes.npz"


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("import occfast", ["-c", "import occfast"]), ("occfast --help", ["-m", "occfast", "--help"])],
)
def test_starting(enter, name, arguments):
    benchmark = enter("Starting, with Python itself, ms", name, "occfast")
    benchmark.extra_info["value"] = 1e3 * benchmark.pedantic(seconds, (lambda: python(*arguments),))[0]
    assert benchmark.extra_info["value"] < 300


def test_demo(enter, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    benchmark = enter("With an empty compile cache, ms", "occfast demo", "occfast")
    benchmark.pedantic(python, ("-m", "occfast", "demo", "--out", tmp_path))
    assert benchmark.stats["median"] < 180


@pytest.mark.parametrize("count", [64, 1280])
def test_train(versus, tmp_path, network, count):
    theirs = ["train", network, exported(tmp_path, count), "OUT"]
    versus(f"train, {count:,} scenes", ["train", "--images", count, "--out", "OUT"], theirs)


@pytest.mark.parametrize("count", [200, 2000])
def test_evaluate(versus, tmp_path, network, count):
    ours = ["evaluate", MODEL, pairs(tmp_path, count)]
    versus(f"evaluate, {count:,} scenes", ours, ["evaluate", network, exported(tmp_path, count)])


def test_analyse(versus, tmp_path, network):
    ours = ["analyse", MODEL, pairs(tmp_path, 200), "--out", "OUT"]
    versus("analyse, 200 scenes", ours, ["analyse", network, exported(tmp_path, 200), "OUT"])


@pytest.mark.parametrize("count", [2000, 20_000])
def test_export(versus, count):
    ours = ["data", "export", "--test", "--scenes-per-digit", count // 2000, "--out", "OUT"]
    versus(f"data export, {count:,} scenes", ours, ["export", data.SHIPPED_DIGITS, count, "OUT"])


@pytest.mark.parametrize("count", [1, 200, 2000])
def test_predict(versus, tmp_path, network, count):
    folder = pairs(tmp_path, count)
    versus(f"predict, {count:,} pairs", ["predict", MODEL, folder], ["predict", network, folder])


@pytest.mark.parametrize("count", [200, 2000])
def test_recall(versus, tmp_path, count):
    """Both run the paper's method, on digits at 56x56."""
    images, folders = data.read_digits().images[: 2 * count].repeat(2, 1).repeat(2, 2), [tmp_path / "a", tmp_path / "b"]
    for folder, some in zip(folders, (images[:count], data.occlude(images[count:], 0.25).images), strict=True):
        folder.mkdir()
        for number, image in enumerate(some):
            Image.fromarray(image).save(folder / f"{number}.png")
    ours = ["recall", *folders, "--method", "paper", "--out", "OUT"]
    versus(f"recall, {count:,} images", ours, ["recall", *folders, "OUT"])
