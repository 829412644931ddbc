"""The classes that each item might have, so that cost does not grow with the number of classes."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lapfed.utils.arrays import Array

from .votes import Votes

MOST = 12
"""With more classes than this, an item keeps its likeliest ones and pools the rest."""
FROM_INPUTS = 3
FLOOR = 1e-3
"""Spread over an item's probabilities, so that inputs never rule a class out."""


@dataclass(frozen=True)
class Candidates:
    """Tables of (items, slots)."""

    classes: Array
    """`count` stands for every class not listed, and fills the slots that are not needed."""
    is_used: Array
    inputs: Array
    """The logarithm of a class's probability from the inputs, or 0."""
    count: int

    @classmethod
    def of(cls, votes: Votes, count: int, probabilities: Array | None, gold: Array) -> Self:
        if count <= MOST:
            classes = np.tile(np.arange(count), (votes.item_count, 1))
            is_used = np.ones(classes.shape, bool)
        else:
            classes = _likeliest(votes, count, probabilities, gold)
            is_used = classes < count
            is_used[:, -1] = True
        inputs = np.zeros(classes.shape)
        if probabilities is not None:
            is_listed = classes < count
            own = np.take_along_axis(probabilities, classes * is_listed, axis=1) * is_listed
            own = own / probabilities.sum(axis=1, keepdims=True)
            rest = (1 - own.sum(axis=1)).clip(0) / (count - is_listed.sum(axis=1)).clip(1)
            inputs = np.log(np.where(is_listed, own, rest[:, None]) + FLOOR / count)
        return cls(classes, is_used, inputs, count)

    def totals(self, table: Array) -> Array:
        """Summed by class, with the pooled classes last."""
        return np.bincount(self.classes.ravel(), table.ravel(), self.count + 1)

    def spread(self, shares: Array) -> Array:
        """Each slot's part of the classes' shares."""
        listed = np.append(shares, 0)[self.classes]
        rest = (1 - listed.sum(axis=1, keepdims=True)).clip(1e-12)
        return np.asarray(np.where(self.classes < self.count, listed, rest) * self.is_used)


def _likeliest(votes: Votes, count: int, probabilities: Array | None, gold: Array) -> Array:
    """An item's gold label comes first, then its most voted classes and its inputs' favourites."""
    known = np.flatnonzero(gold >= 0)
    keys = [votes.items * count + votes.labels, known * count + gold[known]]
    support = [votes.weights, np.full(len(known), np.inf)]
    if probabilities is not None:
        for rows in np.array_split(np.arange(votes.item_count), probabilities.size // 10**6 + 1):
            best = np.argpartition(probabilities[rows], -FROM_INPUTS)[:, -FROM_INPUTS:]
            keys.append((rows[:, None] * count + best).ravel())
            support.append(probabilities[rows[:, None], best].ravel())
    pairs, at = np.unique(np.concatenate(keys), return_inverse=True)
    order = np.lexsort((-np.bincount(at, np.concatenate(support)), pairs // count))
    items, labels = np.divmod(pairs[order], count)
    rank = np.arange(len(items)) - np.searchsorted(items, items)
    kept = rank < MOST - 1
    classes = np.full((votes.item_count, rank[kept].max() + 2), count)
    classes[items[kept], rank[kept]] = labels[kept]
    return classes
