"""What a researcher would run instead of a command: python -m bench.scripts NAME ARGUMENTS...

The networks are `bench.peers.Plain`, and the scenes lie ready in an `.npz` file.
"""

import gzip
import sys
from pathlib import Path

import numpy as np
from PIL import Image


class PlainDigits:
    """OS-MNIST in NumPy, a scene at a time."""

    def __init__(self, folder, count):
        images, labels = (gzip.decompress(path.read_bytes()) for path in sorted(Path(folder).glob("t10k*")))
        self.digits = np.pad(np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), [(0, 0), (9, 9), (9, 9)])
        self.labels, self.count = np.frombuffer(labels, np.uint8, offset=8), count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        random = np.random.default_rng(index)
        while True:
            chosen = [index % len(self.labels), *random.integers(len(self.labels), size=2)]
            corners = 7 + random.integers([-5, -4, -3], [6, 5, 4], (2, 3))
            views = [
                np.stack([self.digits[digit, top : top + 32, left + eye * k :][:, :32] for eye in (0, 1)])
                for k, (digit, top, left) in enumerate(zip(chosen, *corners, strict=True))
            ]
            cover = np.where(views[2], views[2], views[1])
            if len(set(self.labels[chosen])) == 3 and 0.2 <= (cover[views[0] > 0] > 0).mean() <= 0.8:
                return np.where(cover, cover, views[0]) / np.float32(255), int(self.labels[chosen[0]])


def _scenes(file, batch):
    import torch

    arrays = np.load(file)
    images, labels = torch.from_numpy(arrays["images"]), torch.from_numpy(arrays["labels"])
    return [(x / 255, y) for x, y in zip(images.split(batch), labels.split(batch), strict=True)]


def _network(file):
    import torch

    return torch.load(file, weights_only=False)


def train(network, scenes, out):
    import torch

    model = _network(network).train()
    optimizer = torch.optim.Adam(model.parameters())
    for x, y in _scenes(scenes, 64):
        optimizer.zero_grad()
        sum(torch.nn.functional.cross_entropy(logits, y) for logits in model(x).unbind(1)).backward()
        optimizer.step()
    torch.save(model.state_dict(), out)


def evaluate(network, scenes):
    model = _network(network).requires_grad_(False)
    print(sum((model(x).argmax(-1) != y[:, None]).sum(0) for x, y in _scenes(scenes, 100)))


def predict(network, folder):
    import torch

    model, files = _network(network).requires_grad_(False), sorted(Path(folder).glob("test/left/*/*.png"))
    pairs = [[np.asarray(Image.open(str(file).replace("left", eye))) for eye in ("left", "right")] for file in files]
    logits = torch.cat([model(x / 255) for x in torch.from_numpy(np.array(pairs)).split(100)])
    for file, confidences, guesses in zip(files, *logits.softmax(-1).max(-1), strict=True):
        print(file, guesses.tolist(), confidences.tolist())


def analyse(network, scenes, out):
    """The error at each step and under twelve lesions, and four plots."""
    import torch
    from matplotlib import pyplot

    batches = _scenes(scenes, 100)
    labels = torch.cat([y for _, y in batches])

    def logits(cut=(), scale=1):
        model = _network(network).requires_grad_(False)
        for name, weight in model.named_parameters():
            weight *= scale if name.endswith(cut) else 1
        return torch.cat([model(x) for x, _ in batches])

    def error(logits):
        return (logits.argmax(-1) != labels[:, None]).float().mean(0)

    whole, cuts = logits(), ("lateral", "top_down", ("lateral", "top_down"))
    lesions = [[error(logits(cut, scale))[-1] for cut in cuts] for scale in (0, 0.25, 0.5, 0.75)]
    Path(out).mkdir()
    for number, curve in enumerate([error(whole), whole.softmax(-1).amax(-1).mean(0), whole.mean(0), lesions]):
        pyplot.figure().subplots().plot(curve)
        pyplot.savefig(f"{out}/{number}.png")


def export(digits, count, out):
    scenes = PlainDigits(digits, int(count))
    images, labels = zip(*(scenes[index] for index in range(len(scenes))), strict=True)
    np.savez(out, images=np.uint8(255 * np.array(images)), labels=labels)


def recall(clean, occluded, out):
    """The paper's method, and a contact sheet."""
    from matplotlib import pyplot
    from sklearn.decomposition import PCA

    files = [sorted(Path(folder).glob("*.png")) for folder in (clean, occluded)]
    clean, occluded = (np.array([Image.open(file) for file in some], np.float32) for some in files)
    memory, x = PCA(40).fit(clean.reshape(len(clean), -1)), occluded.reshape(len(occluded), -1)
    restored = x
    for _ in range(50):
        z = memory.inverse_transform(memory.transform(restored))
        sigma = 1.4826 * np.median(np.abs(x - z), axis=1, keepdims=True)
        certainty = np.exp(-0.5 * ((x - z) / sigma) ** 2)
        restored = certainty * x + (1 - certainty) * z
    rows = [np.uint8(np.clip(values, 0, 255)).reshape(occluded.shape) for values in (x, 255 * certainty, restored)]
    Path(out).mkdir()
    for file, _, *results in zip(files[1], *rows, strict=True):
        for kind, image in enumerate(results):
            Image.fromarray(image).save(f"{out}/{kind}-{file.name}")
    for axes, images in zip(pyplot.subplots(3, 12)[1], rows, strict=True):
        for one, image in zip(axes, images, strict=False):
            one.imshow(image)
            one.set_axis_off()
    pyplot.savefig(f"{out}/sheet.png")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
