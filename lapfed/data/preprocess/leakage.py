"""Find the columns that a model must not learn from: row ids, and leaks of label or source."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from lapfed.data.readers.tabular import find_column
from lapfed.utils.arrays import Array
from lapfed.utils.rng import stream

from .categories import FEW_VALUES, MOST_CATEGORIES
from .roles import Labelled, Values
from .text import Texts, share_of_commonest, tells_of

ROWS_SCREENED = 20_000


class Fault(StrEnum):
    """Why a column is not learned from."""

    CONSTANT = "is the same in every row"
    ROW_ID = "looks like a row id"
    UNIQUE_TEXT = "looks like a row id, a name or a date"
    UNRELATED_TEXT = "is text whose words say nothing of the label"
    LABEL_LEAK = "gives the label away"
    SOURCE_LEAK = "gives the source away"


@dataclass(frozen=True)
class Screened:
    usable: list[str]
    """The columns to learn from."""
    faults: dict[str, Fault]
    """Why not, for each of the others."""
    cut_short: list[str]
    """The usable columns most of whose rows are in categories too rare to get an input."""

    @property
    def ids(self) -> list[str]:
        kinds = (Fault.ROW_ID, Fault.UNIQUE_TEXT), (Fault.UNRELATED_TEXT,)
        return [name for kind in kinds for name, fault in self.faults.items() if fault in kind]

    @property
    def notes(self) -> list[str]:
        by_fault: dict[Fault, list[str]] = {}
        for name, fault in self.faults.items():
            by_fault.setdefault(fault, []).append(name)
        return [
            f"Not learned from, because {'it' if len(names) == 1 else 'each'} {fault}: "
            f"{', '.join(names)}."
            for fault, names in by_fault.items()
        ] + [
            f"Only the {MOST_CATEGORIES} commonest values of {name} are learned from, and most "
            "rows have another."
            for name in self.cut_short
        ]


def screen(data: Labelled, keep: Collection[str] = ()) -> Screened:
    keep = {find_column(data.records.table, name) for name in keep}
    rows = np.sort(stream(0, "screening").permutation(len(data.y))[:ROWS_SCREENED])
    sources = np.zeros(len(rows), int) if data.sources is None else data.sources.codes[rows]
    # An item's id repeats with each of its labels, so ids are also sought among one row of each.
    firsts = None
    if data.items is not None:
        firsts = np.sort(np.unique(data.items.codes, return_index=True)[1])[:ROWS_SCREENED]
    texts = {name: values for name, values in data.columns.items() if isinstance(values, Texts)}
    faults = {}
    for name, values in data.columns.items():
        if name not in keep and name not in texts:
            fault = _fault(name, values[rows], data.y[rows], sources)
            if not fault and firsts is not None:
                fault = _id_fault(name, values[firsts], np.zeros(len(firsts), int))
            if fault:
                faults[name] = fault
    if len(texts) + len(faults) < len(
        data.columns
    ):  # thousands of idle inputs would drown the rest
        unrelated = [n for n, text in texts.items() if n not in keep and not tells_of(text, data.y)]
        faults |= dict.fromkeys(unrelated, Fault.UNRELATED_TEXT)
    usable = [name for name in data.columns if name not in faults]
    cut_short = [
        name
        for name, values in data.columns.items()
        if name not in faults
        and type(values) is pd.Categorical
        and share_of_commonest(values) < 0.5
    ]
    return Screened(usable, faults, cut_short)


def _fault(name: str, values: Values, y: Array, sources: Array) -> Fault | None:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    if len(distinct) == 1:
        return Fault.CONSTANT
    if fault := _id_fault(name, values, sources):
        return fault
    if _leaks_label(values, codes, y, sources):
        return Fault.LABEL_LEAK
    if sources.any() and _leaks_source(values, codes, sources):
        return Fault.SOURCE_LEAK
    return None


def _id_fault(name: str, values: Values, sources: Array) -> Fault | None:
    if isinstance(values, np.ndarray):
        return Fault.ROW_ID if _counts_rows(name, values, sources) else None
    filled = np.count_nonzero(~values.isna())
    return Fault.UNIQUE_TEXT if len(values.unique()) > max(FEW_VALUES, filled / 3) else None


def _counts_rows(name: str, numbers: Array, sources: Array) -> bool:
    if len(numbers) <= FEW_VALUES or (numbers % 1 != 0).any():  # also if any is missing
        return False
    distinct = len(pd.unique(numbers))
    is_named = re.search(r"(^|[\W_])(id|index|no|number)$|^unnamed", name, re.IGNORECASE)
    steps = pd.Series(numbers).groupby(sources).diff().dropna()
    counts_up = len(steps) > FEW_VALUES and (steps > 0).all()
    fills_range = distinct == len(numbers) and np.ptp(numbers) < 5 * len(numbers)
    return bool(counts_up or fills_range or (is_named and distinct > len(numbers) / 10))


def _leaks_label(values: Values, codes: Array, y: Array, sources: Array) -> bool:
    """Whether it all but repeats the label, at least at the half of the sources that fit best."""
    if y.dtype.kind == "f":
        return isinstance(values, np.ndarray) and abs(pd.Series(values).corr(pd.Series(y))) > 0.999
    if codes.max() >= max(FEW_VALUES, min(2 * (y.max() + 1), len(y) / 5)):
        if isinstance(values, pd.Categorical):
            return False
        scatter = pd.Series(values) - pd.Series(values).groupby(y).transform("mean")
        return bool(scatter.var() < 0.02 * np.nanvar(values))
    rows = np.maximum(np.bincount(sources), 1)
    missed = np.bincount(sources, y != commonest(codes, y)[codes])
    by_guessing = np.bincount(sources, y != np.bincount(y).argmax())
    best = missed / rows <= np.median(missed / rows)
    return bool(
        by_guessing[best].sum() >= 10 and missed[best].sum() <= 0.02 * by_guessing[best].sum()
    )


def _leaks_source(values: Values, codes: Array, sources: Array) -> bool:
    if (codes == commonest(sources, codes)[sources]).mean() > 0.99:  # one value for each source
        return bool(np.bincount(codes).max() < 0.95 * len(codes))
    if isinstance(values, pd.Categorical):
        return bool((sources == commonest(codes, sources)[codes]).mean() > 0.99)
    ranges = pd.Series(values).groupby(sources).agg(["min", "max"]).dropna().sort_values("min")
    lows, highs = ranges.to_numpy().T
    return len(ranges) > 2 and bool((lows[1:] > highs[:-1]).all())


def commonest(groups: Array, values: Array) -> Array:
    """For each group, the commonest of its values."""
    size = int(values.max()) + 1
    pairs, counts = np.unique(groups.astype(np.int64) * size + values, return_counts=True)
    modes = np.zeros(int(groups.max()) + 1, np.int64)
    rising = pairs[np.argsort(counts, kind="stable")]
    modes[rising // size] = rising % size  # of repeated places, the last one stands
    return modes
