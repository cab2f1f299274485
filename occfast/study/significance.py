"""Whether one model is better than another on the same scenes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

_FEW = 25  # With fewer disagreements than this, chi-squared is a poor approximation.


class McNemar(NamedTuple):
    """How many scenes only the first and only the second model got right, chi-squared, and the two-sided `p`."""

    only_first: int
    only_second: int
    chi_squared: float
    p: float


def mcnemar(first: ArrayLike, second: ArrayLike) -> McNemar:
    """McNemar's test, on whether each of two models is right on each scene.

    `p` comes from chi-squared without continuity correction, or from the exact binomial test if the models disagree on
    fewer than 25 scenes.
    """
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype != bool or second.dtype != bool or first.ndim != 1 or first.shape != second.shape:
        got = f"{first.dtype} {first.shape} and {second.dtype} {second.shape}"
        raise ValueError(f"first and second must each hold one bool for every scene, got {got}")
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    if not (disagreements := only_first + only_second):
        return McNemar(0, 0, 0.0, 1.0)
    chi_squared = (only_first - only_second) ** 2 / disagreements
    stats = scipy.stats  # It loads on first use, which takes a while.
    p = stats.binomtest(only_first, disagreements).pvalue if disagreements < _FEW else stats.chi2.sf(chi_squared, 1)
    return McNemar(only_first, only_second, chi_squared, float(p))


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    """The adjusted p-values: those at or under a rate are the discoveries at that false discovery rate."""
    adjusted: list[float] = np.atleast_1d(scipy.stats.false_discovery_control(p_values)).tolist()
    return adjusted
