"""Find the period in which a source was bad."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lapfed.auditing.audit_data import AuditData
from lapfed.utils.arrays import Array

FEWEST_ROWS = 15
CUTS_TRIED, PERIODS = 40, 20
LEAST_CHANGE = 0.1
FOR_THE_SEARCH = 1.3
"""Standard errors that are added because the best of many periods is taken."""


@dataclass(frozen=True)
class Change:
    source: int
    since: "pd.Timestamp | float | None"
    """None if the source was bad from its first row."""
    until: "pd.Timestamp | float | None"
    """None if it is still bad."""
    error_rate: float
    otherwise: float
    rows: Array
    """Those in the period."""


def find_changes(data: AuditData, wrongness: Array) -> list[Change]:
    """A change that all sources share is not one source's fault, and is not reported."""
    if data.times is None:
        return []
    ticks, changes = pd.factorize(data.times, sort=True)[0], []
    for source, rows in enumerate(_in_order(data, ticks)):
        if len(rows) < 2 * FEWEST_ROWS:
            continue
        start, stop, z = _worst_period(wrongness[rows], ticks[rows])
        if z < (data.sigmas + FOR_THE_SEARCH) * np.sqrt(data.repeats[source]):
            continue
        inside, outside = rows[start:stop], np.concatenate([rows[:start], rows[stop:]])
        during, otherwise = wrongness[inside].mean(), wrongness[outside].mean()
        is_then = (ticks >= ticks[inside[0]]) & (ticks <= ticks[inside[-1]])
        counts, totals = (np.bincount(data.sources, v) for v in (is_then, is_then * wrongness))
        others = (counts >= FEWEST_ROWS) & (np.arange(len(counts)) != source)
        best = np.quantile(totals[others] / counts[others], 0.25) if others.any() else 0
        if during > max(otherwise, best, 0) + LEAST_CHANGE:
            since = data.times[inside[0]] if start else None
            until = data.times[inside[-1]] if stop < len(rows) else None
            changes.append(Change(source, since, until, min(during, 1), max(otherwise, 0), inside))
    return changes


def timeline(data: AuditData, wrongness: Array) -> pd.DataFrame:
    """Each source's error rate in periods of about as many rows."""
    periods = []
    if data.times is not None:
        for name, rows in zip(
            data.names, _in_order(data, pd.factorize(data.times, sort=True)[0]), strict=True
        ):
            for part in np.array_split(rows, np.clip(len(rows) // FEWEST_ROWS, 1, PERIODS)):
                if len(part):
                    rate = wrongness[part].mean().clip(0, 1)
                    periods.append((name, data.times[part[len(part) // 2]], rate, len(part)))
    return pd.DataFrame(periods, columns=["source", "time", "error_rate", "rows"])


def _in_order(data: AuditData, ticks: Array) -> list[Array]:
    """Each source's rows that have a time."""
    known = [rows[ticks[rows] >= 0] for rows in data.rows_of]
    return [rows[np.argsort(ticks[rows], kind="stable")] for rows in known]


def _worst_period(scores: Array, ticks: Array) -> tuple[int, int, float]:
    """Its first row, the row after its last, and its excess over the rest in standard errors."""
    size = len(scores)
    cuts = np.append(np.flatnonzero(np.diff(ticks, prepend=-1)), size)
    cuts = cuts[(np.minimum(cuts, size - cuts) >= FEWEST_ROWS) | (cuts % size == 0)]
    sums, squares = (np.append(0, part.cumsum()) for part in (scores, scores**2))

    def best(starts: Array, stops: Array) -> tuple[int, int, float]:
        start, stop = (grid.ravel() for grid in np.meshgrid(starts, stops))
        is_valid = (stop - start >= FEWEST_ROWS) & (stop - start < size)
        rows = (stop - start).clip(1, size - 1)
        inside = (sums[stop] - sums[start]) / rows
        gap = (inside - sums[-1] / size) * size / (size - rows) * is_valid
        weight = np.sqrt(rows * (size - rows) / size)
        # A period with two ends must fit clearly better than one with an open end.
        z = gap * weight / (scores.std() + 1e-9)
        at = (z * np.abs(z) - 8 * ((start > 0) & (stop < size))).argmax()
        # A few slips in a short period make a long tail, so its own variance counts if larger.
        own = (squares[stop[at]] - squares[start[at]]) / rows[at] - inside[at] ** 2
        variance = max(scores.var(), own * (1 - rows[at] / size), 1e-9)
        return start[at], stop[at], gap[at] * weight[at] / np.sqrt(variance)

    coarse = np.append(cuts[:: len(cuts) // CUTS_TRIED + 1], size)
    start, stop, _ = best(coarse, coarse)
    stop = best(np.array([start]), cuts)[1]
    return best(cuts, np.array([stop]))
