import os
import random
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from occfast import BLT
from occfast.study import Recipe, Run
from tests.cli.running import run

pytestmark = pytest.mark.usefixtures("here")

SMALL = "train --channels 4 --channels 4 --steps 2 --device cpu --checkpoint-every 0"
ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'kernels'}", "OMP_NUM_THREADS": "1"}


def weights(folder):
    return BLT.load(f"{folder}/model.safetensors").state_dict()


def start(command, *launcher):
    arguments = [sys.executable, *launcher, "-m", "occfast", *command.split()]
    return subprocess.Popen(arguments, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, text=True)


def finish(process):
    printed, _ = process.communicate(timeout=600)
    assert process.returncode == 0
    return printed


def wait_for_a_checkpoint(process, folder):
    before = len(Run(folder).metrics)
    while len(Run(folder).metrics) == before:
        assert process.poll() is None
        time.sleep(0.02)


def test_the_papers_recipe_reaches_the_model_and_the_record():
    printed = run("train --recipe paper --variant B-K --mono --images 500 --seed 3 --device cpu --out run")
    assert "Trained on 500 images" in printed
    record = Run("run").record
    assert Recipe(**record["recipe"]) == Recipe.named("paper", images=500, seed=3)
    assert (record["notes"]["variant"], record["notes"]["options"]) == ("B-K", {"stereo": False})
    config = BLT.load("run/model.safetensors").config
    assert (config.init, config.kernel_size, config.in_channels) == ("paper", (5, 5), 1)


def test_it_trains_on_rendered_objects():
    run(f"{SMALL} --epochs 1 --colour --out run", ROOT / "tests/data/ycb/version_1")
    assert BLT.load("run/model.safetensors").config.in_channels == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--variant LT", "variant must be one of"),
        ("--recipe quick", "recipe must be one of"),
        ("--kernel-size 4", "kernel_size must be odd"),
        ("--checkpoint-every -1", "checkpoint_every must be"),
        ("nowhere", "nowhere is not a folder"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(here, options, message):
    assert run(f"train --out run {options}", status=1).startswith(f"Error: {message}")
    assert not any(here.iterdir())


def test_a_run_can_start_from_an_unfinished_one():
    run(f"{SMALL} --images 128 --out first")
    expected = weights("first")["readout.weight"]
    Path("first/model.safetensors").unlink()
    command = f"{SMALL} --images 64 --learning-rate 1e-9 --seed 1 --out second"
    run(f"{command} --start-from first")
    torch.testing.assert_close(weights("second")["readout.weight"], expected)
    assert Run("second").record["notes"]["earlier_run"]["images"] == 128
    assert "holds another run (notes.start_from" in run(command, status=1)


def test_a_pretrained_model_gets_a_new_read_out_for_other_classes(photos):
    command = "train photos --start-from os-mnist-stereo --epochs 1 --learning-rate 1e-9 --device cpu"
    run(f"{command} --grey --out run")
    tuned = BLT.load("run/model.safetensors")
    torch.testing.assert_close(tuned.layers[1].lateral, BLT.pretrained("os-mnist-stereo").layers[1].lateral)
    assert tuned.readout.out_features == 2
    assert "layers.0.bottom_up does not fit" in run(f"{command} --colour --out other", status=1)


def test_a_run_that_diverges_ends_in_one_line():
    assert "Error: the loss or a weight stopped" in run(f"{SMALL} --images 640 --learning-rate 1e30 --out x", status=1)
    assert not Path("x/model.safetensors").exists()


def test_after_kill_9_the_same_command_ends_with_the_same_bits():
    command = f"{SMALL} --images 1920 --batch-size 4 --out "
    finish(start(command + "unbroken"))
    moments = random.Random(0)
    for _ in range(2):
        with start(command + "broken") as process:
            wait_for_a_checkpoint(process, "broken")
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
    assert not Path("broken/model.safetensors").exists()
    Path("broken/.occfast-0123.safetensors").write_bytes(b"what a kill in the middle of a write leaves")
    Path("broken/.occfast-4567").mkdir()
    Path("broken/.occfast-4567/.tmp89").touch()
    finish(start(command + "broken"))
    torch.testing.assert_close(weights("broken"), weights("unbroken"), rtol=0, atol=0)
    assert sorted(os.listdir("broken")) == sorted(os.listdir("unbroken"))


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_learn_what_one_does_and_resume_bit_for_bit(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0"
    launcher = [*torchrun.split(), "--local-addr", "127.0.0.1"]
    # An odd batch splits unevenly. At a small rate, rounding does not grow into other weights.
    command = f"{SMALL} --images 1440 --batch-size 9 --learning-rate 1e-4 --out "
    run(command + "one")
    assert finish(start(command + "two", *launcher)).count("Trained on 1,440 images") == 1
    assert Run("two").record["environment"]["processes"] == 2
    for alone, shared in zip(Run("one").metrics, Run("two").metrics, strict=True):
        assert shared.loss == pytest.approx(alone.loss, rel=1e-4)
    torch.testing.assert_close(weights("two"), weights("one"), rtol=0, atol=5e-4)

    with start(command + "broken", *launcher) as process:
        wait_for_a_checkpoint(process, "broken")
        process.terminate()
    assert not Path("broken/model.safetensors").exists()
    finish(start(command + "broken", *launcher))
    torch.testing.assert_close(weights("broken"), weights("two"), rtol=0, atol=0)
