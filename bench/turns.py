"""Timing within one process."""

import statistics
import time

import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def finished(function):
    """Call a function, and wait for the GPU."""
    function()
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def seconds(*functions, rounds=7, budget=float("inf")):
    """Each function's median time, after one call to warm up. They take turns, so that a busy spell slows them alike.

    Rounds after the third are left out once `budget` seconds have passed.
    """
    times, begun = [], time.perf_counter()
    while len(times) <= rounds and (len(times) <= 3 or time.perf_counter() - begun < budget):
        times.append([])
        for function in functions:
            start = time.perf_counter()
            finished(function)
            times[-1].append(time.perf_counter() - start)
    return [statistics.median(column) for column in zip(*times[1:], strict=True)]
