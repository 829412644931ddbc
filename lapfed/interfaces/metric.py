"""The plug-in that scores a model on held-out rows."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from lapfed.plugins.base import Plugin
from lapfed.utils.arrays import Array

from .corruption import Corruption
from .dataset import Rows


@dataclass(frozen=True)
class Predictions:
    """What one model makes of the test rows, or of the validation rows."""

    rows: Rows
    outputs: Array
    """(rows, classes) of logits; for regression, (rows,)."""
    predict: Callable[[Array], Array]
    """The same model's outputs for other inputs, such as `rows.x` with a trigger added."""
    corruptions: tuple[Corruption, ...] = ()
    """Those of the run's scenario."""

    @property
    def labels(self) -> Array:
        return self.rows.y

    @property
    def predicted(self) -> Array:
        """Each row's likeliest class; for regression, the outputs."""
        return self.outputs if self.outputs.ndim == 1 else self.outputs.argmax(axis=1)

    @property
    def probabilities(self) -> Array:
        """(rows, classes)"""
        odds = np.exp(self.outputs - self.outputs.max(axis=1, keepdims=True), dtype=np.float64)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class Metric(Plugin):
    """A score of a model. Its name becomes a column of results.csv and rounds.csv."""

    kind = "metric"

    higher_is_better: ClassVar[bool] = True
    percent: ClassVar[bool] = True
    """If so, tables and figures multiply it by 100."""

    @abstractmethod
    def score(self, predictions: Predictions) -> float:
        """One number; NaN where it does not apply."""
