"""Tell whole numbers that name things, as class codes and token ids do, from measurements."""

import re
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from lapfed.errors import InputError
from lapfed.utils.arrays import Array
from lapfed.utils.subsample import evenly

Features: TypeAlias = Mapping[str, Array | pd.Categorical] | Array | None
_TOKEN_NAMES = re.compile(r"(input|token|word)_?ids$", re.IGNORECASE)
MOST_ROWS, MOST_VALUES = 20_000, 200


def are_class_codes(labels: Array, inputs: Features) -> bool:
    """Whether the inputs differ as much between neighbouring labels as between any two.

    This is von Neumann's ratio, on the labels' mean inputs, less what chance would give.
    """
    rows = evenly(len(labels), MOST_ROWS)
    if isinstance(inputs, Mapping):
        x = pd.DataFrame({name: getattr(v, "codes", v)[rows] for name, v in inputs.items()})
    else:
        flat = np.zeros((0, 0)) if inputs is None else inputs[rows].reshape(len(labels[rows]), -1)
        x = pd.DataFrame(flat[:, evenly(flat.shape[1], MOST_VALUES)])
    if x.empty:
        return False
    x = x.astype(float).rank()
    groups = ((x - x.mean()) / x.std()).fillna(0).groupby(labels[rows])
    means, sizes = groups.mean().to_numpy(), groups.size().to_numpy()
    spread = (groups.var().sum(axis=1) * (sizes - 1)).sum() / max(np.sum(sizes - 1), 1)
    between = np.sum(sizes * np.square(means).sum(axis=1)) / (len(sizes) - 1)
    steps = np.square(np.diff(means, axis=0)).sum(axis=1) / (1 / sizes[1:] + 1 / sizes[:-1])
    is_learnable = between > spread * (1 + 5 * np.sqrt(2 / len(sizes)))
    return bool(is_learnable and np.median(steps) - spread > 0.4 * (between - spread))


def refuse_token_ids(name: str, arrays: Array | None = None) -> None:
    """Judge a column by its name, or once it is stacked, by its values."""
    if _are_token_ids(arrays) if arrays is not None else _TOKEN_NAMES.search(name):
        raise InputError(
            f"{name} looks like token ids, whose size means nothing. Give embeddings or word "
            "counts; or, if these are measurements, give them as floats under another name"
        )


def _are_token_ids(matrix: Array) -> bool:
    """Unlike a table's columns, all places are alike. Unlike a signal's, neighbours are not."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "iu" or matrix.dtype.itemsize < 2:
        return False
    some = matrix[evenly(len(matrix), 500), :512]
    values, counts = np.unique(some, return_counts=True)
    if some.shape[1] < 8 or len(values) < 40 or values[0] < 0 or values[-1] == 255:
        return False
    is_word = some != values[counts.argmax()]  # the commonest may be padding
    ranks = np.full(some.shape, np.nan)
    ranks[is_word] = pd.Series(some[is_word]).rank(pct=True)
    table = pd.DataFrame(ranks[:, 1:] - 0.5)  # the first may mark the start
    variance = np.nanvar(table)
    by_place = (table.count() * table.mean() ** 2).sum() / table.count().sum()
    with_next = (table * table.shift(axis=1)).sum().sum() / table.count().sum()
    # Measurements crowd round their middle, and counts are mostly 0.
    is_crowded = np.ptp(np.percentile(some[is_word], [25, 75])) < 0.4 * np.median(some[is_word])
    is_dense = is_word[:, :4].mean() > 0.5
    return bool(is_dense and not is_crowded and max(by_place, abs(with_next)) < 0.15 * variance)
