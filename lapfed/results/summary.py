"""What the report knows of a results folder, read in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from lapfed.errors import unknown
from lapfed.utils.arrays import Array
from lapfed.utils.trees import Tree

from .results import FLAGGED_BELOW, Results

if TYPE_CHECKING:
    from .results import Results

T = TypeVar("T")
MOST_SCENARIOS_DRAWN = 16
SWEEP_POINTS_DRAWN = 4


@dataclass(frozen=True, eq=False)
class StoredRun:
    """A run as the manifest lists it, with its record."""

    scenario: str
    strategy: str
    seed: int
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

    def __init__(self, results: Results, baseline: str | None = None) -> None:
        self.results = results
        self.runs = [_read(results, listed) for listed in results.manifest["runs"]]
        self.finished = [run for run in self.runs if run.finished]
        self.cells: dict[tuple[str, str], list[StoredRun]] = {}
        for run in self.runs:
            self.cells.setdefault((run.scenario, run.strategy), []).append(run)
        self.scenarios = list(dict.fromkeys(run.scenario for run in self.runs))
        self.strategies = list(dict.fromkeys(run.strategy for run in self.runs))
        self.seeds = list(dict.fromkeys(run.seed for run in self.runs))
        self.families = {run.strategy: run.family for run in self.runs}
        self.oracles = [name for name in self.strategies if self.of(name)[0].oracle]
        self.settings: Tree = results.manifest["settings"]
        self.baseline: str = (
            baseline or self.settings["report"].get("baseline") or self.strategies[0]
        )
        if self.baseline not in self.strategies:
            raise unknown("baseline", self.baseline, self.strategies)

    def of(self, strategy: str) -> list[StoredRun]:
        return [run for run in self.runs if run.strategy == strategy]

    def finished_in(self, scenario: str, strategy: str) -> list[StoredRun]:
        return [run for run in self.cells[scenario, strategy] if run.finished]

    @cached_property
    def metrics(self) -> dict[str, str]:
        """Each scenario's metric: the chosen one, unless its task has no such thing."""
        chosen = self.settings["report"]["metric"]
        stored = {run.scenario: list(run.record["metrics"]) for run in self.finished}
        return {name: chosen if chosen in has else has[0] for name, has in stored.items()}

    @cached_property
    def metric_title(self) -> str:
        return metric_title(list(self.metrics.values()) or [self.settings["report"]["metric"]])

    def scores(self, scenario: str, strategy: str, metric: str | None = None) -> Array:
        """A score for each seed; NaN where the run did not finish."""
        metric = metric or self.metrics.get(scenario)
        runs = self.cells[scenario, strategy]
        scores = [run.record.get("metrics", {}).get(metric, np.nan) for run in runs]
        return np.array([score if isfinite(score) else np.nan for score in scores])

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
        """For each strategy, the sections in which it differs from the others."""
        return {
            strategy: sorted({section for run in self.of(strategy) for section in run.departures})
            for strategy in self.strategies
        }

    def marked(self, strategy: str) -> str:
        """A strategy's name, with a dagger if it did not meet the others' conditions."""
        return f"{strategy}†" if self.departures[strategy] else strategy

    @cached_property
    def detectors(self) -> list[str]:
        """The strategies that told sources apart at some point, without being given the truth."""
        judging = {
            run.strategy
            for run in self.finished
            if not run.oracle and np.ptp(run.record["trust"], axis=1).max() > 1e-4
        }
        return [strategy for strategy in self.strategies if strategy in judging]

    @cached_property
    def featured(self) -> list[str]:
        """The scenarios that get a panel each: all with results, unless they are too many."""
        is_swept = {run.scenario: bool(run.swept) for run in self.finished}
        if len(is_swept) <= MOST_SCENARIOS_DRAWN:
            return list(is_swept)
        plain = spread([name for name in is_swept if not is_swept[name]], MOST_SCENARIOS_DRAWN)
        swept = spread([name for name in is_swept if is_swept[name]], SWEEP_POINTS_DRAWN)
        return [name for name in is_swept if name in plain + swept]


def metric_title(metrics: Sequence[str]) -> str:
    """The name of a metric, or of several where the scenarios' tasks differ."""
    return " or ".join(METRIC_TITLES[metric] for metric in dict.fromkeys(metrics))


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many items, evenly spaced from the first to the last."""
    positions = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[round(position)] for position in positions]


def _read(results: Results, listed: Tree) -> StoredRun:
    record = results.record(listed["scenario"], listed["strategy"], listed["seed"])
    record.pop("model", None)  # most of a record's bytes, and of no use here
    if record.get("selects_sources"):
        listed = listed | {"departures": [*listed["departures"], "sampling"]}
    return StoredRun(
        **{key: listed[key] for key in StoredRun.__annotations__ if key in listed}, record=record
    )


METRIC_TITLES = {
    "accuracy": "Test accuracy",
    "top5_accuracy": "Top-5 test accuracy",
    "r2": "Test R²",
}
