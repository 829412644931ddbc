"""A source's excess error rate and its interval, allowing for what a weak model would miss."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lapfed.utils.arrays import Array

Z95 = 1.96
MIX_BIAS = 0.1
"""About how far another class mix moves `plain`."""
RATES = np.linspace(0, 1, 401)
PRIOR_ROUNDS = 5


@dataclass(frozen=True)
class RateEstimate:
    """Arrays over the sources."""

    unbiased: Array
    """It may lie outside 0 to 1."""
    plain: Array
    """From the mean loss of the labels: steadier, but swayed by the class mix."""
    error_if_clean: Array
    """The standard error of `unbiased`, were the source as good as the reference."""
    reference_variance: Array
    response: Array
    """How much one wrong label would show: less for a weak model, more beside a rare class."""
    rows: Array

    @cached_property
    def rate(self) -> Array:
        """The posterior mean, under a prior fitted to all the sources (empirical Bayes).

        Few rows, or a weak model, would otherwise put half the sources at exactly 0 or 1.
        """
        error = np.maximum(self.error_if_clean, RATES[1])
        weight = error**2 / (error**2 + MIX_BIAS**2)
        seen = self.unbiased + weight * (self.plain.clip(-1, 2) - self.unbiased)
        squares = np.square((seen[:, None] - RATES) / error[:, None])
        likelihood = np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
        prior = np.exp(-5 * RATES)
        for _ in range(PRIOR_ROUNDS):
            posterior = likelihood * prior
            posterior /= posterior.sum(axis=1, keepdims=True)
            prior = posterior.sum(axis=0) + 1 / len(RATES)
        return np.asarray(posterior @ RATES)

    def interval(self, row_variance: Array | float = 0) -> tuple[Array, Array]:
        """At 95%. `row_variance` is that of one row's estimate, where rows are at hand.

        It is for the share of these very rows, so the luck of the draw is taken off.
        """
        share = self.unbiased.clip(0, 1)
        scatter = (row_variance - share * (1 - share)) / self.rows
        error = np.sqrt(np.maximum(self.error_if_clean**2, scatter) + self.reference_variance)
        margin = Z95 * error + 0.5 / self.rows
        return (self.unbiased - margin).clip(0, self.rate), (share + margin).clip(self.rate, 1)
