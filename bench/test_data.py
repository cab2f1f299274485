"""How fast the data sets are made and read, and how much memory they take.

OCCFAST_MNIST and OCCFAST_YCB may name folders of the real digits and meshes. Without them, the shipped digits and
meshes made here stand in.
"""

import itertools
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader

from bench.turns import seconds
from occfast import data
from occfast.data.ycb import shards
from occfast.data.ycb.objects import find_objects

DIGITS = os.environ.get("OCCFAST_MNIST", data.SHIPPED_DIGITS)
BATCH = 500


@pytest.fixture
def speed(benchmark, say):
    """Time a function that handles `count` scenes, and give the median number a second."""

    def speed(function, count, rounds=5, warmup_rounds=1):
        benchmark.group = "data"
        benchmark.pedantic(function, rounds=rounds, warmup_rounds=warmup_rounds)
        rate = benchmark.extra_info["scenes a second"] = count / benchmark.stats["median"]
        say(f"{rate:,.0f} scenes a second")
        return rate

    return speed


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    """YCB's meshes, or 78 bumpy cans of about their sizes and number of triangles."""
    pytest.importorskip("embreex")
    trimesh = pytest.importorskip("trimesh")
    if folder := os.environ.get("OCCFAST_YCB"):
        return folder
    folder, random = tmp_path_factory.mktemp("meshes"), np.random.default_rng(0)
    for number in range(78):
        mesh = trimesh.creation.cylinder(0.5, 1, sections=64).subdivide().subdivide().subdivide()
        mesh.vertices = (mesh.vertices + random.normal(0, 0.003, mesh.vertices.shape)) * random.uniform(0.03, 0.2, 3)
        mesh.export(folder / f"{number}.ply")
    return folder


def write_os_ycb(root, scenes_per_object):
    """Stored scenes of 79 objects. Every full shard is a link to one file of noise, to spare the disk."""
    labels = list(range(79))
    plan = shards.Plan(list(map(str, labels)), labels, [], scenes_per_object, [20, 40, 60, 80], 0, 1.0, "z", 512)
    root.mkdir()
    shards.write_plan(root, plan)
    files = {}
    for path, scenes in plan.shards(root, train=True).items():
        if (count := len(scenes)) in files:
            path.hardlink_to(files[count])
        else:
            images = np.random.default_rng(0).integers(0, 256, (count, 2, 32, 32, 3), np.uint8)
            shards.write_shard(path, shards.Shard(images, np.zeros((count, 3), int), np.zeros(count, np.float32)))
            files[count] = path
    return root


@pytest.fixture(scope="module")
def digit_folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("folders")
    data.export_png(data.OSMNIST(data.SHIPPED_DIGITS, scenes_per_digit=1), root, progress=False)
    return root


@pytest.fixture(scope="module", params=["OS-MNIST", "OS-YCB grey", "OS-YCB colour", "folders"])
def scenes(request, tmp_path_factory):
    if request.param == "OS-MNIST":
        return data.OSMNIST(DIGITS)
    if request.param == "folders":
        return data.ImageFolder(request.getfixturevalue("digit_folders"))
    root = write_os_ycb(tmp_path_factory.mktemp("ycb") / "set", 4000)
    return data.OSYCB(root, colour="colour" in request.param)


def test_batch_method(scenes, speed):
    batches = np.random.default_rng(0).integers(len(scenes), size=(100, BATCH))
    rate = speed(lambda: [len(scenes.batch(indices).labels) for indices in batches], batches.size)
    assert rate >= 200_000 or not isinstance(scenes, data.OSMNIST)


@pytest.mark.parametrize("workers", [0, 2])
def test_data_loader(scenes, speed, workers):
    order = np.random.default_rng(0).integers(len(scenes), size=40 * BATCH).tolist()
    loader = DataLoader(scenes, BATCH, sampler=order, num_workers=workers, persistent_workers=workers > 0)
    speed(lambda: sum(len(labels) for _, labels in loader), len(order), rounds=3)


@pytest.mark.filterwarnings("ignore:.*class numbers stay as published")
def test_rendering_os_ycb(meshes, tmp_path, benchmark, say):
    """Each job first reads the meshes, so the speed is that of the scenes which a larger job has more."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def generate(each):
        return lambda: data.generate_os_ycb(meshes, next(folders), scenes_per_object=each, workers=2, progress=False)

    small, large = benchmark.pedantic(seconds, (generate(13), generate(65)), {"rounds": 1})
    count = 52 * len(find_objects(Path(meshes)).files)
    minutes = 316_000 / count * (large - small) / 60
    say(
        f"{count / (large - small):.0f} scenes a second: {minutes:.0f} minutes for 316,000, extrapolated from {count:,}"
    )
    assert minutes <= 120


def test_decoding_small_pairs(digit_folders, speed):
    speed(lambda: data.ImageFolder(digit_folders), 10_000, rounds=3, warmup_rounds=0)


def test_decoding_photographs(tmp_path, speed):
    """JPEG files of 12 megapixels, reduced to 64x64."""
    noise = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    paths = [tmp_path / f"{number}.jpg" for number in range(16)]
    Image.fromarray(noise).resize((4000, 3000)).save(paths[0])
    for path in paths[1:]:
        path.hardlink_to(paths[0])
    speed(lambda: data.read_images(tmp_path, 64), len(paths), rounds=3)


def test_exporting_png(tmp_path, speed):
    scenes = data.OSMNIST(data.SHIPPED_DIGITS, train=False, scenes_per_digit=2)
    speed(lambda: data.export_png(scenes, tmp_path, progress=False), len(scenes), rounds=1, warmup_rounds=0)


def _own_megabytes():
    """Leaves out the pages of mapped files, which the system takes back when it needs them."""
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def _growth_over_an_epoch(root, options):
    data.OSMNIST(data.SHIPPED_DIGITS, train=False).batch([0])  # Loads the kernel.
    before = _own_megabytes()
    scenes, most = data.open_scenes(root, **options), before
    for span in scenes.spans(BATCH):
        scenes.batch(span)
        most = max(most, _own_megabytes())
    return len(scenes), most - before


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs Linux")
@pytest.mark.parametrize("name", ["OS-MNIST", "OS-YCB"])
def test_memory_at_ten_times_the_papers_size(name, tmp_path, say):
    grown = []
    for times in (1, 10):
        if name == "OS-MNIST":
            arguments = DIGITS, {"scenes_per_digit": times * 600_000 // len(data.read_digits(DIGITS).labels)}
        else:
            arguments = write_os_ycb(tmp_path / str(times), times * 4000), {"colour": True}
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            count, megabytes = process.submit(_growth_over_an_epoch, *arguments).result()
        say(f"{megabytes:.0f} MB for an epoch of {count:,} scenes")
        grown.append(megabytes)
    assert grown[1] - grown[0] < 32
