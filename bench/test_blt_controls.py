"""An experimenter's controls on the kernels, beside the same calls in eager PyTorch (`backend="reference"`)."""

import pytest
import torch

import occfast
from bench.turns import DEVICE, finished


def _stepping(model, x):
    state = None
    for _ in range(4):
        _, state = model.step(x, state)


def _lesioned(model, x):
    with model.lesion(lateral=0.5, top_down=0):
        model(x)


def _saliency(model, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        torch.autograd.grad(model(x).sum(), x)


def _fine_tuning(model, x):
    with torch.enable_grad():
        model(x).sum().backward()


def _stepwise_training(model, x):
    with torch.enable_grad():
        state, total = None, 0
        for _ in range(4):
            logits, state = model.train().step(x, state)
            total += logits.sum()
        total.backward()


def _hooked(model, x):
    with model.layers[0].register_forward_hook(lambda *_: None):
        model(x)


CONTROLS = {
    "one call": lambda model, x: model(x),
    "four single steps": _stepping,
    "sequence of four frames": lambda model, x: model(x[:, None].expand(-1, 4, -1, -1, -1)),
    "trace": lambda model, x: model.trace(x),
    "trace with terms": lambda model, x: model.trace(x, terms=True),
    "forward hook": _hooked,
    "lesion": _lesioned,
    "training in four single steps": _stepwise_training,
    "weight gradients in eval mode": _fine_tuning,
    "input gradient in eval mode": _saliency,
}


@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("batch", [1, 20, 200])
@pytest.mark.parametrize("control", CONTROLS)
@torch.no_grad()
def test_control(enter, control, batch, backend):
    model, x = (
        occfast.BLT.pretrained("os-mnist-stereo", backend).to(DEVICE),
        torch.rand(batch, 2, 32, 32, device=DEVICE),
    )
    benchmark = enter("A control, ms", f"{control}, batch {batch}", "occfast" if backend == "auto" else "reference")
    rounds = 5 if batch > 1 else 100
    benchmark.pedantic(finished, (lambda: CONTROLS[control](model, x),), rounds=rounds, warmup_rounds=2)


@pytest.mark.parametrize("early", [True, False])
@pytest.mark.parametrize("confidence", [0.8, 0.99])
@torch.no_grad()
def test_early_exit(enter, confidence, early):
    model = occfast.BLT.pretrained("os-mnist-stereo").to(DEVICE)
    scenes = occfast.data.OSMNIST(occfast.data.SHIPPED_DIGITS, train=False)
    x = scenes.batch(range(10_000))[0].to(DEVICE) / 255
    steps = model.early_exit(x[:2000], confidence).reaction_time.float().mean()
    occfast.empty_cache()
    batches = iter(x.split(500))  # Other images each time, so that the sizes of the later steps vary.
    work = f"confidence {confidence}: {steps:.2f} steps on average"
    benchmark = enter("Early exit at batch 500, ms", work, "early exit" if early else "all steps")
    run = (lambda: model.early_exit(next(batches), confidence)) if early else (lambda: model(next(batches)))
    benchmark.pedantic(finished, (run,), rounds=15, warmup_rounds=2)
