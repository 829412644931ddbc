"""Groups of copies and near-copies."""

import io

import numpy as np
import pytest
from conftest import real_data
from PIL import Image

from lapfed.data.builtin.datasets import FashionMnist
from lapfed.data.preprocess.duplicates import copy_groups


@pytest.mark.parametrize(("columns", "noise"), [(20, 0), (20, 0.1), (5, 0.001), (500, 0.1)])
def test_copies_share_a_group_and_other_rows_do_not(columns, noise):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, columns)).repeat(4, axis=0)
    groups = copy_groups(x + noise * rng.normal(size=x.shape)).reshape(500, 4)
    assert (groups == groups[:, :1]).all(axis=1).mean() > 0.99
    assert len(np.unique(groups)) >= 480


@pytest.mark.parametrize("columns", [1, 2, 10])
def test_mere_neighbours_are_not_copies(columns):
    assert copy_groups(np.random.default_rng(0).normal(size=(3000, columns))).max() > 2950


def test_few_possible_rows_are_not_copies_but_few_actual_ones_are():
    rng = np.random.default_rng(0)
    assert copy_groups(rng.integers(2, size=(1000, 4))).max() == 999
    assert copy_groups(rng.normal(size=(30, 8)).repeat(30, axis=0)).max() == 29


def test_a_small_tight_class_is_not_a_group():
    rng, y = np.random.default_rng(0), np.arange(500) % 50
    x = rng.normal(size=(50, 10))[y] * 20 + rng.normal(size=(500, 10))
    assert (copy_groups(x).max(), copy_groups(x, y).max()) == (49, 499)


def test_photographs_saved_again_as_jpeg():
    images = FashionMnist(path=real_data("fashion-mnist")).load().x_train[:2000, 0]
    again = []
    for image in images[:300]:
        Image.fromarray(image).save(file := io.BytesIO(), "jpeg", quality=75)
        again.append(np.asarray(Image.open(file)))
    groups = copy_groups(np.concatenate([images, again]))
    assert (groups[:300] == groups[2000:]).mean() > 0.97
    assert len(np.unique(groups[:2000])) > 1990
