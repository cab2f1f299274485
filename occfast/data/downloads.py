"""Fetches MNIST, Fashion-MNIST and the YCB meshes from their official addresses."""

import gzip
import hashlib
import os
import warnings
import zlib
from dataclasses import dataclass
from pathlib import Path

from occfast.arguments import one_of
from occfast.data.digits import idx_names
from occfast.data.ycb.objects import ARCHIVE_SUFFIX, YCB_OBJECTS
from occfast.progress import progress_bar
from occfast.storage import atomic_path

_TIMEOUT, _CHUNK = 30, 2**16


@dataclass(frozen=True)
class Origin:
    """Gzip files under one address, each with its MD5 if that is published. A `partial` set is of use without some."""

    address: str
    files: dict[str, str | None]
    partial: bool = False


def _idx_files(*checksums: str) -> dict[str, str | None]:
    return dict(zip((f"{name}.gz" for name in idx_names(True) + idx_names(False)), checksums, strict=True))


SOURCES = {
    "mnist": Origin(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Origin(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
    "ycb": Origin(
        "https://ycb-benchmarks.s3.amazonaws.com/data/google/",
        dict.fromkeys(name + ARCHIVE_SUFFIX for name in sorted(YCB_OBJECTS)),
        partial=True,
    ),
}


def download(name: str, folder: str | os.PathLike[str], *, mirror: str | None = None, progress: bool = True) -> None:
    """Fetch "mnist", "fashion-mnist" or "ycb" into a folder, from its official address or from `mirror`.

    A file that is there already is left alone. The files are read as they come, so nothing is unpacked.
    """
    import requests

    one_of("name", name, SOURCES)
    source, root = SOURCES[name], Path(folder).expanduser()
    address = (source.address if mirror is None else mirror).rstrip("/") + "/"
    root.mkdir(parents=True, exist_ok=True)
    _refuse_another_set(name, root)
    wanted = [file for file in source.files if not (root / file).exists()]
    absent: list[str] = []
    for done, file in enumerate(wanted):
        try:
            _fetch(address + file, root / file, source.files[file], progress)
        except requests.RequestException as error:
            status = None if error.response is None else error.response.status_code
            if source.partial and status in (403, 404) and len(absent) + 1 < len(source.files):
                absent.append(file)
                continue
            raise ConnectionError(
                f"cannot download {address}{file} ({f'HTTP {status}' if status else type(error).__name__}). "
                f"Put these files from {address} in {root}: {', '.join(absent + wanted[done:])}"
            ) from error
    if absent:
        warnings.warn(f"{address} does not have {', '.join(absent)}", stacklevel=2)


def _refuse_another_set(name: str, root: Path) -> None:
    """MNIST and Fashion-MNIST use the same file names, so one could pass for the other."""
    for other in SOURCES.keys() - {name}:
        for file, checksum in SOURCES[other].files.items():
            if file in SOURCES[name].files and (root / file).is_file() and _md5(root / file) == checksum:
                raise FileExistsError(f"{root} holds {other}, whose files have the same names: choose another folder")


def _fetch(url: str, path: Path, checksum: str | None, progress: bool) -> None:
    import requests

    with (
        requests.get(url, headers={"Accept-Encoding": "identity"}, stream=True, timeout=_TIMEOUT) as response,
        atomic_path(path) as temporary,
    ):
        response.raise_for_status()
        size = int(response.headers.get("Content-Length", 0)) or None
        with temporary.open("wb") as file, progress_bar(path.name, size, progress) as advance:
            for chunk in response.iter_content(_CHUNK):
                advance(file.write(chunk))
        if not (_md5(temporary) == checksum if checksum else _is_whole_gzip(temporary)):
            raise ValueError(f"{url} sent a damaged or different file, which was not kept: try again, or use a mirror")


def _md5(path: Path) -> str:
    return hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()


def _is_whole_gzip(path: Path) -> bool:
    try:
        with gzip.open(path) as file:
            return file.seek(0, os.SEEK_END) > 0
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
