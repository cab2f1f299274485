import errno
import os
import resource

import pytest
import safetensors.torch
import torch

from occfast.storage import FileFormat, atomic_path

FORMAT = FileFormat("occfast.Thing", 2)


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "thing é.safetensors"
    FORMAT.write(path, {"name": "007"}, {"values": torch.arange(6.0).view(2, 3).T})
    return path


def test_a_file_reads_back_whole(saved):
    stored = FileFormat("occfast.Thing", 3).read(saved)
    assert (stored.version, stored.settings) == (2, {"name": "007"})
    assert stored.tensors["values"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing_behind(saved):
    before = saved.read_bytes()
    with pytest.raises(OSError, match="full"), atomic_path(saved) as temporary:
        temporary.write_bytes(b"half")
        raise OSError("the disk is full")
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_a_write_that_the_system_cuts_short_is_an_os_error(saved):
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=r"File too large.*thing") as raised:
            FORMAT.write(saved, {}, {"values": torch.ones(2**19)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert [path.read_bytes() for path in saved.parent.iterdir()] == [before]


def test_tensors_may_share_their_memory(saved):
    whole = torch.arange(4.0, requires_grad=True)
    FORMAT.write(saved, {}, {"whole": whole, "again": whole, "part": whole[1:3], "alone": torch.arange(3)[1:]})
    found = {name: values.tolist() for name, values in FORMAT.read(saved).tensors.items()}
    assert found == {"whole": [0, 1, 2, 3], "again": [0, 1, 2, 3], "part": [1, 2], "alone": [1, 2]}


def test_a_new_file_is_as_readable_as_any_other(saved):
    (other := saved.with_name("other")).touch()
    assert saved.stat().st_mode == other.stat().st_mode


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        FORMAT.write(tmp_path / "nowhere" / "thing", {}, {})


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_only_a_file_is_replaced(tmp_path, make):
    make(tmp_path / "taken")
    with pytest.raises(FileExistsError, match="taken: it is a folder, a pipe or a device"):
        FORMAT.write(tmp_path / "taken", {}, {})
    assert [path.is_file() for path in tmp_path.iterdir()] == [False]


def test_a_private_file_stays_private(saved):
    saved.chmod(0o600)
    FORMAT.write(saved, {}, {})
    assert saved.stat().st_mode & 0o777 == 0o600


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    FORMAT.write("~/thing", {"a": 1}, {})
    assert FORMAT.read("~/thing").settings == FORMAT.read(tmp_path / "thing").settings == {"a": 1}


def test_a_file_cut_anywhere_is_refused(saved):
    whole = saved.read_bytes()
    for length in range(0, len(whole), 7):
        saved.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            FORMAT.read(saved)


def test_a_newer_file_asks_for_an_upgrade(saved):
    with pytest.raises(ValueError, match=r"version 2.*up to 1: upgrade"):
        FileFormat("occfast.Thing", 1).read(saved)


def test_a_foreign_file_is_refused(saved):
    with pytest.raises(ValueError, match=r"not a saved occfast\.Other: it is a occfast\.Thing"):
        FileFormat("occfast.Other", 2).read(saved)
    safetensors.torch.save_file({"values": torch.ones(1)}, saved)
    with pytest.raises(ValueError, match="another program"):
        FORMAT.read(saved)
    torch.save({"values": torch.ones(1)}, saved)
    with pytest.raises(ValueError, match=r"not a saved occfast\.Thing"):
        FORMAT.read(saved)
