import gzip
import socket

import pytest

from occfast.data import download
from tests.data.server import serving

IMAGES, APPLE = "train-images-idx3-ubyte.gz", "013_apple_google_16k.tgz"


@pytest.fixture(autouse=True)
def server(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


@pytest.mark.parametrize(("name", "count"), [("mnist", 4), ("fashion-mnist", 4), ("ycb", 79)])
def test_every_file_is_fetched_once(server, tmp_path, name, count):
    for _ in range(2):
        download(name, tmp_path / "new", progress=False)
    files = {f"/{name}/{path.name}": path.read_bytes() for path in (tmp_path / "new").iterdir()}
    assert len(files) == len(server.asked) == count
    assert files.items() <= server.files.items()


def test_a_mirror_replaces_the_address(server, tmp_path):
    server.files = {f"/mirror{path}": content for path, content in server.files.items()}
    download("mnist", tmp_path, mirror=f"{server.address}/mirror/mnist", progress=False)
    assert (tmp_path / IMAGES).read_bytes() == server.files[f"/mirror/mnist/{IMAGES}"]


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [
        ("mnist", IMAGES, gzip.compress(b"other digits")),
        ("ycb", APPLE, gzip.compress(b"a mesh")[:-4]),
        ("ycb", APPLE, b"<html>Log in to use this network</html>"),
        ("ycb", APPLE, b""),
    ],
    ids=range(4),
)
def test_a_wrong_file_is_not_kept(server, tmp_path, name, file, content):
    server.files[f"/{name}/{file}"] = content
    with pytest.raises(ValueError, match=f"{file} sent a damaged or different file"):
        download(name, tmp_path, progress=False)
    assert {f"/{name}/{path.name}" for path in tmp_path.iterdir()} == set(server.asked[:-1])


def test_a_broken_connection_leaves_no_part_and_the_next_call_goes_on(server, tmp_path):
    server.cut_off.append("/mnist/train-labels-idx1-ubyte.gz")
    with pytest.raises(ConnectionError, match="cannot download"):
        download("mnist", tmp_path, progress=False)
    assert [path.name for path in tmp_path.iterdir()] == [IMAGES]
    server.cut_off.clear()
    download("mnist", tmp_path, progress=False)
    assert (len(list(tmp_path.iterdir())), len(server.asked)) == (4, 5)


def test_without_a_network_the_error_says_which_files_to_put_where(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(ConnectionError, match=f"Put these files from .* in {tmp_path}: {IMAGES}, train-labels"):
            download("mnist", tmp_path, mirror=f"http://127.0.0.1:{deaf.getsockname()[1]}")


def test_one_absent_mesh_is_reported_and_a_wrong_address_is_an_error(server, tmp_path):
    del server.files[f"/ycb/{APPLE}"]
    with pytest.warns(UserWarning, match=f"does not have {APPLE}$"):
        download("ycb", tmp_path / "a", progress=False)
    assert len(list((tmp_path / "a").iterdir())) == 78
    with pytest.raises(ConnectionError, match="HTTP 404"):
        download("ycb", tmp_path / "b", mirror=f"{server.address}/nowhere")


def test_one_set_of_digits_does_not_pass_for_the_other(tmp_path):
    download("mnist", tmp_path, progress=False)
    with pytest.raises(FileExistsError, match="holds mnist"):
        download("fashion-mnist", tmp_path)


def test_an_unknown_name_is_refused(tmp_path):
    with pytest.raises(ValueError, match="name must be one of 'mnist', 'fashion-mnist', 'ycb'"):
        download("cifar", tmp_path)
