import csv
import shutil
from pathlib import Path

import pytest

from occfast import BLT
from occfast.data import OSMNIST, SHIPPED_DIGITS
from occfast.study import evaluate
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("here")

SMALL = "compare photos --variant B --variant BL --repetitions 2 --epochs 2 --device cpu"


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/*/*/*")}


def test_parts_from_two_machines_give_the_report_of_one(photos):
    run(f"{SMALL} --out whole")
    assert "4 of 8 runs are finished" in run(f"{SMALL} --part 1 2 --out first")
    run(f"{SMALL} --part 2 2 --out second")
    shutil.copytree("second", "first", dirs_exist_ok=True)
    before = stamps("first")
    assert "Wrote table1.md" in run(f"{SMALL} --out first")
    assert stamps("first") == before
    for name in ("table1.md", "table1.csv", "mcnemar.csv", "figure2.png"):
        assert Path("first", name).read_bytes() == Path("whole", name).read_bytes()
    models = [BLT.load(f"whole/mono/B/seed-{seed}/model.safetensors") for seed in (0, 1)]
    assert (models[0].readout.weight != models[1].readout.weight).all()
    assert (models[0].config.in_channels, BLT.load("whole/stereo/B/seed-0/model.safetensors").config.in_channels) == (
        3,
        6,
    )


def test_the_table_has_each_models_test_error_and_the_papers():
    run("compare --stereo --variant B --repetitions 1 --images 640 --scenes-per-digit 1 --device cpu --out study")
    scenes = OSMNIST(SHIPPED_DIGITS, train=False, scenes_per_digit=1)
    (error,) = evaluate(BLT.load("study/stereo/B/seed-0/model.safetensors"), scenes, progress=False).error
    with open("study/table1.csv") as file:
        _, row = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    assert row == ["stereo", "B", 1, error, "", 0.14, 0]
    assert "each trained on 640 scenes and tested on 2,000" in Path("study/table1.md").read_text("utf-8")


def test_another_study_is_never_mixed_in(photos):
    run(f"{SMALL} --mono --out study")
    before = stamps("study")
    assert "holds another study (recipe.batch_size" in run(f"{SMALL} --batch-size 8 --out study", status=1)
    for eyes in ("mono", "stereo"):
        assert "holds another study (data_fingerprint" in run(f"{SMALL} --{eyes} --size 4 4 --out study", status=1)
    assert stamps("study") == before


def test_a_part_of_another_study_is_found_out_after_merging(photos):
    run(f"{SMALL} --mono --part 1 2 --out first")
    run(f"{SMALL} --mono --part 2 2 --batch-size 8 --out second")
    shutil.copytree("second", "first", dirs_exist_ok=True)
    assert "holds another run (recipe.batch_size" in run(f"{SMALL} --mono --batch-size 8 --out first", status=1)


@pytest.mark.parametrize("option", ["--variant X", "--part 3 2", "--repetitions 0", "--published x"])
def test_a_bad_option_is_named_before_anything_is_written(here, option):
    assert " must be " in run(f"compare --out study {option}", status=1)
    assert not any(here.iterdir())
