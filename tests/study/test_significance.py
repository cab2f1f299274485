import math

import numpy as np
import pytest

from occfast.study import benjamini_hochberg, mcnemar


def answers(both, only_first, only_second, neither):
    pairs = np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [both, only_first, only_second, neither], 0)
    return pairs.astype(bool).T


def test_many_disagreements_use_chi_squared_without_correction():
    # (40 - 20)^2 / 60 = 6.667, and the tail of chi-squared with one degree of freedom is erfc(sqrt(x / 2)).
    assert mcnemar(*answers(500, 40, 20, 7)) == pytest.approx((40, 20, 20 / 3, math.erfc(math.sqrt(10 / 3))))
    # (15 - 10)^2 / 25 = 1: outside one standard deviation.
    assert mcnemar(*answers(0, 10, 15, 0)) == pytest.approx((10, 15, 1, 0.3173105))


def test_few_disagreements_use_the_exact_test():
    # Of 2^10 outcomes, 1 + 10 on each side are at least as lopsided as 9 to 1.
    assert mcnemar(*answers(50, 9, 1, 50)).p == pytest.approx(22 / 1024)
    assert mcnemar(*answers(0, 3, 3, 0)).p == 1
    assert mcnemar(*answers(5, 0, 0, 5)) == (0, 0, 0, 1)


@pytest.mark.parametrize(("first", "second"), [([True], [True, False]), ([3, 1], [3, 2])])
def test_unpaired_answers_and_labels_are_refused(first, second):
    with pytest.raises(ValueError, match="one bool for every scene"):
        mcnemar(first, second)


def test_benjamini_hochberg_steps_up():
    # Sorted and times 4 / rank: 0.04, 0.06, 0.048, 0.5. The second takes the third's smaller value.
    assert benjamini_hochberg([0.036, 0.01, 0.5, 0.03]) == pytest.approx([0.048, 0.04, 0.5, 0.048])
    assert benjamini_hochberg([0.2]) == [0.2]
