"""Set a fifth of the rows aside as test rows, the same for every seed."""

import numpy as np

from lapfed.interfaces.dataset import Dataset
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream


def hold_out_a_fifth(x: Array, y: Array) -> Dataset:
    """For a built-in data set, which has no sources. The rows are shuffled too."""
    test, train = np.split(stream(0, "test rows").permutation(len(y)), [len(y) // 5])
    return Dataset(x[train], y[train], x[test], y[test])


def fifth_of_each_source(sources: Array, groups: Array) -> Array:
    """Which of a user's rows are test rows. A group of copies follows the first of them."""
    import pandas as pd

    firsts = np.unique(groups, return_index=True)[1]
    draws = pd.Series(stream(0, "test rows").random(len(groups))[firsts])
    test: Array = (draws.groupby(sources[firsts]).rank() % 5 == 0).to_numpy()[groups]
    return test & ~np.isin(groups, groups[~np.isin(sources, sources[~test])])  # no source vanishes
