"""How time and memory grow when a job is ten times as large. Each size has a process of its own."""

import functools
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
import torch

import occfast
from bench import worker
from bench.turns import DEVICE, seconds
from occfast import data, study


def network(train, batch=64, side=32, steps=4):
    model = occfast.BLT(steps=steps, readout="mean", device=DEVICE).train(train).requires_grad_(train)
    x = torch.rand(batch, 2, 32, side, device=DEVICE)
    return (lambda: model(x).sum().backward()) if train else torch.no_grad()(lambda: model(x))


def digits(count):
    known = data.read_digits()
    return np.resize(known.images, (count, 28, 28)), np.resize(known.labels, count)


def restoring(count):
    return functools.partial(occfast.RobustRecall().fit(digits(1000)[0]).transform, digits(count)[0])


def evaluating(count):
    scenes = data.Sample(data.OSMNIST(data.SHIPPED_DIGITS), count)
    return functools.partial(study.evaluate, occfast.BLT.variant("B", device=DEVICE), scenes, progress=False)


JOBS = {
    "Infer, batch 500": lambda times: network(False, batch=500 * times),
    "Train, batch 64": lambda times: network(True, batch=64 * times),
    "Train, 4 steps": lambda times: network(True, steps=4 * times),
    "Train, images 32 wide": lambda times: network(True, side=32 * times),
    "Evaluate 10,000 scenes": lambda times: evaluating(10_000 * times),
    "Fit a memory, 6,000 digits": lambda times: functools.partial(occfast.RobustRecall().fit, digits(6000 * times)[0]),
    "Fit a classifier, 1,000 digits": lambda n: functools.partial(occfast.RobustClassifier().fit, *digits(1000 * n)),
    "Restore 1,000 digits": lambda times: restoring(1000 * times),
}


def measure(job, times):
    run = JOBS[job](times)
    return 1e3 * seconds(run, rounds=15, budget=2)[0], worker.peak_bytes(run) / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("job", JOBS)
def test_ten_times_the_size(benchmark, say, job):
    def both():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
            return np.array(list(processes.map(measure, [job] * 2, (1, 10))))

    usual, large = benchmark.pedantic(both)
    say(f"{usual[0]:,.1f} ms and {usual[1]:,.0f} MB, then {large[0]:,.1f} ms and {large[1]:,.0f} MB")
