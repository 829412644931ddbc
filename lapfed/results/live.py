"""The scores so far of the runs that are in training, kept where a reader can find them."""

import time
from pathlib import Path

import numpy as np

from lapfed.harness.messages import Event, Finished
from lapfed.utils import storage
from lapfed.utils.trees import Tree

from . import layout

PATIENCE = 100
"""After a write, wait this many times as long as it took, so that writing costs next to nothing."""


class LiveScores:
    def __init__(self, folder: Path, about: dict[str, Tree]) -> None:
        """`about` holds, by key, what a record says of its scores before there are any."""
        self._path, self._about = folder / layout.SO_FAR, about
        self._rounds: dict[str, dict[int, Tree]] = {}
        self._save()
        self._due = 0.0

    def add(self, event: Event) -> None:
        if isinstance(event, Finished):
            self._rounds.pop(event.key, None)
            return
        for key, rows in event.scores.items():  # a stack that starts again repeats its rounds
            self._rounds.setdefault(key, {}).update({row["round"]: row for row in rows})
        if event.scores and (started := time.perf_counter()) >= self._due:
            self._save()
            self._due = started + PATIENCE * (time.perf_counter() - started)

    def _save(self) -> None:
        runs = {key: self._as_record(key) for key in self._rounds}
        storage.write_tree(self._path, {"runs": runs})

    def _as_record(self, key: str) -> Tree:
        rows = list(self._rounds[key].values())
        curves = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        rounds, seconds = curves.pop("round"), curves.pop("seconds")
        return self._about[key] | {
            "scored_rounds": rounds,
            "seconds": np.interp(np.arange(rounds[-1]) + 1, rounds, seconds),
            "curves": curves,
            "metrics": {name: curve[-1] for name, curve in curves.items()},
        }
