import gc

import numpy as np
import pytest
from PIL import Image

from tests.data.ycb.shapes import GREEN, RED, box, poster_files, trimesh, write_archive, write_files

# isort: split
from occfast.data.ycb.meshes import read_mesh
from occfast.data.ycb.rendering import render
from occfast.data.ycb.solids import Pose, Solid


def picture(path):
    return render([Pose(Solid(read_mesh(path)), 0, 0, 0.438)])


@pytest.mark.parametrize("suffix", ["obj", "PLY", "stl", "off", "glb"])
def test_every_format_gives_the_object(tmp_path, suffix):
    box(10, 20, 30, GREEN).export(tmp_path / f"a.{suffix}")
    [surface] = read_mesh(tmp_path / f"a.{suffix}", scale=0.001)
    np.testing.assert_allclose(Solid([surface]).size, [0.01, 0.03, 0.02] if suffix == "glb" else [0.01, 0.02, 0.03])
    if suffix not in ("stl", "off"):
        assert (surface.corners == GREEN).all()


def test_y_can_point_up_without_mirroring(tmp_path):
    trimesh.Trimesh([[1, 0, 0], [0, 2, 0], [0, 0, 3]], [[0, 1, 2]]).export(tmp_path / "a.ply")
    assert read_mesh(tmp_path / "a.ply", up="y")[0].vertices.tolist() == [[1, 0, 0], [0, 0, 2], [0, -3, 0]]


def test_each_part_of_an_object_keeps_its_place_and_colour(tmp_path):
    scene = trimesh.Scene()
    for x, colour in ((-0.025, RED), (0.025, GREEN)):
        scene.add_geometry(
            box(0.05, 0.1, 0.01, colour), transform=trimesh.transformations.translation_matrix((x, 0, 0))
        )
    scene.export(tmp_path / "a.glb")
    assert picture(tmp_path / "a.glb")[0, 16, [13, 18]].tolist() == [[237, 0, 0], [0, 237, 0]]


def test_a_texture_comes_alike_from_a_folder_an_archive_and_gltf(tmp_path):
    path = write_files(tmp_path, poster_files()) / "textured.obj"
    mesh = trimesh.load_mesh(path)
    mesh.vertices = mesh.vertices[:, [0, 2, 1]] * [1, 1, -1]
    mesh.export(tmp_path / "a.glb")
    for other in (write_archive(tmp_path, "013_apple"), tmp_path / "a.glb"):
        np.testing.assert_array_equal(picture(other), picture(path))


def test_a_large_texture_is_reduced_and_not_kept(tmp_path):
    Image.new("RGB", (2000, 1000), GREEN).save(write_files(tmp_path, poster_files()) / "texture_map.png")
    [surface] = read_mesh(tmp_path / "textured.obj")
    assert surface.texture.shape == (256, 512, 3)
    assert not any(issubclass(type(kept), Image.Image) and kept.size == (2000, 1000) for kept in gc.get_objects())


def test_an_obj_file_from_windows_is_read(tmp_path):
    files = poster_files()
    expected = picture(write_files(tmp_path / "plain", files) / "textured.obj")
    for name in ("textured.obj", "textured.mtl"):
        files[name] = "# Würfel für Größe\r\n".encode("cp1252") + files[name].replace(b"\n", b"\r\n")
    np.testing.assert_array_equal(picture(write_files(tmp_path / "Zoë", files) / "textured.obj"), expected)


def test_reading_an_archive_writes_nothing(tmp_path, monkeypatch):
    (folder := tmp_path / "meshes").mkdir()
    monkeypatch.chdir(folder)
    archive = write_archive(folder, "013_apple", {"../outside.png": b"", f"{tmp_path}/absolute.png": b""})
    assert len(read_mesh(archive)) == 1
    assert sorted(tmp_path.rglob("*")) == [folder, archive]


@pytest.mark.parametrize("name", ["texture_map.png", "textured.mtl"])
def test_a_missing_material_or_texture_is_named(tmp_path, name):
    (write_files(tmp_path, poster_files()) / name).unlink()
    with pytest.raises(ValueError, match=f"textured.obj: it needs {name}"):
        read_mesh(tmp_path / "textured.obj")


@pytest.mark.parametrize("name", ["a.obj", "a.ply", "a.stl", "a.off", "a.glb", "a.gltf", "a_google_16k.tgz"])
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", bytes(range(256))], ids=range(3))
def test_a_damaged_mesh_is_named(tmp_path, name, content):
    with pytest.raises(ValueError, match=f"cannot read the mesh .*{name}"):
        read_mesh(write_files(tmp_path, {name: content}) / name)
