"""The server's side of one member of a stack: its strategy's state, and its history."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from lapfed.data.split import Split
from lapfed.experiment.expand import Run
from lapfed.interfaces.dataset import Inputs, Rows
from lapfed.interfaces.strategy import Federation, Query, State, Strategy
from lapfed.utils.arrays import Array, read_only
from lapfed.utils.rng import stream
from lapfed.utils.trees import Tree


@dataclass
class History:
    scores: list[float] = field(default_factory=list)
    weights: list[Array] = field(default_factory=list)
    trust: list[Array] = field(default_factory=list)
    steps: list[tuple[int, float, float]] = field(default_factory=list)
    """Source, loss and multiplier, if `training.trace` is on."""
    lapses: list[tuple[int, int, str]] = field(default_factory=list)
    """Epoch, source, and what it sent that could not be used."""
    left_out: list[tuple[int, Array]] = field(default_factory=list)
    """Epoch, and those of its sample that the strategy did not select."""


RESERVED_COLUMNS = frozenset(
    "scenario strategy seed status error fingerprint seconds disclosed accuracy top5_accuracy r2 "
    "validation_accuracy validation_r2 source rows corrupted weight flagged trust level "
    "changed_rate label_error_rate".split()
)


class RunState:
    def __init__(
        self, run: Run, split: Split, classes: int, layout: Tree, query: Query, usable: Array
    ) -> None:
        self.run, self.split, self.classes = run, split, classes
        self.usable = usable
        """By epoch and source: whether its rows are finite."""
        self._lapsed = np.zeros(len(split.sources), bool)
        self.strategy: Strategy[Any] = run.strategy
        self.sizes = read_only(np.array([len(rows) for rows in split.sources]))
        truth = run.conditions.corrupt(run.training.epochs) if run.strategy.oracle else None
        rng = stream(run.seed, "strategy")
        known = self.sizes.copy(), classes, split.trusted.private(), truth, dict(layout), rng, query
        federation = Federation(*known, run.training.epochs, run.training.read_only())
        self.state: Any = run.strategy.init(federation)
        if not isinstance(self.state, State):
            raise TypeError(f"{run.strategy.name}: `init` must return a lapfed.State")
        self.state.weights = self.weights.copy()  # `init` may give every run the same array
        self.site_states: dict[int, Tree] = {}
        """What the strategy's client side remembers at each source."""
        self.history = History()
        self.error = ""
        """Once set, the member is masked: it stays in the stack, but learns nothing."""

    @property
    def weights(self) -> Array:
        """The strategy's current weights, as floats."""
        weights = np.asarray(self.state.weights, np.float64)
        if weights.shape != self.sizes.shape:
            name, count = self.strategy.name, len(self.sizes)
            raise ValueError(f"{name} must keep one weight for each of the {count} sources")
        return weights

    def note_lapse(self, epoch: int, source: int, what: str) -> None:
        self.history.lapses.append((epoch, source, what))
        self._lapsed[source] = True

    def end_epoch(self, score: float, model: Array) -> None:
        if self.error:
            return
        weights, epoch = self.weights, len(self.history.scores)
        counted = self.usable[epoch] & ~self._lapsed
        self._lapsed[:] = False
        if not self.usable[epoch].any():
            self.error = f"in round {epoch + 1}, every source's rows hold NaN or infinity"
            return
        if not (np.isfinite(model).all() and np.isfinite(weights).all()):
            self.error = f"diverged in epoch {epoch}: weights are not finite"
            return
        self.history.scores.append(score)
        self.history.weights.append((weights * counted).astype(np.float32))
        trust = np.asarray(self.strategy.trust(self.state, self.sizes), np.float64)
        if trust.shape != self.sizes.shape:
            raise ValueError(f"{self.strategy.name}: `trust` must give one value for each source")
        self.history.trust.append((trust * counted).astype(np.float32))

    def snapshot(self) -> Tree:
        history = vars(self.history) | {"steps": np.array(self.history.steps).reshape(-1, 3)}
        remembered = {"state": vars(self.state), "site_states": self.site_states}
        return remembered | {"history": history, "error": self.error}

    def restore(self, saved: Tree) -> None:
        vars(self.state).update(saved["state"])
        self.site_states, self.error = saved["site_states"], saved["error"]
        self.history = History(**saved["history"] | {"steps": saved["history"]["steps"].tolist()})

    def record(self) -> Tree:
        steps = np.array(self.history.steps, np.float32).reshape(-1, 3)
        return {
            "scores": np.array(self.history.scores),
            "weights": np.array(self.history.weights),
            "trust": np.array(self.history.trust),
            "steps": steps,
            "rows": self.sizes,
            "run_columns": self._columns("run_columns", ()),
            "source_columns": self._columns("source_columns", self.sizes.shape),
        }

    def _columns(self, hook: str, shape: tuple[int, ...]) -> Tree:
        """Checked here, so that a bad column fails this run and not the writing of the tables."""
        columns = {}
        for name, given in dict(getattr(self.strategy, hook)(self.state)).items():
            values = np.asarray(given.tolist() if isinstance(given, Tensor) else given)
            where = f"{self.strategy.name}: the column {name!r} of `{hook}`"
            if not isinstance(name, str) or name in RESERVED_COLUMNS:
                raise ValueError(f"{where} needs a name that lapfed's own columns do not have")
            if values.shape != shape or values.dtype.kind not in "biufU":
                raise ValueError(f"{where} must be one number or text{' a source' * len(shape)}")
            columns[name] = values if shape and values.dtype.kind != "U" else values.tolist()
        return columns


def repeated_trusted_rows(states: list[RunState]) -> list[Rows]:
    """Each run's trusted rows, repeated to the mean source's size to get as many steps."""
    rows = {}
    for split in {id(state.split): state.split for state in states}.values():
        trusted, mean_size = split.trusted, sum(map(len, split.sources)) / len(split.sources)
        repeats = max(1, round(mean_size / len(trusted))) if len(trusted) else 0
        inputs = Inputs(trusted.inputs.values, np.tile(trusted.inputs.index, repeats))
        rows[id(split)] = Rows(inputs, np.tile(trusted.y, repeats))
    return [rows[id(state.split)] for state in states]
