"""Whole networks on the kernels against float64."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import occfast
from tests.blt.parity import (
    STRONG,
    assert_parity,
    assert_same,
    clear_input,
    comparable,
    network,
    reference_of,
    results,
    shaken,
    three_results,
)
from tests.precision import assert_as_precise


@pytest.mark.parametrize(("training", "of_input"), [(True, False), (True, True), (False, False), (False, True)])
def test_the_papers_network_matches_float64(backend, device, training, of_input):
    model = shaken(occfast.BLT(lrn=STRONG, backend=backend)).to(device).train(training)
    x = clear_input(model)
    got, plain, exact = three_results(model, x, of_input=of_input)
    for name, value in exact.items():
        assert value is None or (got[name].cpu() - value).norm() <= 1e-4 * value.norm(), name
    assert_same(got, plain, exact)


@pytest.mark.parametrize("name", ["B", "B-F", "B-K", "BT", "BL", "BLT"])
def test_each_variant_matches_float64(backend, device, name):
    model = shaken(occfast.BLT.variant(name, image_size=4, backend=backend)).to(device)
    assert_parity(model, clear_input(model, (4, 2, 4, 4)))


@st.composite
def networks(draw):
    depth = draw(st.integers(1, 3))
    constants = st.integers(0, 20), st.floats(0.5, 2), st.floats(0, 0.5), st.sampled_from([0.5, 0.75, 1, 0, -0.25])
    return {
        "in_channels": draw(st.integers(1, 19)),
        "image_size": draw(st.tuples(st.integers(1, 13), st.integers(1, 21))),
        "connections": draw(st.sampled_from(["BLT", "BT", "BL", "B"])),
        "channels": draw(st.tuples(*[st.integers(1, 36)] * depth)),
        "kernel_size": draw(st.tuples(*[st.sampled_from([3, 1, 5, 7])] * depth)),
        "steps": draw(st.integers(1, 3)),
        "readout": draw(st.sampled_from(["flatten", "mean"])),
        "lrn": draw(st.builds(occfast.LRN, *constants) | st.none()),
    }


def test_any_shape_matches_float64(backend, device):
    @settings(max_examples=6 if backend == "triton" else 150)
    @given(networks(), st.sampled_from(["train", "eval", "no_grad"]), st.sampled_from([(), (2,), (4,)]), st.booleans())
    def check(arguments, mode, frames, of_input):
        torch.manual_seed(0)
        model = network(**arguments, backend=backend).to(device).train(mode == "train")
        height, width = arguments["image_size"]
        # BN on a handful of values leaves gradients that are nothing but rounding.
        top_pixels = -(-height >> len(model.layers) - 1) * -(-width >> len(model.layers) - 1)
        x = clear_input(model, (-(-8 // top_pixels), *frames, arguments["in_channels"], height, width))
        assert model.backend_for(x) == backend
        with torch.set_grad_enabled(mode != "no_grad"):
            found = three_results(model, x, of_input=of_input)
        # A kernel may be far larger than its map here. PyTorch then skips most taps and Winograd rounds on all, so
        # the bound is the one stated for whole networks, wherever float32 can reach it.
        for got, plain, exact, name in comparable(*found):
            if not (got - exact).norm() <= 1e-4 * exact.norm():
                assert_as_precise(got, plain, exact, name)

    check()


@pytest.mark.parametrize(
    "arguments",
    [
        {"kernel_size": 31, "channels": (2, 2), "image_size": (18, 5)},
        {"channels": (4096,), "connections": "B", "image_size": 2},
        {"in_channels": 4096, "channels": (9,), "image_size": 4},
        {"channels": (1, 1), "image_size": (1, 16384)},
    ],
    ids=str,
)
def test_each_limit_can_be_reached(backend, device, arguments):
    if device.type == "cpu" and backend == "triton":
        pytest.skip("too slow in the interpreter")
    model = network(**arguments, steps=2, backend=backend).to(device)
    assert_parity(model, clear_input(model))


def test_training_follows_the_references_loss_curve(model, backend):
    """With SGD: on four tiny images some gradients are exactly 0, and Adam would blow their rounding up to a step."""
    labels = torch.arange(4)

    def curve(model, x):
        optimizer, like, losses = torch.optim.SGD(model.parameters(), 0.03, 0.5), model.readout.bias, []
        for _ in range(8 if backend == "triton" else 25):
            optimizer.zero_grad()
            losses.append(occfast.sequence_loss(model(x.to(like)), labels.to(like.device)))
            losses[-1].backward()
            optimizer.step()
        return torch.tensor([loss.item() for loss in losses])

    x = clear_input(model, (4, 2, 6, 5), curve)
    exact = curve(reference_of(model, torch.float64), x)
    assert exact[-1] < 0.7 * exact[0]
    torch.testing.assert_close(curve(model, x), exact, rtol=1e-4, atol=0)


@pytest.mark.parametrize("of_input", [True, False])
def test_a_run_repeats_bit_for_bit(model, x, of_input):
    first = results(model, x, of_input=of_input)
    first = {name: value.clone() for name, value in first.items() if "running" not in name and value is not None}
    model.zero_grad()
    second = results(model, x, of_input=of_input)
    assert all(torch.equal(value, second[name]) for name, value in first.items())
