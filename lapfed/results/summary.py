"""Choose each scenario's metric and collect its scores, for the terminal and the report alike."""

from functools import cached_property

import numpy as np

from lapfed.experiment.report_settings import assignments
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from . import scores, tuning
from .stored_run import StoredRun

FLAGGED_BELOW = 0.5
_RULES = {
    "last": "at the last epoch",
    "last-10": "averaged over the last 10 epochs",
    "best-validation": "at the epoch with the best validation score",
}


class Summary:
    """Scenarios, strategies and seeds keep the experiment's order."""

    def __init__(self, runs: list[StoredRun], settings: Tree) -> None:
        self.settings, report = settings, settings["report"]
        # Results that were stored without these settings showed what they name here.
        self.rule: str = report.get("score", "last")
        self.spread: str = report.get("spread", "interval")
        self.candidates = tuning.candidates(runs, report)
        self.runs = [run for one in self.candidates if one.chosen for run in one.runs]
        self.waiting = [run for run in runs if run.is_waiting]
        """Those that are not finished yet, whether or not tuning will choose them."""
        self.finished = [run for run in self.runs if run.finished]
        self.cells: dict[tuple[str, str], list[StoredRun]] = {}
        for run in self.runs:
            self.cells.setdefault((run.scenario, run.strategy), []).append(run)
        self.scenarios = list(dict.fromkeys(run.scenario for run in self.runs))
        self.strategies = list(dict.fromkeys(run.strategy for run in self.runs))
        self.seeds = list(dict.fromkeys(run.seed for run in self.runs))
        self.families = {run.strategy: run.family for run in self.runs}
        self.oracles = list(dict.fromkeys(run.strategy for run in self.runs if run.oracle))
        self.baseline: str = settings["report"].get("baseline") or self.strategies[0]
        self.records: dict[str, Tree] = {}
        """Each scenario's first finished record, for what all its runs share, such as names."""
        for run in self.finished:
            self.records.setdefault(run.scenario, run.record)

    def finished_in(self, scenario: str, strategy: str) -> list[StoredRun]:
        return [run for run in self.cells[scenario, strategy] if run.finished]

    @cached_property
    def metrics(self) -> dict[str, str]:
        """Each scenario's metric: the chosen one if its task has that, or else the task's first."""
        report, records = self.settings["report"], self.records
        found = {name: scores.leading_metric(record, report) for name, record in records.items()}
        chosen = report.get("metric")
        return found | {
            r.scenario: chosen for r in self.finished if chosen in scores.columns(r.record)
        }

    def column(self, scenario: str, metric: str | None = None) -> scores.Column:
        """How the scenario's metric, or another, is shown and ranked."""
        name = metric or self.metrics.get(scenario) or self.settings["report"].get("metric")
        return scores.describe(name or "accuracy", self.records.get(scenario, {}))

    def title(self, metrics: dict[str, str]) -> str:
        """The name of the scenarios' metric, or of several where their tasks differ."""
        columns = [self.column(*pair) for pair in metrics.items()] or [self.column("")]
        return " or ".join(dict.fromkeys(column.title for column in columns))

    @cached_property
    def metric_title(self) -> str:
        return self.title(self.metrics)

    @cached_property
    def scale(self) -> float:
        """What tables and figures multiply scores by."""
        return 100 if all(self.column(scenario).percent for scenario in self.metrics) else 1

    @property
    def unit(self) -> str:
        """For a heading."""
        return " (%)" if self.scale == 100 else ""

    @property
    def sign(self) -> int:
        """−1 if lower is better in every scenario."""
        return max((self.column(scenario).sign for scenario in self.metrics), default=1)

    @property
    def when(self) -> str:
        """The rounds that the scores come from, in words."""
        return _RULES[self.rule]

    def choice(self, scenario: str, strategy: str) -> str:
        """The settings that tuning chose; empty if there were none to choose, or no results."""
        runs = self.finished_in(scenario, strategy)
        return assignments(runs[0].tuned) if runs else ""

    def scenario_label(self, scenario: str) -> str:
        """A scenario's name, with its metric if the scenarios do not all share one."""
        if len(set(self.metrics.values())) > 1 and scenario in self.metrics:
            return f"{scenario} ({self.column(scenario).title})"
        return scenario

    def scores(self, scenario: str, strategy: str, metric: str | None = None) -> Array:
        """A score for each seed; NaN where the run did not finish."""
        metric, runs = metric or self.metrics.get(scenario), self.cells[scenario, strategy]
        return np.array([scores.score(run.record, metric or "", self.rule) for run in runs])

    @cached_property
    def disputed(self) -> dict[str, Array]:
        """By scenario, the real sources whose own labels, and so their test labels, are in doubt.

        No corruption touched them, yet some strategy flags them under most seeds.
        """
        found: dict[str, Array] = {}
        for scenario, strategy in self.cells:
            records = [run.record for run in self.finished_in(scenario, strategy)]
            if records and "test_scores" in records[0]:
                flags = [(r["trust"][-1] < FLAGGED_BELOW) & ~r["corrupt"].any(0) for r in records]
                if not (usual := np.mean(flags, axis=0) > 0.5).all():
                    found[scenario] = found.get(scenario, False) | usual
        return {name: flags for name, flags in found.items() if flags.any() and not flags.all()}

    def undisputed_metric(self, scenario: str) -> str:
        """The nearest to the scenario's metric of those that are kept source by source."""
        plain = next(iter(self.records[scenario]["metrics"]))
        is_balanced = self.metrics[scenario] in ("balanced_accuracy", "macro_f1", "auroc")
        return "balanced_accuracy" if is_balanced else plain

    def undisputed_scores(self, scenario: str, strategy: str) -> Array:
        """That metric at the last epoch, on the test rows of the sources that are not disputed."""
        found, kept = np.full(len(self.seeds), np.nan), ~self.disputed[scenario]
        for at, run in enumerate(self.cells[scenario, strategy]):
            if not run.finished or not (rows := run.record["test_rows"] * kept).any():
                continue
            found[at] = np.average(run.record["test_scores"], weights=rows)
            if self.undisputed_metric(scenario) == "balanced_accuracy":
                hits, rows = (run.record[k][kept].sum(0) for k in ("test_hits", "test_class_rows"))
                found[at] = np.mean(hits[rows > 0] / rows[rows > 0])
        return found

    @cached_property
    def departures(self) -> dict[str, list[str]]:
        """For each strategy that has settings of its own, the sections that they are in."""
        found: dict[str, set[str]] = {strategy: set() for strategy in self.strategies}
        for run in self.runs:
            found[run.strategy].update(run.departures)
            if run.record.get("selects_sources"):
                found[run.strategy].add("sampling")
        return {strategy: sorted(sections) for strategy, sections in found.items() if sections}

    def marked(self, strategy: str) -> str:
        """A strategy's name, with a dagger if it did not meet the others' conditions."""
        return f"{strategy}†" if strategy in self.departures else strategy

    def footnotes(self) -> list[str]:
        """A sentence to explain each dagger."""
        own = self.departures
        return [f"† {name} has its own {' and '.join(own[name])} settings." for name in own]

    @cached_property
    def detectors(self) -> list[str]:
        """The strategies that told sources apart at some point, without being given the truth."""
        found = {
            run.strategy
            for run in self.finished
            if not run.oracle and np.ptp(run.record["trust"], axis=1).max() > 1e-4
        }
        return [strategy for strategy in self.strategies if strategy in found]
