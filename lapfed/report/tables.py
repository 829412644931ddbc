"""The report's tables, as text that is not yet in any format."""

from collections.abc import Iterable
from math import isnan
from typing import Any, Literal, NamedTuple, cast

import pandas as pd

from lapfed.results.results import Results
from lapfed.results.summary import FLAGGED_BELOW, Summary

from .detection_scores import MEASURES, detection
from .statistics import ALPHA, ROUNDING, find_worst

NOTHING = "–"
CHOSEN = "tuned to"


class Cell(NamedTuple):
    text: str
    note: str = ""
    """Detail that a printed table has no room for."""
    tone: Literal["", "best", "better", "worse", "failed", "words"] = ""


class Row(NamedTuple):
    label: str
    cells: list[Cell]


class Table(NamedTuple):
    caption: str
    header: list[str]
    groups: list[list[Row]]
    """In each group, the rows after the first are details of it."""
    footer: tuple[Row, ...] = ()


def text_table(caption: str, header: list[str], rows: Iterable[Iterable[object]]) -> Table | None:
    """A table of plain values, each row's first being its label. None if there are no rows."""
    groups = [[Row(str(label), [Cell(str(value)) for value in rest])] for label, *rest in rows]
    return Table(caption, header, groups) if groups else None


def number(value: float, spec: str = ".1f", scale: float = 100) -> str:
    """A figure, in percent by default, with a true minus sign and no negative zero."""
    if isnan(value):
        return NOTHING
    sign = "+" if spec.startswith("+") else ""
    spec = f"{sign}z{spec.removeprefix('+')}" if abs(scale * value) < 1e6 else f"{sign}.1e"
    return format(scale * value, spec).replace("-", "−")


def score_text(summary: Summary, value: float, sign: str = "") -> str:
    """A score or a difference of scores, on the scale of the summary's metric."""
    return number(value, sign + (".1f" if summary.scale == 100 else ".3f"), summary.scale)


def spread_in_words(summary: Summary) -> str:
    spread = "standard deviation" if summary.spread == "sd" else "half the 95% confidence interval"
    return f"mean ± {spread} over {len(summary.seeds)} seeds"


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def score_table(summary: Summary, compared: pd.DataFrame) -> Table:
    cells: dict[Any, Any] = {cell.Index: cell for cell in compared.itertuples()}
    groups = []
    for scenario in summary.scenarios:
        row = [cells[scenario, strategy] for strategy in summary.strategies]
        ranked = [c for c in row if c.runs and c.Index[1] not in summary.oracles]
        sign = summary.column(scenario).sign
        best = max(sign * c.mean for c in ranked) if len(ranked) > 1 else float("inf")
        means = [_mean(summary, c, c in ranked and sign * c.mean > best - ROUNDING) for c in row]
        details = [
            Row(CHOSEN, [Cell(summary.choice(*c.Index), tone="words") for c in row]),
            Row(f"vs {summary.baseline}", [_difference(summary, c, sign) for c in row]),
            Row("gap to oracle", [Cell(_or_blank(summary, c.oracle_gap)) for c in row]),
        ]
        groups.append([Row(summary.scenario_label(scenario), means), *_filled(details)])
    worst: list[Any] = list(find_worst(compared, summary.sign).itertuples())
    footer = [
        Row(
            "Worst case", [_worst(summary, w.mean, w.scenario, w.scenarios_missing) for w in worst]
        ),
        Row("Widest gap", [_worst(summary, w.oracle_gap, w.gap_scenario) for w in worst]),
    ]
    return Table(
        _score_caption(summary, compared),
        ["Scenario", *map(summary.marked, summary.strategies)],
        groups,
        tuple(_filled(footer)) if len(summary.scenarios) > 1 else (),
    )


def published_table(results: Results, compared: pd.DataFrame) -> Table | None:
    if results.published is None:
        return None
    summary = results.overview
    listed: list[Any] = list(results.published.itertuples())
    theirs = {(str(cell.scenario), str(cell.strategy)): cell for cell in listed}
    ours: dict[Any, float] = compared["mean"].to_dict()
    strategies = list(dict.fromkeys(strategy for _, strategy in theirs))
    groups = []
    for scenario in dict.fromkeys(scenario for scenario, _ in theirs):
        columns = [
            _beside(summary, ours.get((scenario, s)), theirs.get((scenario, s))) for s in strategies
        ]
        labels = scenario, "published", "difference"
        groups.append(_filled(map(Row, labels, map(list, zip(*columns, strict=True)))))
    return Table(
        f"{summary.metric_title}{summary.unit}: this experiment's mean, the published mean ± "
        "standard deviation, and the first minus the second.",
        ["Scenario", *map(summary.marked, strategies)],
        groups,
    )


def detection_table(results: Results) -> Table | None:
    summary = results.overview
    if not summary.detectors or (found := detection(results).dropna(axis=1, how="all")).empty:
        return None
    rows = (
        [scenario, summary.marked(name), *(number(cell[m], *MEASURES[m][1:]) for m in cell)]
        for (scenario, name), cell in cast(dict[Any, Any], found.to_dict("index")).items()
        if name in summary.detectors
    )
    return text_table(
        f"Means over seeds. A source is flagged while its trust is under {FLAGGED_BELOW}. "
        "AUROC ranks the sources in the last epoch that has both kinds. False alarms are "
        "never-corrupt sources that end up flagged. Delay runs from the start of a corruption to "
        "its first flag, and recovery from its end to the last. Oracles, and strategies that "
        "treated all sources alike, are left out.",
        ["Scenario", "Strategy", *(MEASURES[m][0] for m in found.columns)],
        rows,
    )


def _score_caption(summary: Summary, compared: pd.DataFrame) -> str:
    baseline, one_seed = summary.baseline, "one seed, so no interval and no test"
    spread = spread_in_words(summary) if len(summary.seeds) > 1 else one_seed
    parts = [f"{summary.metric_title}{summary.unit} {summary.when}: {spread}."]
    if summary.settings.get("tune"):
        parts.append("Settings are tuned on validation rows, for each scenario and strategy.")
    if len(summary.strategies) - len(summary.oracles) > 1:
        best = "highest" if summary.sign > 0 else "best"
        parts.append(f"The {best} mean of each row, oracles aside, is bold.")
    if tests := int(compared["p"].count()):
        interval = ", ± half their 95% confidence interval" * (summary.spread == "sd")
        parts.append(
            f"Differences from {baseline} are paired by seed{interval}; * marks p < {ALPHA} in a "
            f"two-sided t-test, Holm-corrected over {count(tests, 'comparison')}."
        )
    if summary.disputed:
        parts.append(
            "Some test labels come from sources that a strategy flags, so a difference is marked "
            "only if it holds without those too."
        )
    if oracles := set(compared["oracle"].dropna()):
        whose = "its own family's oracle" if len(oracles) > 1 else "the oracle"
        parts.append(f"A strategy's gap is how far {whose} is ahead of it.")
    if compared["failed"].any() or summary.waiting:
        parts.append("Failed and unfinished runs are left out of the means.")
    return " ".join(parts + summary.footnotes())


def _filled(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if any(cell.text for cell in row.cells)]


def _or_blank(summary: Summary, value: float, sign: str = "") -> str:
    return "" if isnan(value) else score_text(summary, value, sign)


def _plus_minus(summary: Summary, margin: float) -> str:
    return "" if isnan(margin) else f" ± {score_text(summary, margin)}"


def _mean(summary: Summary, cell: Any, is_best: bool) -> Cell:
    if not cell.runs:
        missing = "unfinished" if cell.unfinished else NOTHING
        return Cell("failed", tone="failed") if cell.failed else Cell(missing)
    margin = cell.sd if summary.spread == "sd" else cell.high - cell.mean
    text = score_text(summary, cell.mean) + _plus_minus(summary, margin)
    failed = f" ({cell.failed} failed)" if cell.failed else ""
    failed += f" ({cell.unfinished} unfinished)" if cell.unfinished else ""
    return Cell(text + failed, tone="best" if is_best else "")


def _difference(summary: Summary, cell: Any, sign: int) -> Cell:
    text = _or_blank(summary, cell.difference, "+")
    text += _plus_minus(summary, cell.difference_high - cell.difference)
    if isnan(cell.p_holm):
        return Cell(text)
    p = "p < 0.001" if cell.p_holm < 0.001 else f"p = {cell.p_holm:.3f}"
    if not cell.significant:
        return Cell(text, p)
    return Cell(f"{text}*", p, "better" if sign * cell.difference > 0 else "worse")


def _worst(summary: Summary, value: float, scenario: str, missing: int = 0) -> Cell:
    if isnan(value):
        return Cell("")
    return Cell(score_text(summary, value) + (f" ({missing} missing)" if missing else ""), scenario)


def _beside(summary: Summary, mean: float | None, published: Any) -> tuple[Cell, Cell, Cell]:
    """Our mean, the published one and their difference."""
    if published is None:
        return Cell(""), Cell(""), Cell("")
    runs = "" if isnan(published.runs) else count(int(published.runs), "run")
    their_mean, their_sd = published.mean / summary.scale, published.sd / summary.scale
    theirs = Cell(score_text(summary, their_mean) + _plus_minus(summary, their_sd), runs)
    if mean is None or isnan(mean):
        return Cell("not run") if mean is None else Cell("failed", tone="failed"), theirs, Cell("")
    return (
        Cell(score_text(summary, mean)),
        theirs,
        Cell(score_text(summary, mean - their_mean, "+")),
    )
