"""Whole networks beside their peers: time, memory, threads and the first call."""

import contextlib
import importlib.util
import os
import subprocess
import sys

import pytest

from bench import cases, worker
from bench.contenders import PEER_ENVIRONMENT

ROUNDS = 7
RUNTIMES = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}


class _Clock:
    """The time that the worker processes report, so that pytest-benchmark leaves out the way there and back."""

    now = 0.0

    def __call__(self):
        return self.now


clock = _Clock()
reported = pytest.mark.benchmark(timer=clock)


_rounds = {}


def _time(benchmark, case, entrants, own):
    """Time all (contender, threads) of a case in turns, so that the machine's drift falls on all alike."""
    key = str(case), *entrants
    if key not in _rounds:
        with contextlib.ExitStack() as stack:
            processes = [
                stack.enter_context(worker.started(name, case, {} if name == "occfast" else PEER_ENVIRONMENT, threads))
                for name, threads in entrants
            ]
            _rounds[key] = [[ask(worker.seconds_a_step) for ask in processes] for _ in range(ROUNDS)]
    seconds = (one_round[entrants.index(own)] for one_round in _rounds[key])
    benchmark.pedantic(lambda: setattr(clock, "now", clock.now + next(seconds)), rounds=ROUNDS)


def _contenders(case):
    names = ["occfast", *["plain eager"] * (case in cases.PAPER), "tuned eager", "torch.compile"]
    if not case.train and worker.DEVICE == "cpu":
        names += [name for name, module in RUNTIMES.items() if importlib.util.find_spec(module)]
    return [(name, None) for name in names]


def _each(some_cases):
    pairs = [pytest.param(case, name, id=f"{case}-{name}") for case in some_cases for name, _ in _contenders(case)]
    return pytest.mark.parametrize(("case", "contender"), pairs)


@reported
@_each(cases.PAPER)
def test_paper(enter, case, contender):
    _time(enter("A step of the paper's network, ms", case, contender), case, _contenders(case), (contender, None))


@reported
@_each(cases.OTHER_SHAPES + cases.OTHER_KINDS)
def test_others(enter, case, contender):
    _time(enter("A step of other networks, ms", case, contender), case, _contenders(case), (contender, None))


@reported
@pytest.mark.skipif(worker.DEVICE != "cpu", reason="the GPU does the work")
@pytest.mark.parametrize("threads", [2, 1])
@pytest.mark.parametrize("case", cases.PAPER[:2] + cases.PAPER[3:], ids=str)
def test_threads(enter, case, threads):
    benchmark = enter("Threads, ms", case, ["one", "two"][threads - 1])
    _time(benchmark, case, [("occfast", 2), ("occfast", 1)], ("occfast", threads))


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
