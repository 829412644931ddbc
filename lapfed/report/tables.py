"""The report's tables, as text that is not yet in any format."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isnan
from typing import Any, Literal

import pandas as pd

from lapfed.results.results import FLAGGED_BELOW
from lapfed.results.summary import METRIC_TITLES, Summary

from .detection_scores import detect
from .statistics import ALPHA, ROUNDING, find_worst

NOTHING = "–"


@dataclass(frozen=True)
class Cell:
    text: str
    note: str = ""
    """Detail that a printed table has no room for."""
    tone: Literal["", "best", "better", "worse", "failed"] = ""


@dataclass(frozen=True)
class Row:
    label: str
    cells: list[Cell]


@dataclass(frozen=True)
class Table:
    caption: str
    header: list[str]
    groups: list[list[Row]]
    """In each group, the rows after the first are details of it."""
    footer: tuple[Row, ...] = ()


def number(value: float, spec: str = ".1f", scale: float = 100) -> str:
    """A figure, in percent by default, with a true minus sign and no negative zero."""
    if isnan(value):
        return NOTHING
    sign = "+" if spec.startswith("+") else ""
    spec = f"{sign}z{spec.removeprefix('+')}" if abs(scale * value) < 1e6 else f"{sign}.1e"
    return format(scale * value, spec).replace("-", "−")


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def score_table(summary: Summary, compared: pd.DataFrame) -> Table:
    cells: dict[Any, Any] = {cell.Index: cell for cell in compared.itertuples()}
    groups = []
    for scenario in summary.scenarios:
        row = [cells[scenario, strategy] for strategy in summary.strategies]
        rivals = [c for c in row if c.runs and c.Index[1] not in summary.oracles]
        best = max(c.mean for c in rivals) if len(rivals) > 1 else float("inf")
        means = [_mean(c, is_best=c in rivals and c.mean > best - ROUNDING) for c in row]
        details = [
            Row(f"vs {summary.baseline}", [_difference(c) for c in row]),
            Row("gap to oracle", [Cell(_or_blank(c.oracle_gap)) for c in row]),
        ]
        groups.append([Row(_scenario_label(summary, scenario), means), *_filled(details)])
    worst: list[Any] = list(find_worst(compared).itertuples())
    footer = [
        Row("Worst case", [_worst(w.mean, w.scenario, w.scenarios_missing) for w in worst]),
        Row("Widest gap", [_worst(w.oracle_gap, w.gap_scenario) for w in worst]),
    ]
    return Table(
        _score_caption(summary, compared),
        ["Scenario", *map(summary.marked, summary.strategies)],
        groups,
        tuple(_filled(footer)) if len(summary.scenarios) > 1 else (),
    )


def published_table(summary: Summary, compared: pd.DataFrame) -> Table | None:
    if (published := summary.results.published) is None:
        return None
    listed: list[Any] = list(published.itertuples())
    theirs = {(str(cell.scenario), str(cell.strategy)): cell for cell in listed}
    ours = {cell: estimate for cell, estimate in compared["mean"].items() if cell in theirs}
    strategies = list(dict.fromkeys(strategy for _, strategy in theirs))

    def row(label: str, scenario: str, show: Callable[[Any, float | None], Cell]) -> Row:
        keys = [(scenario, strategy) for strategy in strategies]
        return Row(label, [show(theirs[k], ours.get(k)) if k in theirs else Cell("") for k in keys])

    groups = [
        [
            row(scenario, scenario, lambda _, mean: _ours(mean)),
            row("published", scenario, lambda cell, _: _theirs(cell)),
            *_filled([row("difference", scenario, _beyond_published)]),
        ]
        for scenario in dict.fromkeys(scenario for scenario, _ in theirs)
    ]
    return Table(
        f"{summary.metric_title} (%): this experiment's mean, the published mean ± standard "
        "deviation, and the first minus the second.",
        ["Scenario", *(summary.marked(s) if s in summary.strategies else s for s in strategies)],
        groups,
    )


def detection_table(summary: Summary) -> Table | None:
    if not summary.detectors or (measured := detect(summary)).isna().all(axis=None):
        return None
    found = measured.to_dict("index")
    measures = {
        "auroc": ("AUROC", ".2f", 1),
        "false_alarms": ("false alarms (%)", ".0f", 100),
        "detected": ("detected (%)", ".0f", 100),
        "delay": ("delay (epochs)", ".1f", 1),
        "recovered": ("recovered (%)", ".0f", 100),
        "recovery": ("recovery (epochs)", ".1f", 1),
    }
    shown = [m for m in measures if any(not isnan(cell[m]) for cell in found.values())]

    def row(scenario: str, strategy: str) -> Row:
        cell = found[scenario, strategy]
        figures = [Cell(number(cell[m], *measures[m][1:])) for m in shown]
        return Row(scenario, [Cell(summary.marked(strategy)), *figures])

    return Table(
        f"Means over seeds. A source is flagged while its trust is under {FLAGGED_BELOW}. "
        "AUROC ranks the sources in the last epoch that has both kinds. False alarms are "
        "never-corrupt sources that end up flagged. Delay runs from the start of a corruption to "
        "its first flag, and recovery from its end to the last. Oracles, and strategies that "
        "treated all sources alike, are left out.",
        ["Scenario", "Strategy", *(measures[m][0] for m in shown)],
        [
            [row(scenario, detector)]
            for scenario in summary.scenarios
            for detector in summary.detectors
        ],
    )


def _score_caption(summary: Summary, compared: pd.DataFrame) -> str:
    seeds, baseline = len(summary.seeds), summary.baseline
    spread = f"mean ± 95% interval over {seeds} seeds"
    one_seed = "one seed, so no interval and no test"
    parts = [f"{summary.metric_title} (%) at the last epoch: {spread if seeds > 1 else one_seed}."]
    if len(summary.strategies) - len(summary.oracles) > 1:
        parts.append("The highest mean of each row, oracles aside, is bold.")
    if tests := int(compared["p"].count()):
        parts.append(
            f"Differences from {baseline} are paired by seed; * marks p < {ALPHA} in a two-sided "
            f"t-test, Holm-corrected over {count(tests, 'comparison')}."
        )
    if summary.disputed:
        parts.append(
            "Some test labels come from sources that a strategy flags, so a difference is marked "
            "only if it holds without those too."
        )
    if oracles := set(compared["oracle"].dropna()):
        whose = "its own family's oracle" if len(oracles) > 1 else "the oracle"
        parts.append(f"A strategy's gap is how far {whose} is ahead of it.")
    if compared["failed"].any():
        parts.append("Failed and unfinished runs are left out of the means.")
    parts += [
        f"† {strategy} has its own {' and '.join(sections)} settings."
        for strategy, sections in summary.departures.items()
        if sections
    ]
    return " ".join(parts)


def _scenario_label(summary: Summary, scenario: str) -> str:
    if len(set(summary.metrics.values())) > 1 and scenario in summary.metrics:
        return f"{scenario} ({METRIC_TITLES[summary.metrics[scenario]]})"
    return scenario


def _filled(rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if any(cell.text for cell in row.cells)]


def _or_blank(value: float, spec: str = ".1f") -> str:
    return "" if isnan(value) else number(value, spec)


def _plus_minus(margin: float) -> str:
    return "" if isnan(margin) else f" ± {number(margin)}"


def _mean(cell: Any, is_best: bool) -> Cell:
    if not cell.runs:
        return Cell("failed", tone="failed")
    text = number(cell.mean) + _plus_minus(cell.high - cell.mean)
    failed = f" ({cell.failed} failed)" if cell.failed else ""
    return Cell(text + failed, tone="best" if is_best else "")


def _difference(cell: Any) -> Cell:
    text = _or_blank(cell.difference, "+.1f") + _plus_minus(cell.difference_high - cell.difference)
    if isnan(cell.p_holm):
        return Cell(text)
    p = "p < 0.001" if cell.p_holm < 0.001 else f"p = {cell.p_holm:.3f}"
    if not cell.significant:
        return Cell(text, p)
    return Cell(f"{text}*", p, "better" if cell.difference > 0 else "worse")


def _worst(value: float, scenario: str, missing: int = 0) -> Cell:
    if isnan(value):
        return Cell("")
    return Cell(number(value) + (f" ({missing} missing)" if missing else ""), scenario)


def _ours(mean: float | None) -> Cell:
    if mean is None:
        return Cell("not run")
    return Cell("failed", tone="failed") if isnan(mean) else Cell(number(mean))


def _theirs(cell: Any) -> Cell:
    text = number(cell.mean / 100) + _plus_minus(cell.sd / 100)
    return Cell(text, "" if isnan(cell.runs) else count(int(cell.runs), "run"))


def _beyond_published(cell: Any, mean: float | None) -> Cell:
    return Cell("" if mean is None else _or_blank(mean - cell.mean / 100, "+.1f"))
