import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from occfast.data import OSYCB
from occfast.data.ycb.shards import INDEX_NAME
from occfast.storage import FileFormat

VERSION_1 = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("index", ["version_1/index.safetensors", "version_2_index.safetensors"])
def test_a_set_of_each_version_opens(tmp_path, index):
    root = shutil.copytree(VERSION_1, tmp_path / "set")
    shutil.copy(VERSION_1.parent / index, root / INDEX_NAME)
    scenes = OSYCB(root, colour=True)
    assert (len(scenes), scenes.classes, scenes.image_shape) == (12, ("ball", "brick", "can"), (6, 32, 32))
    assert scenes.batch([0, 11]).images.sum((1, 2, 3)).tolist() == [808384, 826377]
    assert scenes.batch([0, 11]).labels.tolist() == [0, 2]
    assert scenes.details([0, 11]).occlusion.tolist() == pytest.approx([0.2, 0.8], abs=0.02)
    assert len(OSYCB(root, train=False)) == 3


def test_mono_is_the_left_eye_and_grey_is_its_luminance():
    order = [11, 0, 6, 0]
    colour = OSYCB(VERSION_1, colour=True).batch(slice(None)).images[order]
    assert torch.equal(OSYCB(VERSION_1, stereo=False, colour=True).batch(order).images, colour[:, :3])
    grey = np.einsum("nechw,c->nehw", colour.unflatten(1, (2, 3)).numpy(), [0.299, 0.587, 0.114])
    np.testing.assert_allclose(OSYCB(VERSION_1).batch(order).images.numpy(), grey, atol=0.51)
    np.testing.assert_allclose(OSYCB(VERSION_1, stereo=False).batch(order).images.numpy(), grey[:, :1], atol=0.51)


def test_levels_choose_scenes():
    chosen = OSYCB(VERSION_1, levels=[80, 40]).batch(slice(None))
    assert all(map(torch.equal, chosen, OSYCB(VERSION_1).batch([3, 4, 5, 9, 10, 11])))
    with pytest.raises(ValueError, match=r"levels must be a list of some of \[20\]"):
        OSYCB(VERSION_1, train=False, levels=[40])


def test_a_copy_for_a_worker_carries_no_pixels():
    scenes = OSYCB(VERSION_1)
    assert len(pickle.dumps(scenes)) < 6000
    assert torch.equal(pickle.loads(pickle.dumps(scenes))[7][0], scenes[7][0])


def test_a_damaged_shard_and_a_later_version_are_named(tmp_path):
    root = shutil.copytree(VERSION_1, tmp_path / "set")
    shard = root / "train-00001.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"train-00001\.safetensors is damaged"):
        OSYCB(root)
    FileFormat("OS-YCB index", 3).write(root / INDEX_NAME, {}, {})
    with pytest.raises(ValueError, match="format version 3"):
        OSYCB(root)
