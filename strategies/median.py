"""The coordinate-wise median (Yin, Chen, Ramchandran and Bartlett, 2018)."""

import numpy as np

from lapfed import Array, Round, State

from .robust_rule import RobustRule


class Median(RobustRule):
    """Take the median of each weight over the sources' models (Yin et al., 2018)."""

    name = "median"

    def aggregate(self, state: State, round: Round, models: Array) -> Array:
        middle = np.sort(models, axis=0)[[(len(models) - 1) // 2, len(models) // 2]]
        return np.asarray(middle.mean(axis=0, dtype=np.float64))
