"""Find sources that have erased a class, even one too rare to show in their error rate.

Its rows are then still there, under other labels, and raise the model's probability for it. A
class that is really absent leaves no such rows.
"""

import numpy as np

from lapfed.utils.arrays import Array

from .statistics import FEWEST_IN_A_SUM, SIGMAS, TINY, SourceStatistics

LEAST_ERASED = 0.25
"""The fewest such rows that count, as a share of what a source usually has of the class."""
LIKELY, WITH_OTHERS = 2.5, 2.0
"""In standard errors: when a source has probably erased a class, and what then suffices."""


def erasure(statistics: SourceStatistics, members: Array, plausible: Array) -> tuple[Array, Array]:
    """(sources, classes): above 1 if most rows of the class carry other labels; and their number.

    `members` set the standard, and `plausible` sources have no other known fault.
    """
    counts, rows = statistics.counts, statistics.counts.sum(axis=1, keepdims=True)
    usual = rows * counts[members].sum(axis=0) / rows[members].sum()
    # Only those that use a label can be its standard, so erasers cannot hide each other.
    users = members[:, None] * np.minimum(counts / (usual + TINY), 1) + 1e-3
    hidden, error = _hidden_rows(statistics, users)

    sigmas = np.full(counts.shape, max(SIGMAS, np.sqrt(2 * np.log(counts.size))) + 0.5)
    lacking = plausible[:, None] & (counts < LEAST_ERASED * usual)
    # If most of those that lack a label have erased it, less proof is needed of the rest.
    likely = (lacking & (hidden > LIKELY * error)).sum(axis=0)
    sigmas[lacking & (likely >= 2) & (likely >= lacking.sum(axis=0) / 2)] = WITH_OTHERS
    needed = np.max([counts, LEAST_ERASED * usual, sigmas * error], axis=0)
    # Squared, so that chance alone seldom reaches the half that keeps a source flagged.
    return np.square((hidden / needed).clip(0)), hidden


def _hidden_rows(statistics: SourceStatistics, users: Array) -> tuple[Array, Array]:
    """(sources, classes): how many rows of a class carry other labels, and the standard error.

    `users` weighs each source in the standard for each class.
    """
    counts, others = statistics.counts, 1 - np.eye(users.shape[1])
    seen = counts.T @ users + TINY  # (labels, classes), as are the means and variances
    means, squares = (
        np.einsum("sk,syk->yk", users, part) / seen
        for part in (statistics.sums, statistics.squares)
    )
    variances = np.maximum(squares - means**2, 0)
    expected = counts @ (means * others)
    surplus = np.einsum("syk,yk->sk", statistics.sums, others) - expected

    # Each hidden row adds `lead` to the surplus, if the model knows the class at all.
    lead = means.diagonal() - expected / np.maximum(counts @ others, 1)
    is_known = lead > np.sqrt((variances / seen).diagonal()) + TINY
    lead = np.where(is_known & (seen.diagonal() >= FEWEST_IN_A_SUM), lead, np.inf)
    seen = np.maximum(seen, 1)
    scatter = counts @ (variances * others) + counts**2 @ (variances * others / seen)
    # One row that looks like another class is never a surprise, here or in the standard.
    return surplus / lead, np.sqrt(scatter / lead**2 + 1 + counts**2 @ (others / seen**2))
