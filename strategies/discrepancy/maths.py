"""The sums behind discrepancy weighting (Konstantinov and Lampert, 2019).

All but `principal_features` work on a few features per row, the last of them constant. Leading
axes broadcast, so that every source is handled at once.
"""

from math import log, sqrt
from typing import NamedTuple

import numpy as np

from lapfed import Array

RIDGE = 1e-6


class Moments(NamedTuple):
    """All that least squares needs of some rows, as means over them."""

    gram: Array
    cross: Array
    """Features times centred one-hot labels."""


def principal_axes(x: Array, components: int) -> tuple[Array, Array]:
    """The mean of the rows, and their leading principal directions as columns."""
    flat = x.reshape(len(x), -1).astype(np.float64)
    centre = flat.mean(axis=0)
    directions = np.linalg.svd(flat - centre, full_matrices=False).Vh[:components]
    return centre.astype(np.float32), directions.T.astype(np.float32)


def principal_features(x: Array, centre: Array, axes: Array) -> Array:
    scores = (x.reshape(len(x), -1) - centre) @ axes
    return np.column_stack([scores, np.ones(len(x))])


def targets(y: Array, classes: int) -> Array:
    """Centred one-hot labels."""
    return np.asarray((y[:, None] == np.arange(classes)) - 1 / classes)


def moments(features: Array, y: Array, classes: int) -> Moments:
    return Moments(features.T @ features / len(y), features.T @ targets(y, classes) / len(y))


def least_squares(gram: Array, cross: Array) -> Array:
    return np.linalg.solve(gram + RIDGE * np.eye(gram.shape[-1]), cross)


def separator(trusted: Moments, source: Moments) -> Array:
    """The linear classifier that best agrees with the trusted labels and not with the source's."""
    return least_squares(trusted.gram + source.gram, trusted.cross - source.cross)


def error_rates(classifier: Array, features: Array, y: Array) -> Array:
    """On the last axis: the error rate of the classifier, and of its negative."""
    scores = features @ classifier
    return np.stack(
        [(pick(scores, axis=-1) != y).mean(axis=-1) for pick in (np.argmax, np.argmin)], axis=-1
    )


def discrepancy(trusted_errors: Array, source_errors: Array) -> Array:
    """The larger gap between the `error_rates` of a `separator` on the two sides."""
    return np.asarray(np.abs(trusted_errors - source_errors).max(axis=-1))


def discrepancy_weights(discrepancies: Array, sizes: Array, penalty: float) -> Array:
    """The α on the simplex that minimises 2·Σ αᵢdᵢ + λ·√(Σ αᵢ²/mᵢ), with λ = `penalty`.

    It is αᵢ ∝ mᵢ·max(ν − 2dᵢ, 0), where ν solves Σ mᵢ·max(ν − 2dᵢ, 0)² = λ².

    >>> discrepancy_weights(np.array([0.0, 0.1, 0.9]), np.array([100, 100, 100]), penalty=10)
    array([0.571..., 0.428..., 0.  ...])
    """
    costs = 2 * (discrepancies - discrepancies.min())
    order = np.argsort(costs)
    # With the p cheapest sources in, ν is the larger root of a quadratic.
    rows, first, second = (np.cumsum((sizes * costs**power)[order]) for power in range(3))
    levels = (first + np.sqrt(np.maximum(first**2 - rows * (second - penalty**2), 0))) / rows
    level = levels[np.flatnonzero(levels <= np.append(costs[order][1:], np.inf))[0]]
    shares = sizes * (np.maximum(level - costs, 0) if level > 0 else costs == 0)
    return np.asarray(shares / shares.sum())


def bound_terms(
    weights: Array, discrepancies: Array, sizes: Array, failure: float = 0.05
) -> dict[str, float]:
    """The terms of the paper's Theorem 1 that need no Rademacher complexity, for 0/1 loss."""
    spread = float(np.sum(weights**2 / sizes))
    return {
        "bound_discrepancy": 2 * float(weights @ discrepancies),
        "bound_sampling": 6 * sqrt(log(4 / failure) / 2) * sqrt(spread),
        "effective_rows": 1 / spread,
    }
