"""Reads a mesh file or a YCB archive into coloured triangles."""

import contextlib
import gc
import hashlib
import io
import tarfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import trimesh
from numpy.typing import NDArray
from PIL import Image

from occfast.data.folders import is_image_name
from occfast.data.ycb.objects import ARCHIVE_SUFFIX, YCB_MESH

_TEXTURE_SIZE = 512  # An object spans at most about 200 pixels; YCB's textures have 4096.
_Y_UP_TO_Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True)
class Surface:
    """Triangles of one material.

    `corners` holds for each corner of each face its (u, v) in the `texture`, or its RGB if there is no texture.
    """

    vertices: NDArray[np.float32]  # (V, 3)
    faces: NDArray[np.int32]  # (F, 3)
    corners: NDArray[np.float32]  # (F, 3, 2) or (F, 3, 3)
    texture: NDArray[np.uint8] | None  # (H, W, 3)

    def colours(self, faces: NDArray[np.int32], u: NDArray[np.float32], v: NDArray[np.float32]) -> NDArray[Any]:
        """RGB from 0 to 255 at points on faces, where `u` and `v` weigh the second and third corner."""
        values = np.einsum("nc,nck->nk", np.column_stack([1 - u - v, u, v]), self.corners.take(faces, axis=0))
        if self.texture is None:
            return values
        height, width, _ = self.texture.shape
        columns, rows = np.floor(values[:, 0] * width).astype(int), np.floor((1 - values[:, 1]) * height).astype(int)
        return self.texture.reshape(-1, 3).take(rows % height * width + columns % width, axis=0)


class _Assets(trimesh.resolvers.FilePathResolver):
    """Finds the files that a mesh refers to, and keeps their faults: trimesh would silently paint the mesh grey."""

    def __init__(self, mesh: Path, read: Callable[[str], bytes] | None = None) -> None:
        super().__init__(str(mesh))
        self._read = read or super().get
        self.faults: list[str] = []
        self.checksums: set[str] = set()

    def get(self, name: str) -> bytes:
        try:
            content = self._read(name.strip())
            if is_image_name(name.strip()):
                Image.open(io.BytesIO(content)).verify()
        except (OSError, KeyError, ValueError, SyntaxError):
            self.faults.append(name.strip())
            raise
        self.checksums.add(hashlib.sha256(content).hexdigest())
        return content


def read_mesh(path: Path, scale: float = 1.0, up: str = "z") -> list[Surface]:
    """Read an object, with z up and its lengths multiplied by `scale`. glTF files have y up by definition."""
    surfaces = _read_surfaces(path, scale, up)
    # trimesh's objects refer to each other in cycles, and would keep 100 MB for each of YCB's full-size textures.
    if any(surface.texture is not None and max(surface.texture.shape) == _TEXTURE_SIZE for surface in surfaces):
        gc.collect()
    return surfaces


def asset_checksums(path: Path) -> list[str]:
    """The checksums of the materials, textures and buffers that a mesh takes from other files."""
    if path.name.endswith(ARCHIVE_SUFFIX):
        return []
    with _reading(path):
        return sorted(_load(path)[1].checksums)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, EOFError, tarfile.TarError, zlib.error) as error:
        raise ValueError(f"cannot read the mesh {path}: {error}") from error


def _read_surfaces(path: Path, scale: float, up: str) -> list[Surface]:
    with _reading(path):
        meshes = [mesh for mesh in _load(path)[0].dump() if isinstance(mesh, trimesh.Trimesh) and len(mesh.faces)]
        if not meshes or not all(np.isfinite(mesh.vertices).all() for mesh in meshes):
            raise ValueError("it has no triangles, or vertices that are not finite")
        turn = _Y_UP_TO_Z_UP if up == "y" or path.suffix.lower() in (".glb", ".gltf") else np.eye(3)
        return [_surface(mesh, scale * turn) for mesh in meshes]


def _load(path: Path) -> tuple[Any, _Assets]:
    if path.name.endswith(ARCHIVE_SUFFIX):
        members, mesh = _read_archive(path), PurePosixPath(YCB_MESH).name
        content, kind, assets = members[mesh], "obj", _Assets(path, members.__getitem__)
    else:
        content, kind, assets = path.read_bytes(), path.suffix.lower()[1:], _Assets(path)
    scene = trimesh.load_scene(io.BytesIO(content), kind, resolver=assets, process=False)
    if assets.faults:
        raise ValueError(f"it needs {assets.faults[0]}, which is missing or damaged")
    return scene, assets


def _read_archive(path: Path) -> dict[str, bytes]:
    """The mesh, material and texture, by their bare names. Nothing is unpacked to disk."""
    with tarfile.open(path, "r|*") as archive:
        return {
            PurePosixPath(member.name).name: file.read()
            for member in archive
            if member.isfile() and member.name.endswith((".obj", ".mtl", ".png"))
            if (file := archive.extractfile(member))
        }


def _surface(mesh: Any, transform: NDArray[Any]) -> Surface:
    visual, faces, texture = mesh.visual, np.asarray(mesh.faces, np.int32), None
    if visual.kind == "texture":
        material = visual.material.to_simple() if hasattr(visual.material, "to_simple") else visual.material
        if material.image is None or visual.uv is None:
            corners = np.broadcast_to(material.main_color[:3], (len(faces), 3, 3))
        else:
            image = material.image.convert("RGB")
            image.thumbnail((_TEXTURE_SIZE, _TEXTURE_SIZE), Image.Resampling.BOX)
            corners, texture = visual.uv[faces], np.asarray(image)
    elif visual.kind == "face":
        corners = visual.face_colors[:, None, :3].repeat(3, axis=1)
    else:
        corners = visual.vertex_colors[faces, :3]
    return Surface(np.array(mesh.vertices @ transform, np.float32), faces, np.array(corners, np.float32), texture)
