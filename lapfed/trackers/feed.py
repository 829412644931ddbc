"""Feed a tracker from a thread of its own, so that it can neither slow a run nor lose one."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from queue import SimpleQueue
from threading import Thread

from lapfed.experiment.expand import Run
from lapfed.harness.messages import Event, Finished, Progress
from lapfed.plugins.user_code import describe
from lapfed.results import layout, scores
from lapfed.utils.arrays import digest
from lapfed.utils.trees import Tree

from .services import SERVICES, Curves, library_of

PATIENCE_SECONDS = 60.0
"""At the end, how long a tracker may take over one event before it is given up."""


class Feed:
    def __init__(
        self, tracker: str, folder: Path, experiment: str, runs: list[tuple[str, Run]]
    ) -> None:
        self._tracker, self._folder, self._experiment = tracker, folder, experiment
        self._library = library_of(tracker)
        self._listed: dict[str, list[Tree]] = {}
        for key, run in runs:
            self._listed.setdefault(key, []).append(_described(key, run))
        self._open: dict[str, list[Curves]] = {}
        self._last_round: dict[str, int] = {}
        self._events: SimpleQueue[Event | str | None] = SimpleQueue()
        self._handled = 0
        self._thread = Thread(target=self._work, daemon=True)

    def start(self, pending: set[str]) -> None:
        """Stored runs that this tracker has not had yet go first."""
        for key in self._listed:
            if key not in pending and not self._receipt(key).exists():
                self._events.put(key)
        self._thread.start()

    def add(self, event: Event) -> None:
        """Models and checkpoints are left out, so that a slow tracker holds little memory."""
        if not self._thread.is_alive():
            return
        if isinstance(event, Finished):
            self._events.put(Finished(event.key, {"status": event.record["status"]}))
        elif event.scores:
            self._events.put(Progress(0, scores=event.scores))

    def close(self, patience: float) -> None:
        self._events.put(None)
        while self._thread.is_alive():
            before = self._handled
            self._thread.join(patience)
            if self._thread.is_alive() and self._handled == before:
                return self._warn("it does not answer")
        return None

    def _work(self) -> None:
        try:
            while (event := self._events.get()) is not None:
                if isinstance(event, str):
                    self._replay(event)
                elif isinstance(event, Finished):
                    self._finish(event.key, event.record["status"] == "ok")
                else:
                    for key, rows in event.scores.items():
                        self._log(key, rows)
            for key in list(self._open):
                self._finish(key, finished=False)
        except Exception as error:
            self._warn(describe(error))

    def _replay(self, key: str) -> None:
        rounds, curves = scores.curves(layout.read_record(self._folder, key))
        for at, round in enumerate(rounds.tolist()):
            self._log(key, [{"round": round} | {name: curves[name][at] for name in curves}])
        self._finish(key, finished=True)

    def _log(self, key: str, rows: list[Tree]) -> None:
        if key not in self._open:
            given = self._library, self._folder, self._experiment
            self._open[key] = [SERVICES[self._tracker](*given, run) for run in self._listed[key]]
        for row in rows:
            if row["round"] > self._last_round.get(key, 0):  # a stack may start again
                self._last_round[key] = row["round"]
                values = {k: float(v) for k, v in row.items() if k not in ("round", "seconds")}
                for curves in self._open[key]:
                    curves.log(row["round"], values)
            self._handled += 1

    def _finish(self, key: str, finished: bool) -> None:
        for curves in self._open.pop(key, []):
            curves.close(finished)
            self._handled += 1
        if finished:
            self._receipt(key).parent.mkdir(exist_ok=True)
            self._receipt(key).touch()

    def _receipt(self, key: str) -> Path:
        names = (run["name"] for run in self._listed[key])
        return self._folder / ".tracked" / f"{self._tracker}-{digest(key, *names)}"

    def _warn(self, cause: str) -> None:
        text = f"{self._tracker} gets no more curves ({cause}); the results are stored as usual"
        warnings.warn(text, stacklevel=1)


@contextmanager
def feeding(feeds: list[Feed], pending: set[str]) -> Iterator[None]:
    for feed in feeds:
        feed.start(pending)
    patience = PATIENCE_SECONDS / 20  # after Ctrl-C or an error
    try:
        yield
        patience = PATIENCE_SECONDS
    finally:
        for feed in feeds:
            feed.close(patience)


def _described(key: str, run: Run) -> Tree:
    identity = {"scenario": run.scenario, "strategy": run.untuned, "seed": run.seed}
    return {
        "key": key,
        "seed": run.seed,
        "path": (run.scenario, run.label),
        "name": f"{run.scenario} / {run.label} / seed {run.seed}",
        "settings": identity | run.swept | run.tuned,
    }
