"""How a layer gathers its batch statistics."""

from typing import NoReturn

from torch import Tensor, nn


class BatchStatistics(nn.BatchNorm2d):
    """The settings of a layer's BN: `eps`, `momentum`, `track_running_stats`, its mode, and the ranks in a batch.

    It holds no tensors and is never called. It is a `BatchNorm2d` so that code which looks for those, to freeze,
    re-estimate or synchronise them, acts on the fused layer too.
    """

    # BatchNorm2d's own would ask for `num_batches_tracked`.
    _load_from_state_dict = nn.Module._load_from_state_dict

    def __init__(self, channels: int) -> None:
        super().__init__(channels, eps=1e-3, momentum=0.1, affine=False, track_running_stats=False)
        self.track_running_stats = True  # Only now, because the layer holds the buffers.
        self.group: str | None = None
        self._batches: dict[int, int] = {}

    def reset_running_stats(self) -> None:
        self._batches = {}

    def weight_of_batch(self, step: int) -> float:
        """How far the next batch moves a step's running statistics. Without a momentum, all batches weigh the same."""
        if self.momentum is not None:
            return self.momentum
        self._batches[step] = self._batches.get(step, 0) + 1
        return 1 / self._batches[step]

    def forward(self, input: Tensor) -> NoReturn:
        raise RuntimeError("BN is fused into the layer: call the layer instead")

    def extra_repr(self) -> str:
        return f"eps={self.eps}, momentum={self.momentum}" + ("" if self.group is None else ", synchronised")
