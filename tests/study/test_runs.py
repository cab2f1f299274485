import csv
import errno
import shutil
from importlib.metadata import version
from pathlib import Path

import filelock
import pytest
import safetensors.torch
import torch

from occfast import BLT
from occfast.data import OSMNIST, SHIPPED_DIGITS
from occfast.study import Recipe, Run, Trainer, build_model, train

VERSION_1 = Path(__file__).parent / "run_version_1"
RECIPE = Recipe(384, batch_size=4)
SCENES = OSMNIST(SHIPPED_DIGITS, train=False)


def run(out, recipe=RECIPE, scenes=SCENES, variant="BLT"):
    model = build_model(variant, scenes, recipe, channels=(2, 2), steps=2, readout="mean")
    train(model, scenes, recipe, out, checkpoint_every=0, notes={"who": "me"}, progress=False)
    return model.state_dict()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def before_update(monkeypatch, number, act):
    update = Trainer.update

    def interrupted(trainer):
        if trainer.done == number:
            act(trainer)
        return update(trainer)

    monkeypatch.setattr(Trainer, "update", interrupted)


def stop(_):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("finished"))
    return folder


def assert_ends_as(out, finished):
    weights = run(out)
    for found in (weights, BLT.load(out / "model.safetensors").state_dict()):
        torch.testing.assert_close(found, BLT.load(finished / "model.safetensors").state_dict(), rtol=0, atol=0)
    assert [row.loss for row in Run(out).metrics] == [row.loss for row in Run(finished).metrics]
    assert contents(out).keys() == contents(finished).keys()


def test_a_run_keeps_its_settings_and_metrics(finished):
    record = Run(finished).record
    assert Recipe(**record["recipe"]) == RECIPE
    assert (record["model"]["channels"], record["data"]["scenes"], record["notes"]) == ([2, 2], 20_000, {"who": "me"})
    assert (record["environment"]["torch"], record["environment"]["backend"]) == (version("torch"), "numba")
    with (finished / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert rows == [row._asdict() for row in Run(finished).metrics]
    assert [row["images"] for row in rows] == [128, 256, 384]


def test_a_finished_run_is_loaded_and_left_alone(finished):
    before = contents(finished)
    assert_ends_as(finished, finished)
    assert contents(finished) == before


@pytest.mark.parametrize("writes", range(8))
def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch, finished, writes):
    left, write = iter(range(writes)), Path.write_bytes

    def save_file(tensors, path, metadata):
        write_until_full(path, safetensors.torch.save(tensors, metadata))

    def write_until_full(path, content):
        if next(left, None) is None:
            write(path, content[: len(content) // 2])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_until_full)
        patch.setattr(safetensors.torch, "save_file", save_file)
        with pytest.raises(OSError, match="No space left on device"):
            run(tmp_path)
    assert len(Run(tmp_path).metrics) == max(writes - 1, 0) // 2
    assert not list(tmp_path.glob(".occfast-*"))
    assert_ends_as(tmp_path, finished)


@pytest.mark.parametrize(("update", "tensor"), [(40, "model.readout.bias"), (63, "optimiser.readout.bias.momentum")])
def test_a_value_that_is_not_finite_stops_the_run_before_a_checkpoint(tmp_path, monkeypatch, finished, update, tensor):
    with monkeypatch.context() as patch:
        before_update(patch, update, lambda trainer: trainer.state[tensor].fill_(torch.nan))
        with pytest.raises(FloatingPointError, match="finite by update 64"):
            run(tmp_path)
    assert [row.update for row in Run(tmp_path).metrics] == [32]
    assert_ends_as(tmp_path, finished)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"recipe": Recipe(384, batch_size=4, seed=1)}, "recipe.seed is 0 there and 1 here"),
        ({"variant": "BL"}, "model.connections"),
        ({"scenes": OSMNIST(SHIPPED_DIGITS, train=False, occlusion=(0.2, 0.79))}, "data.fingerprint"),
        ({"scenes": OSMNIST(SHIPPED_DIGITS, train=False, fresh=True)}, "data.fingerprint"),
    ],
)
def test_another_run_is_never_overwritten(finished, change, named):
    before = contents(finished)
    with pytest.raises(FileExistsError, match=f"holds another run \\({named}"):
        run(finished, **change)
    assert contents(finished) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(FileExistsError, match="holds other files"):
        run(tmp_path)
    assert contents(tmp_path) == {"model.safetensors": b"mine"}


def test_only_one_trainer_has_a_folder(tmp_path):
    with filelock.FileLock(tmp_path / ".lock"), pytest.raises(BlockingIOError, match="another process is training"):
        run(tmp_path)


def test_a_damaged_checkpoint_is_named_and_kept(tmp_path, finished):
    out = shutil.copytree(finished, tmp_path / "run")
    (out / "checkpoint.safetensors").write_bytes(b"half")
    with pytest.raises(ValueError, match=r"checkpoint\.safetensors is truncated"):
        run(out)
    assert (out / "checkpoint.safetensors").read_bytes() == b"half"


def test_going_on_in_another_environment_warns(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        before_update(patch, 40, stop)
        patch.setattr(torch, "get_num_threads", lambda: 1)
        patch.setattr("platform.python_version", lambda: "2.7")
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path)
    with pytest.warns(UserWarning, match=r"python is '2\.7' there"):
        run(tmp_path)


@pytest.mark.filterwarnings("ignore:the run in")
def test_a_run_of_format_version_1_goes_on(tmp_path, finished):
    out = shutil.copytree(VERSION_1, tmp_path / "run")
    (begun,) = Run(out).metrics
    weights = run(out)
    assert Run(out).metrics[0] == begun
    expected = BLT.load(finished / "model.safetensors").state_dict()
    torch.testing.assert_close(weights, expected, rtol=0, atol=0.01)  # Another processor made the first 32 updates.
