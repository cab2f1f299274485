"""What the host does: which kernels it launches, and with what arithmetic."""

import collections
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import occfast
from occfast_kernels.gpu import tiling
from occfast_kernels.gpu.forward import infer_kernel
from tests.kernels.gpu.cells import DEVICE, FORMS, precision_setting


@pytest.fixture
def launches():
    """Count the kernels by name, instead of running them."""
    counts = collections.Counter()

    def run(kernel, *arguments, **options):
        counts[kernel.fn.__name__.removesuffix("_kernel")] += 1

    with mock.patch.object(type(infer_kernel), "run", run):
        yield counts


@pytest.fixture
def model():
    return occfast.BLT(image_size=4, backend="triton", device=DEVICE)


def test_inference_is_one_kernel_a_cell(launches, model):
    with torch.no_grad():
        model.eval()(torch.rand(2, 2, 4, 4, device=DEVICE))
    assert launches == {"pack": 2, "infer": 8}


def test_training_is_at_most_ten_kernels_a_cell(launches, model):
    model(torch.rand(2, 2, 4, 4, device=DEVICE)).sum().backward()
    assert launches.pop("pack") <= 15
    once = ["accumulate", "merge", "activate", "activate_backward", "grad_z", "weight_gradient", "fold"]
    assert launches == {**dict.fromkeys(once, 8), "source_gradient": 7}


@pytest.mark.parametrize("form", FORMS)
def test_no_launcher_reads_a_value_or_hands_work_to_torch(launches, form):
    """A meta tensor has no values, so a launcher that would wait for the GPU fails here."""
    operators = set()

    class Record(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            operators.add(operator.overloadpacket.__name__)
            return operator(*arguments, **keywords or {})

    given = FORMS[form].tensors(torch.bfloat16, "meta")
    with Record():
        for launcher in FORMS[form].launchers(given).values():
            launcher()
    assert operators == {"empty", "new_empty", "sum"}


@pytest.mark.parametrize(
    ("precision", "has_tf32", "expected"), [("tf32", True, "tf32"), ("tf32", False, "ieee"), ("float32", True, "ieee")]
)
def test_on_a_card_float32_follows_cudnns_setting(precision, has_tf32, expected):
    card = tiling.Card("any", 1, has_tf32)
    with precision_setting(precision, "cuda"), mock.patch.object(tiling, "card_of", lambda device: card):
        assert tiling.arithmetic_for(torch.float32, torch.device("cuda")) == expected


@pytest.mark.parametrize(
    ("hip", "properties", "card"),
    [
        (None, {"major": 9, "minor": 0}, ("sm_90", 132, True)),
        (None, {"major": 7, "minor": 5}, ("sm_75", 132, False)),
        ("7.0", {"gcnArchName": "gfx942:sramecc+:xnack-"}, ("gfx942", 132, True)),
        ("7.0", {"gcnArchName": "gfx90a"}, ("gfx90a", 132, False)),
    ],
)
def test_a_card_is_known_by_its_properties(monkeypatch, hip, properties, card):
    monkeypatch.setattr(torch.version, "hip", hip)
    found = SimpleNamespace(multi_processor_count=132, **properties)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: found)
    assert tiling.card_of.__wrapped__(torch.device("cuda", 0)) == card
