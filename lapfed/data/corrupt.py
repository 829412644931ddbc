"""Build each source's rows: split, partitioned, then corrupted."""

from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from lapfed.interfaces.corruption import Corruption, Source
from lapfed.interfaces.dataset import Dataset, Inputs, Rows
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

from .conditions import Conditions
from .split import Split, split_rows

_in_use: WeakValueDictionary[tuple[Dataset, str], Split] = WeakValueDictionary()
"""A server and its clients in one process share a split."""


class Sources:
    """Every source's rows under any conditions on one data set. The latest are kept.

    Conditions that leave a source's inputs clean get the very same `Inputs` object, which is
    how stacked runs know that they share a batch.
    """

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._splits: dict[str, Split] = {}
        self._corrupted: dict[tuple[Conditions, int], tuple[dict[int, float], Rows]] = {}

    def split(self, conditions: Conditions) -> Split:
        if (key := conditions.split_key) not in self._splits:
            split = _in_use.get((self.dataset, key)) or split_rows(self.dataset, conditions)
            self._splits[key] = _in_use[self.dataset, key] = split
        return self._splits[key]

    def rows(self, conditions: Conditions, source: int, epoch: int) -> Rows:
        acting = {
            position: level
            for position, level in conditions.acting_on(source, epoch).items()
            if conditions.corruptions[position].acts_on_rows()
        }
        rows = self.split(conditions).sources[source]
        if not acting:
            return rows
        if self._corrupted.get((conditions, source), [None])[0] != acting:
            clean = rows
            for position, level in acting.items():
                corruption = conditions.corruptions[position]
                known = source, clean.private(), self.dataset, conditions.batch_size
                rows, _ = corrupt_rows(rows, corruption, level, conditions.seed, position, known)
            self._corrupted[conditions, source] = acting, _made_finite(rows)
        return self._corrupted[conditions, source][1]

    def forget(self, conditions: Conditions, source: int) -> None:
        self._corrupted.pop((conditions, source), None)


def _made_finite(rows: Rows) -> Rows:
    """Even at a weight of 0, one NaN would spoil every sum that it is part of."""
    made = rows.inputs.values if rows.inputs.is_whole else rows.y  # others are the data set's own
    if np.isfinite(made).all() and np.isfinite(rows.y).all():
        return rows
    x, y = (np.nan_to_num(part, posinf=0, neginf=0) for part in (rows.x, rows.y))
    return Rows(Inputs.whole(x), y, was_not_finite=True)


def corrupt_rows(
    rows: Rows,
    corruption: Corruption,
    level: float,
    seed: int,
    position: int,
    known: tuple[int, Rows, Dataset, int],
) -> tuple[Rows, Array]:
    """New rows, and which of them are corrupt. `known` is a `Source` without its generators."""
    purpose, index = f"{corruption.name} {position}", known[0]
    source = Source(*known, stream(seed, purpose, index), stream(seed, f"shared {purpose}"))
    # The draws are the same at every level, so that a higher one only adds rows.
    chosen = stream(seed, f"level {position}", index).random(len(rows)) < level
    inputs, y = rows.inputs, rows.y
    if corruption.overrides("inputs"):
        x = corruption.inputs(rows.inputs.floats(), source)
        x = _checked(x, (len(rows), *inputs.values.shape[1:]), np.float32, corruption)
        if not chosen.all():
            x = np.where(chosen.reshape(-1, *[1] * (x.ndim - 1)), x, rows.x)
        inputs = Inputs.whole(x)
    if corruption.overrides("labels"):
        corrupt = _checked(corruption.labels(y.copy(), source), y.shape, y.dtype, corruption)
        y = np.where(chosen, corrupt, y)
        if source.classes and not 0 <= y.min() <= y.max() < source.classes:
            raise ValueError(f"{corruption.name} gave labels outside 0 to {source.classes - 1}")
    return Rows(inputs, y), chosen


def _checked(result: Array, shape: tuple[int, ...], dtype: DTypeLike, by: Corruption) -> Array:
    if result is None:
        raise TypeError(f"{by.name} returned None")
    if np.shape(result) != shape:
        raise ValueError(f"{by.name} turned shape {shape} into {np.shape(result)}")
    if not np.can_cast(np.asarray(result).dtype, dtype, "same_kind"):
        raise ValueError(f"{by.name} must give whole numbers as labels")
    return np.ascontiguousarray(result, dtype)
