import gzip

import numpy as np
import pytest

from occfast.data import SHIPPED_DIGITS, read_digits
from tests.data.idx import idx_bytes, write_digits

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), np.uint8)
LABELS = [3, 1, 4, 1, 5]


@pytest.mark.parametrize(("train", "each"), [(True, 1000), (False, 200)])
def test_the_shipped_digits_are_balanced(train, each):
    digits = read_digits(train=train)
    assert digits.images.shape == (10 * each, 28, 28)
    assert np.bincount(digits.labels).tolist() == [each] * 10


def test_the_shipped_splits_share_no_digit_and_are_credited():
    train, test = ({image.tobytes() for image in read_digits(train=split).images} for split in (True, False))
    assert not train & test
    assert "CC BY-SA 3.0" in (SHIPPED_DIGITS / "CREDIT.md").read_text()


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("place", [".", "raw", "MNIST/raw", "FashionMNIST/raw"])
def test_every_layout_is_read(tmp_path, place, suffix):
    write_digits(tmp_path / place, IMAGES, LABELS, train=False, suffix=suffix)
    digits = read_digits(tmp_path, train=False)
    np.testing.assert_array_equal(digits.images, IMAGES)
    assert digits.labels.tolist() == LABELS


def test_files_as_browsers_and_unpacking_tools_leave_them_are_read(tmp_path):
    (tmp_path / "train-images.idx3-ubyte").write_bytes(idx_bytes(IMAGES))
    (tmp_path / "train-labels-idx1-ubyte.gz").write_bytes(idx_bytes(LABELS))
    assert read_digits(tmp_path).labels.tolist() == LABELS


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="t10k-images-idx3-ubyte and t10k-labels-idx1-ubyte"):
        read_digits(tmp_path, train=False)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (idx_bytes(IMAGES)[:-1], "truncated"),
        (gzip.compress(idx_bytes(IMAGES))[:-20], "truncated"),
        (b"", "not an IDX file"),
        (b"<html>Not found</html>", "not an IDX file"),
        (idx_bytes(IMAGES[:4]), "4 images"),
        (idx_bytes(IMAGES[:, :20]), "20x28"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, cause):
    write_digits(tmp_path, IMAGES, LABELS)
    (tmp_path / "train-images-idx3-ubyte").write_bytes(content)
    with pytest.raises(ValueError, match=f"train-images-idx3-ubyte .*{cause}"):
        read_digits(tmp_path)
