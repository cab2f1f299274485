"""What only a GPU can show."""

import copy
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import occfast
from occfast_kernels import gpu
from occfast_kernels.cell import Terms
from tests.kernels.gpu.cells import DEVICE, autocast, flatten, paper_step
from tests.kernels.gpu.graphs import captured

pytestmark = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")
BATCH = 500
PAST_32_BITS = 2**31 + 2**17


@pytest.fixture(autouse=True)
def _poison_fresh_tensors():
    """Not here: deterministic mode gives PyTorch's own operators other kernels than users get."""


def needs_memory(gigabytes):
    if torch.cuda.mem_get_info()[0] < gigabytes * 2**30:
        pytest.skip(f"needs {gigabytes} GB of free GPU memory")


class Training:
    """The same run every time."""

    def __init__(self, precision="bf16", device=DEVICE):
        torch.manual_seed(0)
        self.model, self.precision = occfast.BLT().to(device), precision
        self.x, self.labels = torch.rand(BATCH, 2, 32, 32).to(device), torch.randint(10, (BATCH,)).to(device)
        self.optimizer = torch.optim.Adam(self.model.parameters(), fused=True, capturable=True)

    def step(self):
        self.optimizer.zero_grad()
        with autocast(self.precision):
            logits = self.model(self.x)
        occfast.sequence_loss(logits, self.labels).backward()
        self.optimizer.step()

    def after(self, steps):
        for _ in range(steps):
            self.step()
        return {name: value.cpu() for name, value in self.model.state_dict().items()}


def assert_same_bits(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_a_gpu_gets_the_triton_kernels():
    assert occfast.BLT().backend_for(torch.empty(1, 2, 32, 32, device=DEVICE)) == "triton"


@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_training_repeats_bit_for_bit(precision):
    assert_same_bits(Training(precision).after(20), Training(precision).after(20))


def test_a_training_step_never_waits_for_the_gpu():
    training = Training()
    training.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        training.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_same_bits(training.after(0), Training().after(2))


@pytest.mark.parametrize("precision", ["bf16", "tf32"])
def test_a_training_step_replays_from_a_cuda_graph(precision):
    training = Training(precision)
    replay = captured(training.step, warm_ups=2)
    for _ in range(3):
        replay()
    assert_same_bits(training.after(0), Training(precision).after(5))


@torch.no_grad()
def test_a_graph_of_inference_sees_new_images_and_weights():
    model, x, logits = occfast.BLT(device=DEVICE).eval(), torch.rand(BATCH, 2, 32, 32, device=DEVICE), []
    replay = captured(lambda: logits.append(model(x)))
    x.uniform_()
    model.layers[0].lateral.mul_(2)
    replay()
    assert_same_bits(logits[-1], copy.deepcopy(model)(x))


def test_the_kernels_run_on_the_current_stream():
    expected = Training().after(2)
    with torch.cuda.stream(torch.cuda.Stream()):
        training = Training()
        images = training.x.clone()
        training.x.zero_()
        torch.cuda._sleep(10**9)  # A kernel on another stream would overtake the copy.
        training.x.copy_(images)
        assert_same_bits(training.after(2), expected)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_model_may_be_on_a_gpu_that_is_not_current():
    with torch.cuda.device(1):
        expected = Training(device="cuda:1").after(2)
    with torch.cuda.device(0):
        assert_same_bits(Training(device="cuda:1").after(2), expected)
        assert torch.cuda.current_device() == 0


def assert_near(got, expected):
    assert (got.float() - expected).norm() <= 0.02 * expected.float().norm()


def test_maps_of_over_2_to_the_31_values():
    """The batch repeats four images, so its last four must give what those give alone."""
    needs_memory(24)
    cell = paper_step(4)["bottom"][0]
    few = cell.tensors(torch.bfloat16, DEVICE)
    repeats = PAST_32_BITS // few.z.numel()

    def repeated(maps):
        return maps.permute(0, 2, 3, 1).repeat(repeats, 1, 1, 1).permute(0, 3, 1, 2)

    def given(below, full, pooled, sums):
        maps = {"z": full, "grad_y": full, "grad_state": full, "grad_pooled": pooled}
        return SimpleNamespace(**{**vars(few), **maps, "sources": Terms(below, full, pooled), "sums": sums})

    small = cell.launchers(given(*few.sources, few.sums))
    large = replace(cell, size=(4 * repeats, 32, 32)).launchers(given(*map(repeated, few.sources), few.sums * repeats))
    for name in small:
        for got, expected in zip(flatten(large[name]()), flatten(small[name]()), strict=True):
            if got.dtype == torch.bfloat16:
                assert_near(got[-4:], expected)
            else:
                assert_near(got / (1 if name == "accumulate" else repeats), expected)


def test_weights_of_over_2_to_the_31_values():
    needs_memory(12)
    size, inputs = 13, 4096
    weight = torch.randn(
        PAST_32_BITS // (inputs * size**2) + 8, inputs, size, size, device=DEVICE, dtype=torch.bfloat16
    )
    x = torch.randn(1, inputs, 3, 4, device=DEVICE, dtype=torch.bfloat16)
    z, _ = gpu.accumulate(Terms(x), gpu.pack(Terms(weight), torch.bfloat16))
    assert_near(z[:, -4:], F.conv2d(x.float(), weight[-4:].float(), padding=size // 2))
