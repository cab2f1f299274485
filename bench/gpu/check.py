"""Get the most out of ten minutes with a GPU: tests, then benchmarks beside the peers, then a sweep of the tilings."""

import argparse
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest
import torch
import triton

from bench.gpu import kernels, models, summary
from bench.gpu.jobs import SKIPPED, Job, Session, run_all

ROOT = Path(__file__).parents[2]
PRECISIONS = ("bf16", "tf32")
CORES = min(len(os.sched_getaffinity(0)), 16)


def describe_machine(session):
    versions = f"torch {torch.__version__}, Triton {triton.__version__}, cuDNN {torch.backends.cudnn.version()}"
    text = f"{torch.cuda.get_device_name()}; Python {platform.python_version()}, {versions}."
    warning = "**A rehearsal in the interpreter: no figure here is a measurement.** " if session.rehearsal else ""
    session.record(kind="machine", text=warning + text)


def run_test(session, test):
    class Skips:
        seen = False

        def pytest_runtest_logreport(self, report):
            self.seen |= report.skipped

    status = pytest.main([str(ROOT / test), "-q", "-ra", "--tb=short", "-p", "no:cacheprovider"], [skips := Skips()])
    sys.exit(int(status) or SKIPPED * skips.seen)


def tests(selection, rehearsal):
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", "-p", "no:cacheprovider", *selection]
    listing = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    names = [line for line in listing.stdout.splitlines() if line.startswith("tests/") and "::" in line]
    # Running a file that cannot be collected is the way to report it.
    broken = [path for path in selection if path.startswith("tests/")] if listing.returncode else []
    return [Job(name, run_test, (name,)) for name in (names[:1] if rehearsal else names) + broken]


def cases(rehearsal, count=None):
    if not rehearsal:
        return [(case, precision) for case in models.CASES[:count] for precision in PRECISIONS]
    tiny = [replace(case, batch=2, arguments={"image_size": 4, "steps": 2}) for case in models.CASES[:2]]
    return list(zip(tiny, PRECISIONS, strict=True))


def comparisons(contenders, rehearsal):
    label = " and ".join(contenders)
    return [Job(f"{c}, {p}: {label}", models.compare, (c, p, contenders)) for c, p in cases(rehearsal)]


def cell_size(rehearsal):
    return (2, 4) if rehearsal else (500, 32)


def profiles(rehearsal):
    steps = [Job(f"kernels of {case}, {p}", models.profile, (case, p)) for case, p in cases(rehearsal, 2)]
    cells = [Job(f"kernels of the cells, {p}", kernels.profile, (cell_size(rehearsal), p)) for p in PRECISIONS]
    return [steps[0], cells[0]] if rehearsal else steps + cells


def sweeps(rehearsal):
    pairs = [(p, kernel) for p in PRECISIONS for kernel in kernels.KERNELS][: 1 if rehearsal else None]
    return [Job(f"sweep of {kernel}, {p}", kernels.sweep, (cell_size(rehearsal), p, kernel)) for p, kernel in pairs]


@dataclass(frozen=True)
class Stage:
    share: float  # of the time. What a stage leaves goes to the later ones.
    jobs: Callable
    timed: bool = False
    at_once: int = CORES


_SHAPES = ["tests/kernels/test_launchers.py", "tests/kernels/gpu/test_shapes.py", "tests/blt"]
STAGES = {
    "parity": Stage(16, partial(tests, ["tests/kernels/gpu/test_parity.py"])),
    "card": Stage(7, partial(tests, ["tests/kernels/gpu/test_card.py"])),
    "eager": Stage(21, partial(comparisons, models.EAGER), timed=True),
    "kernels": Stage(5, profiles, timed=True),
    "compiled": Stage(32, partial(comparisons, models.COMPILED), timed=True, at_once=min(CORES, 4)),
    "sweep": Stage(15, sweeps, timed=True),
    "shapes": Stage(4, partial(tests, [*_SHAPES, "-k", "triton or test_shapes"])),
}


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.check", description=__doc__)
    default_out = ROOT / "out" / time.strftime("gpu-check-%Y%m%d-%H%M%S")
    parser.add_argument("--out", type=Path, default=default_out, help="a folder; results already there are kept")
    parser.add_argument("--seconds", type=float, default=560, help="the time for all stages together")
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--rehearse", action="store_true", help="run at tiny sizes in the interpreter, with no GPU")
    arguments = parser.parse_args()
    if not (arguments.rehearse or torch.cuda.is_available()):
        parser.error("PyTorch sees no GPU; --rehearse runs without one")
    return arguments


def main():
    arguments = parse_arguments()
    end, stages = time.time() + arguments.seconds, {name: STAGES[name] for name in arguments.stages}
    if arguments.rehearse:
        os.environ.update(TRITON_INTERPRET="1", CUDA_VISIBLE_DEVICES="")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        session = Session(arguments.out.resolve(), Path(scratch), arguments.rehearse)
        run_all([Job("machine", describe_machine)], session, end, at_once=1, timed=False)
        shares = sum(stage.share for stage in stages.values())
        for name, stage in stages.items():
            now = time.time()
            deadline, shares = now + (end - now) * stage.share / shares, shares - stage.share
            print(f"--- {name}: up to {max(deadline - now, 0):.0f} s", flush=True)
            run_all(stage.jobs(session.rehearsal), session, deadline, stage.at_once, stage.timed)
            page = summary.summarise(session.rows())
            (session.out / "summary.md").write_text(page, encoding="utf-8")
    print(f"\n{page}\nSaved in {session.out}")
    return int("failed" in summary.outcomes(session.rows()).values())


if __name__ == "__main__":
    sys.exit(main())
