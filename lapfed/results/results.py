"""A results folder as DataFrames."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lapfed.utils import output_folder, storage
from lapfed.utils.trees import Tree

from . import layout
from .summary import FLAGGED_BELOW, StoredRun, Summary

RUN = ["scenario", "strategy", "seed"]
RATES = ["level", "changed_rate", "label_error_rate"]


class Results:
    """The results stored in a folder. Scores run from 0 to 1, and are the last epoch's."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.manifest = layout.read_manifest(self.folder)
        self._keys = {tuple(run[name] for name in RUN): run["key"] for run in self.manifest["runs"]}

    def record(self, scenario: str, strategy: str, seed: int) -> Tree:
        """All that is stored of one run: per-round arrays, the final model and more."""
        return layout.read_record(self.folder, self._keys[scenario, strategy, seed], without=None)

    @cached_property
    def overview(self) -> Summary:
        """Every run's record, read once. All tables and figures are made from this."""
        runs = [
            StoredRun(**listed, record=layout.read_record(self.folder, listed["key"]))
            for listed in self.manifest["runs"]
        ]
        return Summary(runs, self.manifest["settings"])

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, as in results.csv."""
        rows = []
        for run in self.overview.runs:
            record = run.record
            row = _identity(run) | {"status": record["status"]}
            if run.finished:
                row |= record["metrics"] | {"fingerprint": record["fingerprint"]}
                row |= {"seconds": record["seconds"][-1], "disclosed": record["disclosed"]}
                row |= record["run_columns"]
            rows.append(row | run.swept | {"error": record.get("error", "")})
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
            lambda record: (
                {
                    "source": _names(record),
                    "rows": record["rows"],
                    "corrupted": record["corrupt"].any(axis=0),
                    "weight": record["weights"][-1],
                    "flagged": record["trust"][-1] < FLAGGED_BELOW,
                    "trust": record["trust"][-1],
                }
                | {rate: record[rate] for rate in RATES}
                | record["source_columns"]
            ),
        )

    @cached_property
    def rounds(self) -> pd.DataFrame:
        """A row for each finished run and round, counted from 1, as in rounds.csv."""
        return self._table(
            ["round", self.runs.columns[4], "seconds"],
            lambda record: {
                "round": np.arange(len(record["scores"])) + 1,
                next(iter(record["metrics"])): record["scores"],
                "seconds": record["seconds"],
            },
        )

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
        chosen: str = self.manifest["settings"]["report"]["metric"]
        return chosen if chosen in self.overview.metrics.values() else str(self.runs.columns[4])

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
            scores, failed = (
                pd.Series(self.overview.scores(*cell)),
                sum(not r.finished for r in runs),
            )
            rows[cell] = scores.mean(), scores.std(), scores.count(), failed
        index = pd.MultiIndex.from_tuples(rows, names=RUN[:2])
        return pd.DataFrame(list(rows.values()), index, ["mean", "sd", "runs", "failed"])

    def write_tables(self) -> None:
        tables = map(storage.as_csv, (self.runs, self.sources, self.rounds))
        output_folder.replace_outputs(self.folder, dict(zip(layout.TABLES, tables, strict=True)))

    def _table(self, columns: list[str], of: Callable[[Tree], Tree]) -> pd.DataFrame:
        frames = [pd.DataFrame(_identity(run) | of(run.record)) for run in self.overview.finished]
        return pd.concat(frames or [pd.DataFrame(columns=RUN + columns)], ignore_index=True)


def _identity(run: StoredRun) -> Tree:
    return {name: getattr(run, name) for name in RUN}


def _names(record: Tree) -> Sequence[str] | range:
    return record.get("source_names") or range(len(record["rows"]))
