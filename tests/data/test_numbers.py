"""Numbers as people write them."""

import numpy as np
import pandas as pd
import pytest

from lapfed.data.preprocess.encoding import Encoding
from lapfed.data.preprocess.numbers import as_numbers
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read

nan = np.nan


@pytest.mark.parametrize(
    ("cells", "values", "note"),
    [
        (["1.750", "750", "820", "999"], [1750, 750, 820, 999], ""),
        (["1.750", "2.250", "7"], [1.75, 2.25, 7], ""),
        (["1.750", "1.234.567"], [1750, 1234567], ""),
        (["1,600", "0,523"], [1.6, 0.523], ""),
        (["1,600", "1234,567"], [1.6, 1234.567], ""),
        (["1,600", "2,250"], [1600, 2250], "'1,600' is read as 1600"),
        (["1,23,456", "1'200.5", "1\u202f200.5"], [123456, 1200.5, 1200.5], ""),
        (["<0.5", "≥ 9", "2"], [0.5, 9, 2], "'<0.5' is read as 0.5 (2 of 3"),
        (["12 kg", "3.5KG", "4", "9 lb"], [12, 3.5, 4, nan], "without their unit, kg"),
        (["12", "13", "5k"], [12, 13, nan], ""),
        (["0.2", "0.3", "50%"], [0.2, 0.3, nan], ""),
        (["$5", "-$6", "($1,200.50)", "€7", "8"], [5, -6, -1200.5, nan, 8], ""),
        (
            ["１２", "−3", "1e3", "10²", "1 2", "5.", "2024-01-02"],
            [12, -3, 1e3, nan, nan, 5, nan],
            "",
        ),
        ([1.234, "2,5", 7], [1.234, 2.5, 7], ""),
    ],
)
def test_forms(cells, values, note):
    numbers = as_numbers(pd.Series(cells, name="x"), None)
    np.testing.assert_array_equal(numbers.values, values)
    np.testing.assert_array_equal(numbers.unread, np.isnan(values))
    assert note in " ".join(numbers.notes) if note else not numbers.notes


@pytest.mark.parametrize(
    ("rows", "x"),
    [
        ("1.750;2,5;a\n2.000;3;b", [1750, 2000]),
        ("1.750;2.5;a\n2.000;3;b", [1.75, 2]),
        ("1,750;2.5;a\n2,000;3;b", [1750, 2000]),
        ("1,750;2;a\n2,000;3;b", [1.75, 2]),
    ],
)
def test_the_rest_of_the_file_settles_a_doubtful_column(tmp_path, rows, x):
    (tmp_path / "a.csv").write_text(f"x;z;label\n{rows}")
    assert label_rows(read(tmp_path / "a.csv", Layout()), "label").columns["x"].tolist() == x


@pytest.mark.parametrize("centre", [1.75, 1750])
def test_training_settles_a_doubtful_cell_at_prediction(centre):
    encoding = Encoding.of_columns({"x": centre * np.array([0.5, 1, 1.5])})
    x, notes = encoding.of_new(read(pd.DataFrame({"x": ["1.750"]}), Layout()))
    assert (x.tolist(), notes) == ([[0]], [])
