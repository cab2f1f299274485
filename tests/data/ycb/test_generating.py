import dataclasses
import subprocess
import sys
import time

import pytest
import torch
from PIL import Image

from tests.data.ycb.shapes import box, poster_files, write_archive, write_files, write_toys

# isort: split
from occfast.data import OSYCB, generate_os_ycb
from occfast.data.ycb import generating
from occfast.data.ycb.shards import INDEX_NAME, map_shard, read_plan
from occfast.storage import FileFormat


@pytest.fixture
def meshes(tmp_path, monkeypatch):
    monkeypatch.setattr(generating, "_SHARD_SIZE", 7)
    return write_toys(tmp_path / "meshes")


def generate(meshes, name="set", **options):
    generate_os_ycb(
        meshes, meshes.parent / name, **{"scenes_per_object": 10, "workers": 1, "progress": False} | options
    )
    return meshes.parent / name


def images(root, train=True):
    return OSYCB(root, train, colour=True).batch(slice(None)).images


def test_objects_and_levels_share_the_scenes_equally(meshes):
    root = generate(meshes)
    scenes = OSYCB(root)
    assert (len(scenes), len(OSYCB(root, train=False)), scenes.classes) == (24, 6, ("ball", "brick", "can"))
    labels, (occlusion, occluders) = scenes.batch(slice(None)).labels, scenes.details(slice(None))
    assert labels.tolist() == [0, 1, 2] * 8
    assert occlusion.tolist() == pytest.approx(([0.2] * 3 + [0.4] * 3 + [0.6] * 3 + [0.8] * 3) * 2, abs=0.02)
    assert torch.column_stack([labels, occluders]).sort().values.tolist() == [[0, 1, 2]] * 24


def test_no_scene_repeats_in_another_split_or_seed(meshes):
    root = generate(meshes)
    assert (
        len(torch.cat([images(root), images(root, False), images(generate(meshes, "b", seed=1))]).unique(dim=0)) == 54
    )


def test_scenes_depend_on_neither_workers_nor_the_size_of_the_set(meshes):
    assert torch.equal(images(generate(meshes, workers=2))[:12], images(generate(meshes, "b", scenes_per_object=5)))


def test_a_changed_texture_reaches_the_next_set(meshes):
    poster = write_files(meshes / "poster", poster_files())
    before = images(generate(meshes, scenes_per_object=5, levels=[20]))
    Image.new("RGB", (2, 2)).save(poster / "texture_map.png")
    assert not torch.equal(images(generate(meshes, "b", scenes_per_object=5, levels=[20])), before)
    with pytest.raises(FileExistsError, match="differs in textures"):
        generate(meshes, scenes_per_object=5, levels=[20])


def test_a_set_begun_in_version_1_is_finished(meshes):
    root = generate(meshes)
    expected, settings = images(root), dataclasses.asdict(read_plan(root))
    del settings["textures"]
    FileFormat("OS-YCB index", 1).write(root / INDEX_NAME, settings, {})
    (root / "train-00002.safetensors").unlink()
    assert torch.equal(images(generate(meshes)), expected)


def test_an_interrupted_run_goes_on_where_it_stopped(meshes, monkeypatch):
    write, written = generating.write_shard, []

    def interrupted_once(path, shard):
        written.append(path.name)
        if len(written) == 3:
            raise KeyboardInterrupt
        write(path, shard)

    expected = images(generate(meshes, "whole"))
    monkeypatch.setattr(generating, "write_shard", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        generate(meshes)
    with pytest.raises(FileNotFoundError, match=r"lacks 2 of 4 shards.*again to finish"):
        OSYCB(meshes.parent / "set")
    assert torch.equal(images(generate(meshes)), expected)
    assert [name[:11] for name in written[3:]] == ["train-00002", "train-00003", "test-00000."]


def test_a_killed_run_leaves_whole_shards_and_no_workers(meshes):
    root = meshes.parent / "set"
    script = (
        "import sys, occfast.data.ycb.generating as g; g._SHARD_SIZE = 7; g.generate_os_ycb(*sys.argv[1:], workers=2)"
    )
    with subprocess.Popen([sys.executable, "-c", script, meshes, root], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (root / "train-00001.safetensors").exists():
            time.sleep(0.05)
        process.kill()
        process.communicate(timeout=100)  # The pipe closes when the last worker has gone.
    stored = [map_shard(path, 7).objects[:, 0].tolist() for path in sorted(root.glob("train-*"))]
    assert stored[:2] == [[0, 1, 2, 0, 1, 2, 0], [1, 2, 0, 1, 2, 0, 1]]


def test_another_set_or_other_files_are_never_overwritten(meshes):
    generate(meshes)
    with pytest.raises(FileExistsError, match="differs in seed"):
        generate(meshes, seed=1)
    box(0.1, 0.1, 0.1).export(meshes / "brick.ply")
    with pytest.raises(FileExistsError, match="differs in meshes"):
        generate(meshes)
    with pytest.raises(FileExistsError, match="holds other files"):
        generate(meshes, "meshes")


def test_missing_ycb_objects_are_reported_and_shift_no_label(meshes):
    write_archive(meshes, "013_apple")
    with pytest.warns(UserWarning, match="lacks 005_tomato_soup_can, .*027_skillet"):
        scenes = OSYCB(generate(meshes, scenes_per_object=5, levels=[40]))
    assert scenes.batch(slice(4)).labels.tolist() == [6, 79, 80, 81]


def test_meshes_in_other_units_are_refused_and_leave_the_folder_free(meshes):
    with pytest.raises(ValueError, match=r"ball\.ply measures 80 x 80 x 80 m.*give a scale"):
        generate(meshes, scale=1000)
    assert len(OSYCB(generate(meshes))) == 24


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scenes_per_object", 4),
        ("levels", []),
        ("levels", 20),
        ("levels", [0.2]),
        ("seed", -1),
        ("scale", 0),
        ("up", "x"),
        ("workers", 0),
    ],
)
def test_bad_arguments_are_named(meshes, name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        generate(meshes, **{name: value})
