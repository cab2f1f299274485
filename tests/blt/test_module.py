"""The habits of an `nn.Module`."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import occfast
from tests.blt.parity import assert_parity, assert_same, clear_input, network, reference_of, results, unflippable
from tests.precision import assert_as_precise


def test_the_state_dict_has_the_documented_keys():
    shapes = {
        name: tuple(value.shape) for name, value in occfast.BLT(connections="BT", channels=(8, 6)).state_dict().items()
    }
    assert shapes == {
        "layers.0.bottom_up": (8, 2, 3, 3),
        "layers.0.top_down": (6, 8, 3, 3),
        "layers.1.bottom_up": (6, 8, 3, 3),
        **{f"layers.{index}.{name}": (width,) for index, width in enumerate((8, 6)) for name in ("gamma", "beta")},
        **{
            f"layers.{index}.running_{name}": (4, width)
            for index, width in enumerate((8, 6))
            for name in ("mean", "var")
        },
        "readout.weight": (10, 6 * 8 * 8),
        "readout.bias": (10,),
    }


@pytest.mark.parametrize(
    ("name", "steps", "weights"),
    [
        ("B", 1, 9 * 34 * 32),
        ("B-F", 1, 9 * 66 * 64),
        ("B-K", 1, 25 * 34 * 32),
        ("BT", 4, 9 * 66 * 32),
        ("BL", 4, 9 * 98 * 32),
        ("BLT", 4, 9 * 130 * 32),
    ],
)
def test_the_variants_have_the_papers_sizes(name, steps, weights):
    model = occfast.BLT.variant(name)
    assert model.config.steps == steps
    assert sum(parameter.numel() for parameter in model.parameters() if parameter.dim() == 4) == weights


def test_both_initialisations_have_their_spread():
    truncated = 0.8796  # The deviation of a standard normal cut at two.
    paper, default = occfast.BLT(init="paper"), occfast.BLT()
    for weight, sigma in [
        (paper.layers[0].bottom_up, 2 / 576),
        (paper.layers[0].lateral, 0.1),
        (paper.readout.weight, 0.1),
    ]:
        assert weight.abs().max() <= 2 * sigma
        assert weight.std().item() == pytest.approx(truncated * sigma, rel=0.08)
    assert default.layers[1].lateral.std().item() == pytest.approx(nn.Conv2d(32, 32, 3).weight.std().item(), rel=0.03)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_used_model_can_be_copied(model, x, duplicate):
    model(x).sum().backward()
    with torch.no_grad():
        expected = model.eval()(x)
        twin = duplicate(model)
        model.layers[0].lateral.zero_()
        assert torch.equal(twin(x), expected)


@pytest.mark.parametrize("grad", [True, False])
def test_changes_through_data_reach_the_next_call(model, x, grad):
    with torch.set_grad_enabled(grad):
        model.eval()(x)
        for value in model.state_dict(keep_vars=True).values():
            value.data.mul_(1.3)
        assert_parity(model, clear_input(model))


@pytest.mark.parametrize("grad", [True, False])
def test_forward_hooks_see_each_steps_state(model, grad):
    x, seen = clear_input(model.eval()), []
    plain, exact = (reference_of(model, t).trace(x.to("cpu", t)).activations for t in (torch.float32, torch.float64))
    model.layers[1].register_forward_hook(lambda layer, inputs, state: seen.append(state))
    with torch.set_grad_enabled(grad):
        model(x)
    assert len(seen) == 3
    for step, state in enumerate(seen):
        assert_as_precise(state, plain[step][1], exact[step][1])


def test_a_hook_can_replace_a_state(model):
    model.layers[0].register_forward_hook(lambda layer, inputs, state: state.flip(1) * 2)
    assert_parity(model, clear_input(model))


@pytest.mark.parametrize("change", [lambda s: s[:, :3], lambda s: s.repeat(1, 2, 1, 1), lambda s: s[:1]])
@pytest.mark.parametrize("index", [0, 1])
def test_a_hook_that_breaks_a_shape_is_caught_before_another_layer_reads_it(model, x, index, change):
    model.layers[index].register_forward_hook(lambda layer, inputs, state: change(state))
    with pytest.raises(ValueError, match="a hook leaves must have shape"):
        model(x, steps=1)


def test_the_readout_takes_hooks_and_can_be_replaced(model, x):
    expected, seen = model(x), []
    model.readout.register_forward_hook(lambda module, inputs, logits: seen.append(inputs[0].shape))
    torch.testing.assert_close(model(x), expected)
    assert seen == [(2, 3, 24)]
    model.readout = nn.Identity()
    assert model(x).shape == (2, 3, 24)


@pytest.mark.parametrize("change", [parametrizations.weight_norm, lambda *where: prune.l1_unstructured(*where, 0.5)])
def test_weights_can_be_parametrised_or_pruned(model, x, change):
    models = model, reference_of(model), reference_of(model, torch.float64)
    for one in models:
        change(one.layers[0], "lateral")
    assert_same(*(results(one, x) for one in models))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.usefixtures("without_onednn")
def test_a_16_bit_model_is_as_precise_as_pytorchs(backend, device, dtype, training):
    model, x = (one.to(dtype) for one in unflippable(backend, device, training))
    twins = reference_of(model, dtype), reference_of(model, torch.float64)
    got, plain, exact = (results(one, x) for one in (model, *twins))
    assert {value.dtype for value in got.values()} == {dtype}
    assert_same(got, plain, exact)


def test_a_model_on_the_meta_device_gives_shapes_and_can_be_filled():
    with torch.device("meta"):
        model = occfast.BLT()
        assert model(torch.empty(3, 2, 32, 32)).shape == (3, 4, 10)
    model.to_empty(device="cpu").reset_parameters()
    assert model.eval()(torch.rand(3, 2, 32, 32)).isfinite().all()


def test_reset_parameters_starts_afresh():
    model = network()
    before = copy.deepcopy(model.state_dict())
    model.reset_parameters()
    assert not any(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    assert all((layer.running_var == 1).all() and (layer.beta == 0).all() for layer in model.layers)


def test_the_default_dtype_and_device_do_not_reach_the_kernels():
    model = network()
    x = clear_input(model)
    expected = results(copy.deepcopy(model), x)["gradient of x"]
    upstream = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(1))
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            assert torch.equal(torch.autograd.grad(model(x.requires_grad_()), x, upstream)[0], expected)
            gradients = torch.autograd.grad(model.eval()(x), x, upstream)
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(gradients[0], torch.autograd.grad(model(x), x, upstream)[0])


def test_code_that_freezes_batch_norm_freezes_the_fused_one(model, x):
    expected, before = model.eval()(x), model.layers[0].running_mean.clone()
    model.train().apply(lambda module: module.eval() if isinstance(module, nn.BatchNorm2d) else None)
    assert torch.equal(model(x), expected)
    assert torch.equal(model.layers[0].running_mean, before)


def test_switching_off_track_running_stats_keeps_them_still():
    model, x = network(), torch.rand(2, 2, 6, 5)
    expected, before = copy.deepcopy(model)(x), copy.deepcopy(model.state_dict())
    for layer in model.layers:
        layer.statistics.track_running_stats = False
    assert torch.equal(model(x), expected)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_update_bn_averages_all_batches():
    model, batches = network(), torch.rand(3, 4, 2, 6, 5)
    torch.optim.swa_utils.update_bn(batches, model)
    z = torch.conv2d(batches.flatten(0, 1), model.layers[0].bottom_up, padding=1)
    torch.testing.assert_close(model.layers[0].running_mean[0], z.mean((0, 2, 3)))


def test_the_state_dict_survives_torch_save():
    model, other, file = network(), network(backend="reference"), io.BytesIO()
    torch.save(model.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_printing_shows_the_architecture():
    text = str(occfast.BLT(channels=(8, 6), kernel_size=(5, 3)))
    for part in ("steps=4", "backend='auto'", "2 -> 8, kernel_size=5, lateral, top_down", "alpha=0.0001"):
        assert part in text
