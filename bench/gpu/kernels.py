"""The kernels of the paper's cells on their own: the time of each, and a search for better launch configurations."""

import time
import traceback
from unittest import mock

import torch

from bench.gpu import timing
from occfast_kernels.gpu import tiling
from tests.kernels.gpu.cells import DEVICE, DTYPES, flatten, paper_step, precision_setting
from tests.kernels.gpu.graphs import captured

KERNELS = sorted({kernel for card, kernel, _ in tiling.TABLE if card == "any"})
_COMPILING_SECONDS = 10  # A candidate is begun only if this much time is left to prepare.


def launchers_by_layer(size, precision):
    cells = {layer: paper_step(*size)[layer][0] for layer in ("bottom", "top")}
    return {layer: cell.launchers(cell.tensors(DTYPES[precision], DEVICE)) for layer, cell in cells.items()}


def profile(session, size, precision):
    with precision_setting(precision):
        layers = launchers_by_layer(size, precision)
        steps = {layer: lambda its=its: [launcher() for launcher in its.values()] for layer, its in layers.items()}
        for step in steps.values():
            step()

    def measure():
        with precision_setting(precision):
            for layer, step in steps.items():
                yield {"kind": "kernels", "work": f"{layer} cell, {precision}", "kernels": timing.kernel_seconds(step)}

    return measure()


def neighbours(entry):
    """The entry itself, and those one move away. To go further, commit the winner and sweep again."""
    windows, depth, warps, stages, resident, _ = entry
    moves = [
        {},
        {"windows": 2 * windows, "warps": min(2 * warps, 8), "resident": resident // 2 or resident},
        {"warps": 8, "registers": None if torch.version.hip else 128},
        {"depth": 2 * depth, "warps": min(2 * warps, 8), "resident": resident // 2 or resident} if depth else {},
        {"stages": stages + 1} if stages > 1 else {},
        {"windows": windows // 2, "warps": max(warps // 2, 1), "resident": 2 * resident},
        {"windows": 2 * windows},
        {"windows": windows // 2},
        {"depth": depth // 2, "stages": stages + 2} if depth > 16 else {},
        {"resident": 2 * resident},
        {"stages": max(stages - 1, 1)},
    ]
    return list(dict.fromkeys(entry._replace(**move) for move in moves))


def sweep(session, size, precision, kernel):
    """Time the kernel's launcher, on both layers, under each candidate that gives the table's results."""
    device = torch.device(DEVICE)
    with precision_setting(precision):
        layers, arithmetic = launchers_by_layer(size, precision), tiling.arithmetic_for(DTYPES[precision], device)
    key = (tiling.card_of(device).architecture, kernel, arithmetic)
    launcher = "accumulate_backward" if kernel.endswith("_gradient") else kernel

    def run(candidate):
        with precision_setting(precision), mock.patch.dict(tiling.TABLE, {key: candidate}):
            return flatten([launchers[launcher]() for launchers in layers.values()])

    entry, *others = neighbours(tiling.TABLE.get(key, tiling.TABLE["any", kernel, arithmetic]))
    expected, sound = run(entry), [entry]
    for candidate in others:
        if time.time() + _COMPILING_SECONDS > session.ready_by:
            break
        try:
            for got, wanted in zip(run(candidate), expected, strict=True):
                assert (got.float() - wanted).norm() <= 0.01 * wanted.float().norm(), "the results differ"
            sound.append(candidate)
        except Exception:  # Too much shared memory, for one.
            print(f"{candidate} is left out:\n{traceback.format_exc(limit=0)}")

    def measure():
        for candidate in sound:
            seconds = timing.seconds(captured(lambda its=candidate: run(its), warm_ups=0), shortest_round=0.005)
            yield {"kind": "tiling", "key": key, "tiling": candidate, "in_table": candidate == entry, "value": seconds}

    return measure()
