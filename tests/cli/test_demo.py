import json

import pytest
from PIL import Image
from typer.testing import CliRunner

from occfast.cli import app


def test_the_demo_prints_and_writes_its_results(tmp_path):
    out = tmp_path / "new" / "demo"
    result = CliRunner().invoke(app, ["demo", "--out", str(out), "--images", "64", "--device", "cpu"])
    assert result.exit_code == 0, result.output
    results = json.loads((out / "results.json").read_text())
    assert (results["backend"], results["training_scenes"]) == ("numba", 64)
    assert {name: len(model["error"]) for name, model in results["models"].items()} == {"B": 1, "BLT": 4}
    assert "Back end: numba" in result.output
    assert "".join(f"{error:8.3f}" for error in results["models"]["BLT"]["error"]) in result.output
    for name in ("scenes.png", "corrections.png"):
        with Image.open(out / name) as picture:
            assert picture.format == "PNG"


@pytest.mark.parametrize(("option", "value"), [("device", "abacus"), ("device", "cuda:99"), ("images", "0")])
def test_a_bad_option_is_named_before_anything_is_written(tmp_path, option, value):
    result = CliRunner().invoke(app, ["demo", "--out", str(tmp_path / "demo"), f"--{option}", value])
    assert result.exit_code == 1
    assert result.output.startswith(f"Error: {option} must be")
    assert not any(tmp_path.iterdir())
