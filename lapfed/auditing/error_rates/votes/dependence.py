"""Measure how far sources err on the same items."""

import numpy as np
from scipy.sparse import csr_array

from lapfed.utils.arrays import Array

from .candidates import Candidates
from .votes import Votes


def correlation(votes: Votes, candidates: Candidates, belief: Array) -> tuple[float, float]:
    """Of two sources' mistakes on one item, given its class, and the standard error of that.

    Mistakes are judged by `belief`, so the result is 0 for independent sources, and otherwise too
    low: a mistake that most voters share is taken for the truth.
    """
    chosen = votes.distinct[votes.turnout[votes.items[votes.distinct]] > 1]
    vote, slot = np.nonzero(candidates.is_used[votes.items[chosen]])
    vote = chosen[vote]
    items, sources = votes.items[vote], votes.sources[vote]
    truth, weight = candidates.classes[items, slot], belief[items, slot]
    is_wrong = truth != votes.labels[vote]

    # A source's rate on a class leaves this vote out, or it would explain part of it away.
    row = np.unique(sources * (candidates.count + 1) + truth, return_inverse=True)[1]
    mistakes = weight * is_wrong
    overall = (np.bincount(sources, mistakes) + 0.1) / (np.bincount(sources, weight) + 0.5)
    rate = (np.bincount(row, mistakes)[row] - mistakes + 2 * overall[sources]) / (
        np.bincount(row, weight)[row] - weight + 2
    )
    to_slots = csr_array(
        (np.ones(len(vote)), (items * belief.shape[1] + slot, np.arange(len(vote)))),
        (belief.size, len(vote)),
    )

    def over_pairs(values: Array) -> Array:
        products = (to_slots @ values) ** 2 - to_slots @ values**2
        return np.asarray((belief * products.reshape(belief.shape)).sum(axis=1))

    shared, most = over_pairs(is_wrong - rate), over_pairs(np.sqrt(rate * (1 - rate)))
    found = shared.sum() / (most.sum() + 1)
    return float(found), float(np.sqrt(((shared - found * most) ** 2).sum() + 1) / (most.sum() + 1))
