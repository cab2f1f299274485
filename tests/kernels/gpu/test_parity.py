"""The launchers and the whole model against float64, in each precision: on a GPU, or else in the interpreter."""

import copy
from dataclasses import replace

import pytest
import torch

import occfast
from occfast_kernels import gpu
from occfast_kernels.cell import Terms
from tests.kernels.gpu.cells import DEVICE, DTYPES, FORMS, STRONG_LRN, autocast, paper_step, precision_setting
from tests.kernels.gpu.parity import assert_parity
from tests.precision import assert_as_precise

BATCH, SIDE = (500, 32) if DEVICE == "cuda" else (6, 8)


@pytest.mark.parametrize("layer", ["bottom", "top"])
@pytest.mark.parametrize("precision", DTYPES)
def test_the_papers_cells_match_float64(precision, layer):
    assert_parity(replace(paper_step(BATCH, SIDE)[layer][0], lrn=STRONG_LRN), precision)


def train_and_infer(model, x, labels, precision):
    with precision_setting(precision):
        with autocast(precision):
            logits = model.train()(x)
        occfast.sequence_loss(logits, labels).mul(len(x)).backward()  # Scaled, as float16 needs.
        with autocast(precision), torch.no_grad():
            inferred = model.eval()(x)
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return {"logits": logits, "inferred": inferred, **gradients, **dict(model.named_buffers())}


@pytest.mark.parametrize("precision", ["bf16", "fp16", "tf32"])
def test_the_papers_model_matches_float64(precision):
    model = occfast.BLT(image_size=SIDE, lrn=occfast.LRN(alpha=0.3), backend="triton", device=DEVICE)
    with torch.no_grad():
        for layer in model.layers:
            layer.gamma[::3] *= -1
    plain = copy.deepcopy(model)
    plain.backend = "reference"
    x, labels = torch.rand(BATCH, 2, SIDE, SIDE, device=DEVICE), torch.randint(10, (BATCH,), device=DEVICE)
    exact = train_and_infer(copy.deepcopy(plain).double(), x.double(), labels, "float32")
    rounded = train_and_infer(plain, x, labels, "fp16" if precision == "tf32" else precision)
    for name, got in train_and_infer(model, x, labels, precision).items():
        assert_as_precise(got, rounded[name], exact[name], name)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("precision", DTYPES)
def test_every_form_matches_float64(precision, form):
    assert_parity(FORMS[form], precision)


@pytest.mark.parametrize(("precision", "least", "most"), [("float32", 0, 0), ("tf32", 2**-13, 2**-9)])
def test_float32_follows_pytorchs_setting_for_convolutions(precision, least, most):
    x = torch.full((1, 16, 2, 2), 1 + 2**-12, device=DEVICE)
    with precision_setting(precision):
        packed = gpu.pack(Terms(torch.eye(16, device=DEVICE).view(16, 16, 1, 1)), x.dtype)
        z, _ = gpu.accumulate(Terms(x), packed)
    assert least <= (z - x).abs().max() <= most
