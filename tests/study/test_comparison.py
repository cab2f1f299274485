import pytest
import torch

from occfast.study import Comparison
from occfast.study.figures import draw_comparison


def wrong_on(count):
    return torch.arange(100) >= count


@pytest.fixture
def comparison():
    wrong = {"B": (40, 50), "BT": (34, 20), "BLT": (34, 10)}
    return Comparison({"stereo": {name: list(map(wrong_on, counts)) for name, counts in wrong.items()}}, "os-mnist")


def test_the_table_has_standard_errors_beside_the_papers(comparison):
    # With two repetitions, the standard error is half their difference.
    assert comparison.table_1().markdown().splitlines() == [
        "| Error | B | BT | BLT |",
        "|---|---|---|---|",
        "| stereo | 0.450 ± 0.050 | 0.270 ± 0.070 | 0.220 ± 0.120 |",
        "| stereo, paper's os-mnist | 0.140 ± 0.000 | 0.078 ± 0.000 | 0.067 ± 0.000 |",
    ]
    assert comparison.errors().rows[0] == ("stereo", "B", 2, 0.45, pytest.approx(0.05), 0.14, 0)


def test_each_repetitions_pairs_are_corrected_together(comparison):
    # 6 to 0 has p = 2 / 64. Two of three tests have it, so it becomes 3 / 2 times that, just under 0.05.
    tests = comparison.tests()
    assert tests.column("adjusted_p")[:3] == pytest.approx([3 / 64, 3 / 64, 1])
    assert tests.column("better") == ["BT", "BLT", None, "BT", "BLT", "BLT"]


def test_a_pair_that_is_significant_only_alone_is_not_a_discovery():
    tests = Comparison({"mono": {"B": [wrong_on(6)], "BT": [wrong_on(3)], "BLT": [wrong_on(0)]}}).tests()
    assert min(tests.column("p")) == pytest.approx(2 / 64)
    assert tests.column("better") == [None] * 3


def test_the_figure_shows_the_errors_and_the_wins(comparison):
    bars, matrix = draw_comparison(comparison).axes
    assert [bar.get_height() for bar in bars.patches] == pytest.approx([0.45, 0.27, 0.22])
    cells = {text.get_position(): text.get_text() for text in matrix.texts}
    assert cells == {(0, 1): "2 : 0", (0, 2): "2 : 0", (1, 2): "1 : 0"}


def test_one_run_has_no_spread_and_no_tests():
    alone = Comparison({"mono": {"B": [wrong_on(6)]}})
    assert (alone.table_1().rows, alone.tests().rows) == ([["mono", "0.060"]], [])
    assert not draw_comparison(alone).axes[1].texts
