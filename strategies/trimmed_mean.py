"""The coordinate-wise trimmed mean (Yin, Chen, Ramchandran and Bartlett, 2018)."""

from typing import Annotated

import numpy as np
from pydantic import Field

from lapfed import Array, Round, State

from .robust_rule import RobustRule


class TrimmedMean(RobustRule):
    """Average each weight without its highest and lowest values (Yin et al., 2018)."""

    name = "trimmed-mean"

    trim: Annotated[float, Field(ge=0, lt=0.5)] = 0.2
    """The share cut from each end."""

    def aggregate(self, state: State, round: Round, models: Array) -> Array:
        cut = int(self.trim * len(models))
        kept = np.sort(models, axis=0)[cut : len(models) - cut]
        return np.asarray(kept.mean(axis=0, dtype=np.float64))
