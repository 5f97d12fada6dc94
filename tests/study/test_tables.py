import csv

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from usvt.offline.tables import escape_cell, replacing, unescape_cell, write_csv


@given(st.text("='+-@\t\r a", max_size=5))
def test_an_escaped_cell_is_no_formula_and_comes_back(text):
    assert not escape_cell(text).startswith(tuple("=+-@\t\r "))
    assert unescape_cell(escape_cell(text)) == text


def test_text_is_escaped_and_numbers_are_not(tmp_path):
    write_csv(pd.DataFrame({"=a": ["=1+1", "one\rtwo", None], "b": [-1.5, 2, None]}), tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["'=a", "b"], ["'=1+1", "-1.5"], ["one\rtwo", "2.0"], ["", ""]]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "t").write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "t") as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
