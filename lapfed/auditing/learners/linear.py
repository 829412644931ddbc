"""Logistic or Huber regression with an L2 penalty, for text and for few rows of many inputs."""

from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.sparse import csr_array

from lapfed.utils.arrays import Array

from .base import Fit, TrainingSpec, losses
from .folds import make_folds

PENALTIES = 10, 3, 1, 0.3, 0.1, 0.03
"""For rows of length 1. They are tried in turn, until the held-out loss stops falling."""
LEAST_GAIN = 0.002
SPARSE = 0.2


class LinearLearner:
    """All folds are fitted in one optimisation, each blind to its own rows.

    A model's values are those of `Linear`: the weights (outputs, inputs), then the biases.
    """

    def __init__(self, x: Array, classes: int, groups: Array) -> None:
        x = x.reshape(len(x), -1)
        self.folds = make_folds(groups, 10 if groups.max() < 5000 else 5)
        self._classes, self._width = classes, classes or 1
        self._x: Any = csr_array(x) if np.mean(x[:: len(x) // 500 + 1] != 0) < SPARSE else x
        self._length = float(np.sqrt(np.einsum("ij,ij->i", x, x).mean())) or 1.0

    def fit(self, spec: TrainingSpec, scored: Array) -> Fit:
        rows, count = np.flatnonzero(spec.kept), self.folds.max() + 1
        x, y = self._x[rows] / np.float32(self._length), spec.y[rows]
        is_seen = self.folds[rows] != np.arange(count)[:, None]
        likelihood, ratio = y == np.arange(self._width)[:, None], np.ones(1, np.float32)
        if spec.noise:
            likelihood, ratio = (part.T for part in spec.noise(rows))
        mean = np.asarray(x.mean(axis=0)).ravel()
        shape = count * self._width, x.shape[1] + 1

        def objective(values: Array, penalty: float) -> tuple[float, Array]:
            weights, biases = np.split(values.reshape(shape).astype(np.float32), [-1], axis=1)
            biases = biases / 10 - weights @ mean[:, None]  # which conditions the problem
            z = np.ascontiguousarray((x @ weights.T).T + biases).reshape(count, self._width, -1)
            if self._classes:
                p = np.exp(z - z.max(axis=1, keepdims=True)) * ratio + 1e-20
                p /= p.sum(axis=1, keepdims=True)
                of_label = (p * likelihood).sum(axis=1, keepdims=True)
                loss, slope = -np.log(of_label), p - p * likelihood / of_label
            else:
                slope = (z - y).clip(-1, 1)
                loss = slope * (z - y - slope / 2)
            slope = (slope * is_seen[:, None]).reshape(shape[0], -1).astype(np.float32)
            total = slope.sum(axis=1, keepdims=True)
            by_weights = (x.T @ slope.T).T - total * mean + penalty * weights
            value = loss[:, 0][is_seen].sum(dtype=float) + penalty / 2 * np.vdot(weights, weights)
            return value, np.hstack([by_weights, total / 10]).ravel().astype(float)

        values, best, least = np.zeros(np.prod(shape)), None, np.inf
        for penalty in PENALTIES:
            options = {"maxiter": 40, "ftol": 1e-4, "maxcor": 4}
            values = minimize(objective, values, penalty, "L-BFGS-B", True, options=options).x
            weights, biases = np.split(values.reshape(shape), [-1], axis=1)
            parts = weights / self._length, biases / 10 - weights @ mean[:, None]
            models = np.hstack([part.reshape(count, -1) for part in parts]).astype(np.float32)
            fit = self._calibrated(models, spec.y, scored)
            if (loss := losses(fit.outputs[scored], spec.y[scored]).mean()) > least:
                break
            best, least = fit, loss * (1 - LEAST_GAIN)
        assert best is not None
        return best

    def outputs(self, models: Array, x: Array, folds: Array) -> Array:
        x, outputs = x.reshape(x.shape[0], -1), np.zeros((len(folds), self._width), np.float32)
        for fold, model in enumerate(models):
            weights, biases = np.split(model, [-self._width])
            outputs[folds == fold] = x[folds == fold] @ weights.reshape(self._width, -1).T + biases
        return outputs

    def _calibrated(self, models: Array, y: Array, scored: Array) -> Fit:
        """A penalty makes a model timid, so its outputs are stretched about their mean."""
        outputs = self.outputs(models, self._x, self.folds)
        mean = outputs.mean(axis=0)
        spread, y = (outputs - mean)[scored], y[scored]
        stretch = minimize_scalar(
            lambda s: losses(mean + s * spread, y).mean(), bounds=(0.1, 30), options={"xatol": 0.01}
        ).x.astype(np.float32)
        models = models * stretch
        models[:, -self._width :] += (1 - stretch) * mean
        return Fit(models, mean + stretch * (outputs - mean))
