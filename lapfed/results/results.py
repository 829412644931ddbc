"""A results folder as DataFrames."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lapfed.utils import output_folder, storage
from lapfed.utils.trees import Tree

from . import layout, scores
from .stored_run import StoredRun
from .summary import FLAGGED_BELOW, Summary

if TYPE_CHECKING:
    from torch import nn

    from lapfed.interfaces.model import Model

RUN = ["scenario", "strategy", "seed"]
RATES = ["level", "changed_rate", "label_error_rate"]


class Results:
    """The results stored in a folder. Scores run from 0 to 1, and are the last epoch's."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.manifest = layout.read_manifest(self.folder)

    def record(self, scenario: str, strategy: str, seed: int) -> Tree:
        """All that is stored of one run: per-round arrays, the final model and more."""
        key = self._find(scenario, strategy, seed).key
        return layout.read_record(self.folder, key, without=None)

    def model(
        self, scenario: str, strategy: str, seed: int, plugin: "Model | None" = None
    ) -> "nn.Module":
        """A run's final model, on the CPU and in evaluation mode.

        `plugin` is needed only for a Model plug-in whose settings could not be stored as JSON.
        """
        from .model import final_module  # imports torch, which reading scores does without

        return final_module(self.record(scenario, strategy, seed), seed, plugin)

    def _find(self, scenario: str, strategy: str, seed: int) -> StoredRun:
        for run in self.overview.cells.get((scenario, strategy), ()):
            if run.seed == seed:
                return run
        raise KeyError(f"there is no run of {strategy!r} in {scenario!r} with seed {seed!r}")

    @cached_property
    def overview(self) -> Summary:
        """Every run's record, read once. All tables and figures are made from this."""
        listed = self.manifest["runs"]
        records = layout.read_records(self.folder, [run["key"] for run in listed])
        runs = [StoredRun(**run, record=records[run["key"]]) for run in listed]
        return Summary(runs, self.manifest["settings"])

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, as in results.csv."""
        rows = []
        for run in self.overview.runs:
            record = run.record
            row = _identity(run) | {"status": record["status"]}
            if run.finished:
                row |= scores.columns(record)
                row |= {"fingerprint": record["fingerprint"], "disclosed": record["disclosed"]}
            rows.append(row | run.swept | run.tuned | {"error": record.get("error", "")})
        frame = pd.DataFrame(rows)
        metric = "r2" if "r2" in frame and "accuracy" not in frame else "accuracy"
        first = [*RUN, "status", metric, f"validation_{metric}", "fingerprint", "seconds"]
        rest = [column for column in frame if column not in (*first, "error")]
        return frame.reindex(columns=[*first, *rest, "error"])

    @cached_property
    def sources(self) -> pd.DataFrame:
        """A row for each finished run and source, as in sources.csv."""
        return self._table(
            ["source", "rows", "corrupted", "weight", "flagged", "trust", *RATES],
            lambda record: scores.with_strategy_columns(
                {
                    "source": _names(record),
                    "rows": record["rows"],
                    "corrupted": record["corrupt"].any(axis=0),
                    "weight": record["weights"][-1],
                    "flagged": record["trust"][-1] < FLAGGED_BELOW,
                    "trust": record["trust"][-1],
                }
                | {rate: record[rate] for rate in RATES}
                | _test_scores(record),
                record["source_columns"],
            ),
        )

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each run and round that is scored so far, counted from 1, as in rounds.csv."""

        def of(record: Tree) -> Tree:
            rounds, curves = scores.curves(record)
            first = {"round": rounds, next(iter(curves)): None}
            return first | {"seconds": record["seconds"][rounds - 1]} | curves

        return self._table(["round", self.runs.columns[4], "seconds"], of, so_far=True)

    @cached_property
    def tuning(self) -> pd.DataFrame:
        """A row for each choice of settings that `[tune]` tried, as in tuning.csv."""
        rows = [
            {"scenario": run.scenario, "strategy": run.strategy, **run.tuned}
            | {"metric": one.metric, "validation": one.validation, "runs": one.scored}
            | {"chosen": one.chosen and one.scored > 0}
            | {"error": max(run.record.get("error", "") for run in one.runs)}
            for one in self.overview.candidates
            if (run := one.runs[0]).tuned
        ]
        keys = self.manifest["settings"].get("tune", ())
        last = "metric", "validation", "runs", "chosen", "error"
        return pd.DataFrame(rows, columns=[*RUN[:2], *keys, *last])

    @cached_property
    def lapses(self) -> pd.DataFrame:
        """A row for each round, counted from 1, in which a source sent what could not be used."""
        rows = [
            (run.scenario, run.strategy, run.seed, _names(run.record)[source], epoch + 1, what)
            for run in self.overview.runs
            for epoch, source, what in run.record.get("lapses", ())
        ]
        return pd.DataFrame(rows, columns=[*RUN, "source", "round", "sent"])

    @property
    def failures(self) -> pd.DataFrame:
        return self.runs.loc[self.runs["status"] != "ok", [*RUN, "error"]]

    @property
    def metric(self) -> str:
        """The column of `runs` that tables show; the chosen one if any scenario has it."""
        shown, chosen = self.overview.metrics.values(), self.manifest["settings"]["report"]
        if chosen.get("metric") in shown:
            return str(chosen["metric"])
        return next(
            (m for m in ("accuracy", "balanced_accuracy") if m in shown), self.runs.columns[4]
        )

    @cached_property
    def examples(self) -> list[Tree]:
        """A few images of each scenario, before and after each corruption."""
        return list((storage.read_tree(self.folder / layout.EXAMPLES) or {}).get("examples", []))

    @cached_property
    def published(self) -> pd.DataFrame | None:
        """The figures that `report.published` named, in percent."""
        if not (cells := self.manifest["published"]):
            return None
        return pd.DataFrame(cells).astype({"mean": float, "sd": float, "runs": float})

    def summary(self) -> pd.DataFrame:
        """By scenario and strategy: the metric's mean and SD over finished runs, and the counts."""
        rows = {}
        for cell, runs in self.overview.cells.items():
            values = pd.Series(self.overview.scores(*cell))
            failed = sum(not run.finished for run in runs)
            rows[cell] = values.mean(), values.std(), values.count(), failed
        index = pd.MultiIndex.from_tuples(rows, names=RUN[:2])
        return pd.DataFrame(list(rows.values()), index, ["mean", "sd", "runs", "failed"])

    def write_tables(self) -> None:
        runs = self.runs.map(_as_cell)
        tables = dict(zip(layout.TABLES, (runs, self.sources, self.rounds), strict=True))
        tables |= {layout.TUNING: self.tuning.map(_as_cell)} if len(self.tuning) else {}
        files = {name: storage.as_csv(table) for name, table in tables.items()}
        output_folder.replace_outputs(self.folder, files, outdated=[self.folder / layout.TUNING])

    def _table(
        self, columns: list[str], of: Callable[[Tree], Tree], so_far: bool = False
    ) -> pd.DataFrame:
        runs = (run for run in self.overview.runs if (run.has_curves if so_far else run.finished))
        frames = [pd.DataFrame(_identity(run) | of(run.record)) for run in runs]
        return pd.concat(frames or [pd.DataFrame(columns=RUN + columns)], ignore_index=True)


def _as_cell(value: Any) -> Any:
    """A swept or tuned setting may be a list or a table."""
    return str(value) if isinstance(value, list | dict) else value


def _identity(run: StoredRun) -> Tree:
    return {name: getattr(run, name) for name in RUN}


def _test_scores(record: Tree) -> Tree:
    """On each source's own test rows, or else on all of them weighted to its mix of classes."""
    if "test_rows" in record:
        rows = record["test_rows"]
        return {"test_score": np.where(rows, record["test_scores"], np.nan), "test_rows": rows}
    if "class_scores" not in record:
        return {}
    tested = ~np.isnan(record["class_scores"])
    mix = record["label_counts"][:, tested]
    rows = np.where(mix.any(axis=1), mix.sum(axis=1), np.nan)
    return {"test_score": mix @ record["class_scores"][tested] / rows}


def _names(record: Tree) -> Sequence[str] | range:
    return record.get("source_names") or range(len(record["rows"]))
