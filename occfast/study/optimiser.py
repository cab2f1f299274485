"""Adam, and Muon for the convolutions.

The whole state is tensors that exist from the start and change in place, the learning rate among them. So a CUDA
graph can replay a step, and a checkpoint does not depend on how a version of PyTorch lays out its optimisers.
"""

import math

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

# For runs of about a million scenes of OS-MNIST. Beside Muon, Adam moves the read-out at this share of the rate.
_MOMENTUM, _WEIGHT_DECAY, _READOUT_SHARE = 0.95, 0.03, 0.2


def orthogonalise(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1 by five Newton-Schulz steps, with the coefficients of Jordan et al. (2024)."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix


class Optimiser:
    """Moves a model's parameters along their gradients, at the learning `rate`. `state` has its tensors by name."""

    def __init__(self, model: nn.Module, kind: str) -> None:
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        if not self._weights:
            raise ValueError("every parameter of the model is frozen, so there is nothing to train")
        self.rate = torch.zeros((), device=next(model.parameters()).device)
        self.state: dict[str, Tensor] = {}
        self._betas = (0.9, 0.99 if kind == "muon" else 0.999)
        self._muon: list[str] = []
        self._adam: dict[float, list[str]] = {}  # By their share of the rate.
        for name, weight in self._weights.items():
            self.state[f"{name}.momentum"] = torch.zeros_like(weight)
            if kind == "muon" and weight.dim() == 4:
                self._muon.append(name)
            else:
                self._adam.setdefault(_READOUT_SHARE if kind == "muon" and weight.dim() == 2 else 1, []).append(name)
                self.state[f"{name}.square"] = torch.zeros_like(weight)
                self.state[f"{name}.steps"] = torch.zeros_like(self.rate)

    @torch.no_grad()
    def step(self) -> None:
        gradients = {name: weight.grad for name, weight in self._weights.items() if weight.grad is not None}
        for share, group in self._adam.items():
            self._step_adam({name: gradients[name] for name in group if name in gradients}, share * self.rate)
        for name in self._muon:
            if name in gradients:
                self._step_muon(self._weights[name], gradients[name], self.state[f"{name}.momentum"])

    def _step_adam(self, gradients: dict[str, Tensor], rate: Tensor) -> None:
        momenta, squares, steps = (
            [self.state[f"{name}.{part}"] for name in gradients] for part in ("momentum", "square", "steps")
        )
        weights: list[Tensor] = [self._weights[name] for name in gradients]
        adam(
            *(weights, list(gradients.values()), momenta, squares, [], steps),
            fused=True,
            lr=rate,
            beta1=self._betas[0],
            beta2=self._betas[1],
            eps=1e-8,
            weight_decay=0,
            amsgrad=False,
            maximize=False,
        )

    def _step_muon(self, weight: Tensor, gradient: Tensor, momentum: Tensor) -> None:
        """Follow the orthogonalised Nesterov momentum, scaled to the size of Adam's steps (Liu et al., 2025)."""
        momentum.lerp_(gradient, 1 - _MOMENTUM)
        direction = orthogonalise(gradient.lerp(momentum, _MOMENTUM).flatten(1))
        scaled = direction.reshape(weight.shape) * (0.2 * math.sqrt(max(direction.shape)))
        weight.addcmul_(scaled.add_(weight, alpha=_WEIGHT_DECAY), self.rate, value=-1)
