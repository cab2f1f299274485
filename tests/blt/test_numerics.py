import pytest
import torch

import occfast
from tests.blt.parity import assert_parity, clear_input, network


@pytest.mark.parametrize("side", [6, 40])
def test_a_mean_a_thousand_times_the_deviation_keeps_its_variance(backend, device, side):
    model = network(kernel_size=1, channels=(5,), connections="B", steps=1, image_size=side, backend=backend).to(device)
    model.layers[0].bottom_up.data.abs_()
    model.layers[0].statistics.momentum = 1.0
    x = 1000 + torch.randn(2, 2, side, side)
    model(x.to(device))
    variance = torch.conv2d(x.double(), model.layers[0].bottom_up.cpu().double()).var((0, 2, 3))
    # z itself is rounded to 6e-5 of its deviation. E[z ** 2] - E[z] ** 2 would be wrong by 0.1.
    torch.testing.assert_close(model.layers[0].running_var[0].cpu().double(), variance, rtol=1e-3, atol=0)


@pytest.mark.parametrize("blank", ["channel", "images"])
def test_a_constant_channel_is_harmless(model, blank):
    for weight in (model.layers[1].bottom_up, model.layers[1].lateral):
        weight.data[2] = 0
    model.layers[1].beta.data[2] = 0.4
    draw = torch.rand if blank == "channel" else torch.zeros
    with torch.set_grad_enabled(blank == "channel"):
        assert_parity(model, clear_input(model, draw=draw))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("lrn", [occfast.LRN(), occfast.LRN(beta=0.75), None])
@pytest.mark.parametrize("grad", [True, False])
def test_a_non_finite_pixel_spoils_its_image_and_no_other(backend, device, value, lrn, grad):
    model, x = network(lrn=lrn, steps=2, backend=backend).to(device).eval(), torch.rand(3, 2, 6, 5, device=device)
    with torch.set_grad_enabled(grad):
        clean = model(x)
        x[1, 0, 5, 4] = value
        logits = model(x)
    assert not logits[1].isfinite().any()
    assert torch.equal(logits[::2], clean[::2])


def test_a_non_finite_pixel_shows_in_the_training_loss_and_gradients(model, x):
    x[0, 0, 0, 0] = torch.nan
    loss = model(x).sum()
    loss.backward()
    assert loss.isnan()
    assert model.layers[0].bottom_up.grad.isnan().any()


def test_denormal_pixels_count_as_black(model, x):
    assert torch.equal(model.eval()(x * 1e-39), model(x * 0))
