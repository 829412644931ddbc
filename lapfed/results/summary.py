"""Choose each scenario's metric and collect its scores, for the terminal and the report alike."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

FLAGGED_BELOW = 0.5
METRIC_TITLES = {
    "accuracy": "Test accuracy",
    "top5_accuracy": "Top-5 test accuracy",
    "r2": "Test R²",
    "validation_accuracy": "Validation accuracy",
    "validation_r2": "Validation R²",
}


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run as the manifest lists it, with all of its record but the model."""

    scenario: str
    strategy: str
    seed: int
    key: str
    family: str
    oracle: bool
    unswept: str
    swept: dict[str, Any]
    departures: list[str]
    record: Tree

    @property
    def finished(self) -> bool:
        return bool(self.record["status"] == "ok")


class Summary:
    """Scenarios, strategies and seeds keep the experiment's order."""

    def __init__(self, runs: list[StoredRun], settings: Tree) -> None:
        self.runs, self.settings = runs, settings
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
        chosen = self.settings["report"]["metric"]
        stored = {scenario: list(record["metrics"]) for scenario, record in self.records.items()}
        return {name: chosen if chosen in has else has[0] for name, has in stored.items()}

    @cached_property
    def metric_title(self) -> str:
        return metric_title(self.metrics.values() or [self.settings["report"]["metric"]])

    def scenario_label(self, scenario: str) -> str:
        """A scenario's name, with its metric if the scenarios do not all share one."""
        if len(set(self.metrics.values())) > 1 and scenario in self.metrics:
            return f"{scenario} ({METRIC_TITLES[self.metrics[scenario]]})"
        return scenario

    def scores(self, scenario: str, strategy: str, metric: str | None = None) -> Array:
        """A score for each seed; NaN where the run did not finish."""
        metric, runs = metric or self.metrics.get(scenario), self.cells[scenario, strategy]
        scores = np.array([run.record.get("metrics", {}).get(metric, np.nan) for run in runs])
        return np.where(np.isfinite(scores), scores, np.nan)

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

    def undisputed_scores(self, scenario: str, strategy: str) -> Array:
        """As `scores`, on the test rows of the sources that are not disputed."""
        scores = np.full(len(self.seeds), np.nan)
        for at, run in enumerate(self.cells[scenario, strategy]):
            if run.finished and (rows := run.record["test_rows"] * ~self.disputed[scenario]).any():
                scores[at] = np.average(run.record["test_scores"], weights=rows)
        return scores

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


def metric_title(metrics: Iterable[str]) -> str:
    """The name of a metric, or of several where the scenarios' tasks differ."""
    return " or ".join(METRIC_TITLES[metric] for metric in dict.fromkeys(metrics))
