from pathlib import Path

import numpy as np
import pytest

from occfast import RobustClassifier, RobustRecall
from occfast.data import occlude
from tests.recall.pictures import pictures, rms

SHAPE = (8, 7)
TRAINING, LABELS = pictures(SHAPE, classes=3)
OCCLUDED = occlude(TRAINING, 0.1, "pixels").images
STORED = Path(__file__).parent / "version_1"


@pytest.mark.parametrize("kind", [RobustRecall, RobustClassifier])
@pytest.mark.parametrize(
    ("shape", "settings"),
    [(SHAPE, {}), ((56,), {"center": False, "n_iter": np.int64(3)}), ((56,), {"image_shape": (4, 7, 2)})],
)
def test_a_loaded_estimator_is_the_saved_one(tmp_path, kind, shape, settings):
    saved = kind(6, **settings).fit(TRAINING.reshape(-1, *shape), LABELS)
    saved.save(tmp_path / "model")
    loaded = kind.load(tmp_path / "model")
    assert loaded.get_params() == saved.get_params()
    assert vars(loaded).keys() == vars(saved).keys()
    images = OCCLUDED.reshape(-1, *shape)
    np.testing.assert_equal(vars(loaded.recall(images)), vars(saved.recall(images)))


@pytest.mark.parametrize(
    "names",
    [
        np.array(["007", "Zoë", ""]),
        np.array(["b", "a", "c"], object),
        np.array([True, False, True]),
        np.array([2**63 + 1, 2**63, 0], np.uint64),
        np.array([-1.0, 2.0, 5.0]),
        np.array(["2020-01-01", "2021-01-01", "2019-05-05"], "datetime64[D]"),
    ],
    ids=lambda names: str(names.dtype),
)
def test_any_labels_come_back_as_they_were(tmp_path, names):
    RobustClassifier(6).fit(TRAINING, names[LABELS]).save(tmp_path / "model")
    np.testing.assert_array_equal(
        RobustClassifier.load(tmp_path / "model").predict(TRAINING), names[LABELS], strict=True
    )


def test_version_1_files_open():
    assert rms(RobustRecall.load(STORED / "memory.safetensors").transform(OCCLUDED), TRAINING) < 3
    predicted = RobustClassifier.load(STORED / "classifier.safetensors").predict(OCCLUDED)
    np.testing.assert_array_equal(predicted, np.array(["ann", "bo", "cy"])[LABELS])


def test_another_kind_of_file_is_refused():
    with pytest.raises(ValueError, match="not a saved RobustClassifier: it is a RobustRecall"):
        RobustClassifier.load(STORED / "memory.safetensors")


def test_a_file_that_lacks_an_array_is_refused(tmp_path):
    stored = RobustRecall._format.read(STORED / "memory.safetensors")
    del stored.tensors["noise"]
    RobustRecall._format.write(tmp_path / "model", stored.settings, stored.tensors)
    with pytest.raises(ValueError, match="damaged RobustRecall"):
        RobustRecall.load(tmp_path / "model")
