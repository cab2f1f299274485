import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from occfast.data import ImageFolder


def tree(root, *names):
    """Each image's pixels are its place among the names."""
    for value, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (3, 2), value).save(root / name)
    return root


def contents(scenes):
    images, labels = scenes.batch(slice(None))
    return [(scenes.classes[label], *image[:, 0, 0].tolist()) for image, label in zip(images, labels, strict=True)]


@pytest.mark.parametrize(
    "layout",
    [
        "train/{eye}/{label}/{name}.png",
        "Training/{Eye}/{label}/{name}_{eye}.PNG",
        "20/train/{eye}/{label}/{name}.jpeg",
        "{eye}/{label}/{name}.png",
        "{label}/{eye}/{name}.png",
        "{label}/{name}/{eye}.png",
        "{label}/{name}-{Eye}.png",
        "{label}/{eye}{name}.png",
        "{label}/{name}_{E}.bmp",
    ],
)
@settings(max_examples=5)
@given(labels=st.lists(st.sampled_from(["007", "7", "a b", "Zoë", "顔", "=1", "top left"]), min_size=1, max_size=4))
def test_every_stereo_layout_pairs_its_eyes(layout, labels):
    names = [
        layout.format(label=label, name=name, eye=eye, Eye=eye.title(), E=eye[0].upper())
        for name, label in enumerate(labels)
        for eye in ("left", "right")
    ]
    expected = sorted((label, 2 * k, 2 * k + 1) for k, label in enumerate(labels))
    with tempfile.TemporaryDirectory() as folder:
        root = tree(Path(folder), *names)
        assert sorted(contents(ImageFolder(root))) == expected
        assert sorted(contents(ImageFolder(root, stereo=False))) == [scene[:2] for scene in expected]


def test_a_published_tree_keeps_its_class_numbers_and_levels(tmp_path):
    places = [("20/train", 10), ("20/train", 2), ("80/train", 2), ("20/test", 11), ("80/test", 2)]
    tree(tmp_path, *(f"{split}/{eye}/label_{k}/a.png" for split, k in places for eye in ("left", "right")))
    scenes = ImageFolder(tmp_path)
    assert (len(scenes.classes), scenes.batch(slice(None)).labels.tolist()) == (12, [2, 10, 2])
    assert scenes.details(slice(None)).occlusion.tolist() == pytest.approx([0.2, 0.2, 0.8])
    assert contents(ImageFolder(tmp_path, train=False)) == [("label_11", 6, 7), ("label_2", 8, 9)]


@pytest.mark.parametrize("test", ["test", "Testing", "val"])
def test_splits_share_their_classes_and_other_folders_are_left_out(tmp_path, test):
    tree(tmp_path, "train/c10/a.png", "train/c2/a.png", f"{test}/c10/a.png", "figures/plot.png", "cover.png")
    scenes = ImageFolder(tmp_path, train=False)
    assert (scenes.classes, contents(scenes), scenes.details([0])) == (("c2", "c10"), [("c10", 2)], None)
    assert contents(ImageFolder(tmp_path)) == [("c2", 1), ("c10", 0)]


@pytest.mark.parametrize(
    "names",
    [
        ["car/a.png", "train/a.png"],
        ["car/a.png", "test_tube/a.png"],
        ["car/red/a.png", "strainer/steel/a.png"],
        ["left/a.png", "right/a.png"],
        ["0/a.png", "1/a.png"],
        ["hand/a_left.png", "hand/b_right.png"],
        ["sign/a.jpg", "sign/a.png"],
        ["sign/bike.png", "sign/go_left.png", "sign/go_right.png", "sign/stop.png", "sign/yield.png"],
    ],
)
def test_names_that_only_resemble_splits_or_eyes_are_read_as_they_are(tmp_path, names):
    assert contents(ImageFolder(tree(tmp_path, *names))) == [(name.split("/")[0], k) for k, name in enumerate(names)]


@pytest.mark.parametrize("top", ["pets", "pets/20"])
def test_the_folder_that_an_archive_unpacks_to_is_not_a_class(tmp_path, top):
    tree(tmp_path, f"{top}/train/cat/1.png", f"{top}/train/dog/1.png", f"{top}/test/dog/1.png")
    assert contents(ImageFolder(tmp_path)) == [("cat", 0), ("dog", 1)]
    assert contents(ImageFolder(tmp_path, train=False)) == [("dog", 2)]


def test_a_class_named_train_may_hold_pairs(tmp_path):
    tree(tmp_path, *(f"{label}/{eye}/1.png" for label in ("car", "train") for eye in ("left", "right")))
    assert contents(ImageFolder(tmp_path)) == [("car", 0, 1), ("train", 2, 3)]


def test_both_spellings_of_an_accent_are_one_class(tmp_path):
    scenes = ImageFolder(tree(tmp_path, "train/caf\u00e9/1.png", "test/cafe\u0301/1.png"), train=False)
    assert (scenes.classes, contents(scenes)) == (("café",), [("café", 1)])


def test_a_tree_with_the_left_eye_alone_is_mono(tmp_path):
    assert contents(ImageFolder(tree(tmp_path, "train/left/a/1.png"))) == [("a", 0)]


def test_colour_pairs_stack_the_left_eyes_channels_first(tmp_path):
    (tmp_path / "a").mkdir()
    Image.new("RGB", (9, 9), (1, 2, 3)).save(tmp_path / "a/left.png")
    Image.new("RGB", (5, 7), (4, 5, 6)).save(tmp_path / "a/right.png")
    scenes = ImageFolder(tmp_path, size=(4, 3))
    assert (scenes.image_shape, contents(scenes)) == ((6, 4, 3), [("a", 1, 2, 3, 4, 5, 6)])


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["left/a/1.png", "right/a/1.png", "left/a/2.png"], {}, "left/a/2.png is unpaired: it has no right"),
        (["a/1_left.png", "a/1_right.png", "a/2_right.png"], {}, "2_right.png is unpaired: it has no left"),
        (["a/1_left.png", "a/1_right.png", "a/cover.png"], {}, "cover.png is unpaired"),
        (["a/1_left.png", "a/1_left.jpg", "a/1_right.png"], {}, "are the same eye"),
        (["a/1.png"], {"stereo": True}, "1.png is unpaired"),
        (["a/1.png", "loose.png"], {}, "loose.png has no class"),
        (["a/1.png"], {"train": False}, "has no test split"),
        (["train/a/1.png", "eval/a/1.png"], {}, "train could be a split or a class"),
        (["train/left/a/1.png", "figures/1.png"], {}, "train could be a split or a class"),
        (["seg_train/a/1.png", "seg_test/a/1.png"], {}, "seg_test could be a split or a class"),
        (["a/train/1.png", "a/test/1.png", "b/train/1.png", "b/test/1.png"], {}, "has splits of its own"),
    ],
)
def test_a_faulty_tree_is_refused_with_the_file_to_blame(tmp_path, names, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ImageFolder(tree(tmp_path, *names), **options)


def test_large_files_come_in_order(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (9, 200, 200), np.uint8)
    (tmp_path / "a").mkdir()
    for index, image in enumerate(pixels):
        Image.fromarray(image).save(tmp_path / f"a/{index}.bmp")
    np.testing.assert_array_equal(ImageFolder(tmp_path).batch(slice(None)).images[:, 0].numpy(), pixels)
