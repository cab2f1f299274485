"""Checks an installed occfast from outside the checkout; `make test-install` runs it. With --full, the whole demo.

The commands run without a network, from a read-only installation, and with an empty compile cache.
"""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch

OFFLINE = """
import sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        raise SystemExit(f"used the network: {arguments}")

sys.addaudithook(refuse)
"""
PRETRAINED = """
import occfast

for eyes, bar in (("stereo", 0.1), ("mono", 0.45)):
    scenes = occfast.data.OSMNIST(occfast.data.SHIPPED_DIGITS, False, eyes == "stereo", scenes_per_digit=1)
    assert occfast.study.evaluate(occfast.BLT.pretrained(f"os-mnist-{eyes}"), scenes).error[-1] < bar
"""

work, full = Path.cwd(), "--full" in sys.argv
packages = [Path(importlib.util.find_spec(name).origin).parent for name in ("occfast", "occfast_kernels")]
names = [file.as_posix() for file in importlib.metadata.files("occfast") if ".." not in file.parts]
assert all(package.is_relative_to(sys.prefix) for package in packages)
assert all(wheel.stat().st_size < 10e6 for wheel in work.parent.glob("*.whl"))
assert {name.split("/")[0].split("-")[0] for name in names} == {"occfast", "occfast_kernels"}
for ending in ("occfast/py.typed", "kernels/py.typed", "licenses/LICENSE", "mnist/CREDIT.md", "weights/CREDIT.md"):
    assert any(name.endswith(ending) for name in names), ending
assert torch.version.cuda or torch.version.hip or importlib.util.find_spec("triton") is None


def run(program, *arguments):
    # Root may write anywhere, unless it gives that right up.
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    environment = {**os.environ, "PYTHONPATH": str(work), "XDG_CACHE_HOME": str(work / "cache"), "NUMBA_CACHE_DIR": ""}
    subprocess.run([*unprivileged, Path(sys.executable).with_name(program), *arguments], check=True, env=environment)


(work / "sitecustomize.py").write_text(OFFLINE)
subprocess.run(["chmod", "-R", "a-w", *packages], check=True)
try:
    start = time.perf_counter()
    run("occfast", "demo", "--out", "demo", *([] if full else ["--images", "4096"]))
    print(f"The demo took {time.perf_counter() - start:.0f} s.")
    run("occfast", "recall", "--out", "recall")
    run("python", "-c", PRETRAINED)
finally:
    subprocess.run(["chmod", "-R", "u+w", *packages], check=True)

results = json.loads((work / "demo" / "results.json").read_text())
assert results["backend"] != "reference"
assert results["models"]["BLT"]["error"][-1] <= (0.2 if full else 0.85)
assert (work / "recall" / "sheet.png").exists()
assert not any(any(package.rglob("*.nbi")) for package in packages)
print("The installation works.")
