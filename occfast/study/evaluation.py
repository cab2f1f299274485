"""A model's answers to a whole data set, and what follows from them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from occfast.arguments import whole_number
from occfast.blt.model import BLT
from occfast.data.scenes import Scenes
from occfast.progress import progress_bar
from occfast.study.feeding import check_fit, fetch


@dataclass(frozen=True)
class Evaluation:
    """`logits` (N, T, classes) and `labels` (N,), on the CPU and in the order of the set."""

    logits: Tensor
    labels: Tensor

    @property
    def right(self) -> Tensor:
        """Bool (N, T): whether each step's guess is the label. Logits with a NaN guess nothing."""
        largest, guesses = self.logits.max(-1)
        return (guesses == self.labels[:, None]) & ~largest.isnan()

    @property
    def error(self) -> list[float]:
        """The share of wrong guesses at each step."""
        return [int(np.count_nonzero(step)) / len(step) for step in ~self.right.numpy(force=True).T]

    @property
    def corrected(self) -> Tensor:
        """Bool (N,): the first guess is wrong and the last is right."""
        right = self.right
        return right[:, -1] & ~right[:, 0]

    @property
    def reverted(self) -> Tensor:
        """Bool (N,): the first guess is right and the last is wrong."""
        right = self.right
        return right[:, 0] & ~right[:, -1]


def evaluate(
    model: BLT, scenes: Scenes, *, batch_size: int = 500, title: str = "Testing", progress: bool = True
) -> Evaluation:
    """Run a model in eval mode on every scene. It returns to the mode that it was in."""
    check_fit(model, scenes)
    spans = scenes.spans(whole_number("batch_size", batch_size, 1))
    modes = {module: module.training for module in model.modules()}
    logits, labels = torch.empty(0), torch.empty(len(scenes), dtype=torch.int64)
    model.eval()
    try:
        with torch.no_grad(), progress_bar(title, len(scenes), progress) as advance:
            for span in spans:
                images, targets = fetch(model, scenes, span)
                found = model(images).cpu()
                if span.start == 0:  # Kept batch by batch, results would pin the holes that images leave in the heap.
                    logits = found.new_empty(len(scenes), *found.shape[1:])
                logits[span], labels[span] = found, targets.cpu()
                advance(len(targets))
    finally:
        for module, mode in modes.items():
            module.training = mode
    return Evaluation(logits, labels)
