"""The later LAP (*Training Neural Networks on Data Sources with Unknown Reliability*).

Batches mix sources. Each source that is present records the mean of its rows' losses, all of them
are then judged at once, and peers count by their multiplier d rather than by 1/(1 + R).
"""

import numpy as np
from pydantic import NonNegativeFloat

from lapfed import Array, Count, Federation, Index, Mixed

from .strategy import DEPRESSION_STEP, PRACTICALLY_EQUAL, LapState


class LapMixed(Mixed[LapState]):
    """The later LAP, for batches that mix sources; regression too (Capstick et al.)."""

    name = "lap-mixed"

    history: Count = 50
    leniency: NonNegativeFloat = 1.0
    """How many standard deviations above its peers a source may be."""
    depression_strength: NonNegativeFloat = 1.0
    warm_up: Index = 100
    """How many batches pass before any source is judged."""

    def init(self, federation: Federation) -> LapState:
        return LapState.blank(len(federation.sizes), self.history)

    def weigh_rows(self, state: LapState, sources: Array, losses: Array) -> Array:
        counts = np.bincount(sources)
        present = np.flatnonzero(counts)
        means = np.bincount(sources, losses)[present] / counts[present]
        is_finite = np.isfinite(means)  # any other would spoil every comparison with it
        judged = self._record(state, present[is_finite], means[is_finite])
        state.steps += 1
        if state.steps > self.warm_up and len(judged):
            self._judge(state, judged)
        return np.asarray(state.weights[sources])

    def _record(self, state: LapState, present: Array, means: Array) -> Array:
        """Add to the histories, and return the sources among these whose history is full."""
        state.losses[present, state.seen[present] % self.history] = means
        state.seen[present] += 1
        full: Array = present[state.seen[present] >= self.history]
        recent = state.losses[full]
        state.moments[full, 0] = 1
        state.moments[full, 1] = recent.sum(axis=1) / self.history
        state.moments[full, 2] = (recent * recent).sum(axis=1) / self.history
        return full

    def _judge(self, state: LapState, judged: Array) -> None:
        # Sum those before and those after each source. The total less its own share would lose
        # all precision where the others are depressed.
        shares = np.zeros((len(state.weights) + 2, 3))
        shares[1:-1] = state.weights[:, None] * state.moments
        before, after = shares.cumsum(axis=0), shares[::-1].cumsum(axis=0)[::-1]
        total, first, second = (before[judged] + after[judged + 2]).T
        total[total == 0] = np.inf  # no peers: no spread, so no change
        mean = first / total
        spread = np.sqrt(np.maximum(second / total - mean**2, 0))
        change = np.where(state.moments[judged, 1] < mean + self.leniency * spread, -1, 1)
        change[spread <= PRACTICALLY_EQUAL * np.abs(mean)] = 0
        distrust = state.distrust[judged] = np.maximum(state.distrust[judged] + change, 0)
        state.weights[judged] = (
            1 - np.tanh(DEPRESSION_STEP * self.depression_strength * distrust) ** 2
        )
