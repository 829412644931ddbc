"""An audit's findings as DataFrames."""

from collections import defaultdict
from itertools import groupby

import numpy as np
import pandas as pd

from lapfed.data.preprocess.roles import Labelled
from lapfed.diagnosis.rate_estimate import Z95
from lapfed.utils.arrays import Array

from .audit_data import FEWEST_JUDGED, UNCLEAR, AuditData
from .error_rates.over_time import Change
from .inputs.column_shift import ColumnShift
from .learners.base import losses
from .pipeline import AuditFindings
from .wording import listing, moment, percent

VERDICTS = "bad-labels", "different-inputs", "ok", "too-few-rows"
ENOUGH_ROWS = 100
SHIFTS_NAMED = 4
MOST_CONFUSIONS, MOST_CLASSES = 12, 12
LONGEST_TEXT = 300


def source_table(data: AuditData, found: AuditFindings) -> pd.DataFrame:
    """A row for each source, the worst first. The index is its position in `data.names`."""
    rates, sizes = found.rates, data.sizes
    is_small = (sizes < FEWEST_JUDGED) | ((sizes < ENOUGH_ROWS) & (rates.high > UNCLEAR))
    ranks = np.select([found.mislabelled, found.different, is_small & ~data.trusted], [0, 1, 3], 2)
    shifts = {s: list(own) for s, own in groupby(found.shifts, lambda shift: shift.source)}
    table = pd.DataFrame(
        {
            "source": data.names,
            "rows": sizes,
            "verdict": np.array(VERDICTS)[ranks],
            "error_rate": rates.rate.round(4),
            "low": rates.low.round(4),
            "high": rates.high.round(4),
            "reason": [
                _reason(data, found, source, VERDICTS[rank], shifts.get(source, []))
                for source, rank in enumerate(ranks)
            ],
        }
    )
    faulty = np.array([sum(o.size for o in shifts.get(s, [])) for s in range(len(sizes))])
    return table.iloc[np.lexsort((-faulty, -table["error_rate"].to_numpy(), ranks))]


def _reason(
    data: AuditData, found: AuditFindings, source: int, verdict: str, shifts: list[ColumnShift]
) -> str:
    rates, rows = found.rates, data.sizes[source]
    high, remark = rates.high[source], rates.remarks.get(source)
    if verdict == "bad-labels":
        periods = [period(change) for change in found.changes if change.source == source]
        parts = [*["trusted, yet it looks bad"] * int(found.doubted[source]), *periods, remark]
        return "; ".join(filter(None, [*parts, *_inputs(shifts)]))
    if verdict == "different-inputs":
        said = _inputs(shifts) or ["its inputs are noisier than the others', or unlike them"]
        return "; ".join(said + ["its labels do not fit these inputs"] * int(rates.flagged[source]))
    if verdict == "too-few-rows":
        reason = f"{rows} row{'s' * int(rows > 1)} cannot rule out {percent(high)} wrong labels"
    elif remark and source in rates.disputed:
        return f"{remark}; up to {percent(high)} of its labels could be wrong"
    elif data.trusted[source]:
        reason = "trusted"
    elif high > UNCLEAR:
        reason = f"no fault is proven, but up to {percent(high)} of its labels could be wrong"
    elif rates.low[source] > 0.01:
        reason = "some labels look wrong, but too few to call it bad"
    else:
        reason = "no fault is proven" if remark else "no fault found"
    return "; ".join(filter(None, [reason, remark]))


def period(change: Change) -> str:
    since, until = (None if time is None else moment(time) for time in (change.since, change.until))
    when = f"from {since} to {until}" if since and until else f"since {since}" if since else None
    return (
        f"bad {when or f'until {until}'}, with {percent(change.error_rate)} wrong labels against "
        f"{percent(change.otherwise)} at other times"
    )


def _inputs(shifts: list[ColumnShift]) -> list[str]:
    """Gaps are told together, since there are often many."""
    gaps = [shift for shift in shifts if shift.kind == "missing"]
    others = shifts if len(gaps) == 1 else [o for o in shifts if o.kind != "missing"]
    parts = [
        f"{o.column} {o.here}" + f" (usually {o.elsewhere})" * (o.kind in ("shifted", "spread"))
        for o in others[:SHIFTS_NAMED]
    ]
    if (more := len(others) - SHIFTS_NAMED) > 0:
        parts.append(f"{more} more column{'s differ' if more > 1 else ' differs'}")
    if len(gaps) > 1:
        shares = [f"{o.column} ({percent(o.size)})" for o in gaps]
        parts.append(f"{listing(shares, most=10)} are often missing")
    return parts


def column_table(data: AuditData, found: AuditFindings) -> pd.DataFrame:
    """A row for each source and column that is unusual there."""
    rows = [(data.names[o.source], o.column, o.here, o.elsewhere) for o in found.shifts]
    return pd.DataFrame(rows, columns=["source", "column", "finding", "usually"])


def suspect_table(
    labelled: Labelled, data: AuditData, found: AuditFindings, shown: list[str]
) -> pd.DataFrame:
    """The rows whose label is likelier wrong than right, with the `shown` columns to find them."""
    best, table = found.label[data.items], labelled.records.table
    in_question = found.mislabelled[data.sources] | data.is_shared
    in_question = (in_question & ~np.isin(data.sources, found.rates.disputed)) | data.is_gold
    is_wrong = (best != data.y) & (bool(data.classes) | (found.chance_wrong > 0.5))
    rows = np.flatnonzero(in_question & is_wrong)
    rows = rows[np.argsort(-found.chance_wrong[rows], kind="stable")]
    suspects = pd.DataFrame(
        {
            "row": labelled.records.row_numbers[rows],
            "source": pd.Categorical.from_codes(data.sources[rows], pd.Index(data.names)),
            "label": spelled(data.y[rows], data.classes),
            "suggested": spelled(best[rows], data.classes),
            "chance_wrong": found.chance_wrong[rows].astype(float).round(3),
        },
        index=table.index[rows],
    )
    return _with_columns(suspects, table.iloc[rows], shown)


def item_tables(
    labelled: Labelled, data: AuditData, found: AuditFindings, item: str | None, shown: list[str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each item's best label, in the data's order; and the same items for an expert to label.

    Those with a gold label come last and keep it, so that one file collects all the answers.
    """
    order = np.argsort(data.firsts)
    table = labelled.records.table.iloc[data.firsts[order]].reset_index(drop=True)
    keys = {} if item is None else {"item": table[item]}
    if labelled.items is None or labelled.items.isna().any():
        keys["row"] = pd.Series(labelled.records.row_numbers[data.firsts[order]])
    best, confidence = pd.Series(spelled(found.label[order], data.classes)), found.confidence[order]
    labels = pd.DataFrame(keys | {"label": best, "confidence": confidence.astype(float).round(4)})
    if found.spread is not None:
        labels["spread"] = found.spread[order]
    if item is None:
        given = spelled(data.y, data.classes)
        labels = labels.assign(source=np.array(data.names, object)[data.sources], given=given)
    else:
        labels = labels.assign(votes=np.bincount(data.items)[order])
    is_gold = ~np.isnan(data.gold[order])
    review = labels.assign(label=best.astype(object).where(is_gold))
    review.insert(len(keys) + 1, "suggested", best)
    ranks = np.lexsort((confidence, ~np.isin(order, found.probes), is_gold))
    review = _with_columns(review, table, shown).iloc[ranks]
    return labels, review.reset_index(drop=True)


def _with_columns(found: pd.DataFrame, table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Long texts are cut, and put on one line."""
    for name in names:
        cells = table[name]
        if cells.dtype.kind not in "biufM":
            texts = cells.astype("string").str.slice(stop=LONGEST_TEXT)
            cells = texts.str.replace(r"[\r\n]+", " ", regex=True)
        found[f"{name} in the data" if name in found else name] = cells
    return found


def confusion_tables(
    data: AuditData, found: AuditFindings, worst: list[int]
) -> dict[str, pd.DataFrame]:
    """By source, (true classes, labels given): numbers of rows, for the classes most confused."""
    tables, joints = {}, found.rates.joints
    for source in [s for s in worst if found.mislabelled[s] and s in joints][:MOST_CONFUSIONS]:
        counts = joints[source].T * data.sizes[source]
        wrong = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
        kept = np.sort(np.argsort(-wrong, kind="stable")[:MOST_CLASSES])
        names = [data.classes[at] for at in kept]
        tables[data.names[source]] = pd.DataFrame(
            counts[np.ix_(kept, kept)].round(1), pd.Index(names, name="class"), names
        )
    return tables


def change_table(data: AuditData, found: AuditFindings) -> pd.DataFrame:
    rows = [
        (data.names[c.source], c.since, c.until, c.error_rate, c.otherwise) for c in found.changes
    ]
    return pd.DataFrame(rows, columns=["source", "since", "until", "error_rate", "otherwise"])


def spelled(y: Array, classes: list[str]) -> Array:
    """Labels as the data had them: as numbers, if that loses nothing."""
    if not classes:
        return y
    names = pd.Series(classes)
    if set(classes) <= {"True", "False"}:
        return np.asarray((names == "True").to_numpy()[y])
    is_whole = names.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()
    return np.asarray(names.to_numpy(np.int64 if is_whole else object)[y])


def comparison_table(data: AuditData, found: AuditFindings) -> pd.DataFrame:
    """Held-out scores on the sources whose labels fit, or else on gold labels; best first."""
    sound, fits = ~found.rates.flagged[data.sources], found.fits
    rows = np.flatnonzero(next(r for r in (sound, data.is_gold, ~sound) if r.any()))
    y, groups = data.as_targets(data.with_gold)[rows], data.groups[rows]
    by_row, columns = {}, defaultdict(list)
    for name, fit in fits.items():
        outputs = fit.outputs[rows]
        if data.classes:
            by_row[name] = (outputs.argmax(axis=1) == y).astype(float)
        else:
            by_row[name] = 1 - (outputs[:, 0] - y) ** 2 / (y.var() or 1)
        gain = by_row[name] - by_row["pool"]
        error = np.sqrt(np.square(np.bincount(groups, gain - gain.mean())).sum()) / len(rows)
        columns["accuracy" if data.classes else "r2"].append(by_row[name].mean())
        columns["gain"].append(gain.mean())
        columns["gain_low"].append(gain.mean() - Z95 * error)
        columns["gain_high"].append(gain.mean() + Z95 * error)
        columns["loss"].append(losses(outputs, y).mean())
        if data.classes:
            columns["by_guessing"].append(np.bincount(y).max() / len(y))
        if len(data.classes) == 2 and y.min() < y.max():
            ranks = pd.Series(outputs[:, 1] - outputs[:, 0]).rank().to_numpy()
            columns["auc"].append((ranks[y == 1].mean() - (y.sum() + 1) / 2) / (len(y) - y.sum()))
    table = pd.DataFrame(columns, index=pd.Index(list(fits), name="method"), dtype=float)
    return table.assign(rows=len(rows)).sort_values(["gain", "loss"], ascending=[False, True])


def label_table(data: AuditData) -> pd.DataFrame:
    """By source: each label's share, or the quartiles of the values."""
    index = pd.Index(data.names, name="source")
    if not data.classes:
        quartiles = [np.quantile(data.y[rows], [0.25, 0.5, 0.75]) for rows in data.rows_of]
        return pd.DataFrame(quartiles, index, ["lower quartile", "median", "upper quartile"])
    return pd.DataFrame(data.label_counts / data.sizes[:, None], index, data.classes)
