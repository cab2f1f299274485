import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import occfast
from tests.blt.parity import assert_parity, clear_input, network, reference_of, results, unflippable, upstream_for
from tests.precision import assert_as_precise


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [True, False])
def test_it_runs_without_gradients(model, mode, training):
    assert_parity(model.train(training), clear_input(model), mode()(lambda model, x: model(x)))


@pytest.mark.parametrize(
    "trained", ["bottom_up", "0.lateral", "1.lateral", "top_down", "gamma", "0.beta", "readout", "x"]
)
def test_any_subset_may_be_frozen(model, x, trained):
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(trained in name)
    assert_parity(model, x, lambda model, x: model(x if trained == "x" else x.detach()))


def test_a_loss_on_one_step_leaves_no_gradient_for_later_terms(model, x):
    assert_parity(model, x, lambda model, x: model.step(x)[0])
    assert model.layers[0].lateral.grad is None


def test_a_retained_graph_runs_backward_twice(model, x):
    def run(model, x):
        logits = model(x)
        logits.square().sum().backward(retain_graph=True)
        return logits

    assert_parity(model, x, run)


def test_two_forwards_may_share_one_backward(model):
    def run(model, x):
        return torch.cat([model(x[:2]), model(x[2:])])

    assert_parity(model, clear_input(model, (4, 2, 6, 5), run), run)


def test_recycled_memory_is_never_still_in_use():
    """Maps of this size come from the recycler."""
    model, (first, second) = occfast.BLT().eval(), torch.rand(2, 8, 2, 32, 32)
    alone = torch.autograd.grad(model(first).square().sum(), model.parameters())
    logits, state = model(first, return_state=True)
    view, kept = state.layers[0][1:, :3], state.layers[0][1:, :3].clone()
    del state
    model(second).sum().backward()
    later = torch.autograd.grad(logits.square().sum(), model.parameters())
    model(second).sum().backward()
    assert all(map(torch.equal, alone, later))
    assert torch.equal(view, kept)


def test_an_eval_backward_uses_the_statistics_of_its_forward(model):
    x = clear_input(model.eval())
    expected = results(model, x)["gradient of x"]
    logits = model(x.requires_grad_())
    model.train()(x)
    assert torch.equal(torch.autograd.grad(logits, x, upstream_for(logits))[0], expected)


@pytest.mark.parametrize("reentrant", [True, False])
@pytest.mark.parametrize("training", [True, False])
def test_activation_checkpointing_works(model, reentrant, training):
    assert_parity(model.train(training), clear_input(model), lambda m, x: checkpoint(m, x, use_reentrant=reentrant))


def test_a_weight_changed_before_the_backward_pass_is_noticed(model, x):
    logits = model(x)
    with torch.no_grad():
        model.layers[0].lateral.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        logits.sum().backward()


def test_a_state_may_be_changed_in_place(model):
    def run(model, x):
        _, state = model.step(x)
        state.layers[0][:, 1] = 0
        return model.step(x, state)[0]

    def out_of_place(model, x):
        _, state = model.step(x)
        silenced = state.layers[0] * (torch.arange(5) != 1).view(-1, 1, 1)
        return model.step(x, state._replace(layers=(silenced, state.layers[1])))[0]

    x = clear_input(model, run=out_of_place)
    plain, exact = (results(reference_of(model, dtype), x, out_of_place) for dtype in (torch.float32, torch.float64))
    assert_as_precise(*(found["gradient of x"] for found in (results(model, x, run), plain, exact)))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.usefixtures("without_onednn")
def test_autocast_is_as_precise_as_pytorchs(backend, device, training):
    model, x = unflippable(backend, device, training)

    def run(model, x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return model(x)

    plain, exact = results(reference_of(model), x, run), results(reference_of(model, torch.float64), x)
    got = results(model, x, run)
    assert got["output"].dtype == torch.bfloat16
    assert got["gradient of layers.0.lateral"].dtype == torch.float32
    for name, value in exact.items():
        assert_as_precise(got[name], plain[name].bfloat16(), value, name)


def test_a_second_derivative_is_refused(model, x):
    with pytest.raises(RuntimeError, match=r"no second derivative.*backend='reference'"):
        torch.autograd.grad(model(x.requires_grad_()).sum(), x, create_graph=True)


def test_the_reference_has_a_second_derivative():
    model = reference_of(network(image_size=3, steps=2), torch.float64)
    assert torch.autograd.gradgradcheck(model, clear_input(model).double().requires_grad_(), fast_mode=True)


def _forward_mode(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, torch.ones_like(x)))).tangent


TRANSFORMS = {
    "grad": lambda model, x: torch.func.grad(lambda x: model(x).square().sum())(x),
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (torch.ones_like(x),))[1],
    "vmap": lambda model, x: torch.func.vmap(model)(x[:, None]),
    "forward mode": _forward_mode,
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_torch_func_is_refused_by_name_and_served_by_auto(model, transform):
    x = clear_input(model.eval())
    with pytest.raises(ValueError, match=r"cannot serve torch\.func"):
        transform(model, x)
    model.backend = "auto"
    plain, exact = (transform(reference_of(model, t), x.to("cpu", t)) for t in (torch.float32, torch.float64))
    assert exact.abs().max() > 0
    assert_as_precise(transform(model, x), plain, exact)


def test_batched_gradients_are_right(model):
    x = clear_input(model.eval())

    def jacobian(model, x):
        return torch.autograd.functional.jacobian(lambda x: model(x, steps=2)[0, -1, :2], x, vectorize=True)

    plain, exact = (jacobian(reference_of(model, t), x.to("cpu", t)) for t in (torch.float32, torch.float64))
    assert_as_precise(jacobian(model, x), plain, exact)
