"""Makes meshes. A test module that imports this is skipped without the `ycb` extra."""

import io
import tarfile

import numpy as np
import pytest
from PIL import Image

pytest.importorskip("embreex")
trimesh = pytest.importorskip("trimesh")

RED, GREEN, BLUE, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255)


def painted(mesh, colour):
    mesh.visual.vertex_colors = colour
    return mesh


def box(width, depth, height, colour=RED):
    return painted(trimesh.creation.box((width, depth, height)), colour)


def solid(mesh):
    from occfast.data.ycb.meshes import _surface
    from occfast.data.ycb.solids import Solid

    return Solid([_surface(mesh, np.eye(3))])


def toys():
    """A red, a green and a blue object."""
    return {
        "ball": painted(trimesh.creation.icosphere(2, 0.04), RED),
        "brick": box(0.08, 0.06, 0.1, GREEN),
        "can": painted(trimesh.creation.cylinder(0.035, 0.09), BLUE),
    }


def write_toys(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, mesh in toys().items():
        mesh.export(folder / f"{name}.ply")
    return folder


def poster_files():
    """An upright square of 10 cm, laid out as YCB's objects are. From the top left: red, green, then blue, white."""
    texture = io.BytesIO()
    Image.fromarray(np.array([[RED, GREEN], [BLUE, WHITE]], np.uint8)).save(texture, "PNG")
    corners = "".join(f"v {1 + x / 10} 2 {3 + z / 10}\nvt {x} {z}\n" for x, z in ((0, 0), (1, 0), (1, 1), (0, 1)))
    return {
        "textured.obj": f"mtllib textured.mtl\n{corners}usemtl paper\nf 1/1 2/2 3/3\nf 1/1 3/3 4/4\n".encode(),
        "textured.mtl": b"newmtl paper\nmap_Kd texture_map.png \n",
        "texture_map.png": texture.getvalue(),
    }


def write_files(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def write_archive(folder, name, extra=()):
    path = folder / f"{name}_google_16k.tgz"
    members = {f"{name}/google_16k/{file}": content for file, content in poster_files().items()} | dict(extra)
    with tarfile.open(path, "w:gz") as archive:
        for file, content in members.items():
            member = tarfile.TarInfo(file)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path
