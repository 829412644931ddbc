"""Find the columns in which a source is unlike the others, whatever its class mix.

A statistic is unusual only if it lies outside the range that it takes over the classes at the usual
sources. No class mix, and no wrong label, can take it there.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
import pandas as pd

from lapfed.auditing.audit_data import FALSE_ALARMS, AuditData, evenly
from lapfed.auditing.wording import figure, listing, percent
from lapfed.data.preprocess.leakage import commonest
from lapfed.data.preprocess.roles import Values
from lapfed.utils.arrays import Array

FEWEST_ROWS = 10
ROWS_SEARCHED = 200
"""Of each source, for its commonest value."""
MORE_GAPS, MORE_ALIKE = 0.2, 0.2
"""As shares of a source's rows."""
SHIFT, WIDER, NARROWER = 0.75, 1.35, 3.0
"""In standard deviations at the usual sources, and as ratios of them."""

Kind = Literal["missing", "repeated", "shifted", "spread"]


@dataclass(frozen=True)
class ColumnShift:
    source: int
    column: str
    kind: Kind
    here: str
    """Completes a sentence that begins with the column's name."""
    elsewhere: str
    size: float


def find_column_shifts(
    data: AuditData, columns: Mapping[str, Values], sound: Array
) -> list[ColumnShift]:
    """Only `sound` sources set the standard."""
    comparison = _ColumnComparison(data, sound, tests=4 * max(len(columns), 1))
    found: dict[tuple[int, str, bool], ColumnShift] = {}
    for name, values in columns.items():
        for shift in comparison.of(name, values):  # the plainest come first
            found.setdefault((shift.source, name, shift.kind == "missing"), shift)
    return sorted(found.values(), key=lambda shift: (shift.source, -shift.size))


def summaries(arrays: Array) -> dict[str, Values]:
    """Columns that describe images, or any other arrays."""
    is_image = arrays.ndim == 4 and min(arrays.shape[2:]) > 1
    parts = []
    for start in range(0, len(arrays), 500):
        x = arrays[start : start + 500].astype(np.float32)
        flat, steps = x.reshape(len(x), -1), np.abs(np.diff(x)).reshape(len(x), -1)
        parts.append([flat.mean(1), flat.std(1), *([steps.mean(1)] if is_image else [])])
    names = ["brightness", "contrast", "graininess"] if is_image else ["mean", "spread"]
    return dict(zip(names, np.concatenate(parts, axis=1).astype(np.float64), strict=True))


@dataclass(frozen=True)
class _ColumnStatistic:
    """Of one statistic. Arrays are over the sources."""

    mean: Array
    above: Array
    """How far it surely lies above every class's mean at the usual sources."""
    below: Array
    least: float
    most: float
    overall: str
    """The mean as a share, and the sources at which it was taken."""


class _ColumnComparison:
    def __init__(self, data: AuditData, sound: Array, tests: int) -> None:
        self._data, self._strata, self._sound = data, int(data.strata.max()) + 1, sound
        self._cells = data.sources * self._strata + data.strata
        self._sigmas = -NormalDist().inv_cdf(FALSE_ALARMS / (len(data.names) * tests))
        self._searched = np.concatenate([evenly(rows, ROWS_SEARCHED) for rows in data.rows_of])

    def of(self, name: str, values: Values) -> Iterator[ColumnShift]:
        known = ~pd.isna(values)
        if not known.all():
            yield from self._gaps(name, known)
        if known.any():
            yield from self._repeats(name, values, known)
            if isinstance(values, np.ndarray):
                yield from self._level_and_spread(name, values, known)

    def _gaps(self, name: str, known: Array) -> Iterator[ColumnShift]:
        gaps = self._statistic(~known, np.ones(len(known), bool), lowest=0.25)
        for source in np.flatnonzero(
            (gaps.mean > gaps.most + MORE_GAPS) & (gaps.above > 0)
        ).tolist():
            here = f"is missing in {_of_rows(gaps.mean[source])}"
            yield ColumnShift(source, name, "missing", here, gaps.overall, gaps.mean[source])

    def _repeats(self, name: str, values: Values, known: Array) -> Iterator[ColumnShift]:
        rows = self._searched[known[self._searched]]
        if not len(rows):
            return
        (codes, distinct), sources = pd.factorize(values[rows]), self._data.sources[rows]
        modes = commonest(sources, codes)
        hits = np.bincount(sources, codes == modes[sources])
        for value in distinct[np.unique(modes[hits > np.maximum(0.15 * np.bincount(sources), 4)])]:
            is_it = np.asarray(values == value)
            alike = self._statistic(is_it, known, lowest=0.5)
            is_stuck = (alike.mean == 1) & (alike.most < 1 - MORE_ALIKE)
            # Populations differ in their categories, so a usual one must stand out further.
            margin = MORE_ALIKE * (2 if isinstance(value, str) and alike.most > 0.01 else 1)
            is_common = alike.mean > max(alike.most + margin, 3 * alike.most)
            shares = self._data.means(is_it)
            for source in np.flatnonzero((is_stuck | is_common) & (alike.above > 0)).tolist():
                shown = value if isinstance(value, str) else f"{value:g}"
                here = f"is {shown} in {_of_rows(shares[source])}"
                size = shares[source] + isinstance(values, np.ndarray)
                yield ColumnShift(source, name, "repeated", here, alike.overall, size)

    def _level_and_spread(self, name: str, numbers: Array, known: Array) -> Iterator[ColumnShift]:
        sources, numbers = self._data.sources, np.where(known, numbers, 0)
        rows = np.bincount(sources, known)
        means = np.bincount(sources, numbers) / np.maximum(rows, 1)
        spreads = np.bincount(sources, known * (numbers - means[sources]) ** 2)
        spreads = np.sqrt(spreads / np.maximum(rows - 1, 1))
        usual = self._usual(means, rows, None) & self._usual(spreads, rows, None)
        some = evenly(np.flatnonzero(known & usual[sources]), 20_000)
        if len(some) < FEWEST_ROWS:
            return
        unit = numbers[some].std() or numbers[known].std() or 1
        scores = ((numbers - numbers[some].mean()) / unit).clip(-5, 5)
        level = self._statistic(scores, known)
        shift = np.maximum(level.mean - level.most, level.least - level.mean)
        for source in np.flatnonzero(
            (shift > SHIFT) & (np.maximum(level.above, level.below) > 0)
        ).tolist():
            here, elsewhere = f"averages {figure(means[source])}", figure(numbers[some].mean())
            yield ColumnShift(source, name, "shifted", here, elsewhere, shift[source] / 5)

        # About the source's own mean, and so at most the square of half the classes' range more.
        scatter = (scores - level.mean[sources]) ** 2
        width = self._statistic(scatter, known)
        widest = max(width.most, 1, (level.most - level.least) ** 2 / 4)
        is_wide = (width.mean > WIDER**2 * widest) & (width.above > 0)
        within = self._statistic(scores**2, known).least - max(level.most**2, level.least**2)
        is_narrow = (width.mean < within / NARROWER**2) & (width.below > 0)
        for source in np.flatnonzero(is_wide | is_narrow).tolist():
            here = f"has a standard deviation of {figure(spreads[source])}"
            size = min(width.mean[source] / 25, 0.5)
            yield ColumnShift(source, name, "spread", here, figure(numbers[some].std()), size)

    def _usual(self, means: Array, rows: Array, lowest: float | None) -> Array:
        """The trusted sources; or that share with the lowest means; or those near the median."""
        fit = rows >= FEWEST_ROWS
        if (fit & self._data.trusted).any():
            return np.asarray(fit & self._data.trusted)
        fit = fit & self._sound if (fit & self._sound).any() else fit
        if not fit.any():
            return fit
        if lowest is None:
            middle = np.quantile(means[fit], 0.5, weights=rows[fit] ** 0.5, method="inverted_cdf")
            means, lowest = np.abs(means - middle), 0.7
        return np.asarray(fit & (means <= np.quantile(means[fit], lowest, method="lower")))

    def _statistic(
        self, values: Array, known: Array, lowest: float | None = None
    ) -> _ColumnStatistic:
        shape = len(self._sound), self._strata
        counts, sums, squares = (
            np.bincount(self._cells, part, shape[0] * shape[1]).reshape(shape)
            for part in (known, known * values, known * values * values)
        )
        mean = sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1)
        usual = self._usual(mean, counts.sum(axis=1), lowest)
        their_rows = counts[usual].sum(axis=0)
        if not (seen := their_rows >= min(FEWEST_ROWS, max(their_rows.max(), 1))).any():
            return _ColumnStatistic(mean, mean * 0, mean * 0, 0, 0, "")
        by_class = sums[usual].sum(axis=0)[seen] / their_rows[seen]
        scatter = squares[usual].sum(axis=0)[seen] / their_rows[seen] - by_class**2

        # Rows of a class that the usual sources lack prove nothing.
        rows = np.maximum(counts[:, seen].sum(axis=1), 1)
        own = sums[:, seen].sum(axis=1) / rows
        variance = np.maximum(squares[:, seen].sum(axis=1) / rows - own**2, scatter.max())
        chance = (1 / rows + 1 / their_rows.sum()) * self._data.repeats
        doubt = (
            self._sigmas * np.sqrt(variance.clip(0) * chance)
            + self._sigmas * self._data.repeats / rows
        )
        doubt[rows < FEWEST_ROWS] = np.inf
        least, most = by_class.min(), by_class.max()
        where = listing(self._data.named(usual), most=3)
        overall = f"{percent(sums[usual].sum() / their_rows.sum())} at {where}"
        return _ColumnStatistic(mean, own - doubt - most, least - own - doubt, least, most, overall)


def _of_rows(share: float) -> str:
    return "every row" if share == 1 else f"{percent(share)} of rows"
