"""`occfast.BLT`."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from occfast.arguments import one_of
from occfast.blt import backends, checks, experiments, pretrained, saving
from occfast.blt.config import LRN, VARIANTS, Config
from occfast.blt.experiments import Decision, Trace
from occfast.blt.layer import Advance, Layer, has_hooks, initialise
from occfast.blt.loop import State, unroll

_PAPERS_LRN = LRN()
_CHUNK = 2**22  # Values of the first layer's state for each CPU thread. Smaller chunks are slower.


class BLT(nn.Module):
    """A recurrent convolutional classifier with bottom-up (B), lateral (L) and top-down (T) connections.

    At each step, bottom layer first:

        state = LRN(ReLU(BN(conv(below) + conv(own previous state) + conv_transpose(previous state above))))

    where `below` is the input or the max-pooled state of the layer below. A linear read-out of the pooled top layer
    gives each step's logits. The defaults are the network of Ernst et al. (2020) for stereo digits.

    Args:
        in_channels: The channels of an image. A stereo pair stacks its eyes, left first.
        num_classes: The number of logits.
        image_size: (height, width), or one number for both.
        connections: "B", "BL", "BT" or "BLT".
        channels: The width of each layer.
        kernel_size: An odd size, or one for each layer.
        steps: How many steps a still image runs. Each has its own running statistics.
        readout: "flatten" reads every pooled value; "mean" reads each map's average, and takes any image size.
        lrn: The local response normalisation, or None.
        backend: "auto", "triton", "numba" or "reference". It can be changed later.
        init: "fan_in" draws weights as `nn.Conv2d` does; "paper" as the paper does.
    """

    layers: Any  # An nn.ModuleList of Layer.

    def __init__(
        self,
        in_channels: int = 2,
        num_classes: int = 10,
        image_size: int | Sequence[int] = (32, 32),
        connections: str = "BLT",
        channels: Sequence[int] = (32, 32),
        kernel_size: int | Sequence[int] = 3,
        steps: int = 4,
        readout: str = "flatten",
        lrn: LRN | None = _PAPERS_LRN,
        backend: str = "auto",
        *,
        init: str = "fan_in",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        loose: Any = Config  # It makes tuples of the sizes.
        config = loose(
            in_channels, num_classes, image_size, connections, channels, kernel_size, steps, readout, lrn, init
        )
        self.config: Config = config
        self.backend = backend
        depth = range(len(config.channels))
        self.layers = nn.ModuleList(Layer(config, index, device=device, dtype=dtype) for index in depth)
        self.readout = nn.Linear(config.features, config.num_classes, device=device, dtype=dtype)
        self._wiring = config.wiring
        self._read_later = ["L" in connections or ("T" in connections and index > 0) for index in depth]
        self._initialise_readout()

    @classmethod
    def variant(cls, name: str, **arguments: Any) -> Self:
        """One of the paper's models: "B", "B-F", "B-K", "BT", "BL" or "BLT". Other arguments go to `BLT`."""
        one_of("name", name, VARIANTS)
        return cls(**{**VARIANTS[name], **arguments})

    @classmethod
    def pretrained(cls, name: str, backend: str = "auto") -> Self:
        """The paper's BLT, trained on "os-mnist-stereo" or "os-mnist-mono". It is on the CPU and in eval mode."""
        return cls.load(pretrained.model_file(name), backend)

    @property
    def backend(self) -> str:
        """The back end that was asked for; `backend_for` tells which one serves."""
        return self._backend

    @backend.setter
    def backend(self, name: str) -> None:
        one_of("backend", name, backends.BACKENDS)
        self._backend = name

    def backend_for(self, x: Tensor) -> str:
        """The back end that would run `x` here and now: "triton", "numba" or "reference"."""
        return backends.choose(self._backend, x)

    def reset_parameters(self) -> None:
        """Draw all weights anew, and reset BN and its running statistics."""
        for layer in self.layers:
            layer.reset_parameters()
        self.readout.reset_parameters()
        self._initialise_readout()

    def forward(
        self, x: Tensor, state: State | None = None, *, steps: int | None = None, return_state: bool = False
    ) -> Any:
        """The logits (N, T, classes) of still images (N, C, H, W) or of sequences (N, T, C, H, W).

        Args:
            x: The images. A sequence runs one step a frame.
            state: Where to go on from. Without one, the first step has no lateral or top-down term.
            steps: How many steps to run on still images, if not the model's own number.
            return_state: Return (logits, state) instead.
        """
        backend, frames = self._prepare(x, state, steps)
        cells = self._bind(backend, x, shares_states=return_state or state is not None)
        if backend == "numba" and state is None and not return_state and (chunks := self._count_chunks(x)) > 1:
            pieces = zip(*(frame.tensor_split(chunks) for frame in frames), strict=True)
            return torch.cat([self._read_out(unroll(cells, self._read_later, some, None, False)[0]) for some in pieces])
        exposed = self._bind(backend, x, True, exposed=True) if return_state and torch.is_grad_enabled() else None
        tops, state = unroll(cells, self._read_later, frames, state, return_state, exposed)
        logits = self._read_out(tops)
        return (logits, state) if return_state else logits

    def step(self, frame: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Run one step on images (N, C, H, W). Return the logits (N, classes) and the state for the next step."""
        logits, state = self(frame, state, steps=1, return_state=True)
        return logits[:, 0], state

    def trace(self, x: Tensor, state: State | None = None, *, steps: int | None = None, terms: bool = False) -> Trace:
        """Run, and keep each layer's activation (N, C, H, W) at each step, with `terms` its inputs too."""
        return experiments.trace(self, x, state, steps, terms)

    def lesion(
        self, *, lateral: float = 1.0, top_down: float = 1.0, layers: Iterable[int] | int | None = None
    ) -> contextlib.AbstractContextManager[None]:
        """Within a `with` block, scale the lateral or top-down input of some layers (by default, all). 0 cuts it.

        The weights do not change. Nested lesions multiply.
        """
        return experiments.lesion(self, {"lateral": lateral, "top_down": top_down}, layers)

    def early_exit(self, x: Tensor, confidence: float = 0.9, *, steps: int | None = None) -> Decision:
        """Run each image (N, C, H, W) or sequence (N, T, C, H, W) until its largest softmax output is `confidence`.

        It needs eval mode, and records no gradients.
        """
        return experiments.early_exit(self, x, confidence, steps)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the configuration and the weights to one safetensors file, atomically."""
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], backend: str = "auto") -> Self:
        """Read a file that `save` wrote. The model is on the CPU and in eval mode."""
        one_of("backend", backend, backends.BACKENDS)
        return saving.load(cls, path, backend)

    def extra_repr(self) -> str:
        names = ("connections", "image_size", "steps", "readout", "lrn")
        return ", ".join(f"{name}={getattr(self.config, name)!r}" for name in names) + f", backend={self.backend!r}"

    def _initialise_readout(self) -> None:
        if self.config.init == "paper":
            initialise(self.readout.weight, self.readout.in_features, "paper")
            nn.init.zeros_(self.readout.bias)

    def _prepare(self, x: Tensor, state: State | None, steps: int | None) -> tuple[str, list[Tensor]]:
        """Check a call. Return its back end and the frame of each step."""
        checks.check_layers(self.layers, self._wiring)
        checks.check_call(x, state, self.config, self.layers)
        steps, backend = checks.count_steps(x, steps, self.config), self.backend_for(x)
        frames = [x] if x.dim() == 4 else list(x.unbind(1))
        if backend != "reference":
            frames = [frame.contiguous(memory_format=torch.channels_last) for frame in frames]
        return backend, frames * (steps // len(frames))

    def _unobserved(self, x: Tensor) -> bool:
        return backends.unobserved(x) and x.shape[0] > 0 and not any(map(has_hooks, self.layers))

    def _count_chunks(self, x: Tensor) -> int:
        """Into how many chunks to cut a batch to bound its memory. One, if anything could tell the difference."""
        if not backends.unobserved(x):
            return 1
        values = x.shape[0] * self.config.channels[0] * x.shape[-2] * x.shape[-1]
        chunks = min(x.shape[0], -(-values // (_CHUNK * torch.get_num_threads())))
        if chunks <= 1 or any(layer.statistics.training for layer in self.layers):
            return 1
        return chunks if self._unobserved(x) and self._has_plain_readout() else 1

    def _has_plain_readout(self) -> bool:
        return type(self.readout) is nn.Linear and not has_hooks(self.readout)

    def _bind(self, backend: str, x: Tensor, shares_states: bool, exposed: bool = False) -> list[Advance]:
        """Each layer's cell.

        In a flat region, a pooling window's pixels tie. The weights' gradients are the same whichever wins, but not
        those of the input or of a state. So the slower convolution that keeps ties runs if these may be looked at.
        In training mode, states that are passed from call to call only serve BPTT.
        """
        unobserved = self._unobserved(x)
        seen = not self.training and (shares_states or torch.compiler.is_exporting())
        keep_ties = seen or (torch.is_grad_enabled() and (x.requires_grad or any(map(has_hooks, self.layers))))
        return [layer.bind(backend, unobserved, keep_ties, exposed) for layer in self.layers]

    def _read_out(self, tops: list[Tensor]) -> Tensor:
        """The logits (N, T, classes) of the pooled top layer at each step."""
        readout = self.readout
        if self.config.readout == "mean":
            features = torch.stack([top.mean((2, 3)) for top in tops], 1)
        elif (
            self._has_plain_readout()
            and not torch.compiler.is_exporting()
            and tops[0].shape[0] * len(tops) > readout.out_features
        ):
            # Reordering the weights to channels-last is less work than reordering the features from it.
            weight = readout.weight.unflatten(1, (tops[0].shape[1], -1)).transpose(1, 2).flatten(1)
            return torch.stack([F.linear(top.permute(0, 2, 3, 1).flatten(1), weight, readout.bias) for top in tops], 1)
        else:
            features = torch.stack(tops, 1).flatten(2)
        logits: Tensor = readout(features)
        return logits
