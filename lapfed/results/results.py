"""A results folder as DataFrames."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from lapfed.utils import output_folder, storage
from lapfed.utils.trees import Tree

from . import layout

RUN = ["scenario", "strategy", "seed"]
RATES = ["level", "changed_rate", "label_error_rate"]
FLAGGED_BELOW = 0.5
_UNFINISHED = {"status": "failed", "error": "not finished"}


class Results:
    """The results stored in a folder. Scores run from 0 to 1, and are the last epoch's."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.manifest = layout.read_manifest(self.folder)
        self._listed = {tuple(run[name] for name in RUN): run for run in self.manifest["runs"]}

    def record(self, scenario: str, strategy: str, seed: int) -> Tree:
        """All that is stored of one run: per-round arrays, the final model and more."""
        key = self._listed[scenario, strategy, seed]["key"]
        return storage.read_tree(layout.record_path(self.folder, key)) or _UNFINISHED

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, as in results.csv."""
        rows = []
        for listed, record in self._records():
            row = {name: listed[name] for name in RUN} | {"status": record["status"]}
            if record["status"] == "ok":
                row |= record["metrics"] | {"fingerprint": record["fingerprint"]}
                row |= {"seconds": record["seconds"][-1], "disclosed": record["disclosed"]}
                row |= record["run_columns"]
            rows.append(row | listed["swept"] | {"error": record.get("error", "")})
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
            (*(listed[name] for name in RUN), _names(record)[source], epoch + 1, what)
            for listed, record in self._records()
            for epoch, source, what in record.get("lapses", ())
        ]
        return pd.DataFrame(rows, columns=[*RUN, "source", "round", "sent"])

    @property
    def failures(self) -> pd.DataFrame:
        return self.runs.loc[self.runs["status"] != "ok", [*RUN, "error"]]

    @property
    def metric(self) -> str:
        """The column of `runs` that tables and figures show."""
        chosen: str = self.manifest["settings"]["report"]["metric"]
        return chosen if chosen in self.runs else str(self.runs.columns[4])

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
        scores = self.runs.reindex(columns=[self.metric, "accuracy", "r2"])
        score = scores.bfill(axis=1).iloc[:, 0]  # a scenario's task may not have the chosen metric
        runs = self.runs.assign(score=score, failed=self.runs["status"] != "ok")
        return runs.groupby(RUN[:2], sort=False).agg(
            mean=("score", "mean"),
            sd=("score", "std"),
            runs=("score", "count"),
            failed=("failed", "sum"),
        )

    def write_tables(self) -> None:
        tables = {"results": self.runs, "sources": self.sources, "rounds": self.rounds}
        contents = {f"{name}.csv": storage.as_csv(table) for name, table in tables.items()}
        output_folder.replace_outputs(self.folder, contents)

    def _records(self) -> Iterator[tuple[Tree, Tree]]:
        for run, listed in self._listed.items():
            yield listed, self.record(*run)

    def _table(self, columns: list[str], of: Callable[[Tree], Tree]) -> pd.DataFrame:
        frames = [
            pd.DataFrame({name: listed[name] for name in RUN} | of(record))
            for listed, record in self._records()
            if record["status"] == "ok"
        ]
        return (
            pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=RUN + columns)
        )


def _names(record: Tree) -> Sequence[str] | range:
    return record.get("source_names") or range(len(record["rows"]))
