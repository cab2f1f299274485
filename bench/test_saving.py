"""Saving and loading beside `torch.save` and pickle. occfast also waits for the disk, so one peer does that too."""

import os
import pickle

import numpy as np
import pytest
import torch

import occfast
from tests.recall.pictures import pictures

TABLE = "Saving and loading, ms"
NETWORKS = {"the paper's BLT, 0.2 MB": (32, 32), "a BLT of 3 MB": (128, 128), "a BLT of 39 MB": (512, 512)}
MEMORIES = {"a classifier of 0.5 MB": (28, 23), "a classifier of 8 MB": (112, 92)}


def written(path, write):
    """The obvious way to save that a crash cannot spoil."""
    with path.with_suffix(".part").open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    path.with_suffix(".part").replace(path)


@pytest.mark.parametrize("name", NETWORKS)
def test_network(race, tmp_path, name):
    model, ours, theirs = occfast.BLT(channels=NETWORKS[name]), tmp_path / "ours", tmp_path / "theirs"

    def load():
        occfast.BLT(channels=NETWORKS[name]).load_state_dict(torch.load(theirs))

    def save():
        written(theirs, lambda file: torch.save(model.state_dict(), file))

    race(TABLE, f"Save {name}", lambda: model.save(ours), save)
    race(TABLE, f"Load {name}", lambda: occfast.BLT.load(ours), load)


@pytest.mark.parametrize("name", MEMORIES)
def test_classifier(race, tmp_path, name):
    images, labels = pictures(MEMORIES[name], classes=10)
    model, ours, theirs = occfast.RobustClassifier().fit(images, np.array(labels)), tmp_path / "a", tmp_path / "b"
    race(TABLE, f"Save {name}", lambda: model.save(ours), lambda: written(theirs, lambda f: pickle.dump(model, f)))
    race(TABLE, f"Load {name}", lambda: occfast.RobustClassifier.load(ours), lambda: pickle.loads(theirs.read_bytes()))
