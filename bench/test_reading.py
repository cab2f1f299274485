"""Reading and exporting each kind of data set, beside NumPy, Pillow and a `DataLoader`."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from bench.scripts import PlainDigits
from bench.test_data import BATCH, write_os_ycb
from occfast import data

TABLE = "Data sets, ms"


class Stored(Dataset):
    def __init__(self, items, read):
        self.items, self.read = items, read

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.read(self.items[index]) / np.float32(255), 0


def epoch(scenes):
    for _ in DataLoader(scenes, BATCH, shuffle=True):
        pass


def digit_scenes(count):
    return data.Sample(data.OSMNIST(data.SHIPPED_DIGITS, train=False, scenes_per_digit=-(-count // 2000)), count)


@pytest.mark.parametrize("count", [200, 20_000])
def test_os_mnist(race, count):
    race(
        TABLE,
        f"Open and go through OS-MNIST, {count:,} scenes",
        lambda: epoch(digit_scenes(count)),
        lambda: epoch(PlainDigits(data.SHIPPED_DIGITS, count)),
    )


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize("scenes_per_object", [40, 400])
def test_os_ycb(race, tmp_path, scenes_per_object, colour):
    """The peer maps one `.npy` file, which holds the scenes as the model takes them."""
    root, file = write_os_ycb(tmp_path / "set", scenes_per_object), tmp_path / "set.npy"
    scenes = data.OSYCB(root, colour=colour)
    np.save(file, scenes.batch(slice(None)).images)
    race(
        TABLE,
        f"Open and go through OS-YCB, {len(scenes):,} {'colour' if colour else 'grey'} scenes",
        lambda: epoch(data.OSYCB(root, colour=colour)),
        lambda: epoch(Stored(np.load(file, mmap_mode="r"), np.asarray)),
    )


@pytest.mark.parametrize("count", [100, 1000, 10_000])
def test_folders(race, tmp_path, count):
    data.export_png(digit_scenes(count), tmp_path, progress=False)

    def read_pair(left):
        return np.stack([Image.open(left), Image.open(str(left).replace("/left/", "/right/"))])

    race(
        TABLE,
        f"Open and go through a folder, {count:,} pairs",
        lambda: epoch(data.ImageFolder(tmp_path, train=False)),
        lambda: epoch(Stored(sorted(tmp_path.glob("test/left/*/*.png")), read_pair)),
    )


def test_photographs(race, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (150, 200, 3), np.uint8)
    for number in range(16):
        Image.fromarray(noise).resize((2000, 1500)).save(tmp_path / f"{number}.jpg")

    def plain():
        return np.stack([Image.open(path).resize((64, 64)) for path in tmp_path.glob("*.jpg")])

    race(TABLE, "Read 16 photographs at 64x64", lambda: data.read_images(tmp_path, 64), plain)


@pytest.mark.parametrize("count", [2000, 20_000, 200_000])
def test_exporting_npz(race, tmp_path, count):
    scenes, paths = digit_scenes(count), (tmp_path / f"{number}.npz" for number in itertools.count())

    def plain():
        np.savez(next(paths), **scenes.batch(slice(None))._asdict(), **scenes.details(slice(None))._asdict())

    race(TABLE, f"Export {count:,} scenes as .npz", lambda: data.export_npz(scenes, next(paths), progress=False), plain)


@pytest.mark.parametrize("count", [200, 2000])
def test_exporting_png(race, tmp_path, count):
    scenes, folders = digit_scenes(count), (tmp_path / str(number) for number in itertools.count())

    def plain():
        root, (images, labels) = next(folders), scenes.batch(slice(None))
        for eye, label in itertools.product((0, 1), torch.unique(labels).tolist()):
            (root / f"{eye}/{label}").mkdir(parents=True)
        for index, (image, label) in enumerate(zip(images.numpy(), labels.tolist(), strict=True)):
            for eye, pixels in enumerate(image):
                Image.fromarray(pixels).save(f"{root}/{eye}/{label}/{index}.png")

    race(TABLE, f"Export {count:,} pairs as PNG", lambda: data.export_png(scenes, next(folders), progress=False), plain)
