"""What the audit asks of a learner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import log_softmax

from lapfed.utils.arrays import Array


@dataclass(frozen=True)
class TrainingSpec:
    """Classes are learned by cross-entropy, and measured values by Huber's loss."""

    kept: Array
    """For each row: whether to train on it."""
    y: Array
    noise: Callable[[Array], tuple[Array, Array]] | None = None
    """For some rows, (rows, classes) each: p(label | class), and the source's prior ratio."""


@dataclass(frozen=True)
class Fit:
    models: Array
    """(folds, values)"""
    outputs: Array
    """(rows, outputs), each from the model that did not train on the row."""


class Learner(Protocol):
    @property
    def folds(self) -> Array: ...

    def fit(self, spec: TrainingSpec, scored: Array) -> Fit:
        """The loss on the held-out ones of the `scored` rows decides how closely to fit."""

    def outputs(self, models: Array, x: Array, folds: Array) -> Array:
        """For each row of `x`, by its fold's model."""


def losses(outputs: Array, y: Array) -> Array:
    """Each row's cross-entropy, or absolute error."""
    if y.dtype.kind == "f":
        return np.asarray(np.abs(outputs[:, 0] - y))
    return np.asarray(-log_softmax(outputs, axis=1)[np.arange(len(y)), y])
