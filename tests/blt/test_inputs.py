"""Tensors as they really arrive, and what is refused."""

import numpy as np
import pytest
import torch

import occfast
from occfast.blt import reference
from occfast_kernels.cell import BatchNorm, Terms, Wanted
from occfast_kernels.cpu import blt as cpu
from tests.blt.parity import assert_parity, clear_input, network
from tests.precision import assert_as_precise


def sliced(t):
    return torch.stack([t, torch.full_like(t, torch.nan)], -1)[..., 0]


def permuted(t):
    axes = list(reversed(range(t.dim())))
    return t.permute(axes).contiguous().permute(axes)


def channels_last(t):
    return t.contiguous(memory_format=torch.channels_last) if t.dim() == 4 else t


def misaligned(t):
    t = channels_last(t)
    return t.new_empty(t.numel() + 1)[1:].as_strided(t.shape, t.stride()).copy_(t)


def expanded(t):
    return t[:1].expand_as(t)


LAYOUTS = pytest.mark.parametrize("layout", [sliced, permuted, channels_last, misaligned, expanded])


@LAYOUTS
@pytest.mark.parametrize("grad", [True, False])
def test_inputs_and_states_may_have_any_layout(model, layout, grad):
    def run(model, x):
        _, state = model.step(layout(x))
        return model(layout(x), occfast.State(tuple(map(layout, state.layers)), 1), steps=1)

    with torch.set_grad_enabled(grad):
        assert_parity(model.train(grad), clear_input(model, run=run), run)


@LAYOUTS
@pytest.mark.parametrize("grad", [True, False])
def test_weights_may_have_any_layout(model, layout, grad):
    def run(model, x):
        tensors = {name: layout(value) for name, value in model.state_dict(keep_vars=True).items()}
        return torch.func.functional_call(model, tensors, (x,), {"steps": 2})

    with torch.set_grad_enabled(grad):
        assert_parity(model.eval(), clear_input(model, run=run), run)


@LAYOUTS
def test_upstream_gradients_may_have_any_layout(model, x, layout):
    def run(model, x):
        state = model(x, steps=2, return_state=True)[1].layers[0]
        if state.requires_grad:
            state.register_hook(layout)
        return state

    assert_parity(model, x, run)


@pytest.mark.parametrize(("training", "grad"), [(True, True), (False, True), (False, False)])
@pytest.mark.parametrize("batch", [0, 1])
def test_a_batch_may_be_empty_or_single(model, batch, training, grad):
    with torch.set_grad_enabled(grad):
        assert_parity(model.train(training), clear_input(model, (batch, 2, 6, 5)))


def test_the_mean_readout_takes_any_size(backend, device):
    model = network(readout="mean", backend=backend).to(device)
    assert_parity(model, clear_input(model, (2, 2, 3, 9)))


def test_the_cpu_kernels_reach_past_two_to_the_31():
    """Only the last image is ever written, so the 8.6 GB are address space and not memory."""
    below = torch.from_numpy(np.zeros((2049, 32, 32, 1024), np.float32)).permute(0, 3, 1, 2)
    below[-1].normal_()
    weight, one, wanted = torch.randn(1, 1024, 3, 3), torch.ones(1), Wanted(True, False, False)
    z, _ = cpu.accumulate(Terms(below), cpu.pack(Terms(weight), torch.float32))
    norm, nothing = BatchNorm(0 * one, one, one, 0 * one, 0.0), Wanted(False, False, False)
    gradient = cpu.accumulate_backward(z, z, norm, None, Terms(below), Terms(weight), nothing, wanted)[1].bottom_up

    def compute(dtype):
        leaf = weight.to(dtype, copy=True).requires_grad_()
        last = reference.accumulate(Terms(below[-1:].to(dtype).contiguous()), Terms(leaf))
        return last, *torch.autograd.grad(last, leaf, z[-1:].to(dtype))

    for triple in zip((z[-1:], gradient), compute(torch.float32), compute(torch.float64), strict=True):
        assert_as_precise(*triple)


GOOD = torch.zeros(2, 2, 6, 5)


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (GOOD.numpy(), TypeError, "x must be a torch.Tensor, got ndarray"),
        (GOOD[0], ValueError, r"x must have shape \(N, C, H, W\).*got \(2, 6, 5\)"),
        (GOOD[:, :1], ValueError, "x has 1 channels.*in_channels is 2"),
        (GOOD[..., :4], ValueError, r"size \(6, 4\), but image_size is \(6, 5\).*readout='mean'"),
        (GOOD[:, None][:, :0], ValueError, "at least one frame"),
        (GOOD.byte(), TypeError, "x has dtype torch.uint8, but must be torch.float32.*255"),
        (GOOD.double(), TypeError, "x has dtype torch.float64, but the model has torch.float32"),
        (GOOD.to("meta"), ValueError, "x is on meta, but the model is on cpu"),
        (GOOD.to_sparse(), TypeError, "x must be a dense tensor"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_input_is_named(x, error, message):
    with pytest.raises(error, match=message):
        network()(x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"connections": "LT"}, "connections must be one of"),
        ({"channels": ()}, "one width for each layer"),
        ({"channels": (8, 4097)}, "channels must be from 1 to 4096"),
        ({"in_channels": 2.0}, "in_channels must be an integer"),
        ({"kernel_size": 4}, "kernel_size must be odd"),
        ({"kernel_size": 33}, "kernel_size must be from 1 to 31"),
        ({"kernel_size": (3, 3, 3)}, "kernel_size must be one integer or 2"),
        ({"image_size": 10**6}, "image_size must be from 1 to 16384"),
        ({"steps": 0}, "steps must be at least 1"),
        ({"readout": "max"}, "readout must be one of"),
        ({"lrn": True}, "lrn must be an occfast.LRN or None"),
        ({"backend": "cuda"}, "backend must be one of"),
    ],
    ids=str,
)
def test_a_wrong_argument_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        occfast.BLT(**arguments)


def test_a_wrong_state_is_named():
    model = network()
    _, state = model.step(GOOD)
    with pytest.raises(ValueError, match=r"state.layers\[0\] must have shape \(1, 5, 6, 5\)"):
        model(GOOD[:1], state)
    with pytest.raises(TypeError, match=r"state must be an occfast\.State"):
        model(GOOD, state.layers)


def test_an_image_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="1 to 16384 pixels a side"):
        network(readout="mean")(torch.zeros(1).expand(1, 2, 10**5, 10**5))


def test_training_on_one_value_a_channel_is_refused():
    with pytest.raises(ValueError, match="one value per channel"):
        network(image_size=2)(torch.rand(1, 2, 2, 2))


def test_auto_takes_the_reference_only_where_no_kernel_serves(model, x):
    with pytest.raises(ValueError, match=f"backend='{model.backend}' cannot serve float64"):
        model.double()(x.double())
    model.backend = "auto"
    assert model.backend_for(x.double()) == "reference"
    assert model.backend_for(x) == ("triton" if x.is_cuda else "numba")


@pytest.mark.parametrize(
    "damage",
    [
        lambda layer: setattr(layer, "lateral", torch.nn.Parameter(layer.lateral[:, :2].clone())),
        lambda layer: setattr(layer.bottom_up, "data", layer.bottom_up.data[..., :1, :1]),
        lambda layer: setattr(layer.beta, "data", layer.beta.data[:2]),
        lambda layer: setattr(layer, "running_var", layer.running_var[:, :2]),
        lambda layer: setattr(layer.top_down, "data", layer.top_down.data[:3]),
    ],
)
@pytest.mark.parametrize("grad", [True, False])
def test_weights_of_the_wrong_shape_never_reach_a_kernel(damage, grad):
    model = network().eval()
    damage(model.layers[0])
    with torch.set_grad_enabled(grad), pytest.raises(ValueError, match="must have shape"):
        model(GOOD)


@pytest.mark.parametrize("other", [{"channels": (3, 6)}, {"channels": (9, 6)}, {"connections": "BT"}], ids=str)
@pytest.mark.parametrize("grad", [True, False])
def test_a_layer_from_another_model_must_fit(other, grad):
    model = network().eval()
    model.layers[1] = network(kernel_size=5).eval().layers[1]
    with torch.set_grad_enabled(grad):
        assert_parity(model, clear_input(model))
        model.layers[1] = network(**other).layers[1]
        with pytest.raises(ValueError, match="layers were replaced by ones that do not fit"):
            model(GOOD)


def test_a_float64_gamma_never_reaches_a_kernel():
    model = network()
    model.layers[0].gamma.data = model.layers[0].gamma.data.double()
    for module in (model, model.layers[1].double()):
        with pytest.raises(TypeError, match=r"gamma has dtype torch\.float64"):
            module(GOOD if module is model else torch.zeros(2, 5, 3, 3))


@pytest.mark.parametrize(
    "constants", [{"bias": 0}, {"alpha": -1}, {"bias": 1e-50}, {"bias": 1e-30, "beta": 2}], ids=str
)
def test_lrn_constants_that_float32_cannot_serve_are_refused(constants):
    with pytest.raises(ValueError, match="LRN needs bias"):
        occfast.LRN(**constants)


@pytest.mark.parametrize("frames", [(), (2,)])
@torch.no_grad()
def test_a_large_batch_runs_in_chunks_unless_that_would_show(monkeypatch, frames):
    model, x, sizes = network(), torch.rand(7, *frames, 2, 6, 5), []
    in_training, infer = model(x), cpu.infer
    whole = model.eval()(x)
    monkeypatch.setattr("occfast.blt.model._CHUNK", 400 // torch.get_num_threads())
    monkeypatch.setattr(cpu, "infer", lambda sources, *rest: sizes.append(len(sources[0])) or infer(sources, *rest))
    torch.testing.assert_close(model(x), whole)
    assert set(sizes) == {2, 3}
    sizes.clear()
    with model.readout.register_forward_hook(lambda *_: None):
        model(x)
    assert set(sizes) == {7}
    assert torch.equal(model.train()(x), in_training)
