"""Whole networks beside their peers: time, memory, threads and the first call."""

import importlib.util
import os
import subprocess
import sys

import pytest

from bench import cases, worker
from bench.contenders import PEER_ENVIRONMENT

RUNTIMES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}


class _Clock:
    """The time that the worker processes report, so that pytest-benchmark leaves out the way there and back."""

    now = 0.0

    def __call__(self):
        return self.now


clock = _Clock()
reported = pytest.mark.benchmark(timer=clock)


def _time(benchmark, contender, case, threads=None):
    with worker.started(contender, case, {} if contender == "occfast" else PEER_ENVIRONMENT, threads) as ask:
        benchmark.pedantic(lambda: setattr(clock, "now", clock.now + ask(worker.seconds_a_step)), rounds=7)


def _pairs(some_cases, plain=False):
    for case in some_cases:
        names = ["occfast", *["plain eager"] * plain, "tuned eager", "torch.compile"]
        if not case.train and worker.DEVICE == "cpu":
            names += [name for name, module in RUNTIMES.items() if importlib.util.find_spec(module)]
        yield from (pytest.param(case, name, id=f"{case}-{name}") for name in names)


@reported
@pytest.mark.parametrize(("case", "contender"), list(_pairs(cases.PAPER, plain=True)))
def test_paper(enter, case, contender):
    _time(enter("A step of the paper's network, ms", case, contender), contender, case)


@reported
@pytest.mark.parametrize(("case", "contender"), list(_pairs(cases.OTHER_SHAPES + cases.OTHER_KINDS)))
def test_others(enter, case, contender):
    _time(enter("A step of other networks, ms", case, contender), contender, case)


@reported
@pytest.mark.skipif(worker.DEVICE != "cpu", reason="the GPU does the work")
@pytest.mark.parametrize("threads", [2, 1])
@pytest.mark.parametrize("case", cases.PAPER[:2] + cases.PAPER[3:], ids=str)
def test_threads(enter, case, threads):
    _time(enter("Threads, ms", case, ["one", "two"][threads - 1]), "occfast", case, threads)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("contender", ["occfast", "tuned eager", "torch.compile"])
@pytest.mark.parametrize("case", cases.PAPER[:2], ids=str)
def test_memory(enter, case, contender):
    """The peers run without the allocator settings that make them fast, because those cost memory."""
    benchmark = enter("Peak memory, MB", case, contender)
    with worker.started(contender, case, {}) as ask:
        benchmark.extra_info["value"] = benchmark.pedantic(ask, (worker.peak_bytes,)) / 1e6


FIRST_STEP = f"""
import time, torch
start = time.perf_counter()
import occfast
model, x = occfast.BLT().to("{worker.DEVICE}"), torch.rand(64, 2, 32, 32).to("{worker.DEVICE}")
model(x).sum().backward()
model.readout.bias.grad.cpu()
print(time.perf_counter() - start)
"""


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_first_step(enter, tmp_path_factory, cache):
    """From after `import torch` to the end of the first backward pass."""
    folder = tmp_path_factory.getbasetemp() / "compile-cache"
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(folder), "TRITON_CACHE_DIR": str(folder)}

    def run():
        return float(subprocess.check_output([sys.executable, "-c", FIRST_STEP], env=environment))

    if cache == "warm":
        run()
    benchmark = enter("First training step, s", f"{cache} compile cache", "occfast")
    benchmark.extra_info["value"] = benchmark.pedantic(run)
