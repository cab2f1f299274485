"""The whole model beside its peers: call against call, and graph against graph."""

import contextlib
import copy
import fcntl
import os

import torch

import occfast
from bench.cases import Case
from bench.gpu import timing
from bench.peers import Plain, Tuned
from tests.kernels.gpu.cells import DEVICE, DTYPES, autocast, precision_setting
from tests.kernels.gpu.graphs import captured

# The most important first, since time may run out.
CASES = [
    *(Case("BLT", train, batch) for batch in (500, 64) for train in (True, False)),
    Case("BLT", False, 1),
    *(Case("BLT, 128 px", train, 32, arguments={"image_size": 128}) for train in (True, False)),
]
EAGER = ("occfast", "tuned eager", "plain eager")
COMPILED = ("torch.compile",)


class TunedForAutocast(Tuned):
    """Autocast would take LRN's root, and so every state, to float32, and cast fixed weights again on every call."""

    def __init__(self, model, dtype):
        super().__init__(model)
        for layer in self.layers:
            layer.band, layer.floor = layer.band.to(dtype), layer.floor.to(dtype)
        for weight in () if model.training else self.parameters():
            weight.data = weight.data.to(dtype if weight.dim() > 1 else weight.dtype)

    def normalize_locally(self, index, a):
        with torch.autocast(DEVICE, enabled=False):
            return super().normalize_locally(index, a)


def build(contender, model, dtype):
    if contender == "occfast":
        model = copy.deepcopy(model)
        model.backend = "triton"
        return model
    if contender == "plain eager":
        return Plain(model)
    tuned = TunedForAutocast(model, dtype)
    if contender == "tuned eager":
        return tuned
    options = {**torch._inductor.list_mode_options("max-autotune-no-cudagraphs"), "freezing": not model.training}
    return torch.compile(tuned, fullgraph=True, dynamic=False, options=options)


def make_step(contender, case, precision):
    """One step of inference, or of training with Adam, once its logits have been checked against the reference's."""
    model, x, labels = case.build(DEVICE)
    model.backend = "reference"
    with torch.no_grad(), precision_setting("float32"):
        expected = copy.deepcopy(model)(x)
    run, x = build(contender, model, DTYPES[precision]), x.to(DTYPES[precision])
    optimizer = torch.optim.Adam(run.parameters(), fused=True, capturable=DEVICE == "cuda") if case.train else None

    def step():
        with torch.set_grad_enabled(case.train), autocast(precision):
            logits = run(x)
        if optimizer:
            occfast.sequence_loss(logits, labels).backward()
            optimizer.step()
            optimizer.zero_grad()
        return logits.detach()

    error = (step() - expected).norm() / expected.norm()
    assert error < 0.05, f"{contender} computes something else: error {error:.1e}"
    return step


@contextlib.contextmanager
def undisturbed(session):
    """cuDNN and Inductor choose kernels by timing them. Jobs take turns at that, or a peer would choose badly."""
    with open(session.scratch / "tuning", "w") as turn:
        fcntl.lockf(turn, fcntl.LOCK_EX)
        yield


def compare(session, case, precision, contenders):
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True
    config.compile_threads = max(1, len(os.sched_getaffinity(0)) // 4)
    benchmarker.benchmark_gpu = undisturbed(session)(benchmarker.benchmark_gpu)
    with precision_setting(precision):
        if contenders == COMPILED:
            with undisturbed(session):
                make_step("tuned eager", case, precision)
        # The first contender has kernels to compile. The others have cuDNN's to choose, so they wait for quiet.
        steps = {contenders[0]: make_step(contenders[0], case, precision)}

    def measure():
        with precision_setting(precision):
            for contender in contenders:
                step = steps.get(contender) or make_step(contender, case, precision)
                row = {"kind": "model", "case": f"{case}, {precision}", "contender": contender}
                yield row | {"measure": "call", "value": timing.seconds(step)}
                yield row | {"measure": "bytes", "value": timing.peak_bytes(step)}
                yield row | {"measure": "graph", "value": timing.seconds(captured(step))}

    return measure()


def profile(session, case, precision):
    """Every kernel of occfast's step, PyTorch's small ones too."""
    with precision_setting(precision):
        step = make_step("occfast", case, precision)

    def measure():
        with precision_setting(precision):
            yield {"kind": "kernels", "work": f"{case}, {precision}", "kernels": timing.kernel_seconds(step)}

    return measure()
