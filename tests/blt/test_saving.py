import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import occfast
from occfast.blt.saving import FORMAT
from occfast.storage import FileFormat
from tests.blt.parity import network

VERSION_1 = Path(__file__).with_name("version_1.safetensors")


@pytest.mark.parametrize("other", ["numba", "reference"])
def test_a_saved_model_loads_on_every_back_end(model, x, tmp_path, other):
    model.layers[1].statistics.eps = np.float32(0.02)
    model.save(tmp_path / "model")
    loaded = occfast.BLT.load(tmp_path / "model", other)
    assert loaded.config == model.config
    assert not loaded.training
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0, check_device=False)
    torch.testing.assert_close(loaded(x.cpu()), model.eval()(x).cpu())


def test_the_dtype_and_an_absent_lrn_are_kept(tmp_path):
    network(lrn=None).bfloat16().save(tmp_path / "model")
    loaded = occfast.BLT.load(tmp_path / "model")
    assert loaded.config.lrn is None
    assert {value.dtype for value in loaded.state_dict().values()} == {torch.bfloat16}


def test_a_version_1_file_gives_the_logits_that_it_gave_when_saved(backend, device):
    model = occfast.BLT.load(VERSION_1, backend).to(device)
    logits = model(torch.linspace(0, 1, 60, device=device).view(1, 2, 6, 5))
    torch.testing.assert_close(logits[0, -1].cpu(), torch.tensor([-0.237204, -0.553862, 0.286927, 0.207262]))


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    network().save(tmp_path / "model")
    before = (tmp_path / "model").read_bytes()

    def full_disk(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        network().save(tmp_path / "model")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def _without_a_weight(path):
    stored = FORMAT.read(VERSION_1)
    FORMAT.write(path, stored.settings, dict(list(stored.tensors.items())[1:]))


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(VERSION_1.read_bytes()[:-9]), "truncated"),
        (lambda path: torch.save({}, path), "not a saved occfast.BLT"),
        (lambda path: safetensors.torch.save_file({"a": torch.ones(1)}, path), "another program"),
        (lambda path: FileFormat(FORMAT.kind, FORMAT.version + 1).write(path, {}, {}), "upgrade occfast"),
        (_without_a_weight, "damaged"),
    ],
)
def test_a_bad_file_is_named(tmp_path, write, message):
    write(tmp_path / "bad")
    with pytest.raises(ValueError, match=f"bad .*{message}"):
        occfast.BLT.load(tmp_path / "bad")


def test_a_model_that_would_not_load_is_not_saved(tmp_path):
    model = network()
    model.readout = torch.nn.Linear(24, 7)
    with pytest.raises(ValueError, match="save its state_dict"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_a_subclass_with_other_arguments_is_told_what_to_save(tmp_path):
    class Fixed(occfast.BLT):
        def __init__(self):
            super().__init__(image_size=4)

    with pytest.raises(ValueError, match="save its state_dict"):
        Fixed().save(tmp_path / "model")
