"""Stepping, traces, lesions and early exit."""

import copy

import pytest
import torch

from tests.blt.parity import assert_parity, clear_input, network, reference_of
from tests.precision import assert_as_precise


@pytest.mark.parametrize("training", [True, False])
def test_single_steps_equal_one_call(backend, device, training):
    model = network(steps=4, backend=backend).to(device).train(training)
    x, twin, state, logits = clear_input(model), copy.deepcopy(model), None, []
    for _ in range(4):
        one, state = model.step(x, state)
        logits.append(one)
    expected, last = twin(x, return_state=True)
    torch.testing.assert_close(torch.stack(logits, 1), expected)
    torch.testing.assert_close((state, model.state_dict()), (last, twin.state_dict()), rtol=0, atol=0)
    assert state.step == 4


def test_a_detached_state_cuts_bptt(model):
    def run(model, x):
        _, state = model(x[:, :2], return_state=True)
        return model(x[:, 2:], state.detach())

    x = clear_input(model, (2, 3, 2, 6, 5), run)
    assert_parity(model, x, run)
    (gradient,) = torch.autograd.grad(run(model, x.requires_grad_()).sum(), x)
    assert not gradient[:, :2].any()
    assert gradient[:, 2].any()


def test_a_sequence_of_one_image_equals_the_still_image(model, x):
    assert torch.equal(model(x[:, None].expand(-1, 3, -1, -1, -1)), model(x))


@pytest.mark.parametrize("grad", [True, False])
def test_extra_steps_use_the_last_statistics(model, x, grad):
    longer = network(steps=5, backend=model.backend).to(x.device).eval()
    rows = [0, 1, 2, 2, 2]
    longer.load_state_dict({k: v[rows] if "running" in k else v for k, v in model.state_dict().items()})
    with torch.set_grad_enabled(grad):
        expected = longer(x)
        assert torch.equal(model.eval()(x, steps=5), expected)
        torch.testing.assert_close(model(x, steps=1), expected[:, :1])


def test_extra_training_steps_update_nothing(model, x):
    twin = copy.deepcopy(model)
    model(x, steps=4), twin(x)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("grad", [True, False])
def test_a_trace_has_every_state_and_term(model, grad):
    def run(model, x):
        trace = model.trace(x, steps=2, terms=True)
        terms = [term for step in trace.terms for layer in step for term in layer]
        assert [term is not None for term in terms] == [1, 0, 0, 1, 0, 0, 1, 1, 1, 1, 1, 0]
        maps = [trace.logits, *trace.activations[0], *trace.activations[1], *(t for t in terms if t is not None)]
        return torch.cat([one.flatten() for one in maps])

    with torch.set_grad_enabled(grad):
        assert_parity(model.train(grad), clear_input(model), run)


def test_the_traced_terms_are_the_convolutions_of_the_traced_states(model, x):
    layer, trace = model.layers[0], model.trace(x, terms=True)
    own, above = trace.activations[1]
    expected = (
        torch.conv2d(x, layer.bottom_up, padding=1),
        torch.conv2d(own, layer.lateral, padding=1),
        torch.conv_transpose2d(above, layer.top_down, None, 2, 1, (1, 0)),
    )
    torch.testing.assert_close(tuple(trace.terms[2][0]), expected)
    torch.testing.assert_close(trace.logits, model(x))


@pytest.mark.parametrize("grad", [True, False])
@pytest.mark.parametrize(("lateral", "top_down"), [(0, 1), (1, 0), (0, 0), (0.5, -2)])
def test_a_lesion_equals_scaled_weights_and_leaves_them_alone(model, x, lateral, top_down, grad):
    intact, scaled = model.eval()(x), reference_of(model)
    scaled.layers[0].lateral.data *= lateral
    scaled.layers[0].top_down.data *= top_down
    with torch.set_grad_enabled(grad), model.lesion(lateral=lateral, top_down=top_down, layers=[0]):
        torch.testing.assert_close(model(x).cpu(), scaled(x.cpu()))
    assert torch.equal(model(x), intact)


@pytest.mark.parametrize("training", [True, False])
def test_a_returned_states_gradient_includes_its_own_steps_logits(model, training):
    def run(model, x):
        first, state = model(x, steps=2, return_state=True)
        return torch.cat([first, model(x, state, steps=1)], 1), state

    def gradients(model):
        logits, state = run(model, x.to(model.readout.bias))
        return torch.cat([part.flatten() for part in torch.autograd.grad(logits.square().sum(), state.layers)])

    x = clear_input(model.train(training), run=run)
    assert_as_precise(*map(gradients, (model, reference_of(model), reference_of(model, torch.float64))))


def test_a_lesioned_model_trains(model):
    with model.lesion(lateral=0.5), model.lesion(lateral=0, layers=-1):
        assert_parity(model, clear_input(model))


def test_a_lesion_that_would_change_nothing_is_refused():
    with pytest.raises(ValueError, match="would change nothing"), network().lesion(top_down=0, layers=1):
        pass


@pytest.mark.parametrize("frames", [(), (3,)])
def test_each_image_exits_at_its_first_confident_step(model, device, frames):
    model.readout.weight.data *= 8
    x, sizes = torch.randn(8, *frames, 2, 6, 5, device=device), []
    logits = model.eval()(x).detach()
    confidence = logits.softmax(-1).amax(-1)
    threshold = confidence[:, 0].sort().values[4:6].mean().item()
    confidence[:, -1] = 1
    expected = (confidence >= threshold).int().argmax(1)
    assert len(expected.unique()) > 1
    for hooked in (False, True):
        if hooked:
            model.layers[0].register_forward_hook(lambda layer, inputs, state: sizes.append(len(state)))
        decision = model.early_exit(x, threshold)
        assert torch.equal(decision.reaction_time, expected + 1)
        torch.testing.assert_close(decision.logits, logits[range(8), expected])
    assert sizes == [(expected >= step).sum() for step in range(expected.max() + 1)]


def test_early_exit_leaves_alone_the_states_that_a_hook_keeps():
    model, seen = network().eval(), []
    model.readout.weight.data *= 8
    x = torch.randn(8, 2, 6, 5)
    confidence = model(x)[:, 0].softmax(-1).amax(-1).detach()
    model.layers[0].register_forward_hook(lambda layer, inputs, state: seen.append((state, state.clone())))
    model.early_exit(x[confidence.argsort(descending=True)], confidence.median().item())
    assert len(seen[1][0]) < 8
    assert all(torch.equal(*pair) for pair in seen)


def test_early_exit_needs_eval_mode_and_a_probability(model, x):
    with pytest.raises(RuntimeError, match=r"call model\.eval"):
        model.early_exit(x)
    with pytest.raises(ValueError, match="confidence must be a probability"):
        model.eval().early_exit(x, 90)
    assert model.early_exit(x[:0]).logits.shape == (0, 4)
