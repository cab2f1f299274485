"""What the whole-model benchmarks run."""

from dataclasses import dataclass, field

import torch

import occfast


@dataclass(frozen=True)
class Case:
    """A network, given as arguments of `BLT.variant`, on one batch."""

    label: str
    train: bool
    batch: int
    variant: str = "BLT"
    arguments: dict = field(default_factory=dict)

    def __str__(self):
        return f"{self.label}, {'train' if self.train else 'infer'}, batch {self.batch}"

    def build(self, device):
        """The model, the images and their labels: the same in every process."""
        torch.manual_seed(0)
        model = occfast.BLT.variant(self.variant, **self.arguments)
        x = torch.rand(self.batch, model.config.in_channels, *model.config.image_size)
        return model.to(device).train(self.train), x.to(device), torch.randint(10, (self.batch,)).to(device)


def _both(label, batch, variant="BLT", **arguments):
    return [Case(label, train, batch, variant, arguments) for train in (True, False)]


PAPER = [*_both("BLT", 500), Case("BLT", False, 1), Case("BLT", True, 32), Case("BLT", True, 64)]

OTHER_SHAPES = [
    *_both("16-16 maps, 28 px", 256, in_channels=1, channels=(16, 16), image_size=28),
    *_both("24-40-56 maps, 45x37 px", 64, in_channels=3, channels=(24, 40, 56), image_size=(45, 37)),
    *_both("128-128 maps, 32 px", 32, channels=(128, 128)),
    *_both("16-32-64-128 maps, 128 px", 8, in_channels=3, channels=(16, 32, 64, 128), image_size=128),
]

OTHER_KINDS = [
    *(case for name in ("B", "B-F", "B-K") for case in _both(name, 500, name)),
    *(case for size in (1, 5, 7) for case in _both(f"BLT {size}x{size}", 64, kernel_size=size)),
]
