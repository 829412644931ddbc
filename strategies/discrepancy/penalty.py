"""Choose the λ of discrepancy weighting, from sums alone.

As λ grows, sources gain weight in order of discrepancy, so the choice is where to cut that order.
Each cut is tried with its sources at full weight: a bad source's harm grows as the square of its
weight, and at a small one it would be lost in the noise of a few trusted rows.
"""

import numpy as np

from lapfed import Array

from . import maths

FOLDS = 5
LARGEST = 1e4
"""The λ that keeps every source, unless they have so many rows that it takes more."""
EXTRA_VARIANCE = 3.0
"""The real model's extra cost from a lack of rows, as a multiple of the linear model's."""
GAP_CHARGE = 0.4
"""On each source's square of the widest gap in discrepancy below it. It decides where the Brier
score cannot, as with one bad source among many."""


def choose_penalty(
    discrepancies: Array, sizes: Array, sources: maths.Moments, features: Array, y: Array
) -> float:
    """The largest λ that gives no weight to the sources beyond the best cut.

    `features` and `y` are the trusted rows'. A cut is scored by the cross-validated Brier score of
    least squares, which reacts to wrong labels where 0/1 error does not, plus two charges.
    """
    order = np.argsort(discrepancies, kind="stable")
    costs, sizes = np.append(0.0, 2 * discrepancies[order]), np.append(len(y), sizes[order])
    # Entry j is for the trusted rows and the first j sources, with ν at the next source's cost.
    rows, first, second = (np.cumsum(sizes * costs**power) for power in range(3))
    levels = np.append(costs[1:], max(LARGEST / np.sqrt(rows[-1]), 10 * costs[-1]))
    cuts = np.flatnonzero(levels > costs + 1e-9)  # no λ parts equal discrepancies
    penalties = np.sqrt((levels**2 * rows - 2 * levels * first + second)[cuts])
    effective_rows = np.square((levels * rows - first)[cuts] / penalties)

    gram, cross = (
        np.insert(np.cumsum(part[order] * sizes[1:, None, None], axis=0), 0, 0, axis=0)[cuts]
        for part in sources
    )
    brier = _cross_validate(gram, cross, rows[cuts] - len(y), features, y)
    scores = brier + EXTRA_VARIANCE * brier.min() * features.shape[1] / effective_rows
    gaps = np.append([0.0, 0.0], np.maximum.accumulate(np.diff(discrepancies[order])))
    scores += GAP_CHARGE * (np.cumsum(sizes * gaps**2) / rows)[cuts]
    return float(penalties[scores.argmin()] * (1 - 1e-6))  # so that rounding lets no source in


def _cross_validate(gram: Array, cross: Array, rows: Array, features: Array, y: Array) -> Array:
    """For each sum over sources' `rows`: the Brier score of a fit to it and to trusted rows."""
    targets, errors = maths.targets(y, cross.shape[-1]), np.zeros(len(rows))
    for fold in range(FOLDS):
        held_out = np.arange(len(y)) % FOLDS == fold
        x, total = features[~held_out], (rows + np.sum(~held_out))[:, None, None]
        fits = maths.least_squares(
            (gram + x.T @ x) / total, (cross + x.T @ targets[~held_out]) / total
        )
        x, truth = features[held_out], targets[held_out]
        errors += [np.square(x @ fit - truth).sum() for fit in fits]
    return errors / len(y)
