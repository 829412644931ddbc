"""Find where one source regularly gives another label than all the rest.

The model of votes takes the rest for independent witnesses. They may share a rule that is wrong.
"""

from dataclasses import dataclass

import numpy as np

from lapfed.utils.arrays import Array

from .votes import Votes

FEWEST, LEAST_SHARE = 10, 0.1
"""A dissent covers this many items, and this share of the source's votes on one class."""
CLEARER = 4
"""It is this many times as common as a mistake on the source's best class, or is `NEARLY_ALL`."""
NEARLY_ALL = 0.85
MOST = 50
LARGE_PANEL = 10
"""So many voters are seldom all wrong about a class that they know."""


@dataclass(frozen=True)
class Dissent:
    source: int
    label: int
    """What the source says on `items`, to which the rest give one other label."""
    items: Array
    usual: int
    """That other label."""
    rivals: list[int]
    is_finer: bool
    """Whether it splits a class with a label that the rest all but never use."""
    is_worth_testing: bool
    """Whether it is finer, or opposes a small panel on many items."""


def find_dissents(votes: Votes, consensus: Array) -> list[Dissent]:
    """The largest first. `consensus` is a class for each item."""
    count = int(max(consensus.max(), votes.labels.max())) + 1
    agreed, weights = consensus[votes.items], votes.weights * (votes.turnout[votes.items] > 1)
    differs = votes.labels != agreed
    rows, row = np.unique(votes.sources * count + agreed, return_inverse=True)
    sizes, wrong = np.bincount(row, weights), np.bincount(row, weights * differs)
    slips = np.ones(votes.source_count)
    np.minimum.at(slips, rows // count, (wrong + 1) / (sizes + 1))
    slips /= max(len(np.unique(consensus)) - 1, 1)

    cells, cell = np.unique(row * count + votes.labels, return_inverse=True)
    (of_row, labels), seen = np.divmod(cells, count), np.bincount(cell, weights * differs)
    sources, shares = rows[of_row] // count, seen / sizes[of_row].clip(1)
    support = np.bincount(votes.items, votes.weights * ~differs) / (votes.turnout - 1).clip(1)
    is_regular = shares > np.clip(CLEARER * slips[sources], LEAST_SHARE, NEARLY_ALL)
    is_regular &= np.bincount(cell, weights * support[votes.items]) > NEARLY_ALL * seen
    chosen, found = np.flatnonzero(is_regular & (seen >= FEWEST)), []
    for at in chosen[np.argsort(-seen[chosen], kind="stable")[:MOST]]:
        own = votes.sources == sources[at]
        if np.mean(votes.labels[own] == labels[at]) > NEARLY_ALL:  # which is no view, but laziness
            continue
        items = np.unique(votes.items[(cell == at) & (weights > 0)])
        rivals = np.unique(votes.sources[np.isin(votes.items, items) & ~differs & ~own])
        backing = np.bincount(votes.items, weights * (votes.labels == labels[at]) * ~own)
        is_unused = np.sum(2 * backing > votes.turnout - 1) < LEAST_SHARE * len(items)
        is_finer = bool(is_unused and shares[at] < NEARLY_ALL)
        is_large = len(items) > votes.item_count / 20
        to_test = is_finer or bool(is_large and votes.turnout[items].mean() < LARGE_PANEL)
        usual = int(consensus[items[0]])
        found.append(
            Dissent(
                int(sources[at]), int(labels[at]), items, usual, rivals.tolist(), is_finer, to_test
            )
        )
    return found
