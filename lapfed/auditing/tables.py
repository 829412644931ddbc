"""An audit's findings as DataFrames."""

from collections import defaultdict
from itertools import groupby

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from lapfed.auditing.inputs.column_shift import ColumnShift
from lapfed.data.preprocess.roles import Labelled
from lapfed.utils.arrays import Array

from .audit_data import LEAST_FAULT, UNCLEAR, Z95, AuditData
from .cross_validation import Fit, losses
from .pipeline import AuditFindings
from .wording import listing, percent

VERDICTS = "bad-labels", "different-inputs", "too-few-rows", "ok"
FEWEST_ROWS, ENOUGH_ROWS = 10, 100
ODDITIES_NAMED = 4


def source_table(case: AuditData, found: AuditFindings) -> pd.DataFrame:
    """A row for each source, the worst first."""
    labels, sizes = found.labels, case.sizes
    # Where the inputs differ, a model's objections do not show that any label is wrong.
    excused = found.different & ~found.mislabelled & ~labels.by_agreement
    is_small = (sizes < FEWEST_ROWS) | ((sizes < ENOUGH_ROWS) & (labels.high > UNCLEAR))
    faults = [found.mislabelled, found.different, is_small & ~case.trusted]
    ranks = np.select(faults, [0, 1, 2], 3)
    shifts = {s: list(own) for s, own in groupby(found.shifts, lambda shift: shift.source)}
    table = pd.DataFrame(
        {
            "source": case.names,
            "rows": sizes,
            "verdict": np.array(VERDICTS)[ranks],
            "error_rate": np.where(excused, 0, labels.rate).round(4),
            "low": np.where(excused, 0, labels.low).round(4),
            "high": labels.high.round(4),
            "reason": [
                _reason(case, found, source, VERDICTS[rank], shifts.get(source, []))
                for source, rank in enumerate(ranks)
            ],
        }
    )
    faulty = np.array([sum(o.size for o in shifts.get(s, [])) for s in range(len(sizes))])
    order = np.lexsort((-faulty, -table["error_rate"].to_numpy(), ranks))
    return table.iloc[order].reset_index(drop=True)


def _reason(
    case: AuditData, found: AuditFindings, source: int, verdict: str, shifts: list[ColumnShift]
) -> str:
    labels, rows = found.labels, case.sizes[source]
    high = labels.high[source]
    if verdict == "bad-labels":
        return "; ".join([labels.remarks[source], *_inputs(shifts)])
    if verdict == "different-inputs":
        parts = _inputs(shifts) or ["its inputs are noisier than the others', or unlike them"]
        misfit = ["its labels do not fit these inputs"] if labels.misfit[source] else []
        return "; ".join(parts + misfit)
    if verdict == "too-few-rows":
        return f"{rows} row{'s' * int(rows > 1)} cannot rule out {percent(high)} wrong labels"
    if case.trusted[source]:
        doubted = f", yet about {percent(labels.rate[source])} of its labels look wrong"
        return "trusted" + doubted * int(labels.low[source] > LEAST_FAULT)
    if high > UNCLEAR:
        return f"no fault is proven, but up to {percent(high)} of its labels could be wrong"
    if labels.low[source] > 0.01:
        return "some labels look wrong, but too few to call it bad"
    return "no fault found"


def _inputs(shifts: list[ColumnShift]) -> list[str]:
    """Gaps are told together, since there are often many."""
    gaps = [shift for shift in shifts if shift.kind == "missing"]
    others = shifts if len(gaps) == 1 else [o for o in shifts if o.kind != "missing"]
    parts = [
        f"{o.column} {o.here}" + f" (usually {o.elsewhere})" * (o.kind in ("shifted", "spread"))
        for o in others[:ODDITIES_NAMED]
    ]
    if (more := len(others) - ODDITIES_NAMED) > 0:
        parts.append(f"{more} more column{'s differ' if more > 1 else ' differs'}")
    if len(gaps) > 1:
        shares = [f"{o.column} ({percent(o.size)})" for o in gaps]
        parts.append(f"{listing(shares, most=10)} are often missing")
    return parts


def column_table(case: AuditData, found: AuditFindings) -> pd.DataFrame:
    """A row for each source and column that is unusual there."""
    rows = [(case.names[o.source], o.column, o.here, o.elsewhere) for o in found.shifts]
    return pd.DataFrame(rows, columns=["source", "column", "finding", "usually"])


def suspect_table(data: Labelled, found: AuditFindings, keys: list[str]) -> pd.DataFrame:
    """The rows whose label is likelier wrong than right, with the columns `keys` to find them."""
    assert data.sources is not None
    labels, table = found.labels, data.records.table
    in_question = (found.mislabelled | labels.by_agreement)[data.sources.codes]
    rows = np.flatnonzero(in_question & (labels.suggested != data.y))
    rows = rows[np.argsort(-labels.chance_wrong[rows], kind="stable")]
    suspects = pd.DataFrame(
        {
            "row": table.index[rows] + 1,
            "source": data.sources[rows],
            "label": spelled(data.y[rows], data.classes),
            "suggested": spelled(labels.suggested[rows], data.classes),
            "chance_wrong": labels.chance_wrong[rows].astype(float).round(3),
        },
        index=table.index[rows],
    )
    shown = {f"{key} in the data" if key in suspects else key: table[key] for key in keys}
    return suspects.assign(**{name: cells.iloc[rows] for name, cells in shown.items()})


def spelled(y: Array, classes: list[str]) -> Array:
    """Labels as the data had them: as numbers, if that loses nothing."""
    if not classes:
        return y
    names = pd.Series(classes)
    if set(classes) <= {"True", "False"}:
        return np.asarray((names == "True").to_numpy()[y])
    is_whole = names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
    return np.asarray(names.to_numpy(np.int64 if is_whole else object)[y])


def comparison_table(
    case: AuditData, found: AuditFindings, fits: dict[str, Fit], y: Array
) -> pd.DataFrame:
    """Held-out scores on the sources that are not misfits, best first. `y` is in model units."""
    sound = ~found.labels.misfit[case.sources]
    rows = np.flatnonzero(sound | ~sound.any())
    y, groups = y[rows], rows if case.items is None else case.items[rows]
    by_row, columns = {}, defaultdict(list)
    for name, fit in fits.items():
        outputs = fit.outputs[rows]
        if case.classes:
            by_row[name] = (outputs.argmax(axis=1) == y).astype(float)
        else:
            by_row[name] = 1 - (outputs[:, 0] - y) ** 2 / (y.var() or 1)
        gain = by_row[name] - by_row["pool"]
        error = np.sqrt(np.square(np.bincount(groups, gain - gain.mean())).sum()) / len(rows)
        columns["accuracy" if case.classes else "r2"].append(by_row[name].mean())
        columns["gain"].append(gain.mean())
        columns["gain_low"].append(gain.mean() - Z95 * error)
        columns["gain_high"].append(gain.mean() + Z95 * error)
        columns["loss"].append(losses(outputs, y).mean())
        if case.classes:
            columns["by_guessing"].append(np.bincount(y).max() / len(y))
        if len(case.classes) == 2 and y.min() < y.max():
            columns["auc"].append(roc_auc_score(y, outputs[:, 1] - outputs[:, 0]))
    table = pd.DataFrame(columns, index=pd.Index(list(fits), name="method"), dtype=float)
    return table.assign(rows=len(rows)).sort_values(["gain", "loss"], ascending=[False, True])


def label_table(case: AuditData) -> pd.DataFrame:
    """By source: each label's share, or the quartiles of the values."""
    index = pd.Index(case.names, name="source")
    if not case.classes:
        quartiles = [np.quantile(case.y[rows], [0.25, 0.5, 0.75]) for rows in case.rows_of]
        return pd.DataFrame(quartiles, index, ["lower quartile", "median", "upper quartile"])
    return pd.DataFrame(case.label_counts / case.sizes[:, None], index, case.classes)
