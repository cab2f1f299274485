"""One contender on one case, in a process of its own, so that none warms or fragments another's memory."""

import contextlib
import copy
import ctypes
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import torch

import occfast
from bench.contenders import CONTENDERS
from bench.turns import DEVICE, finished

_SHORTEST_ROUND = 0.2  # Seconds.
_SETTLE = 0.05  # Seconds for the threads of the process before to stop spinning.
_step = None


@contextlib.contextmanager
def started(contender, case, environment, threads=None):
    """Give a function that runs `seconds_a_step` or `peak_bytes` in the contender's process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        with mock.patch.dict(os.environ, environment):
            process.submit(_prepare, contender, case, threads).result()
        yield lambda function: process.submit(function).result()


def _prepare(contender, case, threads):
    """Build the step, check its logits against the reference's, and warm it up."""
    global _step
    torch.set_num_threads(threads or torch.get_num_threads())
    torch.set_grad_enabled(case.train)
    torch.backends.cudnn.benchmark = True
    model, x, labels = case.build(DEVICE)
    with torch.no_grad():
        reference = copy.deepcopy(model)
        reference.backend = "reference"
        expected = reference(x)
    run = CONTENDERS[contender](model, x)
    error = (run(x) - expected).norm() / expected.norm()
    assert error < (1e-4 if DEVICE == "cpu" else 1e-2), f"{contender} computes something else: error {error:.1e}"
    optimizer = torch.optim.Adam(run.parameters(), fused=True) if case.train else None

    def train():
        optimizer.zero_grad()
        occfast.sequence_loss(run(x), labels).backward()
        optimizer.step()

    _step = train if case.train else lambda: run(x)
    seconds_a_step()


def seconds_a_step():
    time.sleep(_SETTLE)
    start, steps = time.perf_counter(), 0
    while time.perf_counter() - start < _SHORTEST_ROUND:
        _step()
        steps += 1
    finished(lambda: None)
    return (time.perf_counter() - start) / steps


def peak_bytes(step=None):
    """How far a few steps raise the process's memory, once all that is idle has been given back. Needs Linux."""
    step = step or _step
    if DEVICE == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    occfast.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _resident_peak()
    for _ in range(3):
        step()
    return _resident_peak() - before


def _resident_peak():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
