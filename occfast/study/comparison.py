"""The results of several variants, as the paper's table 1 and its significance tests."""

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from occfast.blt.config import VARIANTS
from occfast.study.significance import McNemar, benjamini_hochberg, mcnemar
from occfast.study.tables import Cell, Table

FALSE_DISCOVERY_RATE = 0.05

# Table 1 of Ernst et al. (2020), in thousandths: the error and its standard error, in the order of VARIANTS.
PUBLISHED = {
    "os-mnist": {
        "mono": [(539, 1), (507, 1), (495, 1), (438, 2), (405, 1), (397, 0)],
        "stereo": [(140, 0), (127, 1), (111, 0), (78, 0), (67, 0), (67, 0)],
    },
    "os-ycb": {
        "mono": [(209, 1), (196, 0), (205, 1), (188, 0), (187, 1), (178, 0)],
        "stereo": [(78, 0), (66, 1), (74, 1), (67, 0), (64, 0), (60, 0)],
    },
}


@dataclass(frozen=True)
class Comparison:
    """`right[input][variant][repetition]` is bool (N,): whether the last step's guess is right on each test scene.

    An input is "mono" or "stereo". `published` names the paper's data set whose figures stand beside these, if any.
    """

    right: Mapping[str, Mapping[str, Sequence[Tensor]]]
    published: str | None = None

    def error(self, eyes: str, variant: str) -> tuple[float, float | None]:
        """The mean error over the repetitions, and its standard error if there are several."""
        errors = [int((~right).sum()) / len(right) for right in self.right[eyes][variant]]
        spread = statistics.stdev(errors) / math.sqrt(len(errors)) if len(errors) > 1 else None
        return statistics.fmean(errors), spread

    def published_error(self, eyes: str, variant: str) -> tuple[float, float] | None:
        """The paper's error and its standard error, if it has them."""
        if self.published is None or variant not in VARIANTS:
            return None
        error, spread = PUBLISHED[self.published][eyes][list(VARIANTS).index(variant)]
        return error / 1000, spread / 1000

    def errors(self) -> Table:
        """A row for each input and variant."""
        columns = (
            "input",
            "variant",
            "repetitions",
            "error",
            "standard_error",
            "published",
            "published_standard_error",
        )
        rows = [
            (
                eyes,
                variant,
                len(runs),
                *self.error(eyes, variant),
                *(self.published_error(eyes, variant) or (None, None)),
            )
            for eyes, variants in self.right.items()
            for variant, runs in variants.items()
        ]
        return Table(columns, rows)

    def table_1(self) -> Table:
        """The same, laid out as in the paper."""
        variants = list(next(iter(self.right.values())))
        rows: list[Sequence[Cell]] = []
        for eyes in self.right:
            rows.append([eyes, *(_with_spread(*self.error(eyes, variant)) for variant in variants)])
            if self.published:
                figures = (self.published_error(eyes, variant) for variant in variants)
                rows.append(
                    [f"{eyes}, paper's {self.published}", *(found and _with_spread(*found) for found in figures)]
                )
        return Table(("Error", *variants), rows)

    def tests(self) -> Table:
        """McNemar's test of each pair of variants in each input and repetition, with Benjamini-Hochberg over pairs.

        `better` names the variant that is significantly better, if one is. Repetitions are not pooled: they share
        their test scenes, so a pooled test would count each scene as several.
        """
        rows: list[Sequence[Cell]] = []
        for eyes, variants in self.right.items():
            pairs = list(itertools.combinations(variants, 2))
            for repetition, runs in enumerate(zip(*variants.values(), strict=True) if pairs else [], 1):
                tests = [mcnemar(first, second) for first, second in itertools.combinations(runs, 2)]
                for pair, test, adjusted in zip(pairs, tests, benjamini_hochberg([t.p for t in tests]), strict=True):
                    better = pair[test.only_second > test.only_first] if adjusted <= FALSE_DISCOVERY_RATE else None
                    rows.append((eyes, repetition, *pair, *test, adjusted, better))
        return Table(("input", "repetition", "first", "second", *McNemar._fields, "adjusted_p", "better"), rows)


def _with_spread(error: float, spread: float | None) -> str:
    return f"{error:.3f}" if spread is None else f"{error:.3f} ± {spread:.3f}"
