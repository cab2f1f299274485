"""Runs one experiment on a model and on the reference, and compares all that comes out."""

import copy

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

import occfast
from tests.precision import assert_as_precise

STRONG = occfast.LRN(alpha=0.3)  # The paper's alpha is too small to show a fault.
SMALL = {"image_size": (6, 5), "channels": (5, 6), "steps": 3, "num_classes": 4}


def network(**arguments):
    return shaken(occfast.BLT(**{**SMALL, "lrn": STRONG, **arguments}))


@torch.no_grad()
def shaken(model):
    """Move BN away from its neutral start, with every third gamma negative."""
    for layer in model.layers:
        layer.gamma.uniform_(0.5, 1.5)[1::3] *= -1
        layer.beta.uniform_(-0.3, 0.5)
        layer.running_mean.normal_(0, 0.1)
        layer.running_var.uniform_(0.1, 0.5)
    return model


def unflippable(backend, device, training):
    """A network and an input on which not even 16-bit rounding flips a decision: one pixel, and ReLUs far from 0."""
    model = network(image_size=1, lrn=occfast.LRN(alpha=0.02), backend=backend).train(training)
    for layer in model.layers:
        layer.running_var.data += 9
        layer.beta.data.fill_(6)[0] = -6
    return model.to(device), torch.randn(12, 2, 1, 1, device=device)


def reference_of(model, dtype=torch.float32):
    twin = copy.deepcopy(model).to("cpu", dtype)
    twin.backend = "reference"
    return twin


class _Margin(TorchFunctionMode):
    """Finds the closest call that any ReLU or pooling makes."""

    least = torch.inf

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in (F.relu, F.max_pool2d) and args[0].numel():
            gaps = args[0].detach().abs()
            if function is F.max_pool2d:
                windows = F.pad(gaps, (0, 1, 0, 1)).unfold(2, 2, 2).unfold(3, 2, 2).flatten(4)
                gaps = -windows.topk(2).values.diff()
            self.least = min(self.least, gaps.where(gaps > 0, torch.inf).min())
        return function(*args, **(kwargs or {}))


def call(model, x):
    return model(x)


def clear_input(model, shape=None, run=call, draw=torch.rand):
    """Images on which rounding flips no ReLU and no pooling, since one flip changes a gradient by far more."""
    shape, candidates = shape or (2, model.config.in_channels, *model.config.image_size), []
    while len(candidates) < 30 and all(least < 1e-4 for least, _ in candidates):
        x, twin = draw(shape), reference_of(model, torch.float64)
        with _Margin() as margin:
            run(twin, x.double())
        candidates.append((margin.least, x))
    return max(candidates, key=lambda pair: pair[0])[1].to(model.readout.weight.device)


def upstream_for(output):
    return torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output)


def results(model, x, run=call, of_input=True):
    """The output of `run`, every gradient and the running statistics. The input's gradient takes other kernels."""
    x = x.detach().to(model.layers[0].gamma).requires_grad_(of_input)
    output = run(model, x)
    if output.requires_grad:
        output.backward(upstream_for(output))
    gradients = {f"gradient of {name}": value.grad for name, value in [("x", x), *model.named_parameters()]}
    return {"output": output, **gradients, **dict(model.named_buffers())}


def comparable(*found):
    """Yield (got, plain, exact, name) for each result.

    The vectors of a few values go together as one, since PyTorch's error on so few is a matter of luck.
    """
    absent = [[name for name, value in one.items() if value is None] for one in (found[0], found[-1])]
    assert (found[0].keys(), absent[0]) == (found[-1].keys(), absent[1])
    names = [name for name in found[0] if name not in absent[0]]
    vectors = [name for name in names if name.startswith("gradient") and found[0][name].dim() == 1]
    for group in [[name] for name in names if name not in vectors] + [vectors] * bool(vectors):
        yield *(torch.cat([one[name].cpu() for name in group]) for one in found), ", ".join(group)


def assert_same(got, plain, exact):
    for compared in comparable(got, plain, exact):
        assert_as_precise(*compared)


def three_results(model, x, run=call, of_input=True):
    """The results of the model, and of the reference in float32 and in float64."""
    models = model, reference_of(model), reference_of(model, torch.float64)
    return [results(one, x, run, of_input) for one in models]


def assert_parity(model, x, run=call):
    for of_input in (False, True)[: 1 + torch.is_grad_enabled()]:
        model.zero_grad()
        assert_same(*three_results(model, x, run, of_input))
