"""Krum and multi-Krum (Blanchard, El Mhamdi, Guerraoui and Stainer, 2017).

Of n updates, of which f may be Byzantine, each scores the sum of its squared distances to its
n − f − 2 nearest neighbours. The models with the lowest scores are averaged.
"""

import numpy as np

from lapfed import Array, Count, Index, Round, State

from .robust_rule import RobustRule


class Krum(RobustRule):
    """Take the model that is closest to its neighbours (Blanchard et al., 2017)."""

    name = "krum"

    byzantine: Index | None = None
    """f, the attackers to allow for; by default the most that 2f + 2 < n permits."""
    keep: Count = 1
    """Above 1, multi-Krum: average this many of the best models."""

    def aggregate(self, state: State, round: Round, models: Array) -> Array:
        from scipy.spatial.distance import pdist, squareform

        count = len(models)
        attackers = max(0, (count - 3) // 2) if self.byzantine is None else self.byzantine
        # From differences: dot products would round away the distances between large updates.
        distances = squareform(pdist(round.updates(models), "sqeuclidean"))
        nearest = np.sort(distances, axis=1)[:, 1 : max(1, count - attackers - 2) + 1]
        best = np.argsort(nearest.sum(axis=1), kind="stable")[: self.keep]
        return np.asarray(models[best].mean(axis=0, dtype=np.float64))
