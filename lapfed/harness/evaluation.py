"""Score a stack's models on held-out rows, and keep the scores round by round."""

from functools import partial
from numbers import Real

import numpy as np
import torch

from lapfed.interfaces.dataset import Dataset, Inputs, Rows
from lapfed.interfaces.metric import Metric, Predictions
from lapfed.training.batches import SourceBatcher
from lapfed.training.loop import predict
from lapfed.training.metrics import classification_scores, r2_by_row
from lapfed.training.network import Network
from lapfed.utils.arrays import Array, read_only

from .run_state import RunState
from .stack import Stack

Scores = dict[str, Array]
"""By column, a score for each member."""

OUTPUTS_AT_ONCE = 150_000  # few enough to stay in the cache


def outputs_on(network: Network, rows: Rows, members: slice) -> Array:
    """(members, outputs, rows)"""
    batcher = SourceBatcher(0, members, [rows] * (members.stop - members.start))
    with torch.inference_mode(not network.uses_autograd):
        return predict(network, batcher).mT.cpu().numpy()


def standard_scores(outputs: Array, labels: Array) -> Scores:
    if labels.dtype.kind == "f":
        return {"r2": r2_by_row(outputs, labels).mean(axis=1)}
    parts = np.array_split(outputs, min(len(outputs), 1 + outputs.size // OUTPUTS_AT_ONCE))
    return _joined(
        [classification_scores(p, torch.from_numpy(p).softmax(1).numpy(), labels) for p in parts]
    )


class Evaluation:
    def __init__(
        self, stack: Stack, dataset: Dataset, states: list[RunState], network: Network
    ) -> None:
        self._stack, self._dataset, self._states, self._network = stack, dataset, states, network
        self._scoring = stack.runs[0].scoring
        self.rounds: list[int] = []
        """Those that were scored, from 1."""
        self.curves: dict[str, list[Array]] = {}
        """By column and scored round, each member's score. The first is accuracy or R²."""

    def end_round(self, round: int) -> Array:
        """Score the round if that is due. Returns each member's accuracy or R², or else NaN."""
        if not self._scoring.is_due(round, self._stack.training.epochs):
            return np.full(self._stack.width, np.nan)
        scores = self._scores(self._dataset.test, slice(0, self._stack.width))
        if self._scoring.validation_curve:
            scores |= self._validation(list(scores))
        self.rounds.append(round)
        for name, values in scores.items():
            self.curves.setdefault(name, []).append(values)
        return next(iter(scores.values()))

    def final(self) -> Scores:
        last = {name: curve[-1] for name, curve in self.curves.items()}
        return last if self._scoring.validation_curve else last | self._validation(list(last))

    def _validation(self, names: list[str]) -> Scores:
        parts = []
        for members, _ in self._stack.seed_groups:
            rows = self._states[members.start].split.validation
            nothing = dict.fromkeys(names, np.full(members.stop - members.start, np.nan))
            parts.append(self._scores(rows, members) if len(rows) else nothing)
        return {f"validation_{name}": values for name, values in _joined(parts).items()}

    def _scores(self, rows: Rows, members: slice) -> Scores:
        outputs = outputs_on(self._network, rows, members)
        with np.errstate(all="ignore"):  # a member that diverged stays in its stack
            scores = standard_scores(outputs, rows.y)
        for metric in self._scoring.metrics:
            numbered = enumerate(outputs, members.start)
            scores[metric.name] = np.array([self._score(metric, rows, *own) for own in numbered])
        return scores

    def _score(self, metric: Metric, rows: Rows, member: int, outputs: Array) -> float:
        state = self._states[member]
        if state.error or not np.isfinite(outputs).all():
            return np.nan
        others, corruptions = partial(self._predict, member), state.run.conditions.corruptions
        given = Predictions(rows.private(), self._by_row(outputs), others, corruptions)
        value: object = metric.score(given)
        if isinstance(value, torch.Tensor | np.ndarray) and not value.ndim:
            value = value.item()
        if not isinstance(value, Real):
            raise ValueError(f"the metric {metric.name} must give one number, not {value!r:.60}")
        return float(value)

    def _predict(self, member: int, inputs: Array) -> Array:
        x = np.asarray(inputs)
        x = x.astype(np.float32) if x.dtype.kind == "f" else x
        rows = Rows(Inputs.whole(x), np.zeros(len(x), np.int64))
        return self._by_row(outputs_on(self._network, rows, slice(member, member + 1))[0])

    def _by_row(self, outputs: Array) -> Array:
        return read_only((outputs.T if self._dataset.classes else outputs[0]).copy())


def _joined(parts: list[Scores]) -> Scores:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
