"""Whole numbers that name things are not taken for measurements, nor the reverse."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_digits

from lapfed import InputError
from lapfed.data.preprocess.roles import label_rows
from lapfed.data.readers.read import Layout, read


@pytest.mark.parametrize("codes", [np.arange(40) ** 2 * 5 + 100, np.arange(150)])
def test_class_codes_are_classes(codes):
    rng, y = np.random.default_rng(0), np.arange(1500) % len(codes)
    x = rng.normal(size=(len(codes), 10))[y] + rng.normal(size=(1500, 10))
    data = label_rows(read({"x": x, "label": codes[y]}, Layout()), "label")
    assert data.classes == list(map(str, codes))
    assert "taken as classes" in data.notes[0]


@pytest.mark.parametrize("label", ["age", "s6"])
def test_measured_whole_numbers_are_not(label):
    data = label_rows(read(load_diabetes(as_frame=True, scaled=False).frame, Layout()), label)
    assert data.classes == []
    assert "(--task) to classification" in data.notes[0]


@pytest.mark.parametrize("length", [16, 256])
def test_token_ids_are_refused(length):
    rng = np.random.default_rng(0)
    ids = rng.permutation(30_000)[rng.zipf(1.3, (200, length)) % 30_000]
    ids[np.arange(length) > rng.integers(5, length, (200, 1))] = 0
    even = rng.integers(1000, size=(200, length))
    named = pd.DataFrame({"input_ids": [[1, 2], [3]], "attention_mask": [[1, 1], [1]]})
    for data in (ids, even, [(row, 0) for row in ids], named):
        with pytest.raises(InputError, match="looks like token ids"):
            read(data, Layout(("label",)))
    assert len(read(ids.astype(float), Layout())) == 200


def test_other_whole_numbers_are_not():
    rng = np.random.default_rng(0)
    for x in (
        load_digits().data * 15,
        load_diabetes(scaled=False).data,
        np.abs(rng.normal(size=(200, 300)).cumsum(axis=1)) * 100,
        rng.normal(2000, 100, size=(200, 20)),
        rng.poisson(rng.exponential(20, 300), size=(200, 300)),
    ):
        assert len(read(x.astype(int), Layout())) == len(x)
