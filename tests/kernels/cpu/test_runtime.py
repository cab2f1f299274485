"""The Numba kernels among threads, forks, caches and other processors."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import occfast
import occfast_kernels
from occfast_kernels.cpu.host import LANES
from tests.blt.parity import assert_parity, clear_input, network

ROOT = Path(__file__).parents[3]


def python(*arguments, path=(ROOT, ROOT / "kernels"), **variables):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), **variables}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("count", [1, 3, 32])
@pytest.mark.parametrize("grad", [True, False])
def test_any_number_of_threads_gives_the_answer_and_stays_set(threads, count, grad):
    model = network(image_size=(27, 38), channels=(3, 17), steps=2).train(grad)
    x = clear_input(model, (4, 2, 27, 38))
    threads(count)
    with torch.set_grad_enabled(grad):
        assert_parity(model, x)
    assert torch.get_num_threads() == count


def test_concurrent_callers_do_not_disturb_each_other(threads):
    model, batches = occfast.BLT().eval(), list(torch.rand(8, 4, 2, 32, 32))

    def gradient(x):
        threads(2)
        return torch.autograd.grad(model(x).square().sum(), model.layers[0].lateral)[0]

    expected = [gradient(x) for x in batches]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(gradient, batches), expected))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
@torch.no_grad()
def test_forked_workers_can_run_a_model_that_the_parent_has_run(threads):
    threads(2)
    model, images = occfast.BLT().eval(), torch.rand(8, 2, 32, 32)
    expected = model(images)
    loader = DataLoader(
        images,
        4,
        num_workers=2,
        collate_fn=lambda x: model(torch.stack(x)),
        multiprocessing_context="fork",
        timeout=120,
    )
    torch.testing.assert_close(torch.cat(list(loader)), expected)


@pytest.mark.parametrize("lanes", [lanes for lanes in (4, 8, 16) if lanes != LANES])
def test_each_lane_count_gives_right_answers(lanes):
    files = "tests/kernels/test_launchers.py", "tests/kernels/cpu/test_vector.py"
    assert "passed" in python("-m", "pytest", *files, "-k", "not triton", "-q", OCCFAST_LANES=str(lanes))


def test_importing_loads_and_compiles_nothing():
    assert python("-c", "import sys, occfast; print({'torch', 'numba', 'sklearn'} & set(sys.modules))") == "set()"
    compiled = """
import gc, numba, occfast, occfast_kernels.cpu.blt
occfast.BLT()
print([one for one in gc.get_objects() if type(one) is numba.core.registry.CPUDispatcher and one.signatures])
"""
    assert python("-c", compiled) == "[]"


COMPILING = "occfast is compiling\n"
PACK = """
import logging, sys, torch
logging.basicConfig(stream=sys.stdout, format="%(message).20s")
torch.set_num_threads(3)
from occfast_kernels.cell import Terms
from occfast_kernels.cpu.blt import pack, weights
value = pack(Terms(torch.ones(1, 1, 3, 3)), torch.float32).storage[0].item()
print(round(value, 3), sum(weights._pack.stats.cache_hits.values()), torch.get_num_threads())
"""


@pytest.fixture
def installed(tmp_path):
    """A copy of the kernels, with nothing compiled."""
    package = tmp_path / "site" / "occfast_kernels"
    shutil.copytree(Path(occfast_kernels.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    return package


def test_the_cache_serves_a_second_process_but_not_changed_code(installed):
    def run():
        return python("-c", PACK, path=[installed.parent], NUMBA_CACHE_DIR="")

    assert [run(), run()] == [COMPILING + "1.295 0 3", "1.295 1 3"]  # The first plane holds (P * Q) ** -4.
    helper = installed / "cpu" / "blt" / "winograd.py"
    helper.write_text(helper.read_text().replace("P, Q = 0.625, 1.5", "P, Q = 0.5, 2.0"))
    assert run() == COMPILING + "1.0 0 3"


def test_the_kernels_run_where_no_cache_can_be_written(installed, tmp_path):
    """Files stand where the folders would go, which stops root too."""
    for folder in [path for path in (installed, *installed.rglob("*")) if path.is_dir()]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    nowhere = {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "home"), "NUMBA_CACHE_DIR": ""}
    assert python("-c", PACK, path=[installed.parent], **nowhere) == COMPILING + "1.295 0 3"
