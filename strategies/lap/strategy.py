"""Loss Adapted Plasticity (*Learning from Data with Unreliable Sources*, Capstick et al.).

A source's distrust R rises by one for each batch at which its mean recent loss reaches μ + λσ,
the weighted mean and spread of the other sources' recent losses, and otherwise falls by one.
Its gradients are multiplied by d = 1 − tanh²(0.005·δ·R).

The paper's Eq. 1 leaves the history length out of both denominators, and as printed depresses
nothing. This follows the rule that produced the authors' logs.
"""

from dataclasses import dataclass
from math import isfinite, sqrt, tanh
from typing import Self

import numpy as np
from pydantic import NonNegativeFloat

from lapfed import Array, Count, Federation, Index, Pooled, State

DEPRESSION_STEP = 0.005
PRACTICALLY_EQUAL = 1e-6
"""A spread this small, relative to the mean, is rounding."""


@dataclass
class LapState(State):
    losses: Array
    """(sources, history), each row a ring buffer."""
    seen: Array
    distrust: Array
    moments: Array
    """(sources, 3): 1, and the mean and mean square of the history, once that is full."""
    credibility: Array
    """Each source's weight among the peers of another."""
    steps: int = 0
    """Counts towards the hold-off."""

    @classmethod
    def blank(cls, sources: int, history: int) -> Self:
        return cls(
            weights=np.ones(sources),
            losses=np.zeros((sources, history)),
            seen=np.zeros(sources, np.int64),
            distrust=np.zeros(sources, np.int64),
            moments=np.zeros((sources, 3)),
            credibility=np.zeros(sources),
        )

    def make_room(self, sources: int) -> None:
        """Grow, by doubling, to hold at least this many sources."""
        held, history = self.losses.shape
        if sources > held:
            for name, more in vars(self.blank(max(sources - held, held), history)).items():
                if isinstance(more, np.ndarray):
                    setattr(self, name, np.concatenate([getattr(self, name), more]))


class Lap(Pooled[LapState]):
    """Depress the gradients of sources whose recent loss stands out (Capstick et al.).

    >>> lap, memory = Lap(history=2), LapState.blank(sources=2, history=2)
    >>> for step in range(200):
    ...     good = lap.weigh(memory, 0, loss=0.5 + step % 2 / 10)
    ...     bad = lap.weigh(memory, 1, loss=2.3 + step % 2 / 10)
    >>> good, round(bad, 3)
    (1.0, 0.423)
    """

    name = "lap"

    history: Count = 25
    """h: how many of each source's batch losses are kept."""
    strictness: NonNegativeFloat = 0.8
    """λ: how many standard deviations above its peers a source may be."""
    depression_strength: NonNegativeFloat = 1.0
    """δ; 0 is standard training."""
    hold_off: Index = 0
    """How many steps to wait once histories are full."""

    def init(self, federation: Federation) -> LapState:
        return LapState.blank(len(federation.sizes), self.history)

    def weigh(self, state: LapState, source: int, loss: float) -> float:
        if not isfinite(loss):
            return 0.0  # and keep it out of the history, which every other source is judged by
        recent, seen = state.losses[source], state.seen.item(source)
        recent[seen % self.history] = loss
        state.seen[source] = seen + 1
        if seen + 1 < self.history:
            return 1.0
        mean = sum(recent.tolist()) / self.history
        state.moments[source] = 1.0, mean, recent.dot(recent) / self.history

        state.credibility[source] = 0.0  # a source is not its own peer
        threshold = self._threshold(state)
        distrust, multiplier = state.distrust.item(source), 1.0
        if threshold is not None:
            distrust = max(0, distrust - 1) if mean < threshold else distrust + 1
            multiplier = 1 - tanh(DEPRESSION_STEP * self.depression_strength * distrust) ** 2
        state.distrust[source], state.credibility[source] = distrust, 1 / (1 + distrust)
        state.weights[source] = multiplier
        return multiplier

    def _threshold(self, state: LapState) -> float | None:
        """μ + λσ over the peers, or None while there is nothing to compare with."""
        total, first, second = state.credibility.dot(state.moments).tolist()
        if total == 0:
            return None
        state.steps += 1
        mean: float = first / total
        spread = sqrt(max(second / total - mean**2, 0))
        if state.steps < self.hold_off or spread <= PRACTICALLY_EQUAL * abs(mean):
            return None
        return mean + self.strictness * spread
