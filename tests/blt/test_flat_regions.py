"""Real scenes have a flat background, where pooling windows tie and an untrained model sits on ReLU's corner."""

import pytest
import torch

import occfast
from occfast import data
from tests.blt.parity import assert_parity, reference_of, upstream_for
from tests.precision import assert_as_precise


@pytest.fixture(scope="module")
def scenes():
    return data.to_float(data.OSMNIST(data.SHIPPED_DIGITS, train=False).batch([0, 1]).images)


def through_a_trace(model, x):
    trace = model.trace(x)
    return trace.logits, trace.activations[0][0]


def through_a_hook(model, x):
    states = []
    with model.layers[0].register_forward_hook(lambda layer, inputs, state: states.append(state)):
        return model(x), states[0]


def through_steps(model, x):
    _, state = model.step(x)
    return model(x, state, steps=1), state.layers[0]


def of_the_input(model, x):
    return model(x.requires_grad_()), x


def of_an_exported_programs_input(model, x):
    with torch.no_grad():
        program = torch.export.export(model, (x,)).module()
    return of_the_input(program, x)


def of_a_layers_input(model, x):
    return torch.max_pool2d(model.layers[0](x.requires_grad_()), 2), x


@pytest.mark.parametrize(
    "look",
    [of_the_input, of_an_exported_programs_input, of_a_layers_input, through_a_trace, through_a_hook, through_steps],
)
def test_a_map_of_gradients_is_pytorchs(backend, device, scenes, look):
    def gradient(model):
        logits, maps = look(model, scenes.to(model.readout.bias, copy=True))
        return torch.autograd.grad(logits, maps, upstream_for(logits))[0]

    trained = occfast.BLT.pretrained("os-mnist-stereo")
    model = occfast.BLT(connections="BL", steps=2, backend=backend).to(device).eval()
    model.load_state_dict({name: trained.state_dict()[name][: len(own)] for name, own in model.state_dict().items()})
    assert_as_precise(*map(gradient, (model, reference_of(model), reference_of(model, torch.float64))))


def test_an_untrained_model_in_eval_mode_has_pytorchs_gradients(backend, device, scenes):
    assert_parity(occfast.BLT(channels=(8, 8), steps=2, backend=backend).to(device).eval(), scenes)
