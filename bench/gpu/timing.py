"""Clocks."""

import statistics
import time

import torch

from tests.kernels.gpu.cells import DEVICE

_ON_A_GPU = DEVICE == "cuda"


def seconds(step, shortest_round=0.03):
    """The median over a few rounds of the time a call takes, from the host's first work to the GPU's last."""

    def a_round(calls):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    if not _ON_A_GPU:
        return a_round(1)
    calls = max(3, round(shortest_round / a_round(3)))
    return statistics.median(a_round(calls) for _ in range(5))


def peak_bytes(step):
    """How far one step raises the memory that tensors hold."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def kernel_seconds(step):
    """By kernel's name, its launches and its time in one step. The profiler slows all later launches in the process."""
    calls, activity = (10, "CUDA") if _ON_A_GPU else (1, "CPU")
    with torch.profiler.profile(activities=[getattr(torch.profiler.ProfilerActivity, activity)]) as profile:
        for _ in range(calls):
            step()
        torch.cuda.synchronize()
    events = [event for event in profile.key_averages() if event.device_type.name == activity]
    return {event.key: (event.count / calls, 1e-6 * event.self_device_time_total / calls) for event in events}
