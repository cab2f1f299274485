import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from occfast.study import Table


def through_csv(path, cells):
    Table(["name"] * len(cells), [cells]).to_csv(path)
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))[1]


@pytest.mark.parametrize("name", ["=1+1", "+1", "-x", "@sum", "\t=1", " =1", "'=1"])
def test_a_formula_stays_text(tmp_path, name):
    assert through_csv(tmp_path / "t.csv", [name, "007", -1.5]) == ["'" + name, "007", -1.5]


@given(name=st.text())
def test_any_name_can_be_read_back_and_keeps_to_its_line(tmp_path_factory, name):
    (cell,) = through_csv(tmp_path_factory.getbasetemp() / "any.csv", [name])
    assert cell.removeprefix("'") == name
    table = Table(["name", "number"], [[name, 1]])
    assert (len(str(table).splitlines()), len(table.markdown().splitlines())) == (2, 3)


def test_markup_and_control_characters_are_spelt_out():
    table = Table(["name", "share"], [["a|<b>*", 0.5], ["\x1b[2Jé", None]])
    assert table.markdown().splitlines()[2] == r"| a\|\<b\>\* | 0.5000 |"
    assert str(table).splitlines() == ["name       share", "a|<b>*    0.5000", r"\x1b[2Jé"]
