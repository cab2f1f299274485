"""The two losses over all steps."""

import torch
import torch.nn.functional as F
from torch import Tensor

from occfast.arguments import one_of


def sequence_loss(logits: Tensor, labels: Tensor, kind: str = "softmax") -> Tensor:
    """The loss of logits (N, T, classes) for integer labels (N,): summed over steps, averaged over the batch.

    "softmax" is plain cross-entropy. "paper" is the form that the paper prints: binary cross-entropy on each of the
    softmax outputs. Both stay finite on saturated logits.
    """
    one_of("kind", kind, ("softmax", "paper"))
    if logits.dim() != 3 or labels.shape != logits.shape[:1]:
        shapes = f"{tuple(logits.shape)} and {tuple(labels.shape)}"
        raise ValueError(f"logits and labels must have shapes (N, T, classes) and (N,), got {shapes}")
    if labels.is_floating_point():
        raise TypeError(f"labels must be class numbers with an integer dtype, got {labels.dtype}")
    log_p = F.log_softmax(logits, -1, dtype=torch.promote_types(logits.dtype, torch.float32))
    targets = labels.long().view(-1, 1, 1).expand(-1, logits.shape[1], 1)
    total = log_p.gather(-1, targets).sum()
    if kind == "paper":
        total = total + _log_complement(log_p).scatter(-1, targets, 0).sum()
    return -total / len(labels)


def _log_complement(log_p: Tensor) -> Tensor:
    """log(1 - p). Only the largest p can round to one, and its complement is the sum of the others."""
    largest = log_p.argmax(-1, keepdim=True)
    others = log_p.scatter(-1, largest, torch.finfo(log_p.dtype).min)
    return torch.log1p(-others.exp()).scatter(-1, largest, others.logsumexp(-1, keepdim=True))
