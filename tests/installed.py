"""Checks an installed wheel from outside the checkout; `make test-wheel` runs it."""

import importlib.util
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import torch

import occfast

wheel, work = Path(sys.argv[1]), Path.cwd()
names = zipfile.ZipFile(wheel).namelist()
assert wheel.stat().st_size < 10e6
assert {name.split("/")[0].split("-")[0] for name in names} == {"occfast", "occfast_kernels"}
for ending in ("occfast/py.typed", "occfast_kernels/py.typed", "licenses/LICENSE", "mnist/CREDIT.md"):
    assert any(name.endswith(ending) for name in names), ending
assert Path(occfast.__file__).is_relative_to(sys.prefix)
assert torch.version.cuda or torch.version.hip or importlib.util.find_spec("triton") is None

command = Path(sys.executable).with_name("occfast")
subprocess.run([command, "demo", "--images", "4096", "--out", "demo"], check=True)
results = json.loads((work / "demo" / "results.json").read_text())
assert results["backend"] != "reference"
assert results["models"]["BLT"]["error"][-1] < 0.85

subprocess.run([command, "recall", "--out", "recall"], check=True)
assert (work / "recall" / "sheet.png").exists()

scenes = occfast.data.OSMNIST(occfast.data.SHIPPED_DIGITS, train=False, scenes_per_digit=1)
assert occfast.study.evaluate(occfast.BLT.pretrained("os-mnist-stereo"), scenes).error[-1] < 0.1
print("The installed wheel works.")
