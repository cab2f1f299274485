"""Files that users keep: written whole or not at all, and marked with their kind and format version."""

import collections
import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

TEMPORARY_PREFIX = ".occfast-"


@contextlib.contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path to write, which replaces `path` only if the block succeeds. It has the same suffix."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist")
    if target.exists() and not target.is_file():
        raise FileExistsError(f"cannot write {path}: it is a folder, a pipe or a device, so name a file instead")
    # A folder, because safetensors makes a temporary file of its own beside the one that it writes.
    with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=target.parent) as folder:
        temporary = Path(folder, f"new{target.suffix}")
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)


def write_text(path: str | os.PathLike[str], text: str) -> None:
    """Write UTF-8, whole or not at all."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(text.encode(errors="backslashreplace"))


def write_json(path: str | os.PathLike[str], version: int, content: Mapping[str, Any]) -> None:
    """Write an object whose first entry is its `format_version`, whole or not at all."""
    write_text(path, json.dumps({"format_version": version, **content}, indent=2, default=os.fspath) + "\n")


@dataclass(frozen=True)
class Stored:
    """What a file holds."""

    version: int
    settings: dict[str, Any]
    tensors: dict[str, Tensor]


@dataclass(frozen=True)
class FileFormat:
    """A safetensors file whose metadata gives its `kind`, its format `version` and JSON `settings`."""

    kind: str
    version: int

    def write(self, path: str | os.PathLike[str], settings: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
        metadata = {"kind": self.kind, "version": str(self.version), "settings": json.dumps(settings)}
        with atomic_path(path) as temporary:
            temporary.touch()
            usual_mode = temporary.stat().st_mode  # safetensors would let only the owner read the file.
            try:
                safetensors.torch.save_file(_separate(tensors), temporary, metadata)
            except safetensors.SafetensorError as error:
                if not (code := re.search(r"(?:os error|Os . code:) (\d+)", str(error))):
                    raise
                raise OSError(int(code[1]), os.strerror(int(code[1])), os.fspath(path)) from error
            if temporary.stat().st_mode != usual_mode:
                temporary.chmod(usual_mode)

    def read(self, path: str | os.PathLike[str]) -> Stored:
        """Read a file of this kind, of this version or an older one."""
        path = Path(path).expanduser()
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder, not a saved {self.kind}")
        try:
            with safetensors.safe_open(os.fspath(path), "pt") as file:
                metadata = file.metadata() or {}
                if metadata.get("kind") != self.kind:
                    found = metadata.get("kind", "file from another program")
                    raise ValueError(f"{path} is not a saved {self.kind}: it is a {found}")
                version, settings = int(metadata["version"]), json.loads(metadata["settings"])
                if version > self.version:
                    raise ValueError(
                        f"{path} has format version {version}, and this occfast reads up to {self.version}: "
                        "upgrade occfast"
                    )
                # Copies, because the file is mapped into memory and may be overwritten later.
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
            raise ValueError(f"{path} is truncated, damaged or not a saved {self.kind} ({error})") from error
        return Stored(version, settings, tensors)


def _separate(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors refuses tensors that are strided or share their memory, so copy those."""
    places = {name: value.untyped_storage().data_ptr() for name, value in tensors.items()}
    users = collections.Counter(places.values())
    return {name: (value.clone() if users[places[name]] > 1 else value).contiguous() for name, value in tensors.items()}
