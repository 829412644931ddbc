"""The geometric median of the sources' models, each counted alike."""

import numpy as np

from lapfed import Array, Round, State

from .robust_rule import RobustRule

WEISZFELD_STEPS = 200
TOLERANCE = 1e-6


class GeometricMedian(RobustRule):
    """Take the model with the least total distance to the sources' (Pillutla et al., 2022)."""

    name = "geometric-median"

    def aggregate(self, state: State, round: Round, models: Array) -> Array:
        return np.asarray(median_weights(round.updates(models)) @ models)


def median_weights(points: Array) -> Array:
    """The weights whose average of the points is their geometric median.

    Weiszfeld's iteration weights each point by 1 / its distance from the last average.

    >>> points = np.array([[0.0, 0], [2, 0], [0, 2], [2, 2], [90, 90]])
    >>> (median_weights(points) @ points).round(2)
    array([1.58, 1.58])
    """
    centre = np.median(points, axis=0)  # no outlier can drag this start away
    for step in range(WEISZFELD_STEPS):
        distances = np.linalg.norm(points - centre, axis=1)
        if (scale := np.median(distances)) == 0:
            return np.asarray((distances == 0) / np.sum(distances == 0))
        # The start may be one of the points, which the iteration would never leave.
        weights = 1 / np.maximum(distances, TOLERANCE * scale if step else scale)
        weights /= weights.sum()
        before, centre = centre, weights @ points
        if step and np.linalg.norm(centre - before) <= TOLERANCE * scale:
            break
    return np.asarray(weights)
