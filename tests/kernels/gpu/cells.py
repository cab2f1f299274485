"""Cells on which the Triton kernels are checked, compiled and timed."""

import contextlib
from dataclasses import dataclass, replace
from types import SimpleNamespace
from unittest import mock

import torch

from occfast_kernels import gpu
from occfast_kernels.cell import BatchNorm, LocalNorm, Terms, Wanted
from occfast_kernels.gpu import tiling

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "tf32": torch.float32, "float32": torch.float32}
PAPER_LRN = LocalNorm(5, 1.0, 1e-4, 0.5)
STRONG_LRN = LocalNorm(5, 1.0, 0.3, 0.5)


@dataclass(frozen=True)
class Cell:
    """`inputs` are the channels of the bottom-up, lateral and top-down sources, 0 where absent."""

    channels: int
    inputs: tuple[int, int, int]
    size: tuple[int, int, int]
    kernel_size: int = 3
    lrn: LocalNorm | None = PAPER_LRN
    keep_state: bool = True
    pixel_gradient: bool = True
    keep_ties: bool = False

    def tensors(self, dtype, device):
        """Every argument of every launcher. Weights are float32, as under autocast."""
        generator = torch.Generator().manual_seed(0)

        def draw(*shape):
            if device == "meta":
                return torch.empty(shape, device=device)
            return torch.randn(shape, generator=generator).to(device)

        def draw_map(channels, pooled=False):
            batch, *sides = self.size
            values = draw(batch, channels, *((side + pooled) // (1 + pooled) for side in sides))
            return values.to(dtype, memory_format=torch.channels_last)

        channels, k = self.channels, self.kernel_size
        shapes = [(channels, self.inputs[0]), (channels, channels), (self.inputs[2], channels)]
        scale = (k * k * sum(self.inputs)) ** -0.5
        return SimpleNamespace(
            sources=Terms(*(draw_map(count, term == 2) if count else None for term, count in enumerate(self.inputs))),
            weights=Terms(*(draw(*s, k, k) * scale if n else None for s, n in zip(shapes, self.inputs, strict=True))),
            norm=BatchNorm(draw(channels) / 4, draw(channels).abs() + 0.5, draw(channels), draw(channels) / 4, 1e-3),
            z=draw_map(channels),
            grad_y=draw_map(channels),
            grad_state=draw_map(channels) if self.keep_state else None,
            grad_pooled=draw_map(channels, pooled=True),
            sums=draw(2, channels) * 4,
        )

    def launchers(self, given):
        """Each launcher as a function of no arguments."""
        packed = gpu.pack(given.weights, given.z.dtype)
        for_training = gpu.pack(given.weights, given.z.dtype, keep_ties=True) if self.keep_ties else packed
        present = Wanted(*map(bool, self.inputs))
        wanted = (present._replace(bottom_up=self.pixel_gradient), present)
        return {
            "infer": lambda: gpu.infer(given.sources, packed, given.norm, self.lrn, self.keep_state),
            "accumulate": lambda: gpu.accumulate(given.sources, for_training),
            "activate": lambda: gpu.activate(given.z, given.norm, self.lrn, self.keep_state),
            "activate_backward": lambda: gpu.activate_backward(
                given.z, given.norm, self.lrn, given.grad_state, given.grad_pooled
            ),
            "accumulate_backward": lambda: gpu.accumulate_backward(
                given.grad_y, given.z, given.norm, given.sums, given.sources, given.weights, *wanted
            ),
        }


def paper_step(batch, side=32):
    """The cells of the paper's BLT on stereo images, by name, and how often each runs in the four steps."""
    cells = {}
    for layer, inputs, size in (("bottom", (2, 32, 32), side), ("top", (32, 32, 0), side // 2)):
        cell = Cell(32, inputs, (batch, size, size), pixel_gradient=layer == "top")
        cells[f"{layer}, first step"] = replace(cell, inputs=(inputs[0], 0, 0)), 1
        cells[layer] = cell, 2
        cells[f"{layer}, last step"] = replace(cell, keep_state=False), 1
    return cells


# Between them, these take every branch of every kernel, and fill each kernel's largest tiles.
FORMS = {
    "paper": Cell(32, (2, 32, 32), (2, 8, 16), lrn=STRONG_LRN),
    "narrow_odd": Cell(5, (3, 5, 7), (3, 7, 5), 5, LocalNorm(2, 2.0, 0.2, 0.75)),
    "two_corners": Cell(64, (16, 64, 48), (1, 5, 6), 3, STRONG_LRN, keep_state=False),
    "one_corner": Cell(136, (8, 136, 72), (2, 3, 1), 3, LocalNorm(70, 1.0, 0.05, 0.75)),
    "kept_ties": Cell(32, (2, 32, 32), (1, 5, 4), lrn=STRONG_LRN, keep_ties=True),
    "no_lrn": Cell(41, (1, 41, 35), (2, 1, 3), 1, None),
}


@contextlib.contextmanager
def precision_setting(precision, device=DEVICE):
    """Set PyTorch's convolutions on `device` to TF32 or not."""
    # Inductor reads cuDNN's older switch, which raises once the newer one has been set on its own.
    owner, name, value = torch.backends.cudnn, "allow_tf32", precision == "tf32"
    if device != "cuda":
        owner, name, value = torch.backends.mkldnn.conv, "fp32_precision", "tf32" if value else "ieee"
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def autocast(precision):
    return torch.autocast(DEVICE, DTYPES[precision], enabled=precision in ("bf16", "fp16"))


def pretend(architecture, processors):
    """Make the launchers choose as they would on another card."""
    card = tiling.Card(architecture, processors)
    return mock.patch.object(tiling, "card_of", lambda device: card)


def flatten(value):
    """The tensors in a launcher's arguments or results."""
    if isinstance(value, tuple | list):
        return [tensor for item in value for tensor in flatten(item)]
    return [value] if torch.is_tensor(value) else []
