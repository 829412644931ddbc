"""Refit a model's confidence, and its leaning towards each class, to some labels."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, softmax

from lapfed.auditing.audit_data import evenly
from lapfed.utils.arrays import Array

VALUES_FITTED = 50_000
RIDGE = 0.05


class Calibration(NamedTuple):
    """Class probabilities are softmax(slope · log p + offsets)."""

    slope: float
    offsets: Array
    loss: float
    """Summed over the rows that it was fitted to."""

    def of(self, outputs: Array) -> Array:
        return np.asarray(softmax(self.slope * _logs(outputs) + self.offsets, axis=1))


def calibrate(outputs: Array, targets: Array, slope: float | None = None) -> Calibration:
    """The likeliest one, perhaps with a given slope. `targets` are labels or class shares."""
    from scipy.optimize import minimize  # slow to import, and votes alone do not need it

    classes = outputs.shape[1]
    some = evenly(np.arange(len(outputs)), max(VALUES_FITTED // classes, 20 * classes))
    logs = _logs(outputs[some])
    shares = targets[some] if targets.ndim == 2 else targets[some, None] == np.arange(classes)
    start = np.append(1.0 if slope is None else slope, np.zeros(classes))

    def loss(guess: Array) -> tuple[float, Array]:
        log_p, moved = log_softmax(guess[0] * logs + guess[1:], axis=1), guess - start
        surplus = np.exp(log_p) - shares
        gradient = np.append((surplus * logs).sum() * (slope is None), surplus.sum(axis=0))
        return RIDGE / 2 * moved @ moved - (shares * log_p).sum(), gradient + RIDGE * moved

    best = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-6})
    return Calibration(best.x[0], best.x[1:], best.fun)


def _logs(outputs: Array) -> Array:
    """Floored, so that no few rows decide a fit."""
    return np.asarray(np.log(softmax(outputs.astype(np.float64), axis=1) + 1e-4))
