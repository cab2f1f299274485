"""A BLT network as a researcher writes it in PyTorch, and as an expert tunes it. Each copies an `occfast.BLT`."""

import copy

import torch
import torch.nn.functional as F
from torch import nn


class Plain(nn.Module):
    """The obvious way, on still images."""

    def __init__(self, model):
        super().__init__()
        self.config, self.readout = model.config, copy.deepcopy(model.readout)
        self.layers = nn.ModuleList(_Weights(layer) for layer in model.layers)
        self.train(model.training)

    def bottom_up(self, index, below):
        weight = self.layers[index].bottom_up
        return F.conv2d(below, weight, padding=weight.shape[-1] // 2)

    def first_terms(self, x):
        """The first layer's bottom-up term at each step."""
        return [self.bottom_up(0, x) for _ in range(self.config.steps)]

    def normalize_locally(self, index, a):
        lrn = self.config.lrn
        size = 2 * lrn.radius + 1
        return F.local_response_norm(a, size, lrn.alpha * size, lrn.beta, lrn.bias)

    def read_out(self, top):
        return self.readout(top.flatten(1) if self.config.readout == "flatten" else top.mean((2, 3)))

    def forward(self, x):
        states, logits, below = [None] * (len(self.layers) + 1), [], None
        for step, first in enumerate(self.first_terms(x)):
            for index, layer in enumerate(self.layers):
                z, padding = self.bottom_up(index, below) if index else first, layer.bottom_up.shape[-1] // 2
                if step and layer.lateral is not None:
                    z = z + F.conv2d(states[index], layer.lateral, padding=padding)
                if step and layer.top_down is not None:
                    even = [1 - side % 2 for side in z.shape[2:]]
                    z = z + F.conv_transpose2d(states[index + 1], layer.top_down, None, 2, padding, even)
                running = getattr(layer, f"mean_{step}"), getattr(layer, f"variance_{step}")
                a = F.relu(F.batch_norm(z, *running, layer.gamma, layer.beta, self.training, 0.1, 1e-3))
                states[index] = a if self.config.lrn is None else self.normalize_locally(index, a)
                below = F.max_pool2d(states[index], 2, ceil_mode=True)
            logits.append(self.read_out(below))
        return torch.stack(logits, 1)


class Tuned(Plain):
    """Channels-last, the first convolution computed once, and LRN as a banded 1x1 convolution."""

    def __init__(self, model):
        super().__init__(model)
        lrn = self.config.lrn
        for layer in self.layers if lrn else []:
            channel = torch.arange(len(layer.gamma))
            band = lrn.alpha * ((channel[:, None] - channel).abs() <= lrn.radius)
            layer.register_buffer("band", band[:, :, None, None].to(layer.gamma))
            layer.register_buffer("floor", torch.full_like(layer.gamma, lrn.bias))
        self.to(memory_format=torch.channels_last)

    def first_terms(self, x):
        return [self.bottom_up(0, x.contiguous(memory_format=torch.channels_last))] * self.config.steps

    def normalize_locally(self, index, a):
        base, beta = F.conv2d(a * a, self.layers[index].band, self.layers[index].floor), self.config.lrn.beta
        return a * (base.rsqrt() if beta == 0.5 else base**-beta)


class _Weights(nn.Module):
    def __init__(self, layer):
        super().__init__()
        for name in ("bottom_up", "lateral", "top_down", "gamma", "beta"):
            self.register_parameter(name, copy.deepcopy(getattr(layer, name)))
        for step, (mean, variance) in enumerate(zip(layer.running_mean, layer.running_var, strict=True)):
            self.register_buffer(f"mean_{step}", mean.clone())
            self.register_buffer(f"variance_{step}", variance.clone())
